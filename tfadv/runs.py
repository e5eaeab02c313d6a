"""A run directory. The only code that knows the names of its files."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from typing import Any

import filelock
import numpy as np

from tfadv import files
from tfadv.errors import UserError

FORMAT_VERSION = 1


def require_known_format(stored: Any, path: str) -> None:
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by tfadv.")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, from a newer tfadv. Upgrade tfadv.")


@dataclasses.dataclass(frozen=True)
class RunDir:
    """Only the chief `writes`; the other workers read the same directory."""

    path: str
    writes: bool = True

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    @property
    def tensorboard(self) -> str:
        return self.file("tensorboard")

    @property
    def stages(self) -> str:
        return self.file("stages")

    @property
    def _checkpoint(self) -> str:
        return self.file("checkpoints/latest.npz")

    def model_file(self, kind: str) -> str:
        return self.file(f"{kind}.keras")

    def finished_model(self) -> str | None:
        paths = map(self.model_file, ("classifier", "encoder"))
        return next((path for path in paths if files.gfile.exists(path)), None)

    def read_config(self) -> dict[str, Any] | None:
        path = self.file("config.json")
        with files.explained("read", path):
            if not files.gfile.isdir(self.path) or not files.gfile.exists(path):
                return None
        require_known_format(stored := files.read_json(path), path)
        return stored

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second process out. The system frees the lock however this one ends."""
        if self.writes:
            files.make_folder(self.path)
        with contextlib.ExitStack() as stack:
            if self.writes and files.is_local(self.path):
                with files.explained("lock", self.path):
                    try:
                        stack.enter_context(filelock.FileLock(self.file(".lock"), timeout=0))
                    except filelock.Timeout:
                        raise UserError(f"Another run is using {self.path} right now.") from None
            yield

    def require_same(self, settings: dict[str, Any]) -> dict[str, Any] | None:
        """The stored configuration, if there is one and it has these settings."""
        if (stored := self.read_config()) is None:
            return None
        differences = [
            f"{name} was {stored['settings'][name]!r} and is now {value!r}"
            for name, value in json.loads(json.dumps(settings)).items()
            if name in stored["settings"] and stored["settings"][name] != value
        ]
        if differences:
            raise UserError(
                f"{self.path} holds a run with other settings: {'; '.join(differences)}. "
                "Repeat its settings to resume, or choose another directory."
            )
        return stored

    def holds_work(self) -> bool:
        """True once this run, or a stage of this experiment, has begun to train."""
        stages = files.gfile.listdir(self.stages) if files.gfile.isdir(self.stages) else []
        folders = [self.path, *(os.path.join(self.stages, name) for name in stages)]
        return any(files.gfile.exists(os.path.join(folder, "split.csv")) for folder in folders)

    def require_unused(self) -> None:
        if self.writes and files.gfile.isdir(self.path):
            self.read_config()  # refuses a config.json that is somebody else's
            names = (name.rstrip("/") for name in files.gfile.listdir(self.path))
            ours = (
                "metrics.jsonl",
                "split.csv",
                "checkpoints",
                "classifier.keras",
                "encoder.keras",
            )
            if clash := next((name for name in names if name in ours), None):
                raise UserError(
                    f"{self.path} is not a tfadv run, and a run would overwrite its {clash}."
                )

    def write_config(self, config: dict[str, Any]) -> None:
        if self.writes:
            files.write_json(self.file("config.json"), {"format_version": FORMAT_VERSION, **config})

    def write_split(self, content: bytes) -> None:
        if self.writes:
            files.write_bytes(self.file("split.csv"), content)

    def save_checkpoint(self, arrays: dict[str, Any]) -> None:
        if self.writes:
            files.make_folder(os.path.dirname(self._checkpoint))
            files.write_bytes(self._checkpoint, files.pack_arrays(arrays))

    def load_checkpoint(self) -> dict[str, np.ndarray] | None:
        return files.read_arrays(self._checkpoint) if files.gfile.exists(self._checkpoint) else None

    def read_metrics(self) -> list[dict[str, Any]]:
        path = self.file("metrics.jsonl")
        content = files.read_bytes(path) if files.gfile.exists(path) else b""
        # What follows the last newline is a line cut short by a kill.
        return [json.loads(line) for line in content.split(b"\n")[:-1]]

    def rewind_metrics(self, step: int) -> None:
        """Drops the lines after `step`, which a resumed run is about to write again."""
        if self.writes:
            kept = [json.dumps(line) + "\n" for line in self.read_metrics() if line["step"] <= step]
            files.write_bytes(self.file("metrics.jsonl"), "".join(kept).encode())

    def append_metrics(self, line: dict[str, Any]) -> None:
        if self.writes:
            with files.open_binary(self.file("metrics.jsonl"), "ab") as file:
                file.write(json.dumps(line).encode() + b"\n")
