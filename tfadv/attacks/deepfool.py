"""DeepFool (Moosavi-Dezfooli et al., 2016): steps to the nearest linearised boundary."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfadv import losses
from tfadv.attacks import base
from tfadv.attacks.victim import Rows, Victim
from tfadv.seeds import Seeds
from tfadv.threat import IMAGE_AXES, ThreatModel, choose, finite


@dataclasses.dataclass(frozen=True)
class DeepFool(base.Attack):
    minimum_norm = True
    steps: int = 50
    overshoot: float = 0.02
    targets: int = 9

    def perturb(
        self, victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seeds: Seeds
    ) -> np.ndarray:
        rivals = base.rival_classes(victim, x, y, self.targets)
        state = {"x": x, "y": y, "rivals": rivals, "total": np.zeros_like(x), "best": x}
        step = victim.compile(_step, threat, self.overshoot)
        return base.bisect(victim, x, y, victim.search(step, state, self.steps), threat)


def _step(victim: Victim, threat: ThreatModel, overshoot: float, state: Rows, _: tf.Tensor) -> Rows:
    x, y, current = state["x"], state["y"], state["best"]
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(current)
        logits = victim.logits(current)

    def nearer(nearest: tuple[tf.Tensor, ...], rival: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Each rival costs one backward pass; the forward pass is shared."""
        pair = tf.one_hot(rival, logits.shape[-1]) - tf.one_hot(y, logits.shape[-1])
        gradient = tape.gradient(logits, current, pair, unconnected_gradients="zero")
        gradient = tf.ensure_shape(finite(gradient), x.shape)
        # Aiming a little past the tie lets a tiny overshoot cross it.
        gain = 10 * victim.tolerance - losses.targeted_margin(logits, y, rival)
        distance = gain / tf.reduce_sum(gradient * threat.direction(gradient), IMAGE_AXES)
        better = distance < nearest[0]
        return tuple(
            choose(better, new, old)
            for new, old in zip((distance, gain, gradient), nearest, strict=True)
        )

    zeros = tf.zeros_like(y, tf.float32)
    start = (zeros + np.inf, zeros, tf.zeros_like(x))
    _, gain, gradient = tf.foldl(nearer, tf.transpose(state["rivals"]), start, 1)
    total = state["total"] + threat.shortest_step(current, gradient, gain, x)
    moved = threat.clip(x + (1 + overshoot) * total, x)
    fallen = victim.fallen(victim.logits(moved), y)
    return {"total": total, "best": moved, "done": fallen | (gain == 0)}
