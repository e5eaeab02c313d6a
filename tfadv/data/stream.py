"""Training batches as a pure function of the step, so that a run resumes exactly."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from tfadv.data.store import ImageStore
from tfadv.errors import UserError


class BatchStream:
    """Takes images from each pool in turn, and reshuffles a pool whenever it runs out.

    With one pool a class, every class is drawn equally often whatever its size.
    """

    def __init__(
        self,
        store: ImageStore,
        pools: Sequence[np.ndarray],
        batch_size: int,
        seed: int,
        targets: np.ndarray | None = None,
    ) -> None:
        self.store, self.batch_size = store, batch_size
        self._pools, self._seed = pools, seed
        self._targets = np.zeros((len(store), 0), np.float32) if targets is None else targets
        self._shuffled = functools.lru_cache(2 * len(pools))(self._shuffle)

    def _shuffle(self, pool: int, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._seed, pool, epoch]).permutation(self._pools[pool])

    def number_at(self, position: int) -> int:
        draw, pool = divmod(position, len(self._pools))
        size = len(self._pools[pool])
        epoch, place = divmod(draw, size)
        order = self._shuffled(pool, epoch)
        for offset in range(size):
            if not self.store.is_held_out(number := int(order[(place + offset) % size])):
                return number
        raise UserError(
            f"{self.store.examples[order[0]].path} and all the training images of its kind are "
            "copies of test images, which never reach training."
        )

    def first_numbers(self, count: int) -> list[int]:
        """The different images among the first `count` that are drawn."""
        return list(dict.fromkeys(map(self.number_at, range(count))))

    def labelled_batches(self, numbers: list[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(numbers), self.batch_size):
            batch = numbers[start : start + self.batch_size]
            yield self.store.images(batch), self._targets[batch].argmax(1).astype(np.int32)

    def dataset(self, first_step: int, context: tf.distribute.InputContext) -> tf.data.Dataset:
        """This worker's share of each global batch, one replica's part at a time."""
        size = context.get_per_replica_batch_size(self.batch_size)
        local = context.num_replicas_in_sync // context.num_input_pipelines
        image_shape, target_shape = (size, *self.store.spec.shape), (size, self._targets.shape[1])

        def load(part: np.int64) -> tuple[np.ndarray, np.ndarray]:
            step, replica = divmod(int(part), local)
            start = step * self.batch_size + (context.input_pipeline_id * local + replica) * size
            try:
                numbers = [self.number_at(position) for position in range(start, start + size)]
                return self.store.images(numbers), self._targets[numbers]
            except UserError as error:
                # The training loop raises this before the blank batch can be used.
                self.store.failure = error
                return np.zeros(image_shape, np.float32), np.zeros(target_shape, np.float32)

        @tf.autograph.experimental.do_not_convert
        def shaped(part: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            images, targets = tf.numpy_function(load, [part], [tf.float32, tf.float32])
            return tf.ensure_shape(images, image_shape), tf.ensure_shape(targets, target_shape)

        parts = tf.data.Dataset.counter(first_step * local)
        return parts.map(shaped, num_parallel_calls=2, deterministic=True).prefetch(2 * local)
