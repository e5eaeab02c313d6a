"""HopSkipJump (Chen et al., 2020): sees only the model's decisions."""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from tfadv.attacks import base
from tfadv.attacks.victim import Rows, Victim
from tfadv.seeds import Seeds
from tfadv.threat import ThreatModel, choose, per_image, unit_l2

_PROBES_AT_ONCE = 16
_START_TRIES = 100
_HALVINGS = 12
# Probes reach this far beyond the uncertainty that bisection leaves about the boundary.
_PROBE_REACH = 4 * 2.0**-base.BISECTIONS


@dataclasses.dataclass(frozen=True)
class HopSkipJump(base.Attack):
    """Step t estimates the boundary's normal from `queries`·√t probes, up to `most_queries`."""

    needs_gradients = False
    minimum_norm = True
    steps: int = 64
    queries: int = 100
    most_queries: int = 10_000

    def perturb(
        self, victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seeds: Seeds
    ) -> np.ndarray:
        rng = np.random.default_rng(seeds.key.numpy().astype(np.uint32))
        found = _any_adversarial(victim, x, y, threat, rng)
        rows = np.flatnonzero((found != x).any((1, 2, 3)))
        if len(rows):
            found[rows] = self._approach(victim, x[rows], y[rows], found[rows], threat, rng)
        return found

    def _approach(
        self,
        victim: Victim,
        x: np.ndarray,
        y: np.ndarray,
        current: np.ndarray,
        threat: ThreatModel,
        rng: np.random.Generator,
    ) -> np.ndarray:
        current = best = base.bisect(victim, x, y, current, threat)
        normal = np.zeros_like(x)
        for step in range(1, self.steps + 1):
            queries = min(int(self.queries * math.sqrt(step)), self.most_queries)
            # The boundary turns slowly, so the last estimate is worth some probes too.
            normal = normal / 2 + _estimate_normal(victim, x, y, current, threat, queries, rng)
            reach = per_image(threat.distance(current, x) / math.sqrt(step))
            state = {"x": x, "y": y, "best": current, "jump": reach * threat.direction(normal)}
            jumped = victim.search(victim.compile(_jump, threat), state, _HALVINGS)
            current = base.bisect(victim, x, y, jumped, threat)
            nearer = per_image(threat.distance(current, x) < threat.distance(best, x))
            best = np.where(nearer, current, best)
        return best


def _any_adversarial(
    victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, rng: np.random.Generator
) -> np.ndarray:
    """The nearest wrong one among noise, other images and flat colours; failing that, `x`."""

    def candidate(number: int) -> list[np.ndarray]:
        if number % 3 == 1:
            return [x[rng.integers(len(x))]]
        shape = x.shape[1:] if number % 3 == 0 else x.shape[-1:]
        return [np.broadcast_to(rng.random(shape, np.float32), x.shape[1:])]

    state = {"x": x, "y": y, "best": x, "distance": base.filled(x, np.inf)}
    return victim.search(victim.compile(_try, threat), state, _START_TRIES, candidate)


def _try(victim: Victim, threat: ThreatModel, state: Rows, _: tf.Tensor, image: tf.Tensor) -> Rows:
    images = threat.clip(tf.zeros_like(state["x"]) + image, state["x"])
    fallen = victim.fallen(victim.logits(images), state["y"])
    new = base.keep_nearest(state, images, fallen, threat)
    return new | {"done": new["distance"] == 0}


def _jump(victim: Victim, threat: ThreatModel, state: Rows, number: tf.Tensor) -> Rows:
    jump = state["jump"] * 0.5 ** tf.cast(number, tf.float32)
    images = threat.clip(state["best"] + jump, state["x"])
    fallen = victim.fallen(victim.logits(images), state["y"])
    return {"best": choose(fallen, images, state["best"]), "done": fallen}


def _estimate_normal(
    victim: Victim,
    x: np.ndarray,
    y: np.ndarray,
    current: np.ndarray,
    threat: ThreatModel,
    queries: int,
    rng: np.random.Generator,
) -> np.ndarray:
    # A random probe has only 1/√d of its length along the normal.
    reach = np.linalg.norm((current - x).reshape(len(x), -1), axis=1) * math.sqrt(x[0].size)
    rows = {"x": x, "y": y, "current": current, "reach": reach * np.float32(_PROBE_REACH)}
    probe = victim.compile(_probe, threat)
    weighted, votes, total = np.zeros((len(x), x[0].size), np.float32), 0.0, 0.0
    rounds = max(1, queries // _PROBES_AT_ONCE)
    for _ in range(rounds):
        noise = rng.random((_PROBES_AT_ONCE, *x.shape[1:]), np.float32) - np.float32(0.5)
        decisions = victim.apply(probe, rows, unit_l2(noise), copies=_PROBES_AT_ONCE)
        noise = noise.reshape(_PROBES_AT_ONCE, -1)
        weighted += tf.matmul(decisions, noise).numpy()
        votes, total = votes + decisions.sum(1, keepdims=True), total + noise.sum(0)
    baseline = np.asarray(votes) / (rounds * _PROBES_AT_ONCE)
    centred = weighted - np.where(abs(baseline) < 1, baseline, 0) * total
    return unit_l2(centred.reshape(x.shape).astype(np.float32)).numpy()


def _probe(victim: Victim, threat: ThreatModel, rows: Rows, noise: tf.Tensor) -> tf.Tensor:
    """+1 where a probe is adversarial and -1 where it is not, for each image and probe."""
    probes = rows["current"][:, None] + per_image(rows["reach"])[:, None] * noise
    probes = tf.reshape(threat.clip(probes, rows["x"][:, None]), [-1, *noise.shape[1:]])
    fallen = victim.fallen(victim.logits(probes), tf.repeat(rows["y"], noise.shape[0]))
    return tf.reshape(tf.where(fallen, 1.0, -1.0), [-1, noise.shape[0]])
