"""The two adaptive stages of `--attacks=fast`.

Both measure closeness: the share of an image's clean margin that an attack has used up.
At 1 the image falls. Only those that could plausibly get there earn a longer attack.
"""

import dataclasses
from typing import Literal

import numpy as np

from tfadv import losses
from tfadv.attacks import apgd, base
from tfadv.attacks.square import Square
from tfadv.attacks.victim import Victim
from tfadv.seeds import Seeds
from tfadv.threat import ThreatModel

_Start = Literal["image", "inside", "surface"]
_SCOUTING_STEPS = 4
_LEAST_HOPE = 0.02
_HOPE_MARGIN = 1.5
_SAMPLED = 16
_TO_SURFACE = 100
_EXPLORATIONS = 24
_EXPLORING_STEPS = 6
_EXPLORED_FROM = 0.65


def _closeness(reached: np.ndarray, clean: np.ndarray) -> np.ndarray:
    return 1 - np.nan_to_num(reached / np.minimum(clean, -1e-6))


@dataclasses.dataclass(frozen=True)
class TargetedCascade(base.Attack):
    """Scouts every wrong class briefly, then gives longer runs to the promising ones.

    How promising is learned as it goes: a pair of image and class is promoted if the most
    that the longer run has gained on any other pair would carry it over the boundary. On a
    model that hides its gradients those gains are large, and so nearly every pair is promoted.
    """

    steps: int = 100
    targets: int = 9
    restarts: int = 3

    def perturb(
        self, victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seeds: Seeds
    ) -> np.ndarray:
        race = _Race(victim, x, y, threat, seeds, base.rival_classes(victim, x, y, self.targets))
        race.run(np.ones(race.closeness.shape, bool), _SCOUTING_STEPS, 1.0, start="image")
        for steps in (max(self.steps // 5, 1), *[self.steps] * self.restarts):
            race.promote(steps)
        for _ in range(_EXPLORATIONS):
            race.explore()
        return race.best.images


class _Race:
    def __init__(
        self,
        victim: Victim,
        x: np.ndarray,
        y: np.ndarray,
        threat: ThreatModel,
        seeds: Seeds,
        rivals: np.ndarray,
    ) -> None:
        self.victim, self.x, self.y, self.threat, self.seeds = victim, x, y, threat, seeds
        scores = victim.scores(x)
        self.rivals = rivals
        self.clean_gaps = np.take_along_axis(scores, rivals, 1) - scores[np.arange(len(y)), y, None]
        self.closeness = np.zeros(rivals.shape)
        self.best = base.Closest(victim, x, self.clean_gaps[:, 0])
        self.runs = 0

    def promote(self, steps: int) -> None:
        before = np.where(self.best.standing[:, None], self.closeness, -np.inf)
        # The nearest few always run, to learn what this many steps can gain.
        nearest = np.sort(before.max(1))[-_SAMPLED:][0]
        pairs = (before >= nearest) & (before == before.max(1, keepdims=True))
        tried = np.zeros_like(pairs)
        while (pairs := pairs & ~tried & self.best.standing[:, None]).any():
            self.run(pairs, steps)
            tried |= pairs
            # A run stops when its image falls, so how far it could have gone is unknown.
            gained = (np.minimum(self.closeness, 1) - before)[tried].max()
            pairs = before + _HOPE_MARGIN * gained + _LEAST_HOPE >= 1

    def explore(self) -> None:
        """Long first steps forget the start. Short ones keep it, and find other optima."""
        self.run(self.closeness >= _EXPLORED_FROM, _EXPLORING_STEPS, 0.5, start="surface")

    def run(
        self, pairs: np.ndarray, steps: int, size: float = 2.0, start: _Start = "inside"
    ) -> None:
        """Attacks each image's chosen classes, the most promising first, until it falls."""
        pairs, victim = pairs.copy(), self.victim
        while len(rows := np.flatnonzero(pairs.any(1) & self.best.standing)):
            columns = np.where(pairs, self.closeness, -np.inf)[rows].argmax(1)
            pairs[rows, columns] = False
            x, y, targets = self.x[rows], self.y[rows], self.rivals[rows, columns]
            self.runs += 1
            seeds = base.seeds_at(self.seeds, rows, self.runs)
            first = x if start == "image" else base.random_start(victim, x, self.threat, seeds)
            if start == "surface":  # where starts differ the most
                first = self.threat.project(x + _TO_SURFACE * (first - x), x).numpy()
            found = apgd.climb(
                victim, losses.targeted_margin, x, y, targets, first, self.threat, steps, size
            )
            scores = victim.scores(found)
            gaps = losses.targeted_margin(scores, y, targets).numpy()
            reached = _closeness(gaps, self.clean_gaps[rows, columns])
            self.closeness[rows, columns] = np.maximum(self.closeness[rows, columns], reached)
            self.best.offer(rows, found, losses.margin(scores, y).numpy())


@dataclasses.dataclass(frozen=True)
class SquareCascade(base.Attack):
    """Square at a fiftieth, a fifth and all of its budget, each time on the nearest images.

    If Square topples an image that gradients could not, they are not to be trusted, and every
    image gets the longer searches.
    """

    needs_gradients = False
    queries: int = 5000

    def perturb(
        self, victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seeds: Seeds
    ) -> np.ndarray:
        clean = victim.margins(x, y)
        best = base.Closest(victim, x, clean)
        for divisor, least_closeness in ((50, -np.inf), (5, 0.55), (1, 0.92)):
            near = _closeness(best.margins, clean) >= least_closeness
            rows = np.flatnonzero(best.standing & (near | (not best.standing.all())))
            if len(rows):
                square = Square(max(self.queries // divisor, 1), fit_schedule=divisor > 1)
                own_seeds = base.seeds_at(seeds, rows, divisor)
                found = square.perturb(victim, x[rows], y[rows], threat, own_seeds)
                best.offer(rows, found, victim.margins(found, y[rows]))
        return best.images
