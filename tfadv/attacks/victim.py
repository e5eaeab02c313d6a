"""The model under attack, and the loop that spends work only on images that still stand."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv import losses
from tfadv.distribute import Devices, local_devices
from tfadv.threat import ThreatModel

Rows = dict[str, Any]
_VALUES_PER_BATCH = {"CPU": 2**21, "GPU": 2**24, "TPU": 2**24}
_LARGEST_BATCH = {"CPU": 128, "GPU": 1024, "TPU": 1024}


class Victim:
    """`logits` is any differentiable function of a batch of images.

    An image has fallen when a wrong logit leads by more than `tolerance`, which leaves room
    for rounding, or for chance in a random model.
    """

    def __init__(
        self,
        logits: Callable[[tf.Tensor], tf.Tensor],
        devices: Devices | None = None,
        tolerance: float = 1e-4,
    ) -> None:
        self.logits, self.tolerance = logits, tolerance
        self.devices = devices or local_devices()
        self._compiled: dict[Any, Callable[..., Any]] = {}

    def fallen(self, logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return losses.margin(logits, labels) > self.tolerance

    def compile(self, function: Callable[..., Any], threat: ThreatModel, *settings: Any) -> Any:
        """`function(victim, threat, *settings, rows, *shared)`, traced once for all budgets."""
        key = (function, threat.at(0), settings)
        if key not in self._compiled:
            self._compiled[key] = self.devices.by_rows(
                lambda rows, epsilon, *shared: function(
                    self, threat.at(epsilon), *settings, rows, *shared
                )
            )
        epsilon = tf.constant(threat.epsilon, tf.float32)
        return lambda rows, *shared: self._compiled[key](rows, epsilon, *shared)

    def batch_size(self, images: np.ndarray) -> int:
        kind = self.devices.kind
        fitting = min(_VALUES_PER_BATCH[kind] // images[0].size, _LARGEST_BATCH[kind])
        return 2 ** int(np.log2(max(fitting, 1))) * self.devices.replicas

    def apply(self, compiled: Any, rows: Rows, *shared: Any, copies: int = 1) -> Any:
        """One pass over all rows, of which each costs the model `copies` images."""
        parts = []
        for numbers in self._batches(rows, copies):
            result = compiled(_take(rows, self._padded(numbers)), *shared)
            count = len(numbers)
            parts.append(tf.nest.map_structure(lambda r, n=count: r.numpy()[:n], result))
        return tf.nest.map_structure(lambda *results: np.concatenate(results), *parts)

    def scores(self, images: np.ndarray) -> np.ndarray:
        return self.apply(self.compile(_scores, ThreatModel()), {"x": images})

    def margins(self, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return losses.margin(self.scores(images), labels).numpy()

    def search(
        self, step: Any, state: Rows, steps: int, shared: Callable[[int], Any] = lambda _: ()
    ) -> np.ndarray:
        """Repeats `step(state, number, *shared(number))`, and returns each row's last "best".

        A step returns the entries that it changes. A row leaves once its "done" is set.
        """
        found = np.empty_like(state["x"])
        for numbers in self._batches(state):
            rows = self._padded(numbers)
            active = np.arange(len(rows)) < len(numbers)
            part = tf.nest.map_structure(tf.constant, _take(state, rows))
            for number in range(steps):
                changes = step(part, np.int32(number), *shared(number))
                leaving = active & (changes.pop("done").numpy() | (number == steps - 1))
                part |= changes
                if leaving.any():
                    found[rows[leaving]] = tf.boolean_mask(part["best"], leaving)
                    active &= ~leaving
                    if not active.any():
                        break
                    if len(kept := self._padded(np.flatnonzero(active))) < len(rows):
                        part = {name: tf.gather(values, kept) for name, values in part.items()}
                        rows, active = rows[kept], np.arange(len(kept)) < active.sum()
        return found

    def _batches(self, rows: Rows, copies: int = 1) -> list[np.ndarray]:
        count, size = len(rows["x"]), max(1, self.batch_size(rows["x"]) // copies)
        return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]

    def _padded(self, numbers: np.ndarray) -> np.ndarray:
        """Rounds a batch up to one of a few sizes, since each new size is compiled anew."""
        significant_bits = 4 if self.devices.kind == "CPU" else 1
        unit = 2 ** max(0, len(numbers).bit_length() - significant_bits)
        return np.resize(numbers, -(-len(numbers) // unit) * unit)


def _take(rows: Rows, numbers: np.ndarray) -> Rows:
    return {name: np.asarray(values)[numbers] for name, values in rows.items()}


def _scores(victim: Victim, _: ThreatModel, rows: Rows) -> tf.Tensor:
    return victim.logits(rows["x"])
