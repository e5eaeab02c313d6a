"""One convolution, computed in the way that is fastest for its shape.

TensorFlow's CPU kernels slow down by up to 100 times on very small maps, and explicit
padding keeps their gradients away from oneDNN. Every form here gives the same values.
"""

import dataclasses
import itertools
from collections.abc import Callable

import tensorflow as tf

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]
NO_PADDING: Padding = ((0, 0), (0, 0))
_MOST_WINDOWS = 4


@dataclasses.dataclass(frozen=True)
class Axis:
    """A convolution's geometry along the height or the width."""

    size: int
    taps: int
    stride: int
    padding: Pair

    @classmethod
    def same(cls, size: int, taps: int, stride: int) -> "Axis":
        total = max((-(-size // stride) - 1) * stride + taps - size, 0)
        return cls(size, taps, stride, (total // 2, total - total // 2))

    @property
    def outputs(self) -> int:
        return (self.size + sum(self.padding) - self.taps) // self.stride + 1

    @property
    def pads_as_same(self) -> bool:
        same = Axis.same(self.size, self.taps, self.stride)
        return self.size >= self.taps and (same.padding[0], same.outputs) == (
            self.padding[0],
            self.outputs,
        )

    def windows(self) -> list[tuple[slice, slice]]:
        """For each output, the pixels it reads and the taps that meet them."""
        spans = []
        for output in range(self.outputs):
            start = output * self.stride - self.padding[0]
            first, last = max(start, 0), min(start + self.taps, self.size)
            spans.append((slice(first, last), slice(first - start, last - start)))
        return spans


def convolution(kernel: tf.Tensor, rows: Axis, columns: Axis) -> Callable[[tf.Tensor], tf.Tensor]:
    """Prepares the kernel once, and returns the function that applies it."""
    strides = [rows.stride, columns.stride]
    if rows.outputs * columns.outputs <= _MOST_WINDOWS and all(
        max(axis.padding) < axis.taps for axis in (rows, columns)
    ):
        return _by_window(kernel, rows, columns)
    tiles = rows.taps == rows.stride > 1 and rows.size % rows.taps == 0 and rows.padding == (0, 0)
    if tiles and rows == columns:
        return _by_patch(kernel, rows.outputs)
    if rows.pads_as_same and columns.pads_as_same:
        return lambda x: tf.nn.conv2d(x, kernel, strides, "SAME")
    padding = [(0, 0), rows.padding, columns.padding, (0, 0)]
    return lambda x: tf.nn.conv2d(tf.pad(x, padding), kernel, strides, "VALID")


def _by_window(kernel: tf.Tensor, rows: Axis, columns: Axis) -> Callable[[tf.Tensor], tf.Tensor]:
    """One matrix product per distinct window, without the taps that only meet padding."""
    filters = kernel.shape[-1]
    if rows.taps == columns.taps == rows.stride == columns.stride == 1:
        matrix = kernel[0, 0]
        shape = [-1, rows.size, columns.size, filters]
        return lambda x: tf.reshape(tf.reshape(x, [-1, matrix.shape[0]]) @ matrix, shape)
    windows = [
        (pixel_rows, pixel_columns, tf.reshape(kernel[tap_rows, tap_columns], [-1, filters]))
        for (pixel_rows, tap_rows), (pixel_columns, tap_columns) in itertools.product(
            rows.windows(), columns.windows()
        )
    ]

    def apply(x: tf.Tensor) -> tf.Tensor:
        outputs = [
            tf.reshape(x[:, pixel_rows, pixel_columns], [-1, matrix.shape[0]]) @ matrix
            for pixel_rows, pixel_columns, matrix in windows
        ]
        return tf.reshape(tf.concat(outputs, 1), [-1, rows.outputs, columns.outputs, filters])

    return apply


def _by_patch(kernel: tf.Tensor, grid: int) -> Callable[[tf.Tensor], tf.Tensor]:
    """Patches that do not overlap, as a 1×1 convolution: gradients into few bands are slow."""
    patch, _, bands, filters = kernel.shape
    pointwise = tf.reshape(kernel, [1, 1, -1, filters])

    def apply(x: tf.Tensor) -> tf.Tensor:
        strips = tf.transpose(tf.reshape(x, [-1, patch, grid, patch * bands]), [0, 2, 1, 3])
        patches = tf.reshape(strips, [-1, grid, grid, patch * patch * bands])
        return tf.nn.conv2d(patches, pointwise, 1, "SAME")

    return apply
