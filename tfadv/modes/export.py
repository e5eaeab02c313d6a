"""`--mode=export`: writes the next version of a SavedModel."""

import tensorflow as tf

from tfadv.config import Config
from tfadv.data.catalog import open_catalog
from tfadv.distribute import Devices
from tfadv.export import export
from tfadv.models.loading import load_model


def run(config: Config, devices: Devices, started: float) -> None:
    names = None if config.dataset == "demo" else open_catalog(config.dataset).class_names()
    with tf.device("CPU"):  # a GPU's shortcuts in float32 would fail the export's own check
        model = load_model(config.model, config, folder_classes=names, use="export")
        print(export(model, config.output_dir))
