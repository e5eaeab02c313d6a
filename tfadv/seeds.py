"""Stateless randomness, one stream per example, so that batching and devices change nothing."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf


class Seeds(NamedTuple):
    """A key shared by the batch, and each example's number in the whole job."""

    key: tf.Tensor
    rows: tf.Tensor

    @classmethod
    def of(cls, seed: int, rows: Any) -> "Seeds":
        return cls(tf.constant([seed, 0], tf.int32), tf.cast(rows, tf.int32)).fold(0)

    @classmethod
    def for_replica(cls, seed: int, step: Any, images: tf.Tensor) -> "Seeds":
        """Numbers this replica's examples by their place in the global batch."""
        count = images.shape[0] or tf.shape(images)[0]
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        return cls.of(seed, tf.cast(replica, tf.int32) * count + tf.range(count)).fold(step)

    def fold(self, purpose: Any) -> "Seeds":
        """An independent stream for the same examples."""
        # `fold_in` leaves `purpose` in the key as it is, where it would collide with row numbers.
        folded = tf.random.fold_in(self.key, tf.cast(purpose, tf.int32), alg="philox")
        return Seeds(tf.random.split(folded, 1, alg="philox")[0], self.rows)

    def uniform(self, shape: Sequence[int], low: float = 0.0, high: float = 1.0) -> tf.Tensor:
        return low + (high - low) * self._draw(tf.random.stateless_uniform, shape)

    def normal(self, shape: Sequence[int]) -> tf.Tensor:
        return self._draw(tf.random.stateless_normal, shape)

    def _draw(self, sampler: Callable[..., tf.Tensor], shape: Sequence[int]) -> tf.Tensor:
        keys = tf.bitwise.bitwise_xor(self.key, self.rows[:, None] * [0, 1])
        return tf.map_fn(
            lambda key: sampler(shape, key, alg="philox"),
            keys,
            fn_output_signature=tf.TensorSpec(shape, tf.float32),
        )
