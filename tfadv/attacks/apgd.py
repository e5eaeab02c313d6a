"""Auto-PGD (Croce and Hein, 2020): momentum, and a step that halves when progress stalls."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfadv import losses
from tfadv.attacks import base
from tfadv.attacks.ascent import ascend, raw_input_gradient
from tfadv.attacks.victim import Rows, Victim
from tfadv.seeds import Seeds
from tfadv.threat import ThreatModel, choose, per_image

TargetedLoss = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]
_MOMENTUM = 0.25
_RISING_SHARE = 0.75


@dataclasses.dataclass(frozen=True)
class APGDCrossEntropy(base.Attack):
    steps: int = 100
    restarts: int = 1

    def perturb(
        self, victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seeds: Seeds
    ) -> np.ndarray:
        def attempt(rows: np.ndarray, restart: int) -> np.ndarray:
            start = base.random_start(victim, x[rows], threat, base.seeds_at(seeds, rows, restart))
            return climb(victim, _untargeted, x[rows], y[rows], y[rows], start, threat, self.steps)

        return base.until_fallen(victim, x, y, range(self.restarts), attempt)


@dataclasses.dataclass(frozen=True)
class APGDTargeted(base.Attack):
    """One run on the DLR loss towards each of the likeliest wrong classes."""

    steps: int = 100
    targets: int = 9
    restarts: int = 1

    def perturb(
        self, victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seeds: Seeds
    ) -> np.ndarray:
        rivals = base.rival_classes(victim, x, y, self.targets)

        def attempt(rows: np.ndarray, run: int) -> np.ndarray:
            start = base.random_start(victim, x[rows], threat, base.seeds_at(seeds, rows, run))
            targets = rivals[rows, run % rivals.shape[1]]
            return climb(
                victim, losses.targeted_dlr, x[rows], y[rows], targets, start, threat, self.steps
            )

        return base.until_fallen(victim, x, y, range(self.restarts * rivals.shape[1]), attempt)


def _untargeted(logits: tf.Tensor, labels: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    return losses.log_odds(logits, labels)


def checkpoints(steps: int) -> dict[int, int]:
    """The steps at which progress is reviewed, each with the length of the span before it."""
    first, least, shrink = (max(int(share * steps), 1) for share in (0.22, 0.06, 0.03))
    spans = [max(first - shrink * number, least) for number in range(steps)]
    ends = itertools.accumulate(spans)
    return {end: span for end, span in zip(ends, spans, strict=True) if end <= steps}


def climb(
    victim: Victim,
    loss: TargetedLoss,
    x: np.ndarray,
    y: np.ndarray,
    targets: np.ndarray,
    start: np.ndarray,
    threat: ThreatModel,
    steps: int,
    first_size: float = 2.0,
) -> np.ndarray:
    lowest = base.filled(x, -np.inf)
    state = {
        "x": x,
        "y": y,
        "target": targets,
        "size": base.filled(x, first_size),
        **dict.fromkeys(("current", "previous", "best", "best_gradient"), start),
        **dict.fromkeys(("loss", "last_loss", "reviewed_loss"), lowest),
        "rises": base.filled(x, -1),  # the first evaluation always counts as a rise
        "halved": np.ones(len(x), bool),
    }
    spans = checkpoints(steps)
    step = victim.compile(_step, threat, loss)
    return victim.search(step, state, steps + 1, lambda number: [np.float32(spans.get(number, 0))])


def _step(
    victim: Victim,
    threat: ThreatModel,
    loss_of: TargetedLoss,
    state: Rows,
    number: tf.Tensor,
    span: tf.Tensor,
) -> Rows:
    def loss_fn(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        logits = victim.logits(x)
        return loss_of(logits, state["y"], state["target"]), victim.fallen(logits, state["y"])

    (loss, fallen), gradient = raw_input_gradient(loss_fn, state["current"])
    new = base.keep_highest(state, state["current"], loss, fallen)
    best_gradient = choose(loss > state["loss"], gradient, state["best_gradient"])
    rises = state["rises"] + tf.cast(loss > state["last_loss"], tf.float32)

    review = span > 0
    stuck = ~state["halved"] & (new["loss"] <= state["reviewed_loss"])
    halve = review & ((rises <= _RISING_SHARE * span) | stuck)
    size = tf.where(halve, state["size"] / 2, state["size"])
    current, gradient = tf.cond(
        review,
        lambda: (
            choose(halve, new["best"], state["current"]),
            choose(halve, best_gradient, gradient),
        ),
        lambda: (state["current"], gradient),
    )

    project = threat.projection(state["x"])
    stepped = project(ascend(current, gradient, threat, per_image(size)))
    momentum = tf.where(number > 0, _MOMENTUM, 0.0)
    moved = stepped + momentum * (2 * current - stepped - state["previous"])
    return new | {
        "current": project(moved),
        "previous": current,
        "best_gradient": best_gradient,
        "size": size,
        "last_loss": loss,
        "rises": tf.where(review, 0.0, rises),
        "halved": tf.where(review, halve, state["halved"]),
        "reviewed_loss": tf.where(review, new["loss"], state["reviewed_loss"]),
    }
