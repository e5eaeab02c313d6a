"""Where images lie on the ground: spatial blocks for splits, and windows of whole scenes."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfadv import files
from tfadv.data.examples import Example
from tfadv.data.raster import GEO_SUFFIXES, is_geo_file, open_geo, pixel_metres

_BLOCK_TILES = (8, 4, 2)
_ENOUGH_BLOCKS = 20
SCENE_TILES = 3
SCENE_SIDE = 512
_ALWAYS_PROBED = 1000
_SMALLEST_SCENE_BYTES = 250_000
_MOST_WINDOWS = 50_000
_USUAL_WINDOW = 64
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Footprint:
    width: int
    height: int
    crs: Any
    transform: Any
    metres: float | None

    @property
    def corners(self) -> list[tuple[float, float]]:
        return [self.transform * (x, y) for x in (0, self.width) for y in (0, self.height)]


def footprint(example: Example) -> Footprint | None:
    if not example.path.lower().endswith(GEO_SUFFIXES) or not is_geo_file(example.path):
        return None
    with open_geo(example.path) as source:
        metres = pixel_metres(source)
        crs = source.crs if metres else None
        return Footprint(source.width, source.height, crs, source.transform, metres)


def in_spatial_blocks(examples: list[Example]) -> list[Example]:
    """Gives neighbouring tiles one group, in the largest blocks that leave enough to split."""
    if not examples or any(example.group for example in examples):
        return examples
    if not ((first := footprint(examples[0])) and first.crs):
        return examples
    places = [footprint(example) for example in examples]
    for tiles in _BLOCK_TILES:
        blocks = [_block(place, first, tiles) for place in places]
        if len(set(blocks)) >= _ENOUGH_BLOCKS:
            break
    if len(set(blocks)) < 3:
        _log.warning("The tiles cover too little ground to be split in spatial blocks.")
        return examples
    return [e._replace(group=block) for e, block in zip(examples, blocks, strict=True)]


def _block(place: Footprint | None, reference: Footprint, tiles: int) -> str | None:
    if place is None or not place.metres or not reference.metres:
        return None
    units_per_metre = math.hypot(place.transform.b, place.transform.e) / place.metres
    side = float(f"{tiles * reference.height * reference.metres * units_per_metre:.6g}")
    x, y = np.mean(place.corners, 0)
    return f"{place.crs} {math.floor(x / side)} {math.floor(y / side)}"


def is_scene(place: Footprint | None, tile_side: float) -> bool:
    return bool(
        place and max(place.width, place.height) >= max(SCENE_TILES * tile_side, SCENE_SIDE)
    )


def sample_scenes(
    unlabeled: list[Example], tile: Example | None, test: Sequence[Example], side: int | None
) -> list[Example]:
    """Replaces each large raster by random windows like `tile`, away from the test tiles."""
    if not any(example.path.lower().endswith(GEO_SUFFIXES) for example in unlabeled):
        return unlabeled
    size, metres = (side or _USUAL_WINDOW,) * 2, None
    if tile:
        size, metres = tile.read().pixels.shape[:2], (place := footprint(tile)) and place.metres
    test_places: list[Footprint] | None = None
    sampled = []
    for example in unlabeled:
        probed = len(unlabeled) <= _ALWAYS_PROBED or _file_size(example) >= _SMALLEST_SCENE_BYTES
        scene = footprint(example) if probed else None
        zoom = metres / scene.metres if scene and metres and scene.metres else 1.0
        height, width = (max(1, round(length * zoom)) for length in size)
        if scene is None or not is_scene(scene, max(height, width)):
            sampled.append(example)
            continue
        if test_places is None:
            test_places = [place for place in map(footprint, test) if place and place.crs]
        if test and not (scene.crs and test_places):
            _log.warning(
                "%s or the test images have no georeference, so they may cover the same ground.",
                example.path,
            )
        sampled += _windows(example, scene, height, width, test_places)
    return sampled


def _file_size(example: Example) -> int:
    with files.explained("read", example.path):
        return files.gfile.stat(example.path).length


def _windows(
    example: Example, scene: Footprint, height: int, width: int, avoid: list[Footprint]
) -> list[Example]:
    from rasterio.warp import transform

    height, width = min(height, scene.height), min(width, scene.width)
    count = min(_MOST_WINDOWS, 2 * (scene.width // width) * (scene.height // height))
    rng = np.random.default_rng([scene.width, scene.height])
    columns = rng.integers(0, scene.width - width + 1, count)
    rows = rng.integers(0, scene.height - height + 1, count)
    clear = np.ones(count, bool)
    for crs in {place.crs for place in avoid if scene.crs}:
        corners = np.concatenate([place.corners for place in avoid if place.crs == crs])
        xs, ys = ~scene.transform * tuple(np.array(transform(crs, scene.crs, *corners.T)))
        for x, y in zip(xs.reshape(-1, 4), ys.reshape(-1, 4), strict=True):
            beside = (columns >= x.max()) | (columns + width <= x.min())
            clear &= beside | (rows >= y.max()) | (rows + height <= y.min())
    return [
        example._replace(window=(column, row, width, height))
        for column, row in zip(columns[clear].tolist(), rows[clear].tolist(), strict=True)
    ]
