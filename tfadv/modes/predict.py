"""`--mode=predict`: labels images, as CSV on standard output."""

import os
import sys

from tfadv import files
from tfadv.config import Config
from tfadv.data.catalog import open_catalog
from tfadv.data.examples import Example
from tfadv.data.folders import require_images
from tfadv.data.store import ImageStore
from tfadv.distribute import Devices
from tfadv.models.inference import batch_size_for, labeller
from tfadv.models.loading import load_model
from tfadv.progress import progress_bar


def run(config: Config, devices: Devices, started: float) -> None:
    if config.inputs == "demo":
        examples = open_catalog("demo")["test"]
    else:
        examples = [Example(path) for path in require_images(config.inputs)]
    model = load_model(config.model, config, examples[0], _folder_classes(config))
    names = model.class_names
    if not model.ours and not config.class_names and config.dataset == "demo":
        folders = {os.path.basename(os.path.dirname(example.path)) for example in examples}
        names = sorted(folders) if len(folders) == len(names) else names
    label = labeller(model, devices)
    rows = [("path", "label", "confidence")]
    paths = (example.path for example in examples)
    with progress_bar("Predicting", len(examples)) as bar:
        store = ImageStore(examples, model.card.spec, cache=False)
        for images in store.batches(batch_size_for(model)):
            for number, confidence in zip(*label(images), strict=True):
                rows.append((next(paths), names[number], f"{confidence:.6f}"))
            bar.update(len(images))
    # Nothing is written until all is known, so that a failure cannot leave half a table.
    sys.stdout.write(files.csv_text(rows))


def _folder_classes(config: Config) -> list[str] | None:
    return None if config.dataset == "demo" else open_catalog(config.dataset).class_names()
