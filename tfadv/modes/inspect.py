"""`--mode=inspect`: describes a data set before any training."""

import dataclasses
import os

import numpy as np

from tfadv import files
from tfadv.config import Config
from tfadv.data import inspection
from tfadv.data.augment import augmentation_for
from tfadv.data.catalog import Catalog, open_catalog
from tfadv.data.examples import stratified_sample
from tfadv.data.pixels import PixelSpec
from tfadv.data.preview import as_pictures, png_bytes
from tfadv.data.store import ImageStore
from tfadv.data.survey import fit_pixel_spec
from tfadv.distribute import Devices
from tfadv.errors import UserError
from tfadv.seeds import Seeds

_SHEET_IMAGES = 12
_SHEET_VIEWS = 5


def run(config: Config, devices: Devices, started: float) -> None:
    catalog = open_catalog(config.dataset, config.split_counts, config.image_size)
    findings = inspection.survey_all(catalog)
    print(inspection.as_text(catalog, findings))
    folder = config.results_dir
    files.make_folder(folder)
    files.write_json(os.path.join(folder, "inspect.json"), inspection.as_json(catalog, findings))
    files.write_bytes(os.path.join(folder, "split.csv"), catalog.as_csv())
    splits = {
        split: [example for example in examples if example not in findings.unreadable]
        for split, examples in catalog.splits.items()
    }
    readable = dataclasses.replace(catalog, splits=splits)
    try:
        spec = fit_pixel_spec(readable, config)
        print(f"A model would take {_describe(spec)}.")
        files.write_bytes(os.path.join(folder, "samples.png"), _sheet(readable, spec, config.seed))
    except UserError as error:  # finding this out is what inspection is for
        print(f"Training would stop: {error}")
    print(f"Details, the split and a sheet of samples with their views: {folder}")


def _describe(spec: PixelSpec) -> str:
    text = f"{spec.width}×{spec.height}×{spec.bands} {spec.sensor} images"
    if spec.low and spec.high:
        text += f", with {min(spec.low):g} scaled to 0 and {max(spec.high):g} to 1"
    return text + (f", from pixels of {spec.pixel_metres:.3g} m" if spec.pixel_metres else "")


def _sheet(catalog: Catalog, spec: PixelSpec, seed: int) -> bytes:
    """A column for each image: the image on top, and under it views as pre-training draws them."""
    examples = stratified_sample(catalog["train"] or catalog["unlabeled"], _SHEET_IMAGES, seed)
    images = ImageStore(examples, spec).images(range(len(examples)))
    augment, seeds = augmentation_for(spec, "pretrain"), Seeds.of(seed, range(len(images)))
    views = np.stack([images, *(augment(images, seeds.fold(i)) for i in range(_SHEET_VIEWS))])
    framed = np.pad(
        as_pictures(views, spec), [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=1
    )
    return png_bytes(np.vstack([np.hstack(list(row)) for row in framed]))
