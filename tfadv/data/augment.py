"""Random views of overhead imagery, drawn per image, from operations that XLA and TPUs have."""

import dataclasses
import math

import tensorflow as tf

from tfadv.data.pixels import DATA_FLOOR, PixelSpec
from tfadv.seeds import Seeds
from tfadv.threat import per_image

_STRENGTH = {"pretrain": (0.3, 0.1, 0.0), "finetune": (0.5, 0.0, 0.5)}  # area, light, uncropped
_SPECKLE_DEVIATION = 0.15
_WIDEST_ASPECT = 4 / 3


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Flips, quarter turns, a crop of at least `least_area`, and mild changes of light.

    Colour identifies land cover, so there is no change of hue and no greyscale. `light` is the
    largest relative change of brightness and contrast, and of saturation in `rgb` pictures.
    `speckle` is "linear" or "decibel" for radar, which gets that instead of changes of light.
    A share `uncropped` of the images keeps its sharpness and scale, as they will be in service.
    """

    least_area: float = 0.3
    light: float = 0.1
    rgb: bool = False
    speckle: str | None = None
    keep_nodata: bool = False
    uncropped: float = 0.0

    def __call__(self, images: tf.Tensor, seeds: Seeds) -> tf.Tensor:
        draws = tf.unstack(seeds.uniform([10]), axis=1)
        views = self._move(images, *draws[:7])
        if self.keep_nodata:
            coverage = self._move(tf.sign(images), *draws[:7])
            views = tf.math.divide_no_nan(views, coverage)
        if self.speckle:
            noise = _SPECKLE_DEVIATION * seeds.fold(1).normal(images.shape[1:])
            # In decibels speckle adds; 4.34 dB per unit of ln, over a range of about 30 dB.
            views = (
                views + noise * 4.34 / 30 if self.speckle == "decibel" else views * tf.exp(noise)
            )
        elif self.light:
            factors = (per_image(1 + self.light * (2 * draw - 1)) for draw in draws[7:])
            views = self._relight(views, *factors)
        views = tf.clip_by_value(views, 0.0, 1.0)
        if self.keep_nodata:
            return tf.where(coverage > 0.5, tf.maximum(views, DATA_FLOOR), 0.0)
        return views

    def _move(self, images: tf.Tensor, *draws: tf.Tensor) -> tf.Tensor:
        area, aspect, top, left, flip_rows, flip_columns, transpose = draws
        _, height, width, bands = images.shape
        cropped = tf.cast((area < 1 - self.uncropped) & (self.least_area < 1), tf.float32)
        area = tf.where(cropped > 0, area / (1 - self.uncropped), 1.0)
        side = tf.sqrt(self.least_area + (1 - self.least_area) * area)
        stretch = tf.exp((aspect - 0.5) * math.log(_WIDEST_ASPECT) * cropped)
        rows = _resampling(height, side * stretch, top, flip_rows)
        columns = _resampling(width, side / stretch, left, flip_columns)
        views = rows @ tf.reshape(images, [-1, height, width * bands])
        views = tf.transpose(tf.reshape(views, [-1, height, width, bands]), [0, 2, 1, 3])
        views = columns @ tf.reshape(views, [-1, width, height * bands])
        transposed = tf.reshape(views, [-1, width, height, bands])
        upright = tf.transpose(transposed, [0, 2, 1, 3])
        if height != width:
            return upright
        # Two flips and a transposition make every quarter turn.
        turned = per_image(tf.round(transpose))
        return turned * transposed + (1 - turned) * upright

    def _relight(
        self, views: tf.Tensor, brightness: tf.Tensor, contrast: tf.Tensor, saturation: tf.Tensor
    ) -> tf.Tensor:
        mean = tf.reduce_mean(views, (1, 2), keepdims=True)
        views = brightness * contrast * views + brightness * (1 - contrast) * mean
        if self.rgb:
            views = saturation * views + (1 - saturation) * tf.reduce_mean(views, -1, keepdims=True)
        return views


def augmentation_for(spec: PixelSpec, mode: str) -> Augmentation:
    speckle = None
    if spec.sensor == "radar":
        speckle = "decibel" if spec.low and min(spec.low) < 0 else "linear"
    rgb = spec.is_picture and spec.bands == 3
    least_area, light, uncropped = _STRENGTH[mode]
    return Augmentation(least_area, light, rgb, speckle, spec.nodata, uncropped)


def _resampling(size: int, fraction: tf.Tensor, offset: tf.Tensor, flip: tf.Tensor) -> tf.Tensor:
    """For each image, the matrix that crops, stretches and perhaps flips one axis, bilinearly."""
    fraction = tf.minimum(fraction, 1.0)[:, None]
    pixels = tf.range(size, dtype=tf.float32)
    centres = tf.where(flip[:, None] < 0.5, pixels, size - 1 - pixels) + 0.5
    source = offset[:, None] * (1 - fraction) * size + centres * fraction - 0.5
    source = tf.clip_by_value(source, 0.0, size - 1.0)
    return tf.nn.relu(1 - tf.abs(source[:, :, None] - pixels))
