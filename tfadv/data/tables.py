"""Reads a data set from a CSV of path, label, and optionally split and group."""

import csv
import functools
import io
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from tfadv import files
from tfadv.data.examples import Example, Splits
from tfadv.data.folders import SPLIT_NAMES, UNSPLIT
from tfadv.errors import UserError

_DELIMITERS = ",;\t|"
_COLUMNS = ("path", "label", "split", "group")
_SECOND_LABEL = re.compile(r"labels|label[ _]?\d+")


def read_table(path: str) -> Splits:
    resolve = functools.partial(_resolve, os.path.dirname(path), functools.cache(_listing))
    rows: dict[str, tuple[str, Example]] = {}
    for line, row in _rows(path):
        where = f"{path}, line {line}"
        if not (image := resolve(row["path"])):
            raise UserError(f"{where}: there is no file '{row['path']}'.")
        example = Example(image, row["label"] or None, row.get("group") or None)
        split = SPLIT_NAMES.get(row.get("split", "").casefold())
        if row.get("split") and not split:
            raise UserError(f"{where}: '{row['split']}' is not train, val, test or unlabeled.")
        if split == "unlabeled" or (example.label is None and split in (None, "train")):
            split, example = "unlabeled", example._replace(label=None)
        entry = (split or UNSPLIT, example)
        if (earlier := rows.setdefault(image, entry)) != entry:
            what = "several labels" if earlier[1].label != example.label else "two splits or groups"
            raise UserError(f"{where}: '{row['path']}' has {what}. Each image takes one.")
    splits: Splits = {}
    for split, example in sorted(rows.values(), key=lambda entry: entry[1].path):
        splits.setdefault(split, []).append(example)
    if not splits:
        raise UserError(f"{path} has a header and no rows.")
    if UNSPLIT in splits and splits.keys() & {"train", "val", "test"}:
        raise UserError(f"{path}: {splits[UNSPLIT][0].path} has no split, while other rows do.")
    _refuse_label_lists(path, {example.label for _, example in rows.values() if example.label})
    return splits


def _rows(path: str) -> Iterator[tuple[int, dict[str, str]]]:
    try:
        text = files.read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    try:
        reader, header = _find_header(path, text)
        for cells in reader:
            cells = [_plain(cell) for cell in cells]
            if any(cells[len(header) :]):
                raise UserError(
                    f"{path}, line {reader.line_num}: more cells than the header has. "
                    "Several labels for one image are not supported."
                )
            row = dict(zip(header, cells + [""] * len(header), strict=False))
            if any(cells) and [cell.casefold() for cell in cells] != header:
                yield reader.line_num, row
    except csv.Error as error:
        raise UserError(f"{path} is not a readable CSV: {error}") from error


def _find_header(path: str, text: str) -> tuple[Any, list[str]]:
    for delimiter in _DELIMITERS:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for _, cells in zip(range(50), reader, strict=False):
            header = [cell.strip().casefold() for cell in cells]
            if "path" in header and any(map(_SECOND_LABEL.fullmatch, header)):
                raise UserError(f"{path} has columns for several labels. Each image takes one.")
            if "path" in header and "label" in header:
                if twice := [name for name in _COLUMNS if header.count(name) > 1]:
                    raise UserError(f"{path} has several {twice[0]}s for each image. Keep one.")
                return reader, header
    raise UserError(f"{path} has no header row with the columns 'path' and 'label'.")


def _plain(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(files.FORMULA_STARTS) else cell


def _listing(folder: str) -> dict[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    if files.gfile.isdir(folder or "."):
        for name in files.gfile.listdir(folder or "."):
            spellings.setdefault(name.rstrip("/").casefold(), []).append(name.rstrip("/"))
    return spellings


def _resolve(
    table_folder: str, listing: Callable[[str], dict[str, list[str]]], written: str
) -> str | None:
    """Finds a path as Windows would: backslashes, and any letter case."""
    written = written.replace("\\", "/")
    parts = [part for part in written.split("/") if part not in ("", ".")]
    if not parts:
        return None
    if not files.is_local(written):
        return written
    if re.match("[A-Za-z]:/", written):  # from another computer: the longest tail found here
        tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return next(filter(None, (_resolve(table_folder, listing, tail) for tail in tails)), None)
    path = "/" if written.startswith("/") else table_folder
    if os.path.isfile(exact := os.path.join(path, *parts)):
        return exact
    for part in parts:
        spellings = listing(path).get(part.casefold(), [])
        if part != ".." and part not in spellings:
            if len(spellings) != 1:
                return None
            part = spellings[0]
        path = os.path.join(path, part)
    return path


def _refuse_label_lists(path: str, labels: set[str]) -> None:
    for label in sorted(labels):
        listed = {part.strip() for part in label.split(",")} - {label}
        words = set(label.split()) - {label}
        if re.search(r"[;|]|^\[.*,.*\]$", label) or listed & labels or (words and words <= labels):
            raise UserError(f"{path}: '{label}' looks like several labels. Each image takes one.")
