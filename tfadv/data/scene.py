"""A whole scene, read by window: one raster, or one file a band at mixed resolutions."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfadv.config import comma_list
from tfadv.data.folders import require_images
from tfadv.data.raster import GEO_SUFFIXES, Raster, Window, open_geo, pixel_metres, read_geo
from tfadv.errors import UserError

# Enough for a row of 1,024-pixel blocks across a Sentinel-2 tile, so that each is decoded once.
_BLOCK_CACHE_BYTES = 400 * 2**20
_BAND_IN_NAME = re.compile(r"(?<![a-z0-9])(b\d\d?|b8a|vv|vh|hh|hv)(?![a-z0-9])", re.IGNORECASE)


class Scene:
    """Windows are in the pixels of the finest file, which is `grid`."""

    def __init__(
        self, path: str, sources: Sequence[Any], band_names: tuple[str, ...] | None
    ) -> None:
        self.path, self._sources, self._band_names = path, sources, band_names
        self.grid = max(sources, key=lambda source: source.width)
        self.pixel_metres = pixel_metres(self.grid)
        self.by_band = len(sources) > 1
        self.bands = sum(source.count for source in sources)
        slack = min(max(source.res) for source in sources) / 2
        for source in sources:
            same_ground = np.allclose(source.bounds, self.grid.bounds, rtol=0, atol=slack)
            if source.crs != self.grid.crs or not same_ground:
                raise UserError(f"{source.name} and {self.grid.name} do not cover the same ground.")

    def read(self, window: Window, size: tuple[int, int]) -> Raster:
        parts = []
        for source in self._sources:
            across, down = source.width / self.grid.width, source.height / self.grid.height
            own = np.multiply(window, (across, down, across, down)).tolist()
            parts.append(read_geo(source, self.path, own, size))
        if len(parts) == 1:
            return parts[0]
        pixels = np.concatenate([part.values() for part in parts], -1)
        white = parts[0].white if len({part.white for part in parts}) == 1 else None
        return Raster(self.path, pixels, white, False, np.isnan(pixels), self._band_names)


@contextlib.contextmanager
def open_scene(path: str, bands: str, model_bands: tuple[str, ...] | None) -> Iterator[Scene]:
    """Among files of one band each, `bands` or else the model's band names choose and order."""
    import rasterio

    paths = require_images(path)
    paths = [name for name in paths if name.lower().endswith(GEO_SUFFIXES)] or paths[:1]
    with rasterio.Env(GDAL_CACHEMAX=_BLOCK_CACHE_BYTES), contextlib.ExitStack() as stack:
        sources = [stack.enter_context(open_geo(name)) for name in paths]
        if len(sources) == 1:
            yield Scene(paths[0], sources, None)
            return
        finest: dict[str, Any] = {}
        for name, source in sorted(zip(paths, sources, strict=True), key=lambda p: -p[1].width):
            if source.count == 1 and not os.path.basename(name).startswith("MSK_"):
                key = _band_key(source.descriptions[0] or os.path.basename(name))
                if (earlier := finest.setdefault(key, source)) is not source and (
                    earlier.width == source.width
                ):
                    raise UserError(f"{earlier.name} and {name} are both the band {key}.")
        if not finest:
            raise UserError(f"{path} holds several scenes. Map one at a time.")
        wanted = _wanted_bands(path, sorted(finest), bands, model_bands)
        yield Scene(path, [finest[key] for key in wanted], None if bands else model_bands)


def _band_key(name: str) -> str:
    """B4, b04 and T32_B04_10m.jp2 are all B04."""
    found = _BAND_IN_NAME.findall(name)
    key = (found[-1] if found else os.path.splitext(name)[0]).upper()
    return re.sub(r"^B(\d)$", r"B0\1", key)


def _wanted_bands(
    path: str, present: list[str], bands: str, model_bands: tuple[str, ...] | None
) -> list[str]:
    if not (names := comma_list(bands) or model_bands):
        numbered = [key for key in present if _BAND_IN_NAME.fullmatch(key)] or present
        if "B8A" in numbered:
            raise UserError(
                f"The model's bands have no names, and B8A may come ninth or, as in EuroSAT, "
                f"last. Give their order in the training files: --bands={','.join(numbered)}."
            )
        return numbered
    wanted = []
    for name in names:
        matches = [key for key in present if _band_key(name) in (key, *re.split("[^A-Z0-9]", key))]
        if len(matches) != 1:
            raise UserError(
                f"{path} has no one file for the band {name}. It has {', '.join(present)}."
            )
        wanted += matches
    return wanted
