"""`demo`: synthetic scenes that resemble land cover, drawn from their names on demand."""

import zlib

import numpy as np

from tfadv.data.raster import Raster

PREFIX = "synthetic-demo:"
CLASSES = ("fields", "forest", "river", "town")
PER_CLASS = {"train": 60, "val": 25, "test": 50, "unlabeled": 250}
SIDE = 32


def names(split: str) -> list[tuple[str, str]]:
    return [
        (f"{PREFIX}{split}-{label}-{number}", label)
        for label in CLASSES
        for number in range(PER_CLASS[split])
    ]


def draw(name: str) -> Raster:
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    label = name.split("-")[-2]
    rows, columns = np.mgrid[:SIDE, :SIDE] / SIDE - 0.5
    angle = rng.uniform(0, np.pi)
    along = columns * np.cos(angle) + rows * np.sin(angle)
    across = rows * np.cos(angle) - columns * np.sin(angle)
    image = np.zeros((SIDE, SIDE, 3)) + rng.normal((0.30, 0.40, 0.26), 0.04)
    if label == "fields":
        strip = np.floor(along * rng.uniform(3, 6) + rng.uniform()).astype(int)
        image += rng.uniform(0, 0.3, (12, 1))[strip] * (1.0, 0.7, 0.4)
    elif label == "forest":
        image += np.kron(rng.normal(-0.07, 0.05, (SIDE // 2, SIDE // 2, 1)), np.ones((2, 2, 1)))
    elif label == "river":
        bend = 0.1 * np.sin(along * rng.uniform(4, 9) + rng.uniform(0, 6)) + rng.uniform(-0.2, 0.2)
        image[np.abs(across - bend) < rng.uniform(0.06, 0.14)] = rng.normal((0.16, 0.26, 0.4), 0.03)
    else:
        for row, column in rng.integers(0, SIDE - 3, (rng.integers(8, 24), 2)):
            height, width = rng.integers(2, 5, 2)
            image[row : row + height, column : column + width] = rng.uniform(0.45, 0.8)
    image += rng.normal(0, 0.012, image.shape)
    return Raster(name, np.round(np.clip(image, 0, 1) * 255).astype(np.uint8), 255)
