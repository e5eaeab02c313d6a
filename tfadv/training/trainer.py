"""What pre-training and fine-tuning share: seeds, the rising budget, and the update."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfadv.distribute import Precision
from tfadv.models.symmetry import tied_gradients
from tfadv.seeds import Seeds
from tfadv.threat import ThreatModel
from tfadv.training.optimizers import build_optimizer


class Trainer(keras.Model):
    """Ready for `fit` as built. Call `compile` to choose another optimizer.

    A loop may set `strength`, the share of ε in use, and `attack_steps` as it goes.
    """

    def __init__(
        self,
        threat: ThreatModel | None,
        attack_steps: int,
        seed: int,
        precision: Precision | None,
    ) -> None:
        super().__init__()
        self.threat = threat or ThreatModel()
        self.seed = seed
        self.precision = precision or Precision()
        self.jit_attack = False
        self.strength = self._setting("strength", 1.0)
        self.attack_steps = self._setting("attack_steps", attack_steps)

    def _setting(self, name: str, value: float) -> keras.Variable:
        start = keras.initializers.Constant(value)
        return self.add_weight(shape=(), initializer=start, trainable=False, name=name)

    def compile(self, optimizer: Any = None, **options: Any) -> None:
        optimizer = keras.optimizers.get(optimizer or build_optimizer("adam"))
        scales_loss = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
        if self.precision.update == "float16" and not scales_loss:
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        super().compile(optimizer, **options)

    def step_seeds(self, images: tf.Tensor) -> Seeds:
        return Seeds.for_replica(self.seed, self.optimizer.iterations.value, images)

    def run_attack(self, attack: Callable[..., tf.Tensor], *args: Any) -> tf.Tensor:
        """Calls `attack(threat, steps, *args)` at the present strength."""

        def at_present_strength(*tensors: Any) -> tf.Tensor:
            threat = self.threat.at(self.threat.epsilon * self.strength.value)
            return attack(threat, tf.cast(self.attack_steps.value, tf.int32), *tensors)

        if self.jit_attack:  # it holds no all-reduce, so XLA can take it even under a strategy
            return tf.function(at_present_strength, autograph=False, jit_compile=True)(*args)
        return at_present_strength(*args)

    def scaled(self, losses: tf.Tensor) -> tf.Tensor:
        """This replica's part of the global mean, enlarged if float16 gradients need it."""
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        return self.optimizer.scale_loss(tf.reduce_mean(losses) / replicas)

    def descend(self, tape: tf.GradientTape, loss: tf.Tensor, weights: list[Any]) -> None:
        gradients = tape.gradient(loss, [w.value for w in weights], unconnected_gradients="zero")
        self.optimizer.apply(tied_gradients(self, weights, gradients), weights)


def batch_mean(values: tf.Tensor) -> tf.Tensor:
    """The mean over the examples of every replica."""
    replica = tf.distribute.get_replica_context()
    return replica.all_reduce("SUM", tf.reduce_mean(values, 0)) / replica.num_replicas_in_sync


def checked_images(images: Any) -> tf.Tensor:
    """Refuses pixels from 0 to 255, which every projection would silently clip to white."""
    images = tf.convert_to_tensor(images)
    if not images.dtype.is_floating:
        raise TypeError(f"Images must be floats in [0, 1], not {images.dtype.name}.")
    images = tf.cast(images, tf.float32)
    in_range = (tf.reduce_min(images) > -0.01) & (tf.reduce_max(images) < 1.01)
    with tf.control_dependencies([tf.debugging.Assert(in_range, ["Images must be in [0, 1]."])]):
        return tf.identity(images)
