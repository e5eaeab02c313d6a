"""Runs a suite over the images, a chunk at a time, and can pick up where it stopped."""

import dataclasses
import os
import re
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tfadv import files
from tfadv.attacks.suites import Suite, Trial
from tfadv.evaluation.subject import Subject
from tfadv.progress import progress_bar
from tfadv.seeds import Seeds

GALLERY_SIZE = 8
STANDING = -1
_EXAMPLES_FILE = re.compile(r"\d{7}\.npz")
_CHUNK_IMAGES = 512
_CHUNK_VALUES = 2**24

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class TestImages:
    __test__ = False

    load: Callable[[Any], np.ndarray]
    labels: np.ndarray
    paths: list[str]


@dataclasses.dataclass(frozen=True)
class Scores:
    """A row per image, and in `survives`, `distances` and `seconds` a column per attack.

    `broken_by` is the first attack that toppled an image, and `attacked` the class it became.
    `gallery` holds a few adversarial images, by row.
    """

    clean: np.ndarray
    attacked: np.ndarray
    broken_by: np.ndarray
    survives: np.ndarray
    distances: np.ndarray
    seconds: np.ndarray
    gallery: dict[int, np.ndarray]

    @property
    def robust(self) -> np.ndarray:
        return np.asarray(self.survives.all(1))


@dataclasses.dataclass(frozen=True)
class Storage:
    """Folders for work in progress and for adversarial images. Either may be absent."""

    progress: str | None = None
    examples: str | None = None
    writes: bool = True

    def load(self, name: str) -> Arrays | None:
        path = self.progress and os.path.join(self.progress, name)
        return files.read_arrays(path) if path and files.gfile.exists(path) else None

    def drop_stale_examples(self) -> None:
        """Those of an earlier evaluation would otherwise mix with this one's."""
        resumed = self.progress and files.gfile.exists(self.progress)
        if self.writes and self.examples and files.gfile.isdir(self.examples) and not resumed:
            for name in filter(_EXAMPLES_FILE.fullmatch, files.gfile.listdir(self.examples)):
                files.gfile.remove(os.path.join(self.examples, name))

    def save(self, folder: str | None, name: str, arrays: Arrays) -> None:
        if folder and self.writes:
            files.make_folder(folder)
            files.write_bytes(os.path.join(folder, name), files.pack_arrays(arrays))


def score(
    subject: Subject, suite: Suite, images: TestImages, seed: int, storage: Storage
) -> Scores:
    count = len(images.labels)
    size = int(np.clip(_CHUNK_VALUES // np.prod(subject.model.card.spec.shape), 1, _CHUNK_IMAGES))
    chunks = []
    storage.drop_stale_examples()
    with progress_bar("Attacking", count * len(suite.trials), disable=not storage.writes) as bar:
        for start in range(0, count, size):
            numbers = np.arange(start, min(start + size, count))
            chunks.append(_score_chunk(subject, suite, images, numbers, seed, storage, bar))
    whole = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    gallery = dict(zip(whole.pop("shown").tolist(), whole.pop("adversarial"), strict=True))
    return Scores(**whole | {"seconds": whole["seconds"].sum(0)}, gallery=gallery)


def _score_chunk(
    subject: Subject,
    suite: Suite,
    images: TestImages,
    numbers: np.ndarray,
    seed: int,
    storage: Storage,
    bar: Any,
) -> Arrays:
    file, y = f"{len(suite.trials)}-{numbers[0]}.npz", images.labels[numbers]
    chunk = storage.load(file)
    if chunk and "shown" in chunk:
        bar.update(chunk["survives"].size)
        return chunk
    x = images.load(numbers)
    chunk = chunk or _unattacked(subject.judge.predict(x), x, y, len(suite.trials))
    for column, (name, trial) in enumerate(suite.trials.items()):
        bar.set_postfix_str(name, refresh=False)
        if np.isnan(chunk["seconds"][0, column]):
            began = time.monotonic()
            _attack(subject, trial, column, chunk, x, y, Seeds.of(seed, numbers).fold(column))
            chunk["seconds"][0, column] = time.monotonic() - began
            storage.save(storage.progress, file, chunk)
        bar.update(len(numbers))
    if storage.examples:
        _save_examples(subject, chunk, images, numbers, storage)
    fallen = np.flatnonzero(chunk["broken_by"] != STANDING)
    shown = fallen[spread_over(len(fallen), GALLERY_SIZE)]
    chunk |= {"shown": numbers[shown], "adversarial": chunk["adversarial"][shown]}
    storage.save(storage.progress, file, chunk)
    return chunk


def spread_over(count: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def _unattacked(predictions: np.ndarray, x: np.ndarray, y: np.ndarray, attacks: int) -> Arrays:
    right = np.repeat((predictions == y)[:, None], attacks, 1)
    return {
        "clean": predictions,
        "attacked": predictions.copy(),
        "adversarial": x.copy(),
        "broken_by": np.full(len(y), STANDING),
        "survives": right,
        "distances": np.where(right, np.inf, 0.0),
        "seconds": np.full((1, attacks), np.nan),
    }


def _attack(
    subject: Subject,
    trial: Trial,
    column: int,
    chunk: Arrays,
    x: np.ndarray,
    y: np.ndarray,
    seeds: Seeds,
) -> None:
    if trial.cumulative:
        chunk["survives"][:, column] = chunk["survives"].all(1)
    if not len(rows := np.flatnonzero(chunk["survives"][:, column])):
        return
    seeds = Seeds(seeds.key, seeds.rows.numpy()[rows])
    found = trial.attack.perturb(subject.victim, x[rows], y[rows], trial.threat, seeds)
    verdict = subject.judge.verdict(x[rows], y[rows], found, trial.threat)
    chunk["survives"][rows, column] = ~verdict.fell
    chunk["distances"][rows, column] = verdict.distances
    first = verdict.fell & (chunk["broken_by"][rows] == STANDING)
    chunk["broken_by"][rows[first]] = column
    chunk["attacked"][rows[first]] = verdict.predictions[first]
    chunk["adversarial"][rows[first]] = verdict.images[first]


def _save_examples(
    subject: Subject, chunk: Arrays, images: TestImages, numbers: np.ndarray, storage: Storage
) -> None:
    """Float32 arrays, because 8 bits or JPEG would undo an attack. They are scored as read back."""
    rows = np.flatnonzero(chunk["broken_by"] != STANDING)
    if not len(rows):
        return
    name = f"{numbers[0]:07d}.npz"
    saved = {
        "images": chunk["adversarial"][rows],
        "labels": images.labels[numbers[rows]],
        "paths": np.array([images.paths[number] for number in numbers[rows]]),
    }
    storage.save(storage.examples, name, saved)
    if storage.writes and storage.examples:
        saved = files.read_arrays(os.path.join(storage.examples, name))
    predictions = subject.judge.predict(saved["images"])
    storage.save(storage.examples, name, saved | {"predictions": predictions})


def attack_in_turn(
    subject: Subject, suite: Suite, x: np.ndarray, y: np.ndarray, seed: int
) -> np.ndarray:
    """The first adversarial image that the suite finds for each of `x`, or else that image."""
    chunk = _unattacked(subject.judge.predict(x), x, y, len(suite.trials))
    for column, trial in enumerate(suite.trials.values()):
        seeds = Seeds.of(seed, np.arange(len(x))).fold(column)
        _attack(subject, dataclasses.replace(trial, cumulative=True), column, chunk, x, y, seeds)
    return chunk["adversarial"]
