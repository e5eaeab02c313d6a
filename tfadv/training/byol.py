"""Adversarial BYOL: learn features that survive an attack, from images with no labels."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from tfadv.attacks.ascent import maximize
from tfadv.data.augment import Augmentation
from tfadv.distribute import Precision
from tfadv.errors import UserError
from tfadv.losses import byol_loss
from tfadv.models.program import Program
from tfadv.models.resnet import STAGE_PREFIX, batch_norm
from tfadv.seeds import Seeds
from tfadv.threat import ThreatModel
from tfadv.training.trainer import Trainer, batch_mean, checked_images

EMBEDDING_SIZE = 256
_HIDDEN_PER_FEATURE = 4
_LARGEST_HIDDEN = 4096

# The network's embedding, then the pooled output of each stage if those are in use.
Embeddings = list[tf.Tensor]


def _head(inputs: int, hidden: int, name: str) -> keras.Sequential:
    return keras.Sequential(
        [
            keras.Input((inputs,)),
            layers.Dense(hidden, use_bias=False),
            batch_norm("norm"),
            layers.Activation("relu"),
            layers.Dense(EMBEDDING_SIZE, use_bias=False),
        ],
        name=name,
    )


class _Network(keras.Model):
    def __init__(
        self, encoder: keras.Model, heads: list[keras.Model], stages: bool, recompute: bool = False
    ) -> None:
        super().__init__()
        self.encoder, self.heads = encoder, heads
        images, embedding = encoder.inputs[0], encoder.outputs[0]
        for head in heads:
            embedding = head(embedding)
        taps = [layer for layer in encoder.layers if stages and layer.name.startswith(STAGE_PREFIX)]
        if stages and not taps:
            raise UserError(f"--stage_weight needs layers named {STAGE_PREFIX}… in the encoder.")
        pooled = [layers.GlobalAveragePooling2D()(layer.output) for layer in taps]
        self.program = Program(keras.Model(images, [embedding, *pooled]), recompute)
        self.built = True

    def embed(self, images: tf.Tensor, dtype: str = "float32") -> Embeddings:
        """With batch statistics, updating this network's own moving ones."""
        return tf.nest.flatten(self.program.train(images, dtype))

    def frozen(self, dtype: str = "float32") -> Callable[[tf.Tensor], Embeddings]:
        forward = self.program.frozen(dtype)
        return lambda images: tf.nest.flatten(forward(images))

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        return (self.embed if training else self.frozen())(images)[0]


class OnlineNetwork(_Network):
    """Encoder f, projector g and predictor q, trained by gradient."""

    def __init__(self, encoder: keras.Model, stages: bool = False, recompute: bool = False) -> None:
        features = encoder.outputs[0].shape[-1]
        hidden = min(_HIDDEN_PER_FEATURE * features, _LARGEST_HIDDEN)
        heads = [_head(features, hidden, "projector"), _head(EMBEDDING_SIZE, hidden, "predictor")]
        super().__init__(encoder, heads, stages, recompute)


class TargetNetwork(_Network):
    """A copy of f and g that follows the online network by a moving average.

    It stays `trainable`, because Keras would otherwise deny it batch statistics.
    """

    def __init__(self, online: OnlineNetwork, stages: bool = False) -> None:
        originals = [online.encoder, online.heads[0]]
        copies = [keras.models.clone_model(part) for part in originals]
        for copy, original in zip(copies, originals, strict=True):
            copy.set_weights(original.get_weights())
        super().__init__(copies[0], copies[1:], stages)

    def follow(self, online: OnlineNetwork, decay: float) -> None:
        for mine, theirs in ((self.encoder, online.encoder), (self.heads[0], online.heads[0])):
            for target, source in zip(mine.weights, theirs.weights, strict=True):
                if source.trainable:
                    target.assign(decay * target.value + (1 - decay) * source.value)


class AdversarialBYOL(Trainer):
    """`fit` it on images in [0, 1]; labels are ignored. `encoder` is trained in place."""

    def __init__(
        self,
        encoder: keras.Model,
        threat: ThreatModel | None = None,
        attack_steps: int = 2,
        target_decay: float = 0.99,
        stage_weight: float = 0.0,
        augmentation: Augmentation | None = None,
        seed: int = 0,
        precision: Precision | None = None,
        recompute: bool = False,
    ) -> None:
        super().__init__(threat, attack_steps, seed, precision)
        self.online = OnlineNetwork(encoder, stage_weight > 0, recompute)
        self.target = TargetNetwork(self.online, stage_weight > 0)
        self.target_decay, self.stage_weight = target_decay, stage_weight
        self.augmentation = augmentation or Augmentation()
        self.built = True
        self.compile()

    @property
    def encoder(self) -> keras.Model:
        return self.online.encoder

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return self.encoder(images)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        images = checked_images(keras.utils.unpack_x_y_sample_weight(data)[0])
        seeds = self.step_seeds(images)

        # Both views go through as one batch, and each is paired with the other's target.
        views = tf.concat([self.augmentation(images, seeds.fold(view)) for view in (0, 1)], 0)
        targets = [_swap_halves(t) for t in self.target.embed(views, self.precision.attack)]

        both = Seeds(seeds.key, tf.concat([2 * seeds.rows, 2 * seeds.rows + 1], 0))
        adversarial = self.run_attack(self.perturb, views, targets, both.fold(2))

        with tf.GradientTape() as tape:
            # Twice the mean over both views is ℓ(v + δ, v′) + ℓ(v′ + δ′, v).
            losses = 2 * self.distance(
                self.online.embed(adversarial, self.precision.update), targets
            )
            loss = self.scaled(losses)
        self.descend(tape, loss, self.online.trainable_weights)

        self.target.follow(self.online, self.target_decay)
        return {"loss": batch_mean(losses), "spread": _spread(targets[0])}

    def perturb(
        self, threat: ThreatModel, steps: Any, views: tf.Tensor, targets: Embeddings, seeds: Seeds
    ) -> tf.Tensor:
        """The attack with no labels: push each view's prediction away from its target."""
        if not self.threat.epsilon:
            return views
        online = self.online.frozen(self.precision.attack)
        return maximize(
            lambda x: self.scaled(self.distance(online(x), targets)), views, threat, steps, seeds
        )

    def distance(self, predictions: Embeddings, targets: Embeddings) -> tf.Tensor:
        main, *stages = map(byol_loss, predictions, targets)
        return main + self.stage_weight * sum(stages) / len(stages) if stages else main


def _swap_halves(batch: tf.Tensor) -> tf.Tensor:
    return tf.concat(tf.split(batch, 2)[::-1], 0)


def _spread(embeddings: tf.Tensor) -> tf.Tensor:
    """1 for directions spread evenly over the sphere, 0 when they are all the same."""
    centre = batch_mean(tf.math.l2_normalize(embeddings, -1))
    return tf.sqrt(tf.nn.relu(1 - tf.reduce_sum(tf.square(centre))))
