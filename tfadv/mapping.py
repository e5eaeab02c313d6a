"""Classifies a scene tile by tile, and writes the result with one pixel a tile."""

import colorsys
import dataclasses
import io
import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfadv import files
from tfadv.data.pixels import PixelSpec
from tfadv.data.preview import png_bytes
from tfadv.data.raster import Raster
from tfadv.data.scene import Scene
from tfadv.distribute import Devices
from tfadv.errors import UserError
from tfadv.models.inference import batch_size_for, labeller
from tfadv.models.loading import LoadedModel
from tfadv.progress import progress_bar

NO_CLASS = -1
_PREVIEW_SIDE = 800
_GOLDEN_RATIO = 0.618034


@dataclasses.dataclass(frozen=True)
class Tiling:
    """Tiles of `height` × `width` scene pixels, each read at `read_size`.

    The last tile of a row or column moves inwards, so that it is whole.
    """

    scene: Scene
    height: int
    width: int
    read_size: tuple[int, int]

    @classmethod
    def for_model(cls, scene: Scene, spec: PixelSpec) -> "Tiling":
        size = spec.file_size or spec.shape[:2]
        known = spec.pixel_metres and scene.pixel_metres
        zoom = (spec.pixel_metres or 1) / (scene.pixel_metres or 1) if known else 1
        height, width = (max(1, round(side * zoom)) for side in size)
        if height > scene.grid.height or width > scene.grid.width:
            raise UserError(
                f"{scene.path} is {scene.grid.width}×{scene.grid.height}, smaller than the ground "
                f"that one of the model's images covers: {width}×{height} of its pixels."
            )
        return cls(scene, height, width, size)

    @property
    def shape(self) -> tuple[int, int]:
        grid = self.scene.grid
        return math.ceil(grid.height / self.height), math.ceil(grid.width / self.width)

    def strips(self, most: int) -> Iterator[tuple[int, range]]:
        rows, columns = self.shape
        whole = self.scene.grid.width // self.width
        spans = [range(start, min(start + most, whole)) for start in range(0, whole, most)]
        return itertools.product(range(rows), spans + [range(whole, columns)] * (columns > whole))

    def read(self, row: int, columns: range) -> Raster:
        grid, width = self.scene.grid, len(columns) * self.width
        left = min(columns.start * self.width, grid.width - width)
        top = min(row * self.height, grid.height - self.height)
        size = (self.read_size[0], len(columns) * self.read_size[1])
        return self.scene.read((left, top, width, self.height), size)


def classify(tiling: Tiling, model: LoadedModel, devices: Devices) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's class and confidence. A tile that is mostly nodata, or all zero, has none."""
    spec, label = model.card.spec, labeller(model, devices)
    _check_values(tiling, spec)
    classes, confidence = np.full(tiling.shape, NO_CLASS), np.full(tiling.shape, np.nan, np.float32)
    most = max(1, batch_size_for(model) * math.prod(spec.shape[:2]) // math.prod(tiling.read_size))
    with progress_bar("Mapping", classes.size) as bar:
        for row, columns in tiling.strips(most):
            raster = tiling.read(row, columns)
            tiles = np.stack(np.split(spec.take_bands(raster), len(columns), 1))
            empty = (np.isnan(tiles).mean((1, 2, 3)) > 0.5) | ~tiles.any((1, 2, 3))
            if not empty.all():
                images = spec.scale(tiles[~empty], raster.white)
                if images.shape[1:] != spec.shape:
                    images = spec.resize(images).numpy()
                filled = np.array(columns)[~empty]
                classes[row, filled], confidence[row, filled] = label(images)
            bar.update(len(columns))
    return classes, confidence


def _check_values(tiling: Tiling, spec: PixelSpec) -> None:
    """On tiles from all over the scene together, because cloud or water can fill any one."""
    rows, columns = (np.unique(np.linspace(0, n - 1, 4).astype(int)) for n in tiling.shape)
    rasters = [tiling.read(row, range(c, c + 1)) for row in rows.tolist() for c in columns.tolist()]
    values = np.concatenate([spec.take_bands(raster) for raster in rasters])
    spec.check_values(rasters[0], values)


def write_map(
    tiling: Tiling, classes: np.ndarray, confidence: np.ndarray, names: list[str], stem: str
) -> list[str]:
    dtype = np.uint8 if len(names) < 256 else np.uint16
    nodata = np.iinfo(dtype).max
    palette = np.array(
        [
            colorsys.hsv_to_rgb(i * _GOLDEN_RATIO % 1, 0.65, 0.95 - 0.2 * (i % 3))
            for i in range(len(names))
        ]
    )
    colours = {i: (*np.rint(255 * colour).astype(int), 255) for i, colour in enumerate(palette)}
    numbered = np.where(classes == NO_CLASS, nodata, classes).astype(dtype)
    zoom = max(1, _PREVIEW_SIDE // max(classes.shape))
    preview = np.vstack([palette, np.zeros(3)])[classes].repeat(zoom, 0).repeat(zoom, 1)
    tags = {f"CLASS_{number}": name for number, name in enumerate(names)}
    outputs = {
        f"{stem}_classes.tif": _geotiff(tiling, numbered, nodata, "class", tags, colours),
        f"{stem}_confidence.tif": _geotiff(tiling, confidence, np.nan, "confidence"),
        f"{stem}_preview.png": png_bytes(preview),
    }
    files.make_folder(os.path.dirname(stem))
    for path, content in outputs.items():
        files.write_bytes(path, content)
    return list(outputs)


def _geotiff(
    tiling: Tiling,
    band: np.ndarray,
    nodata: float,
    title: str,
    tags: Any = None,
    colours: Any = None,
) -> bytes:
    import rasterio

    grid, buffer = tiling.scene.grid, io.BytesIO()
    transform = grid.transform * rasterio.Affine.scale(tiling.width, tiling.height)
    height, width = band.shape
    with rasterio.open(
        buffer,
        "w",
        "GTiff",
        width,
        height,
        1,
        grid.crs,
        transform,
        band.dtype,
        nodata,
        compress="deflate",
    ) as output:
        if colours:
            output.write_colormap(1, colours)
            output.update_tags(**tags)
        output.set_band_description(1, title)
        output.write(band, 1)
    return buffer.getvalue()
