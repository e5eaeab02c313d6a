"""Attacks and evaluation for a Keras model and arrays in memory."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from tfadv.attacks.suites import build_suite
from tfadv.data.pixels import PixelSpec
from tfadv.distribute import local_devices
from tfadv.errors import UserError
from tfadv.evaluation.evaluator import Evaluator, true_float32
from tfadv.evaluation.report import write_report
from tfadv.evaluation.scoring import Storage, TestImages, attack_in_turn
from tfadv.evaluation.subject import prepare_subject
from tfadv.models.loading import LoadedModel, wrap_outside
from tfadv.threat import ThreatModel

_TRIED_FIRST = 32


def evaluate(
    model: keras.Model,
    images: Any,
    labels: Any,
    threat: ThreatModel | None = None,
    attacks: str = "fast",
    attack_options: str = "",
    class_names: Sequence[str] | None = None,
    output_dir: str | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """What report.json would hold, checks included. With `output_dir`, writes the report too."""
    loaded, x, y = _checked(model, images, labels, class_names)
    suite = build_suite(attacks, threat or ThreatModel(), attack_options, threat is not None)
    test = TestImages(lambda numbers: x[numbers], y, [str(number) for number in range(len(x))])
    result = Evaluator(suite, local_devices(), seed).evaluate(loaded, test, Storage())
    if output_dir:
        write_report([result], str(output_dir))
    return result.summary


def attack(
    model: keras.Model,
    images: Any,
    labels: Any,
    threat: ThreatModel | None = None,
    attacks: str = "pgd",
    attack_options: str = "",
    seed: int = 0,
) -> np.ndarray:
    """An adversarial image within the budget where one is found, and otherwise the image itself."""
    loaded, x, y = _checked(model, images, labels, None)
    suite = build_suite(attacks, threat or ThreatModel(), attack_options, threat is not None)
    with true_float32():
        subject = prepare_subject(loaded, x[:_TRIED_FIRST], y[:_TRIED_FIRST], local_devices())
        return attack_in_turn(subject, suite, x, y, seed)


def _checked(
    model: keras.Model, images: Any, labels: Any, class_names: Sequence[str] | None
) -> tuple[LoadedModel, np.ndarray, np.ndarray]:
    x, y = np.asarray(images, np.float32), np.asarray(labels)
    if x.ndim != 4 or not len(x) or not (x.min() >= 0 and x.max() <= 1):
        raise UserError("The images must be an N×H×W×C array of floats in [0, 1].")
    y = y.argmax(1) if y.ndim == 2 and y.shape[1] > 1 else y.reshape(-1)
    names = list(class_names) if class_names else None
    loaded = wrap_outside(model.name, model, PixelSpec(*x.shape[1:]), class_names=names)
    if len(y) != len(x) or not np.isin(y, range(len(loaded.class_names))).all():
        raise UserError(f"Give one label an image, from 0 to {len(loaded.class_names) - 1}.")
    return loaded, x, y.astype(np.int32)
