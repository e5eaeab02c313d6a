"""One model's whole evaluation: diagnose, strengthen, attack, review, summarise."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv.attacks.suites import Suite
from tfadv.distribute import Devices
from tfadv.evaluation import checks
from tfadv.evaluation.damage import damage_table
from tfadv.evaluation.gallery import build_gallery
from tfadv.evaluation.scoring import Storage, TestImages, score, spread_over
from tfadv.evaluation.subject import prepare_subject
from tfadv.evaluation.summary import budget_curve, image_rows, summarize
from tfadv.models.loading import LoadedModel

_SAMPLE_IMAGES = (32, 128)
_SAMPLE_VALUES = 2**21


@dataclasses.dataclass(frozen=True)
class Result:
    summary: dict[str, Any]
    rows: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    gallery: list[dict[str, Any]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Evaluator:
    suite: Suite
    devices: Devices
    seed: int = 0
    squeeze: bool = False
    eot_draws: int = 8

    def evaluate(
        self,
        model: LoadedModel,
        images: TestImages,
        storage: Storage,
        encoder: LoadedModel | None = None,
    ) -> Result:
        spec, threat = model.card.spec, self.suite.threat
        most = int(np.clip(_SAMPLE_VALUES // math.prod(spec.shape), *_SAMPLE_IMAGES))
        sample = np.argsort(images.labels, kind="stable")[spread_over(len(images.labels), most)]
        x, y = images.load(sample), images.labels[sample]
        with true_float32():
            subject = prepare_subject(model, x, y, self.devices, self.squeeze, self.eot_draws)
            diagnosis = checks.diagnose(subject, x, y, threat, self.seed)
            suite = checks.strengthen(self.suite, diagnosis.warnings)
            scores = score(subject, suite, images, self.seed, storage)
            warnings = checks.review(suite, scores, images.labels) | diagnosis.warnings
            if (stronger := checks.strengthen(suite, warnings)) != suite:
                suite = stronger
                scores = score(subject, suite, images, self.seed, storage)
            damage = damage_table(subject.judge, x, y, threat, spec.is_picture)
        summary = summarize(suite, scores, images.labels, model.class_names, spec) | {
            "model": model.name,
            "squeezed": self.squeeze,
            "value_range": None if spec.is_picture else [spec.low, spec.high],
            "sample_size": len(sample),
            "curve": budget_curve(diagnosis.curve, scores.robust[sample], threat.epsilon),
            "natural_damage": damage,
            "warnings": list(warnings.values()),
            "failed_checks": list(warnings),
        }
        rows = image_rows(suite, scores, images, model.class_names)
        return Result(summary, rows, build_gallery(model, scores, images, threat, encoder))


@contextlib.contextmanager
def true_float32() -> Iterator[None]:
    """Recent GPUs otherwise round float32 products to ten bits."""
    allowed = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(allowed)
