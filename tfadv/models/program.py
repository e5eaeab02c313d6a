"""Runs a stock Keras model on its own weights, faster than Keras does.

Convolutions and BatchNorm are computed here; every other layer is simply called. The model
stays float32 and unchanged, whatever precision it is run in.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from tfadv.distribute import only_cpus
from tfadv.models import batch_norm
from tfadv.models.convolution import Axis, convolution
from tfadv.models.graph import Slot, Step, is_plain_convolution, is_plain_norm, read_graph, segments

Forward = Callable[[tf.Tensor], Any]
Normalize = Callable[[layers.BatchNormalization, tf.Tensor], tf.Tensor]
# Layers that give the same result when called again, unlike dropout.
_REPEATABLE = (
    *(layers.Conv2D, layers.DepthwiseConv2D, layers.BatchNormalization, layers.Activation),
    *(layers.Add, layers.Identity, layers.ReLU, layers.Rescaling, layers.ZeroPadding2D),
    *(layers.MaxPooling2D, layers.AveragePooling2D),
)


class Program:
    """With `recompute`, the backward pass repeats the forward one, a segment at a time, and
    so holds about the square root of the activations. A `portable` program suits any device
    and any batch, as an export must."""

    def __init__(self, model: keras.Layer, recompute: bool = False, portable: bool = False) -> None:
        self._bind = functools.partial(_bind, many_rows_on_cpu=only_cpus() and not portable)
        self._graph = read_graph(model)
        steps = self._graph.steps
        self._segments = segments(self._graph, math.isqrt(len(steps))) if recompute else [steps]
        self._recompute = recompute

    @property
    def keeps_noise_on(self) -> bool:
        return any(step.always_training for step in self._graph.steps)

    def frozen(self, dtype: str = "float32") -> Forward:
        """The model as it is now, with moving statistics folded in. It changes no variable.

        Weights are prepared by this call, so a loop around the result does not repeat that.
        """
        operations = {id(step): self._bind(step, dtype, None) for step in self._graph.steps}
        return functools.partial(self._run, lambda step: operations[id(step)])

    def train(self, x: tf.Tensor, dtype: str = "float32") -> Any:
        """One pass with batch statistics, which updates the moving ones."""
        seen: list[tuple[layers.BatchNormalization, batch_norm.Moments]] = []

        def normalize(norm: layers.BatchNormalization, y: tf.Tensor) -> tf.Tensor:
            y, moments = batch_norm.normalize_batch(norm, y)
            seen.append((norm, moments))
            return y

        outputs = self._run(lambda step: self._bind(step, dtype, normalize), x)
        for norm, moments in seen:
            batch_norm.update_moving_statistics(norm, moments)
        return outputs

    def _run(self, operation_of: Callable[[Step], Any], x: tf.Tensor) -> Any:
        values = {self._graph.input: tf.convert_to_tensor(x, tf.float32)}
        for segment in self._segments:
            if self._recompute and all(type(step.layer) in _REPEATABLE for step in segment):
                source, result = segment[0].reads[0], segment[-1].outputs

                def run_segment(y: tf.Tensor, steps: Any = segment, source: Slot = source) -> Any:
                    return _execute(steps, operation_of, {source: y})[steps[-1].outputs]

                values[result] = tf.recompute_grad(run_segment)(values[source])
            else:
                _execute(segment, operation_of, values)
        outputs = _fill(self._graph.outputs, values)
        return tf.nest.map_structure(lambda y: tf.cast(y, tf.float32), outputs)


def _fill(structure: Any, values: dict[Slot, Any]) -> Any:
    return tf.nest.map_structure(lambda x: values[x] if isinstance(x, Slot) else x, structure)


def _execute(
    steps: list[Step], operation_of: Callable[[Step], Any], values: dict[Slot, Any]
) -> dict[Slot, Any]:
    for step in steps:
        result = operation_of(step)(*_fill(step.args, values), **_fill(step.kwargs, values))
        if isinstance(step.outputs, Slot):
            values[step.outputs] = result
        else:
            values.update(zip(step.outputs, tf.nest.flatten(result), strict=True))
    return values


def _bind(
    step: Step, dtype: str, normalize: Normalize | None, many_rows_on_cpu: bool
) -> Callable[..., Any]:
    """`normalize` applies batch statistics. It is None outside training."""
    layer = step.layer
    if is_plain_convolution(layer):
        return _bind_convolution(step, dtype, normalize, many_rows_on_cpu)
    if is_plain_norm(step):
        if normalize and layer.trainable:
            return lambda x, **_: normalize(layer, x)
        scale, shift = batch_norm.affine(layer)
        return lambda x, **_: x * tf.cast(scale, x.dtype) + tf.cast(shift, x.dtype)
    # These would otherwise cast back to float32 between every two convolutions.
    if type(layer) is layers.Activation:
        return lambda x, **_: layer.activation(x)
    if type(layer) is layers.Add:
        return lambda xs, **_: functools.reduce(tf.add, [tf.cast(x, dtype) for x in xs])
    if type(layer) in (layers.ZeroPadding2D, layers.MaxPooling2D, layers.AveragePooling2D):
        return lambda x, **_: layer.call(x)
    if step.has_modes:
        mode = {"training": bool(normalize) or step.always_training}
        return lambda *args, **kwargs: layer(*args, **kwargs | mode)
    return layer


def _bind_convolution(
    step: Step, dtype: str, normalize: Normalize | None, many_rows_on_cpu: bool
) -> Forward:
    layer, norm = step.layer, step.norm
    kernel = tf.convert_to_tensor(layer.kernel)
    bias = tf.convert_to_tensor(layer.bias) if layer.use_bias else None
    if norm is not None and not (normalize and norm.trainable):
        scale, shift = batch_norm.affine(norm)
        kernel, bias, norm = kernel * scale, shift if bias is None else bias * scale + shift, None
    if rescaling := step.rescaling:
        # x·s + o = (x + o/s)·s. The sum passes gradients on for nothing, and the kernel takes s.
        scale = np.broadcast_to(np.float32(rescaling.scale), kernel.shape[2])
        kernel, centring = kernel * scale[:, None], np.float32(rescaling.offset) / scale
    kernel = tf.cast(kernel, dtype)

    def prepare(size: Any) -> Forward:
        rows, columns = (
            Axis.same(n, taps, stride)
            if layer.padding == "same"
            else Axis(n, taps, stride, padding)
            for n, taps, stride, padding in zip(
                size, layer.kernel_size, layer.strides, step.padding, strict=True
            )
        )
        return convolution(kernel, rows, columns, many_rows_on_cpu)

    declared = step.args[0].shape[1:3]
    prepared = None if None in declared else prepare(declared)

    def apply(x: tf.Tensor) -> tf.Tensor:
        x = _add_to_bands(tf.cast(x, tf.float32), centring) if rescaling else x
        y = (prepared or prepare(x.shape[1:3]))(tf.cast(x, dtype))
        if bias is not None:
            y = tf.nn.bias_add(y, tf.cast(bias, dtype))
        return normalize(norm, y) if normalize and norm else layer.activation(y)

    return apply


def _add_to_bands(x: tf.Tensor, values: np.ndarray) -> tf.Tensor:
    """A row at a time, because broadcasting over only a few bands is not vectorised."""
    row = np.tile(values, x.shape[2])
    return tf.reshape(tf.nn.bias_add(tf.reshape(x, [-1, len(row)]), row), [-1, *x.shape[1:]])
