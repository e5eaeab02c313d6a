"""Optimizers with their default settings, and the learning-rate schedule."""

import math
from typing import Any

import keras
import tensorflow as tf

# Peak learning rate and decoupled weight decay.
DEFAULTS = {"adam": (1e-3, 0.05), "sgd": (0.05, 5e-3), "muon": (2.5e-2, 0.1)}
_SCARCE_MUON_DECAY = 8  # times the usual
_WARM_UP = 0.05
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(keras.optimizers.Optimizer):
    """Nesterov momentum, orthogonalised for kernels and normalised for the rest.

    Keras's own Muon leaves convolution kernels to AdamW, and they are what gains here.
    """

    def __init__(self, learning_rate: float, momentum: float = 0.9, **options: Any) -> None:
        super().__init__(learning_rate=learning_rate, **options)
        self.momentum = momentum

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self.velocities = [self.add_variable_from_reference(v, "velocity") for v in variables]

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        stored = self.velocities[self._get_variable_index(variable)]
        gradient = tf.convert_to_tensor(gradient)
        velocity = self.momentum * tf.convert_to_tensor(stored) + gradient
        self.assign(stored, velocity)
        update = gradient + self.momentum * velocity
        if update.shape.rank > 1:
            matrix = tf.reshape(update, [-1, update.shape[-1]])
            update = math.sqrt(max(matrix.shape)) * tf.reshape(_orthogonal(matrix), update.shape)
        else:
            update /= tf.sqrt(tf.reduce_mean(tf.square(update))) + 1e-6
        # At this size a step is about as long as Adam's at the same rate.
        self.assign_sub(variable, 0.2 * tf.cast(learning_rate, update.dtype) * update)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"momentum": self.momentum}


def _orthogonal(matrix: tf.Tensor) -> tf.Tensor:
    """Pushes every singular value towards 1, by five Newton-Schulz steps."""
    if matrix.shape[0] < matrix.shape[1]:
        return tf.transpose(_orthogonal(tf.transpose(matrix)))
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (tf.norm(matrix) + 1e-12)
    for _ in range(5):
        gram = tf.matmul(matrix, matrix, transpose_a=True)
        matrix = matrix @ (a * tf.eye(gram.shape[0]) + b * gram + c * gram @ gram)
    return matrix


def build_optimizer(
    name: str,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    scarcity: float = 0.0,
) -> keras.optimizers.Optimizer:
    """`scarcity`, from 0 to 1, raises Muon's default decay against overfitting."""
    usual_rate, usual_decay = DEFAULTS[name]
    if name == "muon":
        usual_decay *= _SCARCE_MUON_DECAY**scarcity
    options = {
        "learning_rate": learning_rate or usual_rate,
        "weight_decay": usual_decay if weight_decay is None else weight_decay,
    }
    if name == "sgd":
        optimizer = keras.optimizers.SGD(momentum=0.9, nesterov=True, **options)
    else:
        optimizer = {"adam": keras.optimizers.Adam, "muon": Muon}[name](**options)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    return optimizer


def rate_factor(progress: float) -> float:
    """A short warm-up, then a straight line to zero."""
    return min(0.1 + 0.9 * progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
