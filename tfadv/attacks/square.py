"""Square Attack (Andriushchenko et al., 2020): random search on scores, with no gradients."""

import bisect
import dataclasses

import numpy as np
import tensorflow as tf

from tfadv import losses
from tfadv.attacks import base
from tfadv.attacks.victim import Rows, Victim
from tfadv.seeds import Seeds
from tfadv.threat import IMAGE_AXES, ThreatModel, choose, unit_l2

# The square's area halves after each of these queries, out of 10,000.
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
_START_GRID = 5


@dataclasses.dataclass(frozen=True)
class Square(base.Attack):
    """`first_area` is the first square's share of the image. All images get the same squares."""

    needs_gradients = False
    queries: int = 5000
    restarts: int = 1
    first_area: float = 0.8
    fit_schedule: bool = True

    def perturb(
        self, victim: Victim, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seeds: Seeds
    ) -> np.ndarray:
        draw = _draw_linf if threat.norm == "linf" else _draw_l2
        height, width, _ = shape = x.shape[1:]

        def attempt(rows: np.ndarray, restart: int) -> np.ndarray:
            key = seeds.fold(restart).key.numpy().astype(np.uint32).tolist()

            def square(query: int) -> tuple[np.ndarray, ...]:
                place = (query - 1) * (10_000 / self.queries if self.fit_schedule else 1)
                area = self.first_area / 2 ** bisect.bisect_left(_HALVINGS, place)
                side = round((area * height * width) ** 0.5) if query else None
                return draw(np.random.default_rng([*key, query]), shape, side)

            state = {"x": x[rows], "y": y[rows], "best": x[rows]}
            state["loss"] = base.filled(rows, -np.inf)
            return victim.search(victim.compile(_step, threat), state, self.queries, square)

        return base.until_fallen(victim, x, y, range(self.restarts), attempt)


def _step(
    victim: Victim, threat: ThreatModel, state: Rows, _: tf.Tensor, *square: tf.Tensor
) -> Rows:
    propose = _propose_linf if threat.norm == "linf" else _propose_l2
    candidate = propose(threat, state["x"], state["best"], *square)
    margin = losses.margin(victim.logits(candidate), state["y"])
    return base.keep_highest(state, candidate, margin, margin > victim.tolerance)


def _propose_linf(
    threat: ThreatModel, x: tf.Tensor, best: tf.Tensor, signs: tf.Tensor
) -> tf.Tensor:
    # Twice the radius reaches the ball's surface from anywhere, and 0 leaves a value alone.
    project, change = threat.projection(x), 2 * threat.radius * signs
    candidate = project(best + change)
    # A square that already has these signs would waste the query, so it gets the opposite ones.
    wasted = tf.reduce_all(candidate == best, IMAGE_AXES)
    return choose(wasted, project(best - change), candidate)


def _propose_l2(
    threat: ThreatModel,
    x: tf.Tensor,
    best: tf.Tensor,
    pattern: tf.Tensor,
    gains: tf.Tensor,
    gives: tf.Tensor,
) -> tf.Tensor:
    """Moves the perturbation's mass from one square into another, band by band."""
    delta, both = best - x, tf.maximum(gains, gives)
    freed = tf.reduce_sum(tf.square(delta * both), (1, 2), keepdims=True)
    unused = tf.nn.relu(threat.radius**2 - tf.reduce_sum(tf.square(delta), IMAGE_AXES, True))
    shape = tf.math.l2_normalize(pattern + tf.math.l2_normalize(delta * gains, (1, 2)), (1, 2))
    delta = delta * (1 - both) + shape * tf.sqrt(freed + unused / x.shape[-1])
    return threat.clip(x + threat.radius * unit_l2(delta), x)


def _window(rng: np.random.Generator, shape: tuple[int, ...], side: int) -> tuple[slice, ...]:
    corners = (rng.integers(size - side + 1) for size in shape[:2])
    return tuple(slice(corner, corner + side) for corner in corners)


def _signs(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return 2 * rng.integers(2, size=shape) - 1


def _draw_linf(
    rng: np.random.Generator, shape: tuple[int, ...], side: int | None
) -> tuple[np.ndarray, ...]:
    """A square of one sign a band. The first query, with no `side`, is vertical stripes."""
    signs = np.zeros(shape, np.float32)
    if side is None:
        signs[:] = _signs(rng, *shape[1:])
    else:
        signs[_window(rng, shape, min(max(side, 1), *shape[:2]))] = _signs(rng, shape[2])
    return (signs,)


def _draw_l2(
    rng: np.random.Generator, shape: tuple[int, ...], side: int | None
) -> tuple[np.ndarray, ...]:
    """The pattern, and the squares that gain and give. The first query is a grid of patterns."""
    pattern = np.zeros(shape, np.float32)
    gains, gives = np.zeros((2, *shape[:2], 1), np.float32)
    if side is None:
        side = max(1, min(shape[:2]) // _START_GRID)
        for row, column in np.ndindex(shape[0] // side, shape[1] // side):
            cell = np.s_[row * side : (row + 1) * side, column * side : (column + 1) * side]
            pattern[cell] = _two_peaks(rng, side, shape[2])
        gains[:] = 1
    else:
        side = min(max(side, 3) | 1, *shape[:2])
        window = _window(rng, shape, side)
        pattern[window], gains[window] = _two_peaks(rng, side, shape[2]), 1
        gives[_window(rng, shape, side)] = 1
    return pattern, gains, gives


def _two_peaks(rng: np.random.Generator, side: int, bands: int) -> np.ndarray:
    """A positive and a negative heap of nested rectangles, side by side."""

    def heap(height: int) -> np.ndarray:
        rows, columns = np.ogrid[:height, :side]
        ring = np.maximum(abs(rows - height // 2), abs(columns - side // 2))
        levels = np.cumsum(1 / np.arange(side // 2 + 2, 0, -1) ** 2)[::-1][ring]
        return levels / max(np.linalg.norm(levels), 1e-12)

    peaks = np.concatenate([heap(side // 2), -heap(side - side // 2)])
    peaks = (peaks.T if rng.integers(2) else peaks) / np.linalg.norm(peaks)
    return peaks[..., None] * _signs(rng, bands)
