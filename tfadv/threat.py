"""What an attacker may do to an image. The only code that knows the geometry of each norm."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfadv.config import DEFAULT_EPSILON, NORMS, Config, parse_epsilon
from tfadv.errors import UserError, require_choice
from tfadv.seeds import Seeds

IMAGE_AXES = (1, 2, 3)
_NEWTON_STEPS = 3


def per_image(values: Any) -> tf.Tensor:
    """Shapes a scalar, or one value per image, to broadcast over an NHWC batch."""
    return tf.reshape(values, [-1, 1, 1, 1])


def choose(condition: tf.Tensor, chosen: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
    """`tf.where` with one condition an image."""
    return tf.compat.v1.where(condition, chosen, otherwise)


def finite(gradient: tf.Tensor) -> tf.Tensor:
    """Zero in place of NaN and infinity, so that an attack goes on with the values that work."""
    # Grappler moves `is_finite` ahead of a transposition, and oneDNN then prints an error.
    return tf.compat.v1.where(tf.abs(gradient) < float("inf"), gradient, tf.zeros_like(gradient))


def unit_l2(vectors: tf.Tensor) -> tf.Tensor:
    # Dividing by the largest entry first keeps the squares of tiny gradients from underflowing.
    scaled = tf.math.divide_no_nan(vectors, tf.reduce_max(tf.abs(vectors), IMAGE_AXES, True))
    return tf.math.l2_normalize(scaled, IMAGE_AXES)


@dataclasses.dataclass(frozen=True)
class ThreatModel:
    """A ball of radius `epsilon` around each image, cut to the pixel range [0, 1].

    `epsilon` may be a tensor with one radius per image. With `keep_nodata`, values of
    exactly 0 mark missing data and stay 0.
    """

    norm: str = "linf"
    epsilon: Any = DEFAULT_EPSILON
    keep_nodata: bool = False

    def __post_init__(self) -> None:
        require_choice("norm", self.norm, NORMS)

    def at(self, epsilon: Any) -> "ThreatModel":
        return dataclasses.replace(self, epsilon=epsilon)

    @property
    def radius(self) -> tf.Tensor:
        return per_image(tf.cast(self.epsilon, tf.float32))

    def distance(self, a: tf.Tensor, b: Any = 0.0) -> tf.Tensor:
        if self.norm == "linf":
            return tf.reduce_max(tf.abs(a - b), IMAGE_AXES)
        return tf.sqrt(tf.reduce_sum(tf.square(a - b), IMAGE_AXES))

    def direction(self, gradient: tf.Tensor) -> tf.Tensor:
        """The step of length one that raises a linear loss the most."""
        return (tf.sign if self.norm == "linf" else unit_l2)(finite(gradient))

    def shortest_step(
        self, point: tf.Tensor, gradient: tf.Tensor, gain: tf.Tensor, x: tf.Tensor
    ) -> tf.Tensor:
        """The least change to `point`, within the pixel range, that adds `gain` to a linear loss.

        Values stop at the edge of the range while the rest go on. The gain is then concave in
        the step's length, so Newton's method closes in from below and needs no sort.
        """
        direction = self.direction(gradient) * per_image(tf.sign(gain))
        speed, slope = tf.abs(direction), tf.abs(direction * gradient)
        room = tf.where(direction > 0, self.ceiling(x) - point, point)
        reach = tf.math.divide_no_nan(room, speed)
        length = tf.zeros_like(per_image(gain))
        for _ in range(_NEWTON_STEPS):
            gained = tf.reduce_sum(slope * tf.minimum(length, reach), IMAGE_AXES, True)
            rate = tf.reduce_sum(tf.where(reach > length, slope, 0.0), IMAGE_AXES, True)
            length += tf.math.divide_no_nan(per_image(tf.abs(gain)) - gained, rate)
        return direction * tf.minimum(length, reach)

    def ceiling(self, x: tf.Tensor) -> Any:
        return tf.sign(x) if self.keep_nodata else 1.0

    def mean_colour(self, x: tf.Tensor) -> tf.Tensor:
        """Each band's mean where it has data, shaped to broadcast over `x`."""
        if not self.keep_nodata:
            return tf.reduce_mean(x, (1, 2), keepdims=True)
        return tf.math.divide_no_nan(*(tf.reduce_sum(z, (1, 2), True) for z in (x, tf.sign(x))))

    def clip(self, candidate: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        """The nearest valid image, whatever its distance from `x`."""
        return tf.maximum(tf.minimum(candidate, self.ceiling(x)), 0.0)

    def project(self, candidate: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        """A valid image within the budget of `x`."""
        return self.projection(x)(candidate)

    def projection(self, x: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
        """`project` for many candidates around the same images."""
        if self.norm == "linf":
            low, high = (
                tf.maximum(x - self.radius, 0.0),
                tf.minimum(x + self.radius, self.ceiling(x)),
            )
            return lambda candidate: tf.minimum(tf.maximum(candidate, low), high)

        def into_ball(candidate: tf.Tensor) -> tf.Tensor:
            # Clipping first spends none of the budget on values that the range would take back.
            delta = self.clip(candidate, x) - x
            length = tf.maximum(per_image(self.distance(delta)), 1e-12)
            return self.clip(x + delta * tf.minimum(self.radius / length, 1.0), x)

        return into_ball

    def sample(self, x: tf.Tensor, seeds: Seeds) -> tf.Tensor:
        """A random start: uniform in the ball, then cut to the pixel range."""
        shape = tf.TensorShape(x.shape[1:])
        if self.norm == "linf":
            unit = seeds.uniform(shape, -1.0, 1.0)
        else:
            length = seeds.fold(1).uniform([1, 1, 1]) ** (1 / shape.num_elements())
            unit = length * unit_l2(seeds.normal(shape))
        return self.clip(x + self.radius * unit, x)


def threat_from(config: Config, sensor_span: float | None, nodata: bool) -> ThreatModel:
    """`sensor_span` is the number of sensor units from 0 to 1, if all bands share it."""
    if config.sensor_epsilon is None:
        return ThreatModel(config.norm, parse_epsilon(config.epsilon, config.norm), nodata)
    if sensor_span is None:
        raise UserError("--sensor_epsilon needs one value range for all bands. Use --epsilon.")
    if config.norm == "linf" and config.sensor_epsilon >= sensor_span:
        raise UserError(
            f"--sensor_epsilon={config.sensor_epsilon:g} would allow any image: "
            f"the model's whole range is {sensor_span:g}."
        )
    return ThreatModel(config.norm, config.sensor_epsilon / sensor_span, nodata)
