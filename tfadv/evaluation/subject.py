"""A model made ready for attack, and the judge that has the last word on every result."""

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfadv import losses
from tfadv.attacks.ascent import raw_input_gradient
from tfadv.attacks.victim import Rows, Victim
from tfadv.defenses.squeezing import squeeze
from tfadv.distribute import Devices
from tfadv.models.loading import LoadedModel
from tfadv.threat import ThreatModel

Forward = Callable[[tf.Tensor], tf.Tensor]
NO_ANSWER = -1
# Attacks' constants suit logits that span a few units. Far outside this range they are rescaled.
_USUAL_SPREAD = (0.1, 60.0)
_RESCALED_SPREAD = 10.0
_ROUNDING = 1e-4
_JUDGE_DRAWS_FACTOR = 4


@dataclasses.dataclass(frozen=True)
class Verdict:
    """`distances` is infinite where the model is still right."""

    images: np.ndarray
    predictions: np.ndarray
    distances: np.ndarray
    fell: np.ndarray


class Judge:
    """Asks the float32 model itself, not the rearranged copy that attacks differentiate."""

    def __init__(self, logits: Forward, devices: Devices) -> None:
        self._model = Victim(logits, devices)

    def predict(self, images: np.ndarray) -> np.ndarray:
        scores = self._model.scores(images)
        return np.where(np.isnan(scores).any(1), NO_ANSWER, scores.argmax(1))

    def verdict(
        self, x: np.ndarray, y: np.ndarray, found: np.ndarray, threat: ThreatModel
    ) -> Verdict:
        images = threat.clip(np.where(np.isfinite(found), found, x), x).numpy()
        predictions = self.predict(images)
        distances = np.where(predictions != y, threat.distance(images, x), np.inf)
        # The slack is float32's rounding of x + δ, and of a long sum for L2.
        within = distances <= threat.epsilon * (1 + 1e-5) + 1e-7 * (threat.epsilon > 0)
        return Verdict(images, predictions, distances, within)


@dataclasses.dataclass(frozen=True)
class Subject:
    """`bad_gradients` is the share of images whose gradient is zero or not finite."""

    model: LoadedModel
    victim: Victim
    judge: Judge
    random: bool
    differentiable: bool
    bad_gradients: float


def prepare_subject(
    model: LoadedModel,
    x: np.ndarray,
    y: np.ndarray,
    devices: Devices,
    squeezed: bool = False,
    draws: int = 8,
) -> Subject:
    """Tries the model on the images `x` to learn what attacking it will take."""
    fast, exact = model.fast, model.exact
    if squeezed:
        fast, exact = (lambda images, f=f: f(squeeze(images)) for f in (fast, exact))
    victim = Victim(fast, devices)
    first, second = victim.scores(x), victim.scores(x)
    spread = float(np.median(np.nan_to_num(np.ptp(first, axis=1)))) or 1.0
    scale = 1.0 if _USUAL_SPREAD[0] <= spread <= _USUAL_SPREAD[1] else _RESCALED_SPREAD / spread
    wobble = scale * float(np.nan_to_num(first - second).std())
    if random := wobble > _ROUNDING:
        fast, exact = _averaged(fast, draws), _averaged(exact, _JUDGE_DRAWS_FACTOR * draws)
    if random or scale != 1:
        # A random model has only fallen when its error is well beyond chance.
        tolerance = 3 * wobble / draws**0.5 if random else victim.tolerance
        victim = Victim(lambda images: scale * fast(images), devices, tolerance)
    try:
        usable = victim.apply(victim.compile(_has_gradient, ThreatModel()), {"x": x, "y": y})
    except LookupError:  # TensorFlow's word for an operation with no derivative
        return Subject(model, victim, Judge(exact, devices), random, False, 1.0)
    return Subject(model, victim, Judge(exact, devices), random, True, 1 - float(usable.mean()))


def _averaged(logits: Forward, draws: int) -> Forward:
    """Expectation over transformation. Each draw is a pass of its own, as in service."""
    return lambda images: tf.add_n([logits(images) for _ in range(draws)]) / draws


def _has_gradient(victim: Victim, _: ThreatModel, rows: Rows) -> tf.Tensor:
    x, y = rows["x"], rows["y"]
    _, gradient = raw_input_gradient(lambda image: losses.log_odds(victim.logits(image), y), x)
    size = tf.reduce_sum(tf.abs(gradient), (1, 2, 3))
    return tf.math.is_finite(size) & (size > 0)
