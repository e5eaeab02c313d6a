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
    """Class probabilities for every image, averaged over it and its half turn."""
    if teacher.card.spec != store.spec:
        store = ImageStore(store.examples, teacher.card.spec, cache=False)
    model = teacher.program.frozen()
    label = devices.by_rows(
        lambda x: (tf.nn.softmax(model(x)) + tf.nn.softmax(model(tf.reverse(x, [1, 2])))) / 2
    )
    return np.concatenate([label(images) for images in store.batches(_BATCH)])
