"""Reads a data set from folders."""

import os

from tfadv import files
from tfadv.data.examples import Example, Splits
from tfadv.data.raster import SUFFIXES
from tfadv.errors import UserError

UNSPLIT = "unsplit"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("unlabeled", "unlabelled"), "unlabeled"),
}
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def find_images(path: str, ancestors: tuple[str, ...] = ()) -> list[str]:
    """The image files at or under `path`, sorted. Links are followed, but not in circles."""
    if not files.gfile.isdir(path):
        return [path]
    real = os.path.realpath(path) if files.is_local(path) else path
    if real in ancestors:
        return []
    with files.explained("list", path):
        names = os.listdir(path) if files.is_local(path) else files.gfile.listdir(path)
    found = []
    for name in sorted(name.rstrip("/") for name in names):
        child = os.path.join(path, name)
        if name.startswith(".") or name in _SYSTEM_FOLDERS:
            continue
        if name.lower().endswith(SUFFIXES):
            found.append(child)
        elif files.gfile.isdir(child):
            found += find_images(child, (*ancestors, real))
    return found


def require_images(path: str) -> list[str]:
    with files.explained("read", path):
        if not files.gfile.exists(path):
            raise UserError(f"{path} does not exist.")
    if not (paths := find_images(path)):
        raise UserError(f"{path} is empty: it holds no images ({', '.join(SUFFIXES)}).")
    return paths


def read_folder(root: str) -> Splits:
    paths = require_images(root)
    skip = len(os.path.join(root, ""))
    parts = [path[skip:].split(os.sep) for path in paths]
    while _is_wrapper(parts):
        parts = [part[1:] for part in parts]
    top = {part[0]: SPLIT_NAMES.get(part[0].casefold()) for part in parts if len(part) > 1}
    labelled_splits = sorted(
        name for name, split in top.items() if split not in (None, "unlabeled")
    )
    others = sorted(name for name, split in top.items() if split is None)
    if labelled_splits and others:
        raise UserError(
            f"{root} holds the split '{labelled_splits[0]}' beside '{others[0]}', which is not a "
            "split. Keep either class folders or train/, val/, test/ and unlabeled/."
        )
    splits: Splits = {}
    for path, part in zip(paths, parts, strict=True):
        split = top[part[0]] if len(part) > 1 else "unlabeled"
        inside = part[1:] if split else part
        label = inside[0] if len(inside) > 1 and split != "unlabeled" else None
        if label is None and split == "train":
            split = "unlabeled"
        if len(part) > 1 or not labelled_splits:  # beside split folders, a picture is a preview
            splits.setdefault(split or UNSPLIT, []).append(Example(path, label))
    return splits


def _is_wrapper(parts: list[list[str]]) -> bool:
    """One folder around the whole data set, as unpacking an archive leaves."""
    first = parts[0][0]
    return first.casefold() not in SPLIT_NAMES and all(
        part[0] == first and len(part) > 2 for part in parts
    )
