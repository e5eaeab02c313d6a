"""Encoders whose features stay the same when an image is given a quarter turn.

Overhead imagery has no up, and an ordinary network must learn each pattern once for each
direction. Here the channels form four groups, and each group's filters are the group before's,
turned (Cohen and Welling, 2016). The layers are stock: the weights start out in that form, and
stay in it because every gradient is put into the same form.
"""

from typing import Any

import keras
import tensorflow as tf
from keras import layers

TURNS = 4
_MARK = "over_turns"


def sum_over_turns(features: keras.KerasTensor) -> keras.KerasTensor:
    """A turn of the image only moves values from group to group, so it leaves their sum alone."""
    groups = layers.Reshape((TURNS, features.shape[-1] // TURNS), name="by_turn")(features)
    return layers.Rescaling(TURNS, name=_MARK)(layers.GlobalAveragePooling1D(name="mean")(groups))


def tie_kernels(encoder: keras.Model) -> None:
    kernels = [weight for weight in encoder.weights if len(weight.shape) > 1]
    for kernel, values in zip(kernels, tied_gradients(encoder, kernels, kernels), strict=True):
        kernel.assign(2 * values)  # doubling restores the spread that a mean of four takes away


def tied_gradients(model: keras.Layer, weights: list[Any], gradients: list[Any]) -> list[Any]:
    """Gradients that keep any symmetric encoder in `model` so. The others pass unchanged."""
    tied = _tied_weights(model)
    return [
        _symmetric(gradient, tied[id(weight)]) if id(weight) in tied else gradient
        for weight, gradient in zip(weights, gradients, strict=True)
    ]


def _tied_weights(model: keras.Layer) -> dict[int, bool]:
    """The `id` of each weight of a symmetric encoder in `model`, and whether it reads the image."""
    parts = getattr(model, "layers", ())
    if any(part.name == _MARK for part in parts):
        return {id(weight): number == 0 for number, weight in enumerate(model.weights)}
    return {key: value for part in parts for key, value in _tied_weights(part).items()}


def _symmetric(values: Any, reads_image: bool) -> tf.Tensor:
    """The mean of a weight, or of its gradient, over the four turns."""

    def turned(x: tf.Tensor) -> tf.Tensor:
        if x.shape.rank == 4:
            x = tf.reverse(tf.transpose(x, [1, 0, 2, 3]), [0])
            x = x if reads_image else _next_group(x, 2)
        return _next_group(x, -1)

    values = tf.convert_to_tensor(values)
    half = values + turned(turned(values))
    return (half + turned(half)) / TURNS


def _next_group(x: tf.Tensor, axis: int) -> tf.Tensor:
    *others, last = tf.split(x, TURNS, axis)
    return tf.concat([last, *others], axis)
