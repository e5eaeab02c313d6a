"""Class and confidence for batches of images."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfadv.distribute import Devices
from tfadv.models.loading import LoadedModel

_VALUES_PER_BATCH = 2**21
_LARGEST_BATCH = 256


def batch_size_for(model: LoadedModel) -> int:
    return int(np.clip(_VALUES_PER_BATCH // np.prod(model.card.spec.shape), 1, _LARGEST_BATCH))


def labeller(model: LoadedModel, devices: Devices) -> Callable[[np.ndarray], list[np.ndarray]]:
    def label(images: tf.Tensor) -> list[tf.Tensor]:
        probabilities = tf.nn.softmax(model.fast(images))
        return [tf.argmax(probabilities, 1), tf.reduce_max(probabilities, 1)]

    compiled = devices.by_rows(label)
    return lambda images: [result.numpy() for result in compiled(images)]
