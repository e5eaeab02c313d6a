"""A model with each fault is caught, and a sound one raises nothing."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfadv
from tests.support import images_for, mlp
from tfadv import ThreatModel
from tfadv.attacks.victim import Victim
from tfadv.distribute import local_devices
from tfadv.evaluation import checks
from tfadv.evaluation.subject import Judge

THREAT = ThreatModel("linf", 0.008)
X, Y = images_for(mlp(), 100)


class Apply(keras.layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)

    def compute_output_shape(self, shape):
        return shape


def with_backward(backward):
    @tf.custom_gradient
    def identity(x):
        return tf.identity(x), lambda gradient: backward(gradient, x)

    return Apply(identity)


def evaluate(model, attacks="pgd", threat=THREAT):
    return tfadv.evaluate(model, X, Y, threat, attacks)


@pytest.fixture(scope="module")
def sound():
    return evaluate(mlp(), "fast")


def test_a_sound_model_raises_no_warning(sound):
    assert sound["warnings"] == [] and 0.2 < sound["robust_accuracy"] < 0.8
    assert all(attack["cumulative"] for attack in sound["attacks"].values())
    accuracies = [accuracy for _, accuracy in sound["curve"]]
    assert accuracies == sorted(accuracies, reverse=True) and accuracies[0] == 1


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (Apply(lambda x: tf.round(x * 1e4) / 1e4), {"bad_gradients", "black_box"}),
        (with_backward(lambda g, x: g * np.nan), {"bad_gradients"}),
        (with_backward(lambda g, x: -g), {"black_box", "huge_budget"}),
    ],
    ids=["zero", "nan", "reversed"],
)
def test_masked_gradients_are_caught_and_overcome(layer, expected, sound):
    report = evaluate(mlp(first=[layer]))
    assert expected <= set(report["failed_checks"])
    assert report["attacks"]["pgd"]["accuracy"] > sound["robust_accuracy"] + 0.2
    assert report["robust_accuracy"] <= sound["robust_accuracy"] + 0.02


def test_one_step_beating_many_is_caught():
    known = tf.constant(X[:, 0, 0, 0])

    def true_only_at_the_images(gradient, x):
        at_image = tf.reduce_any(x[:, :1, 0, 0] == known, 1)
        return tf.where(at_image[:, None, None, None], gradient, -gradient)

    report = evaluate(mlp(first=[with_backward(true_only_at_the_images)]))
    assert "one_step" in report["failed_checks"] and "fgsm" in report["attacks"]


def test_accuracy_that_rises_with_the_budget_is_caught():
    def undo_large_changes(x):
        gaps = tf.reduce_max(tf.abs(x[:, None] - X), (2, 3, 4))
        far = tf.reduce_min(gaps, 1) > 0.0161
        return tf.where(far[:, None, None, None], tf.gather(X, tf.argmin(gaps, 1)), x)

    assert "rising" in evaluate(mlp(first=[Apply(undo_large_changes)]))["failed_checks"]


def test_probabilities_are_reported_and_change_nothing(sound):
    def by_hand(z):
        return tf.exp(z) / tf.reduce_sum(tf.exp(z), 1, keepdims=True)

    hidden = keras.Sequential([keras.Input((6, 6, 3)), mlp(), Apply(by_hand)])
    for model, check in ((mlp(activation="softmax"), "activation"), (hidden, "probabilities")):
        report = evaluate(model, "fast")
        assert report["failed_checks"] == [check]
        assert report["robust_accuracy"] == sound["robust_accuracy"]


def test_a_random_model_is_attacked_through_its_average(sound):
    report = evaluate(mlp(first=[Apply(lambda x: x + tf.random.normal(tf.shape(x), stddev=0.02))]))
    assert "random" in report["failed_checks"]
    assert report["robust_accuracy"] == pytest.approx(sound["robust_accuracy"], abs=0.08)


def test_a_model_with_no_derivative_gets_the_black_box_attacks(sound):
    model = mlp(first=[Apply(lambda x: tf.image.adjust_saturation(x, 1.0))])
    report = evaluate(model, "fast")
    assert "no_derivative" in report["failed_checks"] and report["suite"] == "black-box"
    assert "pgd" not in report["attacks"]
    assert report["robust_accuracy"] <= sound["robust_accuracy"] + 0.02


def test_a_model_that_predicts_one_class_is_caught():
    model = mlp()
    model.layers[-1].bias.assign([30, 0, 0, 0])
    assert "one_class" in evaluate(model, "fgsm")["failed_checks"]


def test_a_broken_pgd_shows_in_the_full_results_too(monkeypatch):
    monkeypatch.setattr(checks, "diagnose", lambda *_: checks.Diagnosis({}, {0.0: Y >= 0}))
    model = mlp(first=[with_backward(lambda g, x: -g)])
    report = tfadv.evaluate(model, X, Y, THREAT, "pgd,square", "square.queries=200")
    assert report["failed_checks"] == ["black_box"] and "square_full" in report["attacks"]


def test_the_judge_accepts_nothing_outside_the_budget_or_the_range():
    model, wide = mlp(), ThreatModel("linf", 0.1)
    found = tfadv.attack(model, X, Y, wide)
    judge = Judge(Victim(model).logits, local_devices())
    assert judge.verdict(X, Y, found, wide).fell.all()
    assert not judge.verdict(X, Y, found, wide.at(0.09)).fell.any()
    assert not judge.verdict(X, Y, found * np.nan, wide).fell.any()
    assert judge.verdict(X, Y, 50 * found - 25, wide.at(0.99)).images.max() == 1
