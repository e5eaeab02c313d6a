"""`--mode=map`: classifies a large raster tile by tile into a GeoTIFF."""

import dataclasses
import logging
import os

from tfadv import mapping
from tfadv.config import Config
from tfadv.data.scene import open_scene
from tfadv.distribute import Devices
from tfadv.models.loading import load_model

_log = logging.getLogger(__name__)


def run(config: Config, devices: Devices, started: float) -> None:
    model = load_model(config.model, config)
    names, spec = model.class_names, model.card.spec
    with open_scene(config.inputs, config.bands, spec.band_names) as scene:
        if not scene.by_band and config.bands:
            spec = spec.with_bands(config.bands, scene.read((0, 0, 1, 1), (1, 1)))
        elif scene.by_band and config.bands and scene.bands == spec.bands:
            spec = dataclasses.replace(spec, selection=None, file_bands=None)
        if not (spec.pixel_metres and scene.pixel_metres):
            _log.warning(
                "The model or the scene has no ground pixel size, so the two are taken to be equal."
            )
        tiling = mapping.Tiling.for_model(scene, spec)
        classes, confidence = mapping.classify(tiling, model.with_spec(spec), devices)
        name = os.path.splitext(os.path.basename(os.path.abspath(config.inputs)))[0]
        stem = os.path.join(config.output_dir, name)
        print("\n".join(mapping.write_map(tiling, classes, confidence, names, stem)))
