"""Supervised training of any Keras classifier, on clean or adversarial images."""

from typing import Any

import keras
import tensorflow as tf

from tfadv.attacks.ascent import maximize
from tfadv.data.augment import Augmentation
from tfadv.distribute import Precision
from tfadv.models.logits import beneath_activation
from tfadv.models.program import Program
from tfadv.seeds import Seeds
from tfadv.threat import ThreatModel, per_image
from tfadv.training.objectives import Objective, build_objective
from tfadv.training.trainer import Trainer, batch_mean, checked_images

# A short attack from a noisy start finds only noisy changes, and the model learns to rely on that.
_SHORT_ATTACK = 4
_SMOOTH_SHARE = 0.5


class FineTuner(Trainer):
    """`fit` it on batches of (images in [0, 1], labels). `classifier` is trained in place.

    The classifier may end in logits, a softmax or one sigmoid. Labels are class numbers,
    or a row of class probabilities for each image.
    """

    def __init__(
        self,
        classifier: keras.Model,
        objective: str | Objective = "pgd",
        threat: ThreatModel | None = None,
        attack_steps: int = 2,
        augmentation: Augmentation | None = None,
        seed: int = 0,
        precision: Precision | None = None,
        recompute: bool = False,
    ) -> None:
        super().__init__(threat, attack_steps, seed, precision)
        self.classifier, self.program = classifier, Program(classifier, recompute)
        self.objective = build_objective(objective) if isinstance(objective, str) else objective
        self.augmentation = augmentation
        self._mixes_smooth = attack_steps <= _SHORT_ATTACK
        self.classes = max(classifier.outputs[0].shape[-1], 2)
        self.built = True
        self.compile()

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return self.classifier(images)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        images, targets = checked_images(data[0]), self._probabilities(data[1])
        seeds = self.step_seeds(images)
        if self.augmentation:
            images = self.augmentation(images, seeds.fold(0))

        adversarial = self.run_attack(self.perturb, images, targets, seeds.fold(1))

        weights = self.classifier.trainable_weights
        with tf.GradientTape() as tape:
            losses, logits = self.objective.loss(self._train_logits, images, adversarial, targets)
            loss = self.scaled(losses + sum(w.regularizer(w) for w in weights if w.regularizer))
        self.descend(tape, loss, weights)

        right = tf.cast(tf.argmax(logits, -1) == tf.argmax(targets, -1), tf.float32)
        return {"loss": batch_mean(losses), "accuracy": batch_mean(right)}

    def perturb(
        self, threat: ThreatModel, steps: Any, images: tf.Tensor, targets: tf.Tensor, seeds: Seeds
    ) -> tf.Tensor:
        if self.objective.attack is None:
            return images
        frozen = self.program.frozen(self.precision.attack)

        def model(x: tf.Tensor) -> tf.Tensor:
            return beneath_activation(frozen(x))

        loss = self.objective.attack_loss(model, images, targets)
        smooth = seeds.fold(2).uniform([]) < _SMOOTH_SHARE if self._mixes_smooth else None
        budget = () if self.objective.attack == "fgsm" else (steps, seeds, smooth)
        found = maximize(lambda x: self.scaled(loss(x)), images, threat, *budget)
        if not self.objective.overshoot:
            return found
        # A margin that only just holds on a training image does not hold on a new one.
        stands = tf.cast(tf.argmax(model(found), -1) == tf.argmax(targets, -1), tf.float32)
        further = per_image(self.objective.overshoot * stands) * (found - images)
        return threat.clip(found + further, images)

    def _train_logits(self, images: tf.Tensor) -> tf.Tensor:
        return beneath_activation(self.program.train(images, self.precision.update))

    def _probabilities(self, labels: Any) -> tf.Tensor:
        labels = tf.convert_to_tensor(labels)
        if labels.shape.rank == 2 and labels.shape[1] == self.classes:
            return tf.cast(labels, tf.float32)
        return tf.one_hot(tf.cast(tf.reshape(labels, [-1]), tf.int32), self.classes)
