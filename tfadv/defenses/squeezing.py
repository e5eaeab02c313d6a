"""Feature squeezing (Xu et al., 2018): fewer bits, then a 3×3 median filter."""

import tensorflow as tf

BITS = 5


def squeeze(images: tf.Tensor, bits: int = BITS) -> tf.Tensor:
    """Rounding has no gradient, so it passes one on unchanged (BPDA). The median has its own."""
    levels = 2.0**bits - 1
    rounded = tf.stop_gradient(tf.round(images * levels) / levels)
    return median_filter(rounded + (images - tf.stop_gradient(images)))


def median_filter(images: tf.Tensor) -> tf.Tensor:
    padded = tf.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "SYMMETRIC")
    by_rank = _sorted(padded[:, :-2], padded[:, 1:-1], padded[:, 2:])
    lows, middles, highs = (_sorted(x[:, :, :-2], x[:, :, 1:-1], x[:, :, 2:]) for x in by_rank)
    return _sorted(lows[2], middles[1], highs[0])[1]


def _sorted(a: tf.Tensor, b: tf.Tensor, c: tf.Tensor) -> tuple[tf.Tensor, ...]:
    low, high = tf.minimum(a, b), tf.maximum(a, b)
    return tf.minimum(low, c), tf.maximum(low, tf.minimum(high, c)), tf.maximum(high, c)
