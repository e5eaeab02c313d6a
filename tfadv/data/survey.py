"""Fits a `PixelSpec` to a sample of the training images."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tfadv.config import Config
from tfadv.data.catalog import Catalog
from tfadv.data.examples import stable_order
from tfadv.data.ground import footprint
from tfadv.data.pixels import PixelSpec, parse_bands, parse_value_range
from tfadv.data.raster import Raster
from tfadv.errors import UserError

LARGEST_DEFAULT_SIDE = 224
_SAMPLE_IMAGES = 200
_SAMPLE_SIDE = 48
_PERCENTILES = (0.1, 99.9)
_POLARISATIONS = {"vv", "vh", "hh", "hv"}


def fit_pixel_spec(catalog: Catalog, config: Config) -> PixelSpec:
    examples = stable_order(catalog["train"] or catalog["unlabeled"], _SAMPLE_IMAGES)
    if not examples:
        raise UserError(f"{catalog.name} has no training images.")
    sizes, rasters = [], []
    for example in examples:
        raster = example.read()
        sizes.append(raster.pixels.shape[:2])
        rasters.append(_thinned(raster))
    spec = _fit_bands(rasters, config.bands)
    spec = _fit_values(spec, rasters, config.value_range)
    own_height, own_width = Counter(sizes).most_common(1)[0][0]
    shrink = min(1.0, LARGEST_DEFAULT_SIDE / max(own_height, own_width))
    place = footprint(examples[sizes.index((own_height, own_width))])
    return dataclasses.replace(
        spec,
        height=config.image_size or max(4, round(own_height * shrink)),
        width=config.image_size or max(4, round(own_width * shrink)),
        file_size=(own_height, own_width),
        pixel_metres=place.metres if place else None,
        sensor=_guess_sensor(spec) if config.sensor == "auto" else config.sensor,
    )


def _thinned(raster: Raster) -> Raster:
    stride = max(1, max(raster.pixels.shape[:2]) // _SAMPLE_SIDE)
    missing = None if raster.missing is None else raster.missing[::stride, ::stride].copy()
    pixels = raster.pixels[::stride, ::stride].copy()
    return dataclasses.replace(raster, pixels=pixels, missing=missing)


def _fit_bands(rasters: Sequence[Raster], bands: str) -> PixelSpec:
    counts = Counter(raster.bands for raster in rasters)
    usual = 3 if set(counts) == {1, 3} else counts.most_common(1)[0][0]
    typical = next(raster for raster in rasters if raster.bands == usual)
    selection = parse_bands(bands, typical) or None
    taken = selection or range(usual)
    return PixelSpec(
        height=0,
        width=0,
        bands=len(taken),
        file_bands=max(usual, max(taken) + 1),
        selection=selection,
        band_names=typical.band_names and tuple(typical.band_names[band] for band in taken),
    )


def _fit_values(spec: PixelSpec, rasters: Sequence[Raster], value_range: str) -> PixelSpec:
    pictures = [raster for raster in rasters if raster.white]
    if pictures and not value_range:
        if sensor := next((raster for raster in rasters if not raster.white), None):
            raise UserError(
                f"{pictures[0].path} is a picture, and {sensor.path} holds {sensor.pixels.dtype} "
                "sensor data. One model cannot take both."
            )
        white = Counter(raster.white for raster in pictures).most_common(1)[0][0]
        nodata = any(raster.missing is not None for raster in rasters)
        return dataclasses.replace(spec, white=white or spec.white, nodata=nodata)
    if value_range not in ("", "per_band"):
        low, high = parse_value_range(value_range, spec.bands)
        return dataclasses.replace(spec, low=low, high=high, nodata=True)
    values = np.concatenate([spec.take_bands(r).reshape(-1, spec.bands) for r in rasters])
    if np.isnan(values).all(0).any():
        raise UserError(f"A band is all nodata in the training images, such as {rasters[0].path}.")
    lows, highs = np.nanpercentile(values, _PERCENTILES, axis=0).astype(float)
    if value_range != "per_band":
        # One range for all bands makes ε one physical quantity. The encoder evens the bands out.
        lows[:], highs[:] = lows.min(), highs.max()
    highs = np.where(highs > lows, highs, lows + 1)
    return dataclasses.replace(
        spec, low=tuple(lows.tolist()), high=tuple(highs.tolist()), nodata=True
    )


def _guess_sensor(spec: PixelSpec) -> str:
    polarised = any(
        word in _POLARISATIONS
        for name in spec.band_names or ()
        for word in name.casefold().replace("_", " ").split()
    )
    decibels = spec.low is not None and spec.bands <= 4 and -70 < max(spec.low) < -8
    return "radar" if polarised or decibels else "optical"


def band_statistics(catalog: Catalog, spec: PixelSpec) -> tuple[list[float], list[float]]:
    """Each band's mean and deviation, for the first layer of a new encoder."""
    examples = stable_order(catalog["train"] or catalog["unlabeled"], _SAMPLE_IMAGES)
    rasters = [_thinned(example.read()) for example in examples]
    values = np.concatenate(
        [spec.scale(spec.take_bands(r), r.white).reshape(-1, spec.bands) for r in rasters]
    ).astype(float)
    return values.mean(0).tolist(), np.maximum(values.std(0), 1e-4).tolist()
