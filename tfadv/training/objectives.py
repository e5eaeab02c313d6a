"""What fine-tuning minimises. A new objective is a class here and a line in `OBJECTIVES`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfadv import losses
from tfadv.errors import require_choice

Logits = Callable[[tf.Tensor], tf.Tensor]
AttackLoss = Callable[[tf.Tensor], tf.Tensor]


def _cross_entropy(logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), -1)


def _both(model: Logits, x: tf.Tensor, adversarial: tf.Tensor) -> list[tf.Tensor]:
    """Clean and adversarial logits from one batch, so that they share BatchNorm statistics."""
    return tf.split(model(tf.concat([x, adversarial], 0)), 2)


@dataclasses.dataclass(frozen=True)
class Objective:
    """Cross-entropy on adversarial images, with `clean_weight` of it on clean ones instead.

    `attack` is None, "fgsm" (one step from the image) or "pgd" (several, from a random start).
    An image that withstands the attack has its change lengthened by the share `overshoot`.
    `targets` are class probabilities, and `model` maps images to logits.
    """

    attack: str | None = "pgd"
    clean_weight: float = 0.0
    overshoot: float = dataclasses.field(default=0.0, kw_only=True)

    def attack_loss(self, model: Logits, x: tf.Tensor, targets: tf.Tensor) -> AttackLoss:
        labels = tf.argmax(targets, -1)
        return lambda candidate: losses.log_odds(model(candidate), labels)

    def loss(
        self, model: Logits, x: tf.Tensor, adversarial: tf.Tensor, targets: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The loss of each example, and the logits of the adversarial images."""
        if not self.clean_weight:
            logits = model(adversarial)
            return _cross_entropy(logits, targets), logits
        clean, logits = _both(model, x, adversarial)
        mixed = self.clean_weight * _cross_entropy(clean, targets)
        return mixed + (1 - self.clean_weight) * _cross_entropy(logits, targets), logits


@dataclasses.dataclass(frozen=True)
class Trades(Objective):
    """Clean cross-entropy plus β times the worst change of prediction (Zhang et al., 2019)."""

    beta: float = 6.0

    def attack_loss(self, model: Logits, x: tf.Tensor, targets: tf.Tensor) -> AttackLoss:
        clean = model(x)
        return lambda candidate: losses.kl_divergence(clean, model(candidate))

    def loss(
        self, model: Logits, x: tf.Tensor, adversarial: tf.Tensor, targets: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        clean, logits = _both(model, x, adversarial)
        robust = losses.kl_divergence(clean, logits)
        return _cross_entropy(clean, targets) + self.beta * robust, logits


OBJECTIVES: dict[str, Callable[..., Objective]] = {
    "standard": lambda **_: Objective(attack=None),
    "fgsm": lambda **_: Objective(attack="fgsm"),
    "mixed": lambda **_: Objective(attack="fgsm", clean_weight=0.5),
    "pgd": lambda clean_weight=0.0, overshoot=0.0, **_: Objective(
        clean_weight=clean_weight, overshoot=overshoot
    ),
    "trades": lambda trades_beta=6.0, **_: Trades(beta=trades_beta),
}


def build_objective(name: str, **settings: Any) -> Objective:
    require_choice("objective", name, OBJECTIVES)
    return OBJECTIVES[name](**settings)
