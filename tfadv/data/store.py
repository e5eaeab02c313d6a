"""Decoded images by number: kept in memory when they all fit, otherwise read each time."""

import logging
import threading
from collections.abc import Iterator, Sequence, Set

import numpy as np
import tensorflow as tf

from tfadv.data.examples import Example
from tfadv.data.pixels import PixelSpec
from tfadv.errors import UserError

CACHE_BYTES = 2**30
CHECKED_FIRST = 25_000
_log = logging.getLogger(__name__)


class ImageStore:
    """Remembers a hash of every image that it decodes, and withholds the `held_out` ones."""

    def __init__(
        self,
        examples: Sequence[Example],
        spec: PixelSpec,
        held_out: Set[int] = frozenset(),
        cache: bool = True,
    ) -> None:
        self.examples, self.spec, self._held_out = examples, spec, held_out
        self.digests = np.zeros(len(examples), np.uint64)
        self.failure: UserError | None = None
        self._cache: dict[int, np.ndarray] = {}
        self._bytes_per_image = CACHE_BYTES // max(len(examples), 1) if cache else 0

    def __len__(self) -> int:
        return len(self.examples)

    def _load(self, number: int) -> np.ndarray:
        if (image := self._cache.get(number)) is not None:
            return image
        try:
            raster = self.examples[number].read()
            image = (
                raster.pixels if self.spec.takes_unchanged(raster) else self.spec.prepare(raster)
            )
        except UserError as error:
            self.failure = error  # tf.data would bury it in an error of its own
            raise
        self.digests[number] = raster.digest
        if image.nbytes <= self._bytes_per_image:
            self._cache[number] = image
        return image

    def images(self, numbers: Sequence[int]) -> np.ndarray:
        batch = np.empty((len(numbers), *self.spec.shape), np.float32)
        for row, image in zip(batch, map(self._load, numbers), strict=True):
            np.divide(image, np.float32(255 if image.dtype == np.uint8 else 1), out=row)
        return batch

    def is_held_out(self, number: int) -> bool:
        if not self.digests[number]:
            self._load(number)
        return int(self.digests[number]) in self._held_out

    def learned_digests(self) -> set[int]:
        return set(self.digests.tolist()) - {0} - set(self._held_out)

    def check_all(self, stop: threading.Event) -> threading.Thread:
        """Finds a broken file now, or for a large set in the background until `stop` is set."""
        checker = threading.Thread(target=self._check, args=[stop], daemon=True)
        checker.start()
        if len(self) <= CHECKED_FIRST:
            checker.join()
            self.raise_failure()
        return checker

    def _check(self, stop: threading.Event) -> None:
        try:
            copies = [i for i in range(len(self)) if not stop.is_set() and self.is_held_out(i)]
        except UserError:
            return
        if copies:
            example = self.examples[copies[0]].path
            _log.warning("Leaving out %d copies of test images, such as %s.", len(copies), example)

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure

    def batches(self, size: int) -> Iterator[np.ndarray]:
        """Every image once and in order, decoded while the caller works on the batch before."""

        def load(numbers: np.ndarray) -> tuple[np.ndarray, bool]:
            try:
                return self.images(numbers.tolist()), True
            except UserError:
                return np.zeros(0, np.float32), False

        @tf.autograph.experimental.do_not_convert
        def load_in_graph(numbers: tf.Tensor) -> list[tf.Tensor]:
            return tf.numpy_function(load, [numbers], [tf.float32, tf.bool])

        dataset = tf.data.Dataset.range(len(self)).batch(size).map(load_in_graph)
        for images, loaded in dataset.prefetch(2):
            if not loaded:
                self.raise_failure()
            yield images.numpy()


def digests_of(examples: Sequence[Example]) -> set[int]:
    return {example.read().digest for example in examples}
