"""`--mode=pretrain`: adversarial BYOL on the training and unlabelled images."""

import numpy as np

from tfadv.config import Config
from tfadv.data.stream import BatchStream
from tfadv.distribute import Devices
from tfadv.runs import RunDir
from tfadv.training.byol import AdversarialBYOL
from tfadv.training.monitors import FeatureProbe
from tfadv.training.stage import Stage, open_stage


def run(config: Config, devices: Devices, started: float) -> None:
    train(config, devices, started)
    print(RunDir(config.run_dir).model_file("encoder"))


def train(config: Config, devices: Devices, started: float) -> None:
    with open_stage(config, devices, started) as stage:
        if stage:
            _pretrain(stage)


def _pretrain(stage: Stage) -> None:
    config, catalog = stage.config, stage.catalog
    with stage.devices.strategy.scope():
        byol = AdversarialBYOL(
            stage.start.encoder,
            target_decay=config.target_decay,
            stage_weight=config.stage_weight,
            **stage.trainer_options(),
        )
        stage.compile(byol, "adam", byol.online.trainable_weights)
    store = stage.store(catalog["train"] + catalog["unlabeled"])
    stream = BatchStream(store, [np.arange(len(store))], config.batch_size, config.seed)
    train = stage.monitored(catalog["train"] or catalog["unlabeled"])
    val = stage.monitored(catalog.labelled("val"))
    probe = FeatureProbe(byol, train, val, stage.devices, config.batch_size)
    stage.train(byol, probe, stream, byol.encoder)
