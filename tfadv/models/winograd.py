"""3×3 convolutions with fewer multiplications, by Winograd's minimal filtering.

Along each axis, pixels and taps are mixed into a few terms, the terms are multiplied in pairs,
and the products are mixed into the outputs. Four outputs take 6 products instead of 12, so a
4×4 tile takes 36 instead of 144. The mixing is cheap where maps are small and wide.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

_TILE = 4
_POINTS = (0, 1, -1, 0.5, -2)  # and infinity. These keep float32's rounding near 1e-6.


class _Mixers(NamedTuple):
    pixels: np.ndarray  # [term, tile, pixel]
    taps: np.ndarray  # [term, tap]
    products: np.ndarray  # [output, term, tile]


def _mixers(size: int) -> _Mixers:
    if size == 1:
        return _Mixers(np.ones((1, 1, 1)), np.array([[0, 1, 0]]), np.ones((1, 1, 1)))
    if size == 2:  # Karatsuba's three products
        pixels, products = np.array([[1, 1], [0, 1], [1, 0]]), np.array([[1, 1, 0], [1, 0, 1]])
        taps = np.array([[0, 1, 0], [0, -1, 1], [1, -1, 0]])
        return _Mixers(pixels[:, None], taps, products[..., None])

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])

    terms, tiles = _TILE + 2, -(-size // _TILE)
    pixels = np.zeros((terms, tiles, _TILE * tiles + 2))
    products = np.zeros((_TILE * tiles, terms, tiles))
    for tile, first in enumerate(range(0, size, _TILE)):
        pixels[:, tile, first : first + terms] = np.linalg.inv(powers(terms)).T
        products[first : first + _TILE, :, tile] = powers(_TILE).T
    return _Mixers(pixels[..., 1 : size + 1], powers(3), products[:size])


def winograd(kernel: tf.Tensor, height: int, width: int) -> Callable[[tf.Tensor], tf.Tensor]:
    """Prepares a 3×3 kernel for maps of this size, with stride 1 and "same" padding."""
    rows, columns = _mixers(height), _mixers(width)
    row_terms, column_terms = len(rows.taps), len(columns.taps)
    channels, filters = kernel.shape[2:]
    mixed = _mix(rows.taps, columns.taps, kernel)
    kernels = tf.reshape(mixed, [row_terms, 1, column_terms, channels, filters])
    by_term = [row_terms, rows.pixels.shape[1], column_terms, -1, channels]

    def apply(x: tf.Tensor) -> tf.Tensor:
        terms = _mix(
            rows.pixels.reshape(-1, height),
            columns.pixels.reshape(-1, width),
            tf.transpose(x, [1, 2, 0, 3]),
        )
        y = _mix(
            rows.products.reshape(height, -1),
            columns.products.reshape(width, -1),
            tf.reshape(terms, by_term) @ kernels,
        )
        return tf.transpose(tf.reshape(y, [height, width, -1, filters]), [2, 0, 1, 3])

    return apply


def _mix(rows: np.ndarray, columns: np.ndarray, values: tf.Tensor) -> tf.Tensor:
    """Applies one matrix along the first axis of `values`, and one along the second."""

    def times(matrix: np.ndarray, x: tf.Tensor, *before: int) -> tf.Tensor:
        return tf.constant(matrix, x.dtype) @ tf.reshape(x, [*before, matrix.shape[1], -1])

    if max(*rows.shape, *columns.shape) <= _TILE + 2:
        return times(np.kron(rows, columns), values)
    # The product along the second axis is the slower one, so it gets the smaller array.
    if len(rows) > rows.shape[1]:
        return times(rows, times(columns, values, rows.shape[1]))
    return times(columns, times(rows, values), len(rows))
