"""The one inner GradientTape loop. FGSM, PGD, TRADES and BYOL differ only in the loss."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfadv.attacks.blur import blur, coarsest_blur
from tfadv.distribute import only_cpus
from tfadv.seeds import Seeds
from tfadv.threat import ThreatModel, choose, finite

LossFn = Callable[[tf.Tensor], Any]


def raw_input_gradient(loss_fn: LossFn, x: tf.Tensor) -> tuple[Any, tf.Tensor]:
    """What `loss_fn` returns, and the gradient of the loss (its first value) for the images."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(x)
        values = loss_fn(x)
    return values, tape.gradient(tf.nest.flatten(values)[0], x, unconnected_gradients="zero")


def input_gradient(loss_fn: LossFn, x: tf.Tensor) -> tuple[Any, tf.Tensor]:
    values, gradient = raw_input_gradient(loss_fn, x)
    return values, finite(gradient)


def ascend(
    current: tf.Tensor, gradient: tf.Tensor, threat: ThreatModel, step_size: Any
) -> tf.Tensor:
    """One step, not yet projected. `step_size` is a share of the budget."""
    return current + step_size * threat.radius * threat.direction(gradient)


def maximize(
    loss_fn: LossFn,
    x: tf.Tensor,
    threat: ThreatModel,
    steps: Any = 1,
    seeds: Seeds | None = None,
    smooth: tf.Tensor | None = None,
) -> tf.Tensor:
    """Projected gradient ascent on a per-example loss, from a random start if `seeds` is given.

    One step with no random start is FGSM. The images that `smooth` marks start with their
    texture erased instead, and take their first step along a blurred gradient.
    """
    x = tf.convert_to_tensor(x, tf.float32)
    # Together the steps can cross the whole ball, with some to spare.
    step_size = tf.minimum(1.0, 2.5 / tf.cast(steps, tf.float32))
    project = threat.projection(x)

    def step(number: tf.Tensor, current: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        _, gradient = raw_input_gradient(loss_fn, current)
        if smooth is not None:
            gradient = tf.cond(number == 0, lambda: _blurred(gradient, smooth), lambda: gradient)
        moved = project(ascend(current, gradient, threat, step_size))
        return number + 1, tf.ensure_shape(moved, x.shape)

    if only_cpus() and not tf.executing_eagerly():
        # Inlined in a loop, max pooling's gradient misses oneDNN and takes six times as long.
        step = tf.function(step, autograph=False, experimental_attributes={"_noinline": True})
    start = x if seeds is None else threat.sample(x, seeds)
    if smooth is not None:
        start = choose(smooth, project(threat.mean_colour(x) + tf.zeros_like(x)), start)
    start = tf.ensure_shape(start, x.shape)
    _, found = tf.while_loop(lambda number, _: number < steps, step, (0, start))
    return tf.stop_gradient(found)


def _blurred(gradient: tf.Tensor, marked: tf.Tensor) -> tf.Tensor:
    return choose(marked, blur(finite(gradient), coarsest_blur(gradient)), gradient)
