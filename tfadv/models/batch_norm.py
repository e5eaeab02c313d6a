"""BatchNorm on a stock Keras layer's weights: folded, fused, or synchronised over replicas."""

import tensorflow as tf
from keras import layers

Moments = tuple[tf.Tensor, tf.Tensor]


def affine(norm: layers.BatchNormalization, moments: Moments | None = None) -> Moments:
    """The scale and shift that the layer applies, by default with its moving statistics."""
    mean, variance = moments or (norm.moving_mean.value, norm.moving_variance.value)
    scale = tf.math.rsqrt(variance + norm.epsilon) * (norm.gamma.value if norm.scale else 1.0)
    return scale, (norm.beta.value if norm.center else 0.0) - mean * scale


def normalize_batch(norm: layers.BatchNormalization, x: tf.Tensor) -> tuple[tf.Tensor, Moments]:
    """Normalises with the statistics of the global batch, and returns them too."""
    replica = tf.distribute.get_replica_context()
    replicas = replica.num_replicas_in_sync if replica else 1
    if replicas == 1 and x.shape.rank == 4 and norm.scale and norm.center and norm.epsilon >= 1e-5:
        y, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
            x, norm.gamma.value, norm.beta.value, epsilon=norm.epsilon
        )
        count = tf.cast(tf.reduce_prod(tf.shape(x)[:-1]), tf.float32)
        return y, (mean, unbiased * (count - 1) / count)
    values = tf.cast(x, tf.float32)
    mean, variance = tf.nn.moments(values, list(range(x.shape.rank - 1)))
    if replicas > 1:
        # Centring on the moving mean keeps E[x²] - E[x]² from cancelling to noise.
        centre = tf.stop_gradient(tf.convert_to_tensor(norm.moving_mean.value))
        local = tf.stack([mean - centre, variance + tf.square(mean - centre)])
        offset, square = tf.unstack(replica.all_reduce("SUM", local) / replicas)
        mean, variance = centre + offset, tf.maximum(square - tf.square(offset), 0.0)
    scale, shift = affine(norm, (mean, variance))
    return tf.cast(values * scale + shift, x.dtype), (mean, variance)


def update_moving_statistics(norm: layers.BatchNormalization, moments: Moments) -> None:
    for moving, value in zip((norm.moving_mean, norm.moving_variance), moments, strict=True):
        moving.assign(norm.momentum * moving.value + (1 - norm.momentum) * tf.stop_gradient(value))
