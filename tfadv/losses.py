"""Losses, one value per example. Classification losses take logits and integer labels."""

import tensorflow as tf

_DLR_FLOOR = 1e-12


def two_or_more_logits(outputs: tf.Tensor) -> tf.Tensor:
    """Reads a single output z as the logits (0, z), whose softmax is its sigmoid."""
    outputs = tf.cast(outputs, tf.float32)
    return tf.pad(outputs, [[0, 0], [1, 0]]) if outputs.shape[-1] == 1 else outputs


def logit_of(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(logits * tf.one_hot(labels, logits.shape[-1]), -1)


def other_logits(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The logits with the true class pushed out of reach."""
    return tf.where(tf.one_hot(labels, logits.shape[-1]) > 0, tf.float32.min, logits)


def log_odds(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """log((1 - p) / p) of the true class: the cross-entropy that attacks climb.

    It rises with cross-entropy and its gradient points the same way, but that gradient
    does not round to zero when the model is very sure.
    """
    return tf.reduce_logsumexp(other_logits(logits, labels), -1) - logit_of(logits, labels)


def margin(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The best wrong logit less the true one: positive when the example is misclassified."""
    return tf.reduce_max(other_logits(logits, labels), -1) - logit_of(logits, labels)


def targeted_margin(logits: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    return logit_of(logits, targets) - logit_of(logits, labels)


def targeted_dlr(logits: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Difference of logits ratio (Croce and Hein, 2020); the plain margin under four classes."""
    gap = targeted_margin(logits, labels, targets)
    if logits.shape[-1] < 4:
        return gap
    top = tf.math.top_k(logits, 4).values
    return gap / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + _DLR_FLOOR)


def kl_divergence(reference_logits: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    log_reference = tf.nn.log_softmax(reference_logits)
    return tf.reduce_sum(tf.exp(log_reference) * (log_reference - tf.nn.log_softmax(logits)), -1)


def byol_loss(predictions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """2 - 2 cos(prediction, target). No gradient reaches the targets."""
    targets = tf.stop_gradient(tf.math.l2_normalize(targets, -1))
    return 2 - 2 * tf.reduce_sum(tf.math.l2_normalize(predictions, -1) * targets, -1)
