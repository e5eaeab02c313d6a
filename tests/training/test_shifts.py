"""Shifts of the logits, for classes that overlap within the budget."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import images_for, linear_model, mlp
from tfadv import ThreatModel
from tfadv.distribute import local_devices
from tfadv.models.keras_files import load_keras
from tfadv.modes import finetune
from tfadv.training import shifts


def leads_of(scores, labels, rise):
    clean = scores - scores[np.arange(len(labels)), labels, None]
    clean[np.arange(len(labels)), labels] = -np.inf
    return shifts.Leads(clean, clean + rise, labels)


def accuracies(scores, labels, rise=0.0):
    """Of each class, once every wrong logit has risen."""
    right = (scores + rise * (np.arange(scores.shape[1]) != labels[:, None])).argmax(1) == labels
    return np.bincount(labels, right) / np.bincount(labels)


def two_classes(first, second):
    """Each class leads the other by amounts spread evenly over its range."""
    labels = np.repeat([0, 1], 300)
    leads = np.concatenate([np.linspace(*first, 300), np.linspace(*second, 300)])
    return leads[:, None] * np.eye(2)[labels], labels


def test_leads_are_those_of_the_best_attack_on_a_linear_model():
    model, _ = linear_model(classes=4)
    kernel = np.tile(np.random.default_rng(0).normal(size=(3, 4)), (20, 1))
    model.set_weights([kernel, -0.5 * kernel.sum(0)])
    x, y = images_for(model, 12)
    batches = [(x[:5], y[:5]), (x[5:], y[5:])]
    leads = shifts.measure_leads(model, ThreatModel("linf", 0.02), local_devices(), batches)
    rise = 0.02 * np.abs(kernel[:, None] - kernel[:, y, None]).sum(0)
    expected = leads_of(model(x).numpy(), y, shifts._PESSIMISM * rise)
    np.testing.assert_allclose(leads.clean, expected.clean, atol=1e-4)
    np.testing.assert_allclose(leads.attacked, expected.attacked, atol=1e-4)


def test_a_class_that_always_falls_gains_from_one_with_room_to_spare():
    scores, labels = two_classes((0.1, 0.4), (1.5, 3))
    assert accuracies(scores, labels, 0.5).tolist() == [0, 1]
    scores += shifts.choose_shifts(leads_of(scores, labels, 0.5))
    assert accuracies(scores, labels, 0.5).tolist() == [1, 1]


def test_at_the_same_average_the_weaker_class_is_preferred():
    scores, labels = two_classes((-0.2, 1.3), (0.4, 1.9))
    before = accuracies(scores, labels, 1)
    after = accuracies(scores + shifts.choose_shifts(leads_of(scores, labels, 1)), labels, 1)
    np.testing.assert_allclose(before, [0.2, 0.6], atol=0.01)
    np.testing.assert_allclose(after, [0.4, 0.4], atol=0.05)


@pytest.mark.parametrize(("rise", "clean_weight"), [(0.0, 0.0), (9.0, 0.0), (1.5, 1.0)])
def test_nothing_moves_when_nothing_is_gained(rise, clean_weight):
    leads = leads_of(*two_classes((1.1, 1.4), (3, 4)), rise)
    assert not shifts.choose_shifts(leads, clean_weight).any()


@given(st.integers(0, 10**6), st.integers(2, 5), st.floats(0.1, 2))
def test_the_worst_class_never_gets_worse(seed, classes, rise):
    rng, labels = np.random.default_rng(seed), np.arange(40 * classes) % classes
    scores = rng.normal(0, 0.4, (len(labels), classes)) + np.diag(rng.random(classes))[labels]
    shifted = scores + shifts.choose_shifts(leads_of(scores, labels, rise))
    assert accuracies(shifted, labels).min() >= accuracies(scores, labels).min()


def test_a_run_saves_the_shifted_model(cli, pictures, tmp_path, monkeypatch):
    chosen_from, moves = [], [50.0, 0.0, 0.0, 0.0]
    monkeypatch.setattr(finetune, "scarcity_of", lambda _: 0.0)
    monkeypatch.setattr(shifts, "COST_IN_IMAGES", 0.01)
    monkeypatch.setattr(shifts, "LEAST_IMAGES_A_CLASS", 10)
    monkeypatch.setattr(
        shifts, "choose_shifts", lambda leads, _: chosen_from.append(leads) or np.array(moves)
    )
    mlp((8, 8, 3)).save(tmp_path / "own.keras")
    flags = {"dataset": pictures, "run_dir": tmp_path / "run", "encoder": tmp_path / "own.keras"}
    cli("finetune", "--shift_logits", steps=2, **flags)
    model, card = load_keras(str(tmp_path / "run/classifier.keras"))
    # Each training image once, and no other.
    assert np.bincount(chosen_from[0].labels).tolist() == [10] * 4
    np.testing.assert_allclose(model.layers[-1].bias.numpy(), moves, atol=0.1)
    assert card.training["validation"]["logit_shifts"] == moves
