"""The rule that turns a file's pixels into a model's input. It is stored with the model."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv.config import comma_list
from tfadv.data.raster import Raster
from tfadv.errors import UserError

# Where there is nodata it alone is exactly 0, so that attacks and views can leave it be.
DATA_FLOOR = 1e-6
_FAR_OUTSIDE = 4.0


@dataclasses.dataclass(frozen=True)
class PixelSpec:
    """`low` and `high` hold one sensor value a band. Pictures have neither: `white` scales them.

    `selection` lists the bands taken, from 0, out of the `file_bands` that each file has.
    `file_size` and `pixel_metres` describe the training files before they were resized.
    """

    height: int
    width: int
    bands: int
    file_bands: int | None = None
    selection: tuple[int, ...] | None = None
    band_names: tuple[str, ...] | None = None
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None
    white: int = 255
    nodata: bool = False
    file_size: tuple[int, int] | None = None
    pixel_metres: float | None = None
    sensor: str = "optical"

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "PixelSpec":
        fields: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        return cls(**fields)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.bands

    @property
    def is_picture(self) -> bool:
        return self.low is None

    @property
    def sensor_span(self) -> float | None:
        """Sensor units from 0 to 1, if that is the same in every band."""
        if not (self.low and self.high):
            return float(self.white)
        spans = set(np.subtract(self.high, self.low).tolist())
        return float(spans.pop()) if len(spans) == 1 else None

    def prepare(self, raster: Raster) -> np.ndarray:
        """The model's input for this file: float32, of `shape`, in [0, 1]."""
        values = self.take_bands(raster)
        self.check_values(raster, values)
        image = self.scale(values, raster.white)
        if image.shape[:2] != self.shape[:2]:
            return self.resize(image[None])[0].numpy()
        return image

    def takes_unchanged(self, raster: Raster) -> bool:
        """True if `prepare` would only divide 8-bit pixels by 255."""
        plain = self.is_picture and not (self.nodata or self.selection or self.band_names)
        fits = raster.white == 255 and raster.pixels.shape == self.shape
        return plain and fits and raster.missing is None

    def take_bands(self, raster: Raster) -> np.ndarray:
        values = raster.values()
        count, names, wanted = values.shape[-1], raster.band_names, self.band_names
        if names and wanted and len(set(wanted)) == len(wanted):
            if set(wanted) <= set(names):
                return values[..., [names.index(name) for name in wanted]]
            if set(wanted) & set(names):
                raise UserError(
                    f"{raster.path} has the bands {', '.join(names)}, "
                    f"and the model takes {', '.join(wanted)}."
                )
        needed = self.file_bands or self.bands
        if needed in (count, raster.bands):
            return values[..., list(self.selection)] if self.selection else values[..., :needed]
        if raster.white and not self.selection:
            if (raster.bands, needed) == (1, 3):
                return np.repeat(values[..., :1], 3, -1)
            if (raster.bands, needed) == (3, 1) and np.ptp(raster.pixels[..., :3], -1).max() == 0:
                return values[..., :1]
        raise UserError(
            f"{raster.path} has {raster.bands} band{'s' * (raster.bands != 1)}, and the model "
            f"takes files of {needed}. --bands chooses among a file's bands."
        )

    def check_values(self, raster: Raster, values: np.ndarray) -> None:
        if self.is_picture and raster.white:
            return
        valid = values[~np.isnan(values)] if np.isnan(values.sum()) else values
        if not valid.size:
            return
        least, most = float(valid.min()), float(valid.max())
        if self.low is None or self.high is None:
            expected = "8-bit or 16-bit pictures"
        else:
            low, high = min(self.low), max(self.high)
            span, mean = high - low, float(valid.mean())
            inside = low - _FAR_OUTSIDE * span <= mean <= high + _FAR_OUTSIDE * span
            reflectance = raster.pixels.dtype.kind == "f" and span > 100 and 0 < most < 2
            decibels = self.sensor == "radar" and low < 0
            wrong_sign = most < 0 <= low or (decibels and least >= 0 and most > 0)
            wrong_kind = raster.white == 255 and not 0 <= low < high <= 255
            if inside and not (reflectance or wrong_sign or wrong_kind):
                return
            expected = f"sensor values from {low:g} to {high:g}"
        raise UserError(
            f"{raster.path} holds {raster.pixels.dtype} values from {least:g} to {most:g}, "
            f"and the model takes {expected}."
        )

    def scale(self, values: Any, white: int | None = None, xp: Any = np) -> Any:
        """Sensor units to [0, 1]. `xp` is NumPy, or its TensorFlow twin inside a graph."""
        if self.is_picture:
            scaled = values / np.float32(white or self.white)
        else:
            low, high = np.array(self.low, np.float32), np.array(self.high, np.float32)
            scaled = (values - low) / (high - low)
        scaled = xp.clip(scaled, np.float32(DATA_FLOOR * self.nodata), np.float32(1))
        return xp.where(xp.isnan(values), np.float32(0), scaled)

    def resize(self, images: Any) -> tf.Tensor:
        """The one resize that training, evaluation, prediction and serving share."""

        def resample(batch: Any) -> tf.Tensor:
            return tf.image.resize(batch, self.shape[:2], antialias=True)

        resized = resample(images)
        if self.nodata:
            coverage = resample(tf.sign(images))
            resized = tf.where(coverage > 0.5, resized / coverage, 0.0)
        return tf.clip_by_value(resized, 0.0, 1.0)

    def with_bands(self, bands: str, example: Raster) -> "PixelSpec":
        """The same input, taken from other bands of files like `example`."""
        selection = parse_bands(bands, example)
        if len(selection) != self.bands:
            raise UserError(f"--bands names {len(selection)}, and the model takes {self.bands}.")
        return dataclasses.replace(
            self, selection=selection, file_bands=example.pixels.shape[-1], band_names=None
        )


def parse_bands(text: str, example: Raster) -> tuple[int, ...]:
    names = [name.casefold() for name in example.band_names or ()]
    count = example.pixels.shape[-1]
    selection = []
    for band in comma_list(text):
        if band.isdecimal() and 1 <= int(band) <= count:
            selection.append(int(band) - 1)
        elif band.casefold() in names:
            selection.append(names.index(band.casefold()))
        else:
            named = f", named {', '.join(example.band_names)}" if example.band_names else ""
            raise UserError(
                f"--bands asks for '{band}', and {example.path} has 1 to {count}{named}."
            )
    return tuple(selection)


def parse_value_range(text: str, bands: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    parts = comma_list(text)
    try:
        pairs = [part.split(":") for part in parts] if ":" in text else [parts] * bands
        low, high = np.array(pairs, float).T
        if len(pairs) == bands and np.isfinite(high - low).all() and (low < high).all():
            return tuple(low.tolist()), tuple(high.tolist())
    except ValueError:
        pass
    raise UserError(
        f"--value_range must be LOW,HIGH or {bands} pairs of LOW:HIGH, each rising, not '{text}'."
    )
