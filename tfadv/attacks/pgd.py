"""FGSM (Goodfellow et al., 2015), PGD (Madry et al., 2018), and transfer from a second model."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfadv import losses
from tfadv.attacks import base
from tfadv.attacks.ascent import ascend, maximize, raw_input_gradient
from tfadv.attacks.victim import Rows, Victim
from tfadv.seeds import Seeds
from tfadv.threat import ThreatModel


@dataclasses.dataclass(frozen=True)
class FGSM(base.Attack):
    def perturb(
        self, victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seeds: Seeds
    ) -> np.ndarray:
        return victim.apply(victim.compile(_climb, threat), {"x": x, "y": y}, 1)


@dataclasses.dataclass(frozen=True)
class PGD(base.Attack):
    """Cross-entropy ascent from a random start, with steps that shrink to nothing."""

    steps: int = 40
    restarts: int = 1

    def perturb(
        self, victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seeds: Seeds
    ) -> np.ndarray:
        first_size = max(0.5, 4 / self.steps)

        def attempt(rows: np.ndarray, restart: int) -> np.ndarray:
            start = base.random_start(victim, x[rows], threat, base.seeds_at(seeds, rows, restart))
            state = {"x": x[rows], "y": y[rows], "current": start, "best": start}
            return victim.search(
                victim.compile(_step, threat),
                state | {"loss": base.filled(start, -np.inf)},
                self.steps + 1,
                lambda number: [np.float32(first_size * (1 - number / self.steps))],
            )

        return base.until_fallen(victim, x, y, range(self.restarts), attempt)


@dataclasses.dataclass(frozen=True)
class Transfer(base.Attack):
    """PGD on `source`, which does not stop when that model falls."""

    needs_gradients = False
    source: Victim
    steps: int = 20

    def perturb(
        self, victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seeds: Seeds
    ) -> np.ndarray:
        return self.source.apply(self.source.compile(_climb, threat), {"x": x, "y": y}, self.steps)


def _climb(victim: Victim, threat: ThreatModel, rows: Rows, steps: tf.Tensor) -> tf.Tensor:
    return maximize(
        lambda x: losses.log_odds(victim.logits(x), rows["y"]), rows["x"], threat, steps
    )


def _step(victim: Victim, threat: ThreatModel, state: Rows, _: tf.Tensor, size: tf.Tensor) -> Rows:
    def loss_fn(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        logits = victim.logits(x)
        return losses.log_odds(logits, state["y"]), victim.fallen(logits, state["y"])

    (loss, fallen), gradient = raw_input_gradient(loss_fn, state["current"])
    moved = threat.project(ascend(state["current"], gradient, threat, size), state["x"])
    return base.keep_highest(state, state["current"], loss, fallen) | {"current": moved}
