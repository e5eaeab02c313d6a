"""One image of a data set, and seeded ways to choose among many."""

import hashlib
import heapq
import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tfadv.data import demo
from tfadv.data.raster import Raster, Window, read_raster


class Example(NamedTuple):
    path: str
    label: str | None = None
    group: str | None = None
    window: Window | None = None

    def read(self) -> Raster:
        if self.path.startswith(demo.PREFIX):
            return demo.draw(self.path)
        return read_raster(self.path, self.window)


Splits = dict[str, list[Example]]


def shuffle_key(text: str, seed: int = 0) -> bytes:
    return hashlib.blake2b(f"{seed} {text}".encode(errors="replace"), digest_size=8).digest()


def name_key(example: Example, seed: int = 0) -> bytes:
    """Depends on the file's bare name, so moving or re-saving a data set keeps every choice."""
    stem = example.path.rpartition(os.sep)[2].rpartition(".")[0] or example.path
    return shuffle_key(f"{stem.casefold()}{example.window or ''}", seed)


def stable_order(examples: Sequence[Example], count: int, seed: int = 0) -> list[Example]:
    return heapq.nsmallest(count, examples, key=lambda example: name_key(example, seed))


def stratified_sample(examples: Sequence[Example], count: int | None, seed: int) -> list[Example]:
    """A seeded sample that keeps the class proportions, in the original order."""
    if count is None or count >= len(examples):
        return list(examples)
    sizes = Counter(example.label for example in examples)
    taken: Counter[str | None] = Counter()
    turn = {}
    for example in stable_order(examples, len(examples), seed):
        turn[example] = taken[example.label] / sizes[example.label]
        taken[example.label] += 1
    chosen = set(sorted(turn, key=turn.__getitem__)[:count])
    return [example for example in examples if example in chosen]
