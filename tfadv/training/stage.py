"""One training stage from settings to a saved model: what `pretrain` and `finetune` share."""

import contextlib
import dataclasses
import functools
import logging
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfadv.config import LENGTHS, Config
from tfadv.data.augment import augmentation_for
from tfadv.data.catalog import Catalog, label_numbers, open_catalog
from tfadv.data.examples import Example, stratified_sample
from tfadv.data.store import ImageStore, digests_of
from tfadv.data.stream import BatchStream
from tfadv.distribute import Devices
from tfadv.errors import UserError
from tfadv.models.card import ModelCard
from tfadv.models.keras_files import save_keras
from tfadv.runs import RunDir
from tfadv.threat import threat_from
from tfadv.training.clock import Clock
from tfadv.training.loop import TrainingLoop
from tfadv.training.monitors import Labelled, Monitor
from tfadv.training.optimizers import build_optimizer
from tfadv.training.start import Choices, build_start
from tfadv.training.trainer import Trainer

DEFAULT_EPOCHS = 30
_MOST_MONITORED = 1024
_MONITORED_BYTES = 2**28
_log = logging.getLogger(__name__)


class Stage:
    def __init__(
        self, config: Config, devices: Devices, started: float, run: RunDir, catalog: Catalog
    ) -> None:
        self.config, self.devices, self.run, self.catalog = config, devices, run, catalog
        self._started = started
        self._checkers: list[threading.Thread] = []
        self._closing = threading.Event()
        self._choices = Choices.of(config, devices.kind, run.read_config())
        keras.utils.set_random_seed(config.seed)
        with devices.strategy.scope():
            self.start = build_start(config, catalog, self._choices)
        self.spec = self.start.card.spec
        self.class_names = catalog.class_names("train", "val")

    @functools.cached_property
    def _test_digests(self) -> set[int]:
        return digests_of(self.catalog["test"])

    def store(self, examples: Sequence[Example]) -> ImageStore:
        store = ImageStore(examples, self.spec, self._test_digests)
        self._checkers.append(store.check_all(self._closing))
        return store

    def close(self) -> None:
        self._closing.set()
        for checker in self._checkers:
            checker.join()

    def monitored(self, examples: Sequence[Example]) -> Labelled:
        """A sample small enough to keep in memory and to score often. Unlabelled is -1."""
        most = min(_MOST_MONITORED, max(64, _MONITORED_BYTES // (4 * math.prod(self.spec.shape))))
        store = self.store(stratified_sample(examples, most, 0))
        kept = [number for number in range(len(store)) if not store.is_held_out(number)]
        if not kept:
            return np.zeros((0, *self.spec.shape), np.float32), np.zeros(0, np.int32)
        sample = [store.examples[number] for number in kept]
        labels = label_numbers(sample, self.class_names) if sample[0].label else [-1] * len(kept)
        return store.images(kept), np.array(labels, np.int32)

    def trainer_options(self) -> dict[str, Any]:
        return {
            "threat": threat_from(self.config, self.spec.sensor_span, self.spec.nodata),
            "attack_steps": self.config.attack_steps,
            "augmentation": augmentation_for(self.spec, self.config.mode),
            "seed": self.config.seed,
            "precision": self.devices.precision(self.config.precision),
            "recompute": self.config.recompute,
        }

    def compile(
        self, trainer: Trainer, usual_optimizer: str, weights: list[Any], scarcity: float = 0.0
    ) -> None:
        config = self.config
        name = usual_optimizer if config.optimizer == "auto" else config.optimizer
        trainer.compile(build_optimizer(name, config.learning_rate, config.weight_decay, scarcity))
        trainer.optimizer.build(weights)

    def train(
        self,
        trainer: Trainer,
        monitor: Monitor,
        stream: BatchStream,
        model: keras.Model,
        class_names: list[str] | None = None,
        inherited: frozenset[int] = frozenset(),
    ) -> None:
        """Runs to the end, and saves `model`: a classifier if it has `class_names`."""
        config = self.config
        stream.number_at(0)
        self.run.write_config(
            {
                "settings": _identity(config, self.catalog),
                "dataset": self.catalog.name,
                "class_names": self.class_names,
                "pixels": dataclasses.asdict(self.spec),
                **dataclasses.asdict(self._choices),
            }
        )
        self.run.write_split(self.catalog.as_csv())
        _log.info(
            "Training %s on %d images of %s, each %d×%d×%d.",
            self.start.encoder.name,
            len(stream.store),
            self.catalog.name,
            *self.spec.shape,
        )
        epochs = config.epochs or DEFAULT_EPOCHS
        steps = config.steps or math.ceil(epochs * len(stream.store) / config.batch_size)
        minutes = config.minutes and config.minutes * (1 - monitor.finishing_share)
        clock = Clock(None if minutes else steps, minutes, self._started)
        loop = TrainingLoop(trainer, monitor, stream, clock, self.run, config.checkpoint_every)
        position, learned = loop.run()
        validation = monitor.finish()
        summary = {
            "mode": config.mode,
            "objective": config.objective if class_names else "adversarial_byol",
            "dataset": self.catalog.name,
            "norm": trainer.threat.norm,
            "epsilon": trainer.threat.epsilon,
            "steps": position.step,
            "seconds": clock.seconds,
            "outside_weights": self.start.outside_weights,
            "validation": validation,
        }
        if self.run.writes:
            learned |= self.start.card.learned | inherited
            card = ModelCard(self.spec, class_names, frozenset(learned), summary)
            save_keras(model, card, self.run.model_file("classifier" if class_names else "encoder"))


def _identity(config: Config, catalog: Catalog) -> dict[str, Any]:
    settings = config.fixed_settings() | {"dataset": f"images {catalog.fingerprint}"}
    if all(settings[name] is None for name in LENGTHS):
        settings["epochs"] = DEFAULT_EPOCHS
    return settings | {name: settings[name].rstrip("/") for name in ("init_from", "teacher")}


@contextlib.contextmanager
def open_stage(config: Config, devices: Devices, started: float) -> Iterator[Stage | None]:
    """Locks the run directory and checks its settings. Gives None if the run has finished."""
    if config.batch_size % devices.replicas:
        raise UserError(f"--batch_size={config.batch_size} does not divide among {devices}.")
    run = RunDir(config.run_dir, devices.is_chief)
    catalog = open_catalog(config.dataset, config.split_counts, config.image_size)
    with run.locked():
        if run.require_same(_identity(config, catalog)) is None:
            run.require_unused()
        elif run.finished_model():
            _log.info("The run in %s has already finished.", run.path)
            yield None
            return
        try:
            with contextlib.closing(Stage(config, devices, started, run, catalog)) as stage:
                yield stage
        except tf.errors.ResourceExhaustedError as error:
            raise UserError(
                "The device ran out of memory. Add --recompute, which gives the same model, "
                f"or start a new run with a --batch_size below {config.batch_size}, "
                "a smaller --image_size or a smaller --encoder."
            ) from error
    devices.agree(0)  # no worker goes on to read the model before the chief has written it
