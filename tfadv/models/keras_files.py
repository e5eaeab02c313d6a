"""Stock .keras files that also carry a `ModelCard`, which Keras itself passes over."""

import os
import tempfile
import zipfile
from collections.abc import Iterable

import keras

from tfadv import files
from tfadv.errors import UserError
from tfadv.models.card import CARD_FILE, ModelCard
from tfadv.runs import RunDir


def save_keras(model: keras.Model, card: ModelCard, path: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model.save(local := os.path.join(folder, "model.keras"))
        with zipfile.ZipFile(local, "a") as archive:
            for name, content in card.to_files().items():
                archive.writestr(name, content)
        files.write_bytes(path, files.read_bytes(local))


def find_keras_file(path: str) -> str | None:
    """The .keras file that `path` is, or that the run or experiment in `path` ended with."""
    with files.explained("read", path):
        if not files.gfile.exists(path):
            raise UserError(f"{path} does not exist.")
    if not files.gfile.isdir(path):
        if not path.endswith(".keras"):
            raise UserError(f"{path} is not a .keras file, a run directory or a SavedModel.")
        return path
    run = RunDir(path)
    if (found := run.finished_model()) is None and run.read_config():
        raise UserError(f"The run in {path} has not finished. Repeat its command to resume it.")
    return found


def load_keras(path: str) -> tuple[keras.Model, ModelCard | None]:
    with files.local_copy(path) as local:
        try:
            with zipfile.ZipFile(local) as archive:
                ours = CARD_FILE in archive.namelist()
                card = ModelCard.from_files(archive.read, path) if ours else None
                # That layer loads a SavedModel from any path, past our check of its graph.
                if b'"TFSMLayer"' in archive.read("config.json"):
                    raise UserError(f"{path} wraps a SavedModel. Pass that SavedModel instead.")
            model = keras.saving.load_model(local, compile=False, safe_mode=True)
        except UserError:
            raise
        except Exception as error:  # Keras raises many kinds
            raise UserError(f"Cannot load {path}: {_explain(error)}") from error
    for layer in all_layers([model]):
        if layer.dtype_policy.name != "float32" and layer.quantization_mode is None:
            layer.dtype_policy = "float32"
    return model, card


def all_layers(roots: Iterable[keras.Layer]) -> list[keras.Layer]:
    return [layer for root in roots for layer in (root, *all_layers(getattr(root, "layers", ())))]


def _explain(error: Exception) -> str:
    text = " ".join(str(error).split())
    if "safe_mode" in text:
        return "it holds Python code, such as a Lambda layer, which tfadv never runs."
    return text[:300] or type(error).__name__
