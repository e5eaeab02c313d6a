import numpy as np
import tensorflow as tf
from scipy import ndimage

from tfadv.attacks.ascent import input_gradient
from tfadv.defenses.squeezing import squeeze


def test_squeezing_matches_scipy_and_passes_gradients_on():
    x = tf.constant(np.random.default_rng(0).random((2, 7, 9, 3), np.float32))
    expected = ndimage.median_filter(np.round(x.numpy() * 31) / 31, (1, 3, 3, 1))
    squeezed, gradient = input_gradient(squeeze, x)
    np.testing.assert_allclose(squeezed, expected, atol=1e-6)
    assert gradient.numpy().sum() == x.numpy().size
