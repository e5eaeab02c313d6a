"""What a data set holds, split by split, before any pixel is decoded."""

import dataclasses
import functools
import hashlib
import logging
import os
import unicodedata
from collections import Counter

from tfadv import files
from tfadv.data import demo, tfds
from tfadv.data.examples import Example, Splits, name_key
from tfadv.data.folders import UNSPLIT, read_folder
from tfadv.data.ground import in_spatial_blocks, sample_scenes
from tfadv.data.splits import cut, cut_by_counts, share
from tfadv.data.tables import read_table
from tfadv.errors import UserError

SPLITS = ("train", "val", "test", "unlabeled")
TEST_SHARE, MOST_TEST_IMAGES = 0.2, 10_000
VAL_SHARE, MOST_VAL_IMAGES = 0.125, 2_000
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Catalog:
    """`unsplit` holds all the labelled images when the split is tfadv's own."""

    name: str
    splits: Splits
    unsplit: list[Example]

    def __getitem__(self, split: str) -> list[Example]:
        return self.splits.get(split, [])

    def labelled(self, split: str) -> list[Example]:
        return [example for example in self[split] if example.label is not None]

    def class_names(self, *splits: str) -> list[str]:
        labels = {example.label for split in splits or SPLITS for example in self[split]}
        return sorted(label for label in labels if label is not None)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes when images are added, removed or relabelled, but not when they are moved."""
        digest = hashlib.blake2b(digest_size=8)
        for split in SPLITS:
            for example in self[split]:
                digest.update(name_key(example) + f"{split} {example.label}".encode())
        return digest.hexdigest()

    def as_csv(self) -> bytes:
        rows = {
            (_absolute(example.path), example.label or "", split, example.group or ""): None
            for split in SPLITS
            for example in self[split]
        }
        return files.csv_bytes([("path", "label", "split", "group"), *rows])


def _absolute(path: str) -> str:
    on_disk = files.is_local(path) and not path.startswith(demo.PREFIX)
    return os.path.abspath(path) if on_disk else path


def open_catalog(dataset: str, split_counts: str = "", window: int | None = None) -> Catalog:
    """`window` is the side of a whole scene's windows when there is no labelled tile to go by."""
    splits = _one_spelling_per_class(_read(dataset))
    unsplit = in_spatial_blocks(splits.pop(UNSPLIT, []))
    classes = max(1, len({example.label for example in unsplit or splits.get("train", [])}))
    if split_counts:
        if not unsplit:
            raise UserError(
                f"--split_counts needs labelled images with no split, unlike {dataset}."
            )
        splits["train"], hidden, splits["test"] = cut_by_counts(unsplit, split_counts)
        splits["unlabeled"] = splits.get("unlabeled", []) + hidden
    elif unsplit:
        quota = share(TEST_SHARE, max(1, MOST_TEST_IMAGES // classes))
        splits["test"], splits["train"] = cut(unsplit, quota)
    train = splits.get("train", [])
    if not any(example.label for example in splits.get("val", [])):
        quota = share(VAL_SHARE, max(1, MOST_VAL_IMAGES // classes))
        splits["val"], splits["train"] = cut(train if unsplit else in_spatial_blocks(train), quota)
    test = splits.get("test", [])
    tested_groups = {example.group for example in test} - {None}
    unlabeled = [e for e in splits.get("unlabeled", []) if e.group not in tested_groups]
    splits["unlabeled"] = sample_scenes(unlabeled, next(iter(train), None), test, window)
    return Catalog("demo (synthetic)" if dataset == "demo" else dataset, splits, unsplit)


def _read(dataset: str) -> Splits:
    if dataset == "demo":
        return {
            split: [Example(n, None if split == "unlabeled" else c) for n, c in demo.names(split)]
            for split in SPLITS
        }
    if dataset.startswith(tfds.PREFIX):
        return tfds.read_tfds(dataset.removeprefix(tfds.PREFIX))
    with files.explained("read", dataset):
        is_file = files.gfile.exists(dataset) and not files.gfile.isdir(dataset)
    if is_file and not dataset.lower().endswith((".csv", ".tsv", ".txt")):
        raise UserError(f"--dataset takes a folder or a CSV, and {dataset} is neither.")
    return read_table(dataset) if is_file else read_folder(dataset)


def class_key(name: str) -> str:
    """Letter case and the Unicode form, which file systems change, do not make a new class."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def _one_spelling_per_class(splits: Splits) -> Splits:
    counts = Counter(e.label for examples in splits.values() for e in examples if e.label)
    usual: dict[str, str] = {}
    renamed = {}
    for label, _ in counts.most_common():
        spelling = usual.setdefault(class_key(label), unicodedata.normalize("NFC", label))
        if spelling != label:
            _log.info("Reading the class '%s' as '%s'.", label, spelling)
            renamed[label] = spelling
    return {
        split: [e._replace(label=renamed[e.label]) if e.label in renamed else e for e in examples]
        for split, examples in splits.items()
    }


def label_numbers(examples: list[Example], class_names: list[str]) -> list[int]:
    """Matches classes by name, whatever their order in this data set."""
    numbers = {class_key(name): number for number, name in enumerate(class_names)}
    labels = {example.label: class_key(example.label or "") for example in examples}
    if unknown := sorted(str(label) for label, key in labels.items() if key not in numbers):
        raise UserError(
            f"The images have classes that the model lacks: {', '.join(unknown[:10])}. "
            f"Its classes are {', '.join(class_names[:50])}."
        )
    return [numbers[labels[example.label]] for example in examples]
