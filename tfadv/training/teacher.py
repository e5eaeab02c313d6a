"""Self-training: a finished classifier labels the unlabelled images."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfadv.data.store import ImageStore
from tfadv.distribute import Devices
from tfadv.errors import UserError
from tfadv.models.card import ModelCard
from tfadv.models.keras_files import find_keras_file, load_keras
from tfadv.models.program import Program

_BATCH = 128
# A teacher with few labels is too sure, and softer labels give a more robust student.
_TEMPERATURE = 2.5


@dataclasses.dataclass(frozen=True)
class Teacher:
    program: Program
    card: ModelCard


def load_teacher(source: str, class_names: list[str]) -> Teacher:
    path = find_keras_file(source)
    model, card = load_keras(path) if path else (None, None)
    if card is None or card.class_names != class_names:
        raise UserError(f"--teacher must be a finetune run on the same classes, unlike {source}.")
    return Teacher(Program(model), card)


def pseudo_labels(teacher: Teacher, store: ImageStore, devices: Devices) -> np.ndarray:
    """Class probabilities for every image, from the logits of it and its mirror image."""
    if teacher.card.spec != store.spec:
        store = ImageStore(store.examples, teacher.card.spec, cache=False)
    model = teacher.program.frozen()

    def probabilities(x: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax((model(x) + model(tf.reverse(x, [2]))) / (2 * _TEMPERATURE))

    label = devices.by_rows(probabilities)
    return np.concatenate([label(images) for images in store.batches(_BATCH)])
