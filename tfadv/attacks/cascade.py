"""The two adaptive stages of `--attacks=fast`.

Both measure closeness: the share of an image's clean margin that an attack has used up.
At 1 the image falls. Only those that could plausibly get there earn a longer attack.
"""

import dataclasses
from typing import Literal

import numpy as np

from tfadv import losses
from tfadv.attacks import apgd, base, smooth
from tfadv.attacks.square import Square
from tfadv.attacks.victim import Victim
from tfadv.seeds import Seeds
from tfadv.threat import ThreatModel

_Start = Literal["image", "inside", "surface", "blurred", "flat"]
# APGD's first step from each start. Long ones forget the start, and short ones keep it.
_FIRST_SIZES = {"inside": 2.0, "image": 1.0, "surface": 0.5, "flat": 0.5}
_COLOUR_STEPS = 6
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
    that the longer run has gained on any other pair, or any run between the same two classes,
    would carry it over the boundary. On a model that hides its gradients those gains are large,
    and so nearly every pair is promoted.
    """

    steps: int = 100
    targets: int = 9
    restarts: int = 3

    def perturb(
        self, victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seeds: Seeds
    ) -> np.ndarray:
        race = _Race(victim, x, y, threat, seeds, base.rival_classes(victim, x, y, self.targets))
        start: _Start
        for start in ("flat", "blurred", "image"):
            race.run(np.ones(race.closeness.shape, bool), _SCOUTING_STEPS, start)
        for start in ("flat", "blurred", "inside"):
            race.promote(max(self.steps // 5, 1), start)
        for _ in range(self.restarts):
            race.promote(self.steps, "inside")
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
        self.gains = np.zeros((scores.shape[1],) * 2)  # the most so far, by class and target
        self.faint = smooth.is_faint(victim, x, threat)
        self.runs = 0

    def _open_to(self, start: _Start) -> np.ndarray:
        return self.best.standing & (self.faint | (start != "flat"))

    def promote(self, steps: int, start: _Start) -> None:
        before = np.where(self._open_to(start)[:, None], self.closeness, -np.inf)
        # The nearest few always run, to learn what this many steps can gain.
        nearest = np.sort(before.max(1))[-_SAMPLED:][0]
        pairs = (before >= nearest) & (before == before.max(1, keepdims=True))
        tried = np.zeros_like(pairs)
        while (pairs := pairs & ~tried & self._open_to(start)[:, None]).any():
            self.run(pairs, steps, start)
            tried |= pairs
            # A run stops when its image falls, so how far it could have gone is unknown.
            gains = (np.minimum(self.closeness, 1) - before)[tried]
            np.maximum.at(self.gains, (self.y[tried.nonzero()[0]], self.rivals[tried]), gains)
            hope = np.maximum(gains.max(), self.gains[self.y[:, None], self.rivals])
            pairs = before + _HOPE_MARGIN * hope + _LEAST_HOPE >= 1

    def explore(self) -> None:
        """Short runs from far apart, which find other optima."""
        self.run(self.closeness >= _EXPLORED_FROM, _EXPLORING_STEPS, "surface")

    def run(self, pairs: np.ndarray, steps: int, start: _Start) -> None:
        """Attacks each image's chosen classes, the most promising first, until it falls."""
        pairs, victim = pairs.copy(), self.victim
        while len(rows := np.flatnonzero(pairs.any(1) & self._open_to(start))):
            columns = np.where(pairs, self.closeness, -np.inf)[rows].argmax(1)
            pairs[rows, columns] = False
            y, targets = self.y[rows], self.rivals[rows, columns]
            found = self._climb(rows, targets, steps, start)
            scores = victim.scores(found)
            gaps = losses.targeted_margin(scores, y, targets).numpy()
            reached = _closeness(gaps, self.clean_gaps[rows, columns])
            self.closeness[rows, columns] = np.maximum(self.closeness[rows, columns], reached)
            self.best.offer(rows, found, losses.margin(scores, y).numpy())

    def _climb(
        self, rows: np.ndarray, targets: np.ndarray, steps: int, start: _Start
    ) -> np.ndarray:
        victim, threat, x, y = self.victim, self.threat, self.x[rows], self.y[rows]
        if start == "blurred":
            return smooth.coarse_to_fine(victim, x, y, targets, threat, steps)
        if start == "flat":
            first = smooth.towards_one_colour(victim, x, y, targets, threat, _COLOUR_STEPS)
        else:
            self.runs += 1
            seeds = base.seeds_at(self.seeds, rows, self.runs)
            first = x if start == "image" else base.random_start(victim, x, threat, seeds)
        if start == "surface":  # where starts differ the most
            first = threat.project(x + _TO_SURFACE * (first - x), x).numpy()
        size = _FIRST_SIZES[start]
        return apgd.climb(victim, losses.targeted_margin, x, y, targets, first, threat, steps, size)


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
