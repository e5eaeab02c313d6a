"""Runs a stock Keras model on its own weights, faster than Keras does.

Convolutions and BatchNorm are computed here; every other layer is simply called. The model
stays float32 and unchanged, whatever precision it is run in.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from tfadv.models import batch_norm
from tfadv.models.convolution import Axis, convolution
from tfadv.models.graph import Slot, Step, is_plain_convolution, is_plain_norm, read_graph

Forward = Callable[[tf.Tensor], Any]


class Program:
    def __init__(self, model: keras.Layer) -> None:
        self._graph = read_graph(model)

    def frozen(self, dtype: str = "float32") -> Forward:
        """The model as it is now, with moving statistics folded in. It changes no variable.

        Weights are prepared by this call, so a loop around the result does not repeat that.
        """
        operations = [_bind(step, dtype, training=False) for step in self._graph.steps]
        return functools.partial(self._run, operations)

    def train(self, x: tf.Tensor, dtype: str = "float32") -> Any:
        """One pass with batch statistics, which updates the moving ones."""
        return self._run([_bind(step, dtype, training=True) for step in self._graph.steps], x)

    def _run(self, operations: list[Callable[..., Any]], x: tf.Tensor) -> Any:
        values = {self._graph.input: tf.convert_to_tensor(x, tf.float32)}

        def fill(structure: Any) -> Any:
            return tf.nest.map_structure(
                lambda leaf: values[leaf] if isinstance(leaf, Slot) else leaf, structure
            )

        for step, operation in zip(self._graph.steps, operations, strict=True):
            result = operation(*fill(step.args), **fill(step.kwargs))
            if isinstance(step.outputs, Slot):
                values[step.outputs] = result
            else:
                values.update(zip(step.outputs, tf.nest.flatten(result), strict=True))
        return tf.nest.map_structure(lambda y: tf.cast(y, tf.float32), fill(self._graph.outputs))


def _bind(step: Step, dtype: str, training: bool) -> Callable[..., Any]:
    layer = step.layer
    if is_plain_convolution(layer):
        return _bind_convolution(step, dtype, training)
    if is_plain_norm(step):
        if training and layer.trainable:
            return lambda x, **_: _train_norm(layer, x)
        scale, shift = batch_norm.affine(layer)
        return lambda x, **_: x * tf.cast(scale, x.dtype) + tf.cast(shift, x.dtype)
    # These three would otherwise cast back to float32 between every two convolutions.
    if type(layer) is layers.Activation:
        return lambda x, **_: layer.activation(x)
    if type(layer) is layers.Add:
        return lambda xs, **_: functools.reduce(tf.add, [tf.cast(x, dtype) for x in xs])
    if type(layer) in (layers.ZeroPadding2D, layers.MaxPooling2D):
        return lambda x, **_: layer.call(x)
    if training and getattr(layer, "_call_has_training_arg", False):
        return lambda *args, **kwargs: layer(*args, **kwargs | {"training": True})
    return layer


def _train_norm(norm: layers.BatchNormalization, x: tf.Tensor) -> tf.Tensor:
    y, moments = batch_norm.normalize_batch(norm, x)
    batch_norm.update_moving_statistics(norm, moments)
    return y


def _bind_convolution(step: Step, dtype: str, training: bool) -> Forward:
    layer, norm = step.layer, step.norm
    kernel = tf.convert_to_tensor(layer.kernel)
    bias = tf.convert_to_tensor(layer.bias) if layer.use_bias else None
    if norm is not None and not (training and norm.trainable):
        scale, shift = batch_norm.affine(norm)
        kernel, bias, norm = kernel * scale, shift if bias is None else bias * scale + shift, None
    kernel = tf.cast(kernel, dtype)

    def prepare(size: Any) -> Forward:
        rows, columns = (
            Axis.same(*geometry) if layer.padding == "same" else Axis(*geometry, tuple(padding))
            for *geometry, padding in zip(
                size, layer.kernel_size, layer.strides, step.padding, strict=True
            )
        )
        return convolution(kernel, rows, columns)

    declared = step.args[0].shape[1:3]
    prepared = None if None in declared else prepare(declared)

    def apply(x: tf.Tensor) -> tf.Tensor:
        y = (prepared or prepare(x.shape[1:3]))(tf.cast(x, dtype))
        if bias is not None:
            y = tf.nn.bias_add(y, tf.cast(bias, dtype))
        return layer.activation(y) if norm is None else _train_norm(norm, y)

    return apply
