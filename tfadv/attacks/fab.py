"""Targeted FAB (Croce and Hein, 2020): walks along the decision boundary towards the image."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfadv import losses
from tfadv.attacks import base
from tfadv.attacks.ascent import input_gradient
from tfadv.attacks.victim import Rows, Victim
from tfadv.seeds import Seeds
from tfadv.threat import IMAGE_AXES, ThreatModel, per_image

_MOST_PULL = 0.1
_OVERSHOOT = 1.05
_STEP_BACK = 0.9


@dataclasses.dataclass(frozen=True)
class FAB(base.Attack):
    """With `stop_in_budget` an image is left as soon as it falls within ε."""

    minimum_norm = True
    steps: int = 100
    targets: int = 9
    stop_in_budget: bool = False

    def perturb(
        self, victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seeds: Seeds
    ) -> np.ndarray:
        best, distances = x.copy(), base.filled(x, np.inf)
        enough = threat.at(threat.epsilon * self.stop_in_budget)
        for targets in base.rival_classes(victim, x, y, self.targets).T:
            if not len(rows := np.flatnonzero(distances > enough.epsilon)):
                break
            state = {"x": x, "y": y, "target": targets, "current": x}
            state |= {"best": best, "distance": distances}
            state = {name: values[rows] for name, values in state.items()}
            best[rows] = victim.search(victim.compile(_step, enough), state, self.steps)
            moved = threat.distance(best, x).numpy()
            distances = np.where(moved > 0, moved, distances)
        return best if self.stop_in_budget else base.bisect(victim, x, y, best, threat)


def _step(victim: Victim, threat: ThreatModel, state: Rows, _: tf.Tensor) -> Rows:
    x, y, current = state["x"], state["y"], state["current"]
    gap, gradient = input_gradient(
        lambda image: losses.targeted_margin(victim.logits(image), y, state["target"]), current
    )
    gap_at_x = gap + tf.reduce_sum(gradient * (x - current), IMAGE_AXES)
    from_current = threat.shortest_step(current, gradient, -gap, x)
    from_x = threat.shortest_step(x, gradient, -gap_at_x, x)
    near, far = threat.distance(from_current), threat.distance(from_x)
    pull = per_image(tf.minimum(tf.math.divide_no_nan(near, near + far), _MOST_PULL))
    moved = (1 - pull) * (current + _OVERSHOOT * from_current) + pull * (x + _OVERSHOOT * from_x)
    moved = threat.clip(moved, x)

    fallen = victim.fallen(victim.logits(moved), y)
    new = base.keep_nearest(state, moved, fallen, threat)
    back = per_image(tf.where(fallen, 1 - _STEP_BACK, 0.0))
    return new | {"current": moved + back * (x - moved), "done": new["distance"] <= threat.epsilon}
