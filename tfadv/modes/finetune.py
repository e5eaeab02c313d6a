"""`--mode=finetune`: trains a classifier, from an encoder or from scratch."""

import numpy as np

from tfadv.config import Config
from tfadv.data.catalog import label_numbers
from tfadv.data.stream import BatchStream
from tfadv.distribute import Devices
from tfadv.errors import UserError
from tfadv.models.encoders import build_classifier
from tfadv.runs import RunDir
from tfadv.training.finetuner import FineTuner
from tfadv.training.monitors import BestClassifier, ShiftedClassifier
from tfadv.training.objectives import build_objective
from tfadv.training.stage import Stage, open_stage
from tfadv.training.teacher import load_teacher, pseudo_labels

_FEW_IMAGES, _ENOUGH_IMAGES = 1000, 8000


def run(config: Config, devices: Devices, started: float) -> None:
    train(config, devices, started)
    print(RunDir(config.run_dir).model_file("classifier"))


def train(config: Config, devices: Devices, started: float) -> None:
    with open_stage(config, devices, started) as stage:
        if stage:
            _finetune(stage)


def _finetune(stage: Stage) -> None:
    config, catalog, classes = stage.config, stage.catalog, stage.class_names
    if len(trained := catalog.class_names("train")) < 2:
        raise UserError(
            f"finetune needs labelled images of two classes or more, in class folders or a CSV. "
            f"{catalog.name} has {len(trained)}."
        )
    if trained != classes:
        missing = min(set(classes) - set(trained))
        raise UserError(f"The class '{missing}' has validation images but no training images.")
    unlabeled = catalog["unlabeled"] if config.teacher else []
    scarcity = scarcity_of(len(catalog["train"]) + len(unlabeled))
    tuner = _build_tuner(stage, scarcity)
    teacher = load_teacher(config.teacher, classes) if config.teacher else None
    store = stage.store(catalog["train"] + unlabeled)
    targets = np.eye(len(classes), dtype=np.float32)[label_numbers(catalog["train"], classes)]
    if teacher and unlabeled:
        guesses = pseudo_labels(teacher, store, stage.devices)
        targets = np.concatenate([targets, guesses[len(targets) :]])
    pools = [np.flatnonzero(targets.argmax(1) == label) for label in range(len(classes))]
    stream = BatchStream(store, pools, config.batch_size, config.seed, targets)
    val = stage.monitored(catalog.labelled("val"))
    # Images that a model has learned by heart do not show where its classes overlap.
    monitor = (
        ShiftedClassifier(tuner, val, stage.devices, stream)
        if config.shift_logits and tuner.objective.attack and not scarcity
        else BestClassifier(tuner, val, stage.devices, config.batch_size)
    )
    inherited = teacher.card.learned if teacher else frozenset()
    stage.train(tuner, monitor, stream, tuner.classifier, classes, inherited)


def scarcity_of(images: int) -> float:
    """From 1 for so few images that a robust model learns them by heart, to 0 for enough."""
    return float(np.interp(np.log(images), np.log([_FEW_IMAGES, _ENOUGH_IMAGES]), [1, 0]))


def _build_tuner(stage: Stage, scarcity: float) -> FineTuner:
    config, start = stage.config, stage.start
    settings = vars(config) | {"overshoot": scarcity * config.overshoot}
    objective = build_objective(config.objective, **settings)
    overfits = objective.attack and not config.linear_probe
    with stage.devices.strategy.scope():
        classifier = build_classifier(start.encoder, len(stage.class_names))
        if start.head and start.card.class_names == stage.class_names:
            classifier.layers[-1].set_weights(start.head.get_weights())
        if config.linear_probe:
            start.encoder.trainable = False
        tuner = FineTuner(classifier, objective, **stage.trainer_options())
        gentle = start.outside_weights and not config.linear_probe
        weights = classifier.trainable_weights
        stage.compile(tuner, "adam" if gentle else "muon", weights, scarcity if overfits else 0.0)
    return tuner
