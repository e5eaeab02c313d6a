"""The L2 attack of Carlini and Wagner (2017).

Adam minimises distance² + c · hinge, and c is found by search. Each image moves on to its
next c as soon as it stalls, without waiting for the rest of its batch.
"""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from tfadv import losses
from tfadv.attacks import base
from tfadv.attacks.ascent import input_gradient
from tfadv.attacks.victim import Rows, Victim
from tfadv.seeds import Seeds
from tfadv.threat import IMAGE_AXES, ThreatModel, per_image

_BETA_1, _BETA_2 = 0.9, 0.999
_STALLED = 0.9999
_SHORTEST_REVIEW = 20  # over fewer steps, Adam's oscillation looks like a stall


@dataclasses.dataclass(frozen=True)
class CarliniWagner(base.Attack):
    norms = ("l2",)
    minimum_norm = True
    steps: int = 1000
    searches: int = 9
    rate: float = 0.01
    first_constant: float = 1e-3

    def perturb(
        self, victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seeds: Seeds
    ) -> np.ndarray:
        state = {
            "x": x,
            "y": y,
            "best": x,
            "origin": np.arctanh((2 * x - 1) * np.float32(0.999999)),
            **dict.fromkeys(("shift", "mean", "square"), np.zeros_like(x)),
            **dict.fromkeys(("age", "search", "low"), base.filled(x, 0)),
            **dict.fromkeys(("distance", "high", "reviewed_loss"), base.filled(x, np.inf)),
            "constant": base.filled(x, self.first_constant),
            "succeeded": np.zeros(len(x), bool),
        }
        found = victim.search(
            victim.compile(_step, threat, self), state, self.steps * self.searches
        )
        return base.bisect(victim, x, y, found, threat)


def _step(
    victim: Victim, threat: ThreatModel, attack: CarliniWagner, state: Rows, _: tf.Tensor
) -> Rows:
    x, y, constant = state["x"], state["y"], state["constant"]

    def loss_fn(shift: tf.Tensor) -> tuple[tf.Tensor, ...]:
        image = (tf.tanh(state["origin"] + shift) + 1) / 2 * threat.ceiling(x)
        logits = victim.logits(image)
        hinge = tf.nn.relu(2 * victim.tolerance - losses.margin(logits, y))
        loss = tf.reduce_sum(tf.square(image - x), IMAGE_AXES) + constant * hinge
        return loss, image, victim.fallen(logits, y)

    (loss, image, fallen), gradient = input_gradient(loss_fn, state["shift"])
    age, succeeded = state["age"] + 1, state["succeeded"] | fallen
    mean = _BETA_1 * state["mean"] + (1 - _BETA_1) * gradient
    square = _BETA_2 * state["square"] + (1 - _BETA_2) * tf.square(gradient)
    rate = per_image(attack.rate * tf.sqrt(1 - _BETA_2**age) / (1 - _BETA_1**age))
    shift = state["shift"] - rate * mean / (tf.sqrt(square) + 1e-10)

    review = age % max(math.ceil(attack.steps / 10), _SHORTEST_REVIEW) == 0
    ends = (age >= attack.steps) | (review & ~(loss < _STALLED * state["reviewed_loss"]))
    high = tf.where(ends & succeeded, constant, state["high"])
    low = tf.where(ends & ~succeeded, constant, state["low"])
    following = tf.where(tf.math.is_finite(high), (low + high) / 2, 10 * constant)
    search, goes_on = state["search"] + tf.cast(ends, tf.float32), tf.cast(~ends, tf.float32)
    return base.keep_nearest(state, image, fallen, threat) | {
        "shift": per_image(goes_on) * shift,
        "mean": per_image(goes_on) * mean,
        "square": per_image(goes_on) * square,
        "age": goes_on * age,
        "succeeded": succeeded & ~ends,
        "reviewed_loss": tf.where(ends, np.inf, tf.where(review, loss, state["reviewed_loss"])),
        "constant": tf.where(ends, following, constant),
        "low": low,
        "high": high,
        "search": search,
        "done": search >= attack.searches,
    }
