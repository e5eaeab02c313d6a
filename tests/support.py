"""Small data sets and models with known answers."""

import csv
import io
import os
import pathlib
import subprocess
import sys

import keras
import numpy as np
import rasterio
from PIL import Image

ROOT = pathlib.Path(__file__).parent.parent
QUICK = ["--encoder=tiny", "--batch_size=8", "--precision=float32"]
# In sorted order these are 1, 10, 2. The last must stay text in a page and in a spreadsheet.
CLASSES = ("1", "2", "10", "=<b>&")


def pattern(label, rng, size=(8, 8), bands=3):
    """Noise around a colour of the class's own, in [0, 1]."""
    colour = 0.3 + 0.4 * ((label >> (np.arange(bands) % 2)) & 1)
    return np.clip(colour + rng.normal(0, 0.05, (*size, bands)), 0.01, 1)


def save_picture(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rint(image * 255).astype(np.uint8).squeeze()).save(path)


def write_pictures(root, counts=(("train", 10), ("val", 4), ("test", 5), ("unlabeled", 4)), seed=0):
    rng = np.random.default_rng(seed)
    for split, count in counts:
        for label, name in enumerate(CLASSES):
            for i in range(count):
                folder = root / split / ("" if split == "unlabeled" else name)
                save_picture(folder / f"{split}{label}_{i}.png", pattern(label, rng))
    return root


def write_geotiff(path, pixels, x=500_000, y=4_000_000, metres=10, names=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = pixels.shape
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(metres, 0, x, 0, -metres, y)}
    driver = options.pop("driver", "GTiff")
    with rasterio.open(
        path, "w", driver, width, height, count, dtype=pixels.dtype, **place | options
    ) as file:
        file.write(np.moveaxis(pixels, -1, 0))
        if names:
            file.descriptions = names
    return path


def linear_model(shape=(4, 5, 3), classes=5, seed=0, activation=None):
    """Returns the model, and its kernel as (pixels, classes)."""
    kernel = np.random.default_rng(seed).normal(size=(np.prod(shape), classes)).astype("f4")
    dense = keras.layers.Dense(classes, activation)
    model = keras.Sequential([keras.Input(shape), keras.layers.Flatten(), dense])
    dense.set_weights([kernel, -0.5 * kernel.sum(0)])
    return model, kernel


def mlp(shape=(6, 6, 3), classes=4, hidden=24, scale=1.0, shift=0.0, activation=None, first=()):
    """The same ReLU network for the same sizes, with its logits scaled and shifted."""
    rng, pixels = np.random.default_rng(0), np.prod(shape)
    inner, outer = keras.layers.Dense(hidden, "relu"), keras.layers.Dense(classes, activation)
    model = keras.Sequential([keras.Input(shape), *first, keras.layers.Flatten(), inner, outer])
    kernel = rng.normal(size=(pixels, hidden)) * 6 / pixels**0.5
    inner.set_weights([kernel, -0.5 * kernel.sum(0)])
    top = rng.normal(size=(hidden, classes))
    outer.set_weights([scale * (top - top.mean(0)) / 2, np.full(classes, shift)])
    return model


def images_for(model, count=60, seed=1, low=0.2, high=0.8):
    """Random images, labelled as the model labels them."""
    x = np.random.default_rng(seed).uniform(low, high, (count, *model.input_shape[1:])).astype("f4")
    return x, np.argmax(model(x), 1).astype("i4")


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def spawn(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, str(ROOT / "main.py"), *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def saved_weights(run, kind="classifier"):
    return keras.saving.load_model(pathlib.Path(run) / f"{kind}.keras").get_weights()
