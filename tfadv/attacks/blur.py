"""Gaussian blur, for attacks that look for smooth changes."""

from typing import Any

import tensorflow as tf

_COARSEST_SHARE = 1 / 16


def coarsest_blur(images: Any) -> float:
    """A deviation in pixels that keeps only an image's large shapes."""
    return _COARSEST_SHARE * min(images.shape[1:3])


def blur(images: tf.Tensor, deviation: Any) -> tf.Tensor:
    """As two matrix products, which cost the same at any deviation and run on every device."""
    _, height, width, bands = images.shape
    columns = _weights(height, deviation) @ tf.reshape(images, [-1, height, width * bands])
    rows = tf.transpose(tf.reshape(columns, [-1, height, width, bands]), [0, 1, 3, 2])
    rows = tf.matmul(tf.reshape(rows, [-1, width]), _weights(width, deviation), transpose_b=True)
    return tf.transpose(tf.reshape(rows, [-1, height, bands, width]), [0, 1, 3, 2])


def _weights(size: int, deviation: Any) -> tf.Tensor:
    pixels = tf.range(size, dtype=tf.float32)
    return tf.nn.softmax(-0.5 * tf.square((pixels[:, None] - pixels) / deviation))
