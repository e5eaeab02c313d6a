"""Training steps as a Keras tutorial writes them, in a `tf.function`, and ART's trainer."""

import keras
import numpy as np
import tensorflow as tf

from tfadv.models.symmetry import tied_gradients


def tutorial_step(job, model, target=None):
    """`model` is a classifier, or the online network's layers when there is a `target`."""
    optimizer, x = keras.optimizers.Adam(job.rate), tf.constant(job.images)
    size = job.epsilon * min(1, 2.5 / job.attack_steps)

    @tf.function
    def step(x):
        if target:
            x = tf.concat([x, x[:, ::-1, ::-1]], 0)
            goals = tf.roll(target(x, training=True), len(job.images), 0)

        def loss_of(outputs):
            if target:
                return 2 * tf.reduce_mean(2 + 2 * keras.losses.cosine_similarity(goals, outputs))
            return tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(job.labels, outputs)
            )

        found = tf.clip_by_value(x + tf.random.uniform(x.shape, -job.epsilon, job.epsilon), 0, 1)
        for _ in tf.range(job.attack_steps):
            with tf.GradientTape() as tape:
                tape.watch(found)
                loss = loss_of(model(found, training=False))
            delta = found + size * tf.sign(tape.gradient(loss, found)) - x
            found = tf.clip_by_value(x + tf.clip_by_value(delta, -job.epsilon, job.epsilon), 0, 1)
        with tf.GradientTape() as tape:
            loss = loss_of(model(found, training=True))
        weights = model.trainable_weights
        optimizer.apply(tied_gradients(model, weights, tape.gradient(loss, weights)), weights)
        if target:
            for mine, theirs in zip(
                target.trainable_weights, model.trainable_weights, strict=False
            ):
                mine.assign(0.99 * mine + 0.01 * theirs)
        return loss

    return lambda: float(step(x))


def art_step(job, model):
    """An epoch of one batch. ART reports no loss."""
    from art.defences.trainer import AdversarialTrainerMadryPGD
    from art.estimators.classification import TensorFlowV2Classifier

    classes = model.output_shape[-1]
    classifier = TensorFlowV2Classifier(
        model,
        classes,
        job.images.shape[1:],
        keras.losses.CategoricalCrossentropy(from_logits=True),
        keras.optimizers.Adam(job.rate),
        clip_values=(0, 1),
    )
    size = job.epsilon * min(1, 2.5 / job.attack_steps)
    trainer = AdversarialTrainerMadryPGD(
        classifier, 1, len(job.images), job.epsilon, size, job.attack_steps
    )
    trainer.attack.set_params(batch_size=len(job.images), verbose=False)
    return lambda: trainer.fit(job.images, np.eye(classes, dtype=np.float32)[job.labels])
