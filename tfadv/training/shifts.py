"""Shifts a trained model's logits, towards the classes that fall most under attack.

Where classes overlap within the budget, cross-entropy is least at even odds, and an attacker
then wins against all of them. A small lean can save one at little cost to the others. It
leaves the best attack on each rival class as it was, so one round of attacks prices every shift.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import tensorflow as tf

from tfadv import losses
from tfadv.attacks import base, smooth
from tfadv.attacks.victim import Victim
from tfadv.distribute import Devices
from tfadv.threat import ThreatModel

COST_IN_IMAGES = 12  # attacking one image takes at most as long as training on this many
LEAST_IMAGES_A_CLASS = 20
MOST_IMAGES = 2048
_RIVALS = 5
_ATTACK_STEPS = 4
# A full attack goes about this much further than these short ones.
_PESSIMISM = 1.45
_LEAST_CLEAN_WEIGHT = 0.2
_MOVES = np.arange(-10, 11) / 20
_SOFTNESS = (0.2, 0.1, 0.05)  # in logits: a soft count first finds the broad optimum
_SWEEPS = 4
_SHIFT_PENALTY = 0.015
_ROOT_OFFSET = 0.05  # so that one lucky image does not decide


@dataclasses.dataclass(frozen=True)
class Leads:
    """By how much each class leads each image's own, whose column is minus infinity."""

    clean: np.ndarray
    attacked: np.ndarray
    labels: np.ndarray

    def shifted(self, shifts: np.ndarray) -> "Leads":
        change = shifts - shifts[self.labels, None]
        return Leads(self.clean + change, self.attacked + change, self.labels)

    def best_as_one_moves(self, label: int) -> Iterator[np.ndarray]:
        """The best rival's lead, clean and then attacked, with a row for each move of a logit."""
        moves = _MOVES[:, None]
        for table in (self.clean, self.attacked):
            others = np.delete(table, label, 1).max(1)
            as_rival = np.maximum(others, table[:, label] + moves)
            yield np.where(self.labels == label, others - moves, as_rival)

    def class_means(self, values: np.ndarray) -> np.ndarray:
        return values @ self._class_weights

    @functools.cached_property
    def _class_weights(self) -> np.ndarray:
        members = self.labels[:, None] == np.unique(self.labels)
        return members / members.sum(0)


def measure_leads(
    model: Callable[[tf.Tensor], tf.Tensor],
    threat: ThreatModel,
    devices: Devices,
    batches: Iterable[tuple[np.ndarray, np.ndarray]],
) -> Leads:
    victim = Victim(model, devices, tolerance=np.inf)  # an attack must go on once it has won
    parts = [(*_leads(victim, threat, x, y), y) for x, y in batches]
    return Leads(*map(np.concatenate, zip(*parts, strict=True)))


def _leads(
    victim: Victim, threat: ThreatModel, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    scores, rivals = victim.scores(x), base.rival_classes(victim, x, y, _RIVALS)
    clean = scores - np.take_along_axis(scores, y[:, None], 1)
    rises = np.zeros(rivals.shape)
    for attack, chosen in (
        (smooth.coarse_to_fine, np.ones(len(x), bool)),
        (smooth.towards_one_colour, smooth.is_faint(victim, x, threat)),
    ):
        rows, columns = np.nonzero(np.broadcast_to(chosen[:, None], rivals.shape))
        if len(rows):
            targets = rivals[rows, columns]
            found = attack(victim, x[rows], y[rows], targets, threat, _ATTACK_STEPS)
            reached = losses.targeted_margin(victim.scores(found), y[rows], targets).numpy()
            rises[rows, columns] = np.fmax(rises[rows, columns], reached - clean[rows, targets])
    # A class too far behind to be tried is taken to rise as the tried ones do.
    all_rises = np.repeat(rises.mean(1, keepdims=True), clean.shape[1], 1)
    np.put_along_axis(all_rises, rivals, rises, 1)
    np.put_along_axis(clean, y[:, None], -np.inf, 1)
    return clean, clean + _PESSIMISM * all_rises


def choose_shifts(leads: Leads, clean_weight: float = 0.0) -> np.ndarray:
    """What to add to each logit. No class may fall below the worst one on clean images."""
    weight = _LEAST_CLEAN_WEIGHT + (1 - _LEAST_CLEAN_WEIGHT) * clean_weight
    shifts = np.zeros(leads.clean.shape[1])
    floor = leads.class_means(leads.clean.max(1) < 0).min() - 1e-9
    for softness in np.repeat(_SOFTNESS, _SWEEPS):
        for label in range(len(shifts)):
            clean, attacked = leads.shifted(shifts).best_as_one_moves(label)
            worth = weight * _worth(leads, clean / softness)
            worth += (1 - weight) * _worth(leads, attacked / softness)
            worth -= _SHIFT_PENALTY * (shifts[label] + _MOVES) ** 2
            allowed = (leads.class_means(clean < 0).min(1) >= floor) | (_MOVES == 0)
            shifts[label] += _MOVES[np.where(allowed, worth, -np.inf).argmax()]
    return shifts


def _worth(leads: Leads, best_leads: np.ndarray) -> np.ndarray:
    """A soft accuracy, whose root makes a point count for more in a weak class."""
    right = (1 - np.tanh(best_leads / 2)) / 2
    return np.sqrt(_ROOT_OFFSET + leads.class_means(right)).mean(-1)
