"""Models built to resist noisy attacks and to fall to smooth ones."""

import numpy as np
import pytest
import scipy.ndimage
import tensorflow as tf

from tfadv import Seeds, ThreatModel, maximize
from tfadv.attacks import smooth
from tfadv.attacks.apgd import APGDTargeted
from tfadv.attacks.blur import blur
from tfadv.attacks.cascade import TargetedCascade
from tfadv.attacks.pgd import PGD
from tfadv.attacks.victim import Victim

EPSILON = 0.03
LABELS, TARGETS = np.zeros(6, "i4"), np.ones(6, "i4")


def grey_images(texture, shape=(32, 32, 3)):
    return 0.5 + np.random.default_rng(0).uniform(-texture, texture, (6, *shape)).astype("f4")


def victim_of(gap):
    return Victim(lambda x: tf.pad(gap(x)[:, None], [[0, 0], [1, 0]]))


def falls(attack, victim, x):
    found = attack.perturb(victim, x, LABELS, ThreatModel("linf", EPSILON), Seeds.of(0, range(6)))
    assert np.abs(found - x).max() <= EPSILON + 1e-6
    return victim.margins(found, LABELS) > 0


def test_blur_is_scipys_gaussian_away_from_the_edges_and_keeps_a_colour_at_them():
    x = grey_images(0.5, (24, 30, 2))
    expected = scipy.ndimage.gaussian_filter(x, (0, 1.5, 1.5, 0))
    np.testing.assert_allclose(blur(x, 1.5)[:, 7:-7, 7:-7], expected[:, 7:-7, 7:-7], atol=1e-4)
    np.testing.assert_allclose(blur(np.full_like(x, 0.3), 5.0), 0.3, atol=1e-6)


def test_the_cascade_erases_a_texture_that_gives_no_gradient():
    def gap(x):
        red = x[..., 0]
        erased = tf.cast(tf.math.reduce_std(red, (1, 2)) < 1e-5, tf.float32)
        # The whole budget is worth 0.6 and erasing 0.7, so it takes both.
        return 20 * (tf.reduce_mean(red, (1, 2)) - 0.5) + 0.7 * erased - 1

    victim, x = victim_of(gap), grey_images(0.002)
    assert not falls(APGDTargeted(), victim, x).any()
    assert falls(TargetedCascade(), victim, x).all()


def test_blurred_gradients_see_through_ripples():
    def gap(x):
        return tf.reduce_mean(x - 0.5 + 2e-4 * tf.sin(1e5 * x), (1, 2, 3)) / EPSILON - 0.3

    victim, x = victim_of(gap), grey_images(0.1)
    assert not falls(PGD(steps=20), victim, x).any()
    found = smooth.coarse_to_fine(victim, x, LABELS, TARGETS, ThreatModel("linf", EPSILON), 20)
    assert (victim.margins(found, LABELS) > 0).all()


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("attack", [smooth.coarse_to_fine, smooth.towards_one_colour])
def test_smooth_attacks_keep_to_the_budget_and_to_nodata(attack, norm):
    victim = victim_of(lambda x: tf.reduce_mean(x, (1, 2, 3)) - 2)
    x, threat = grey_images(0.01, (5, 9, 4)), ThreatModel(norm, EPSILON, keep_nodata=True)
    x[:, 0, 0] = 0
    found = attack(victim, x, LABELS, TARGETS, threat, 4)
    assert (threat.distance(found, x).numpy() <= EPSILON + 1e-6).all() and not found[:, 0, 0].any()
    assert (found.sum((1, 2, 3)) > x.sum((1, 2, 3))).all()


def test_an_image_is_faint_when_the_budget_erases_half_of_its_contrast():
    stripes = np.resize(np.float32([1, -1]), (1, 4, 4, 1))
    x = 0.5 + np.float32([0, 1.9, 2.1]).reshape(3, 1, 1, 1) * EPSILON * stripes
    faint = smooth.is_faint(victim_of(None), x, ThreatModel("linf", EPSILON))
    assert faint.tolist() == [True, True, False]


def test_marked_images_start_flat_and_take_a_blurred_first_step():
    # Blurred, these weights are all positive. Raw, every other one is negative.
    weights = 0.5 + np.resize(np.float32([1, -1]), (32, 1))
    x, threat = grey_images(0.002), ThreatModel("linf", EPSILON)
    marked = np.arange(6) % 2 == 0

    def climb(loss, steps):
        return maximize(loss, x, threat, steps, smooth=tf.constant(marked)).numpy()

    still = climb(tf.zeros_like, 1)
    np.testing.assert_allclose(still[marked], (x.mean((1, 2), keepdims=True) + 0 * x)[marked], 1e-5)
    np.testing.assert_array_equal(still[~marked], x[~marked])
    first, last = (np.sign(climb(lambda z: weights * z, steps) - x) for steps in (1, 4))
    assert (first[marked] == 1).all() and (first[~marked] == np.sign(weights)).all()
    assert (last == np.sign(weights)).all()
