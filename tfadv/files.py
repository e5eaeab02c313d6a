"""File access through `tf.io.gfile`, so that buckets work wherever folders do."""

import contextlib
import csv
import io
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv.errors import UserError

gfile = tf.io.gfile
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def is_local(path: str) -> bool:
    return "://" not in path


@contextlib.contextmanager
def explained(action: str, path: str) -> Iterator[None]:
    """Turns a refusal by the file system into a message for the user."""
    try:
        yield
    except (tf.errors.OpError, OSError) as error:
        raise UserError(f"Cannot {action} {path}: {getattr(error, 'message', error)}") from error


def read_bytes(path: str, count: int = -1) -> bytes:
    with explained("read", path), open_binary(path) as file:
        return file.read(count)


def open_binary(path: str, mode: str = "rb") -> Any:
    # Python's own files cost a tenth as much to open, which counts over 200,000 small images.
    return open(path, mode) if is_local(path) else gfile.GFile(path, mode)


def make_folder(path: str) -> None:
    with explained("create the folder", path):
        gfile.makedirs(path)
    if is_local(path) and not os.path.isdir(path):
        raise UserError(f"{path} is a file, and a folder is needed there.")


def write_bytes(path: str, content: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    partial = f"{path}.partial"
    with explained("write", path):
        with open_binary(partial, "wb") as file:
            file.write(content)
            if is_local(path):
                file.flush()
                os.fsync(file.fileno())
        gfile.rename(partial, path, overwrite=True)


def read_json(path: str) -> Any:
    try:
        return json.loads(read_bytes(path))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error


def write_json(path: str, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode())


def pack_arrays(arrays: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def read_arrays(path: str) -> dict[str, np.ndarray]:
    content = read_bytes(path)
    try:
        return dict(np.load(io.BytesIO(content), allow_pickle=False))
    except Exception as error:  # zipfile and NumPy raise many kinds
        raise UserError(f"{path} is damaged: {error}") from error


@contextlib.contextmanager
def local_copy(path: str) -> Iterator[str]:
    """For libraries that only open local files."""
    if is_local(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = os.path.join(folder, os.path.basename(path))
        with explained("read", path):
            gfile.copy(path, copy)
        yield copy


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which no name can become a spreadsheet formula."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return buffer.getvalue()


def csv_bytes(rows: Iterable[Sequence[Any]]) -> bytes:
    """With a byte-order mark if Excel would need one to read the names."""
    text = csv_text(rows)
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "replace")


def _as_text(cell: Any) -> Any:
    risky = isinstance(cell, str) and cell.startswith(FORMULA_STARTS)
    return f"'{cell}" if risky and not _NUMBER.fullmatch(cell) else cell
