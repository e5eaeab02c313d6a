"""Targeted attacks that erase texture.

A random start and raw gradients both add noise, and a model can learn to take that noise for
a class's texture. It then resists the usual attacks, and falls to a smooth change.
"""

import numpy as np
import tensorflow as tf

from tfadv import losses
from tfadv.attacks import base
from tfadv.attacks.ascent import ascend, input_gradient
from tfadv.attacks.blur import blur, coarsest_blur
from tfadv.attacks.victim import Rows, Victim
from tfadv.threat import IMAGE_AXES, ThreatModel

_FIRST_SIZE = 0.9
_FINEST_BLUR = 0.5
_BLURRED_SHARE = 0.6
_ERASED_SHARE = 0.5


def coarse_to_fine(
    victim: Victim,
    x: np.ndarray,
    y: np.ndarray,
    targets: np.ndarray,
    threat: ThreatModel,
    steps: int,
) -> np.ndarray:
    """From the blurred image, along gradients that are blurred less and less."""
    start = victim.apply(victim.compile(_blurred, threat), {"x": x})
    deviations = np.geomspace(coarsest_blur(x), _FINEST_BLUR, round(_BLURRED_SHARE * steps))
    deviations = np.pad(deviations, (0, steps + 1 - len(deviations))).astype(np.float32)
    return victim.search(
        victim.compile(_blurred_step, threat),
        _state(x, y, targets) | {"current": start},
        steps + 1,
        lambda number: [_size(number, steps), deviations[number]],
    )


def towards_one_colour(
    victim: Victim,
    x: np.ndarray,
    y: np.ndarray,
    targets: np.ndarray,
    threat: ThreatModel,
    steps: int,
) -> np.ndarray:
    """Brings the image as near to a single colour as the budget allows, and seeks that colour."""
    return victim.search(
        victim.compile(_colour_step, threat),
        _state(x, y, targets) | {"colour": threat.mean_colour(x).numpy()},
        steps + 1,
        lambda number: [_size(number, steps)],
    )


def is_faint(victim: Victim, x: np.ndarray, threat: ThreatModel) -> np.ndarray:
    """Whether the budget can erase much of each image's contrast."""
    return victim.apply(victim.compile(_is_faint, threat), {"x": x})


def _state(x: np.ndarray, y: np.ndarray, targets: np.ndarray) -> Rows:
    return {"x": x, "y": y, "target": targets, "best": x, "loss": base.filled(x, -np.inf)}


def _size(number: int, steps: int) -> np.float32:
    return np.float32(_FIRST_SIZE * (1 - number / steps))


def _gap(victim: Victim, state: Rows, images: tf.Tensor) -> tuple[tf.Tensor, Rows]:
    """The loss, and what becomes of `state` now that these images have been tried."""
    logits = victim.logits(images)
    loss = losses.targeted_margin(logits, state["y"], state["target"])
    return loss, base.keep_highest(state, images, loss, victim.fallen(logits, state["y"]))


def _blurred(_: Victim, threat: ThreatModel, rows: Rows) -> tf.Tensor:
    return threat.project(blur(rows["x"], coarsest_blur(rows["x"])), rows["x"])


def _blurred_step(
    victim: Victim,
    threat: ThreatModel,
    state: Rows,
    _: tf.Tensor,
    size: tf.Tensor,
    deviation: tf.Tensor,
) -> Rows:
    (_, changes), raw = input_gradient(lambda x: _gap(victim, state, x), state["current"])
    gradient = tf.cond(deviation > 0, lambda: blur(raw, deviation), lambda: raw)
    moved = ascend(state["current"], gradient, threat, size)
    return changes | {"current": threat.project(moved, state["x"])}


def _colour_step(
    victim: Victim, threat: ThreatModel, state: Rows, _: tf.Tensor, size: tf.Tensor
) -> Rows:
    x = state["x"]
    (_, changes), gradient = input_gradient(
        lambda colour: _gap(victim, state, threat.project(colour + tf.zeros_like(x), x)),
        state["colour"],
    )
    # Unlike a sign, this keeps the bands in proportion, so a few steps can settle on a colour.
    unit = tf.math.divide_no_nan(gradient, tf.reduce_max(tf.abs(gradient), IMAGE_AXES, True))
    length = threat.distance(unit + tf.zeros_like(x))[:, None, None, None]
    step = size * threat.radius * tf.math.divide_no_nan(unit, length)
    return changes | {"colour": state["colour"] + step}


def _is_faint(_: Victim, threat: ThreatModel, rows: Rows) -> tf.Tensor:
    x = rows["x"]
    colour = threat.clip(threat.mean_colour(x) + tf.zeros_like(x), x)
    left, whole = (
        tf.reduce_sum(tf.abs(z - colour), IMAGE_AXES) for z in (threat.project(colour, x), x)
    )
    return left <= (1 - _ERASED_SHARE) * whole
