"""What every attack offers, and the pieces that several of them share."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfadv.attacks.victim import Rows, Victim
from tfadv.config import NORMS
from tfadv.seeds import Seeds
from tfadv.threat import ThreatModel, choose, per_image

BISECTIONS = 12


@dataclasses.dataclass(frozen=True)
class Attack:
    """The fields of a subclass are its budget, which `--attack_options` can set."""

    norms: ClassVar[tuple[str, ...]] = NORMS
    needs_gradients: ClassVar[bool] = True
    # Such an attack returns the nearest adversarial image that it finds, at any distance.
    minimum_norm: ClassVar[bool] = False

    def perturb(
        self, victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seeds: Seeds
    ) -> np.ndarray:
        """The attack's best try for each image, adversarial or not."""
        raise NotImplementedError

    def options(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, int | float)}


def filled(x: np.ndarray, value: float) -> np.ndarray:
    return np.full(len(x), value, np.float32)


def seeds_at(seeds: Seeds, rows: np.ndarray, purpose: int) -> Seeds:
    return Seeds(seeds.key, tf.gather(seeds.rows, rows)).fold(purpose)


def random_start(victim: Victim, x: np.ndarray, threat: ThreatModel, seeds: Seeds) -> np.ndarray:
    return victim.apply(victim.compile(_sample, threat), {"x": x, "rows": seeds.rows}, seeds.key)


def _sample(_: Victim, threat: ThreatModel, rows: Rows, key: tf.Tensor) -> tf.Tensor:
    return threat.sample(rows["x"], Seeds(key, rows["rows"]))


def rival_classes(victim: Victim, x: np.ndarray, y: np.ndarray, most: int) -> np.ndarray:
    """For each image the wrong classes, likeliest first."""
    scores = victim.scores(x)
    scores[np.arange(len(y)), y] = -np.inf
    return np.argsort(-scores, 1, kind="stable")[:, : min(most, scores.shape[1] - 1)].astype("i4")


class Closest:
    """For each image, the try that has come nearest to fooling the model, or has fooled it."""

    def __init__(self, victim: Victim, x: np.ndarray, margins: np.ndarray) -> None:
        self.images, self.margins, self._tolerance = x.copy(), margins.copy(), victim.tolerance

    @property
    def standing(self) -> np.ndarray:
        return ~(self.margins > self._tolerance)

    def offer(self, rows: np.ndarray, found: np.ndarray, margins: np.ndarray) -> None:
        better = margins > self.margins[rows]
        self.images[rows[better]], self.margins[rows[better]] = found[better], margins[better]


def until_fallen(
    victim: Victim,
    x: np.ndarray,
    y: np.ndarray,
    attempts: Iterable[Any],
    attempt: Callable[[np.ndarray, Any], np.ndarray],
) -> np.ndarray:
    """Calls `attempt(rows, each)` on the rows that still stand, and keeps the best by margin."""
    best = Closest(victim, x, filled(x, -np.inf))
    for each in attempts:
        if not len(rows := np.flatnonzero(best.standing)):
            break
        found = attempt(rows, each)
        best.offer(rows, found, victim.margins(found, y[rows]))
    return best.images


def keep_highest(state: Rows, candidate: tf.Tensor, loss: tf.Tensor, fallen: tf.Tensor) -> Rows:
    """Keeps an image that has fallen, or else the one with the highest loss so far."""
    better = fallen | (loss > state["loss"])
    return {
        "best": choose(better, candidate, state["best"]),
        "loss": tf.where(better, loss, state["loss"]),
        "done": fallen,
    }


def keep_nearest(state: Rows, candidate: tf.Tensor, fallen: tf.Tensor, threat: ThreatModel) -> Rows:
    distance = threat.distance(candidate, state["x"])
    better = fallen & (distance < state["distance"])
    return {
        "best": choose(better, candidate, state["best"]),
        "distance": tf.where(better, distance, state["distance"]),
    }


def bisect(
    victim: Victim, x: np.ndarray, y: np.ndarray, found: np.ndarray, threat: ThreatModel
) -> np.ndarray:
    """Shrinks the ball around each image as far as its projected `found` stays adversarial."""
    high = threat.distance(found, x).numpy()
    state = {"x": x, "y": y, "found": found, "best": found, "low": 0 * high, "high": high}
    return victim.search(victim.compile(_bisect, threat), state, BISECTIONS)


def _bisect(victim: Victim, threat: ThreatModel, state: Rows, _: tf.Tensor) -> Rows:
    middle = (state["low"] + state["high"]) / 2
    candidate = threat.at(per_image(middle)).project(state["found"], state["x"])
    fallen = victim.fallen(victim.logits(candidate), state["y"])
    return {
        "best": choose(fallen, candidate, state["best"]),
        "low": tf.where(fallen, state["low"], middle),
        "high": tf.where(fallen, middle, state["high"]),
        "done": state["high"] == 0,
    }
