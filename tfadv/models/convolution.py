"""One convolution, computed in the way that is fastest for its shape.

TensorFlow's CPU kernels slow down by up to 100 times on very small maps, and explicit
padding keeps their gradients away from oneDNN. Every form here gives the same values.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfadv.models.winograd import winograd

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]
NO_PADDING: Padding = ((0, 0), (0, 0))
_TINY_MAP = 2
_FEW_BANDS = 8
_WINOGRAD_SIDE, _WINOGRAD_CHANNELS = 16, 64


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

    def meetings(self) -> np.ndarray:
        """True at [pixel, output, tap] where that output reads that pixel through that tap."""
        pixel, output, tap = np.ogrid[: self.size, : self.outputs, : self.taps]
        return pixel == output * self.stride - self.padding[0] + tap


def convolution(
    kernel: tf.Tensor, rows: Axis, columns: Axis, many_rows_on_cpu: bool = False
) -> Callable[[tf.Tensor], tf.Tensor]:
    """Prepares the kernel once, and returns the function that applies it.

    `many_rows_on_cpu` allows a form whose prepared kernel is four times as large.
    """
    side = max(rows.size, columns.size)
    if all((a.taps, a.stride, a.padding) == (3, 1, (1, 1)) for a in (rows, columns)):
        small_and_wide = side <= _WINOGRAD_SIDE and min(kernel.shape[2:]) >= _WINOGRAD_CHANNELS
        pays = many_rows_on_cpu and small_and_wide and kernel.dtype == tf.float32
        if pays or side <= _TINY_MAP:
            return winograd(kernel, rows.size, columns.size)
    if side <= _TINY_MAP:
        return _as_matrix(kernel, rows, columns)
    in_patches = rows == columns and rows.stride > 1 and rows.size % rows.stride == 0
    if in_patches and (rows.taps == rows.stride or kernel.shape[2] <= _FEW_BANDS):
        return _by_patch(kernel, rows)
    strides = [rows.stride, columns.stride]
    if rows.pads_as_same and columns.pads_as_same:
        return lambda x: tf.nn.conv2d(x, kernel, strides, "SAME")
    padding = [(0, 0), rows.padding, columns.padding, (0, 0)]
    return lambda x: tf.nn.conv2d(tf.pad(x, padding), kernel, strides, "VALID")


def _as_matrix(kernel: tf.Tensor, rows: Axis, columns: Axis) -> Callable[[tf.Tensor], tf.Tensor]:
    """One matrix from the whole input to the whole output, with no taps that only meet padding."""
    channels, filters = kernel.shape[2:]
    if all((a.taps, a.stride, a.padding) == (1, 1, (0, 0)) for a in (rows, columns)):
        pointwise = kernel[0, 0]  # pixels do not mix, so the whole matrix would be mostly zeros
        return lambda x: tf.reshape(
            tf.reshape(x, [-1, channels]) @ pointwise, [-1, rows.size, columns.size, filters]
        )
    meets = (tf.constant(1.0 * axis.meetings(), kernel.dtype) for axis in (rows, columns))
    blocks = tf.einsum("hyi,wxj,ijcf->hwcyxf", *meets, kernel)
    matrix = tf.reshape(blocks, [rows.size * columns.size * channels, -1])
    shape = [-1, rows.outputs, columns.outputs, filters]
    return lambda x: tf.reshape(tf.reshape(x, [-1, matrix.shape[0]]) @ matrix, shape)


def _by_patch(kernel: tf.Tensor, axis: Axis) -> Callable[[tf.Tensor], tf.Tensor]:
    """Moves each stride's pixels into the channels, because gradients into few bands are slow."""
    patch, (bands, filters) = axis.stride, kernel.shape[2:]
    grid, lead = axis.size // patch, -axis.padding[0] % patch
    taps = -(-(lead + axis.taps) // patch)
    before = (axis.padding[0] + lead) // patch
    after = axis.outputs + taps - 1 - before - grid
    whole = tf.pad(kernel, [(lead, taps * patch - lead - axis.taps)] * 2 + [(0, 0)] * 2)
    stacked = tf.transpose(tf.reshape(whole, [taps, patch, taps, -1]), [0, 2, 1, 3])
    coarse = Axis(grid, taps, 1, (before, max(after, 0)))
    convolve = convolution(tf.reshape(stacked, [taps, taps, -1, filters]), coarse, coarse)

    def apply(x: tf.Tensor) -> tf.Tensor:
        strips = tf.transpose(tf.reshape(x, [-1, patch, grid, patch * bands]), [0, 2, 1, 3])
        y = convolve(tf.reshape(strips, [-1, grid, grid, patch * patch * bands]))
        return y if after >= 0 else y[:, :after, :after]

    return apply
