import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from tfadv import losses
from tfadv.metrics import is_nearly_one_class, wilson_interval

seeds = st.integers(0, 10**6)


@given(seeds)
def test_byol_loss_is_two_less_twice_the_cosine(seed):
    a, b = np.random.default_rng(seed).normal(size=(2, 5, 16)).astype("f4")
    cosine = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    np.testing.assert_allclose(losses.byol_loss(a, b), 2 - 2 * cosine, atol=1e-5)


@given(seeds, st.integers(2, 7))
def test_classification_losses_match_their_formulas(seed, classes):
    z, other = np.random.default_rng(seed).normal(size=(2, 6, classes)).astype("f4")
    y, target, p = np.zeros(6, int), np.ones(6, int), special.softmax(z, 1)
    np.testing.assert_allclose(losses.log_odds(z, y), np.log((1 - p[:, 0]) / p[:, 0]), atol=1e-4)
    np.testing.assert_allclose(losses.margin(z, y), z[:, 1:].max(1) - z[:, 0], atol=1e-6)
    kl = stats.entropy(p, special.softmax(other, 1), axis=1)
    np.testing.assert_allclose(losses.kl_divergence(z, other), kl, atol=1e-5)
    ranked = -np.sort(-z, 1)
    scale = ranked[:, 0] - (ranked[:, 2] + ranked[:, 3]) / 2 if classes >= 4 else 1
    np.testing.assert_allclose(losses.targeted_dlr(z, y, target), (z[:, 1] - z[:, 0]) / scale, 1e-4)


def test_huge_logits_keep_finite_losses_and_a_gradient():
    z = tf.constant([[1e4, -1e4, 0.0]])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(z)
        odds, kl = losses.log_odds(z, [0]), losses.kl_divergence(z, -z)
    np.testing.assert_allclose(tape.gradient(odds, z), [[-1, 0, 1]])
    assert np.isfinite(kl).all() and np.isfinite(tape.gradient(kl, z)).all()


@pytest.mark.parametrize("successes", [0, 7, 40])
def test_confidence_interval_matches_scipy(successes):
    expected = stats.binomtest(successes, 40).proportion_ci(method="wilson")
    np.testing.assert_allclose(wilson_interval(successes, 40), expected, atol=1e-6)


def test_a_large_class_is_not_mistaken_for_collapse():
    labels = np.repeat([0, 1], [190, 10])
    assert not is_nearly_one_class(labels, labels)
    assert is_nearly_one_class(0 * labels, labels)
