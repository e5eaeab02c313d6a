"""Writes a SavedModel that holds resizing, scaling and class names, and needs only TensorFlow."""

import os
import pathlib
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import wrappers_pb2

from tfadv import files
from tfadv.data.pixels import PixelSpec
from tfadv.errors import RunStopped
from tfadv.models.loading import LoadedModel
from tfadv.models.saved_models import EXTRA_ASSETS

Outputs = dict[str, tf.Tensor]
_TOLERANCE = 1e-3


def export(model: LoadedModel, folder: str) -> str:
    """Returns the new version's folder, which appears whole or not at all."""
    files.make_folder(folder)
    # A bucket cannot rename a folder in one step, so there the model is staged locally.
    beside = folder if files.is_local(folder) else None
    with (
        files.explained("write", folder),
        tempfile.TemporaryDirectory("", ".export-", beside) as temp,
    ):
        _write(model, staging := os.path.join(temp, "model"))
        _verify(model, staging)
        taken = [name.rstrip("/") for name in files.gfile.listdir(folder)]
        number = max((int(name) for name in taken if name.isdecimal()), default=0) + 1
        version = os.path.join(folder, str(number))
        (os.rename if beside else _upload)(staging, version)
    return version


def _upload(source: str, destination: str) -> None:
    """saved_model.pb goes last, because a folder without it is not yet a model."""
    paths = (path for path in pathlib.Path(source).rglob("*") if path.is_file())
    for path in sorted(paths, key=lambda path: path.name == "saved_model.pb"):
        target = os.path.join(destination, path.relative_to(source))
        files.make_folder(os.path.dirname(target))
        files.gfile.copy(path, target)


def _write(model: LoadedModel, folder: str) -> None:
    signatures = _signatures(model)
    root = tf.Module()
    # Only the bare variables: a module that holds a Keras model fails in TensorFlow Serving.
    root.weights = list(signatures["serving_default"].variables)
    tf.saved_model.save(root, folder, signatures)
    extra = os.path.join(folder, EXTRA_ASSETS)
    files.make_folder(extra)
    for name, content in model.card.to_files().items():
        files.write_bytes(os.path.join(extra, name), content)
    with tf.io.TFRecordWriter(os.path.join(extra, "tf_serving_warmup_requests")) as writer:
        for signature, inputs in _sample_requests(model.card.spec, signatures).items():
            writer.write(_prediction_log(signature, inputs))


def _signatures(model: LoadedModel) -> dict[str, Any]:
    spec, names = model.card.spec, model.card.class_names

    def fitted(images: tf.Tensor) -> tf.Tensor:
        fits = tf.reduce_all(tf.shape(images)[1:3] == spec.shape[:2])
        images = tf.cond(fits, lambda: images, lambda: spec.resize(images))
        return tf.ensure_shape(images, (None, *spec.shape))

    def serve(images: tf.Tensor) -> Outputs:
        scores = model.fast(fitted(images))
        if names is None:
            return {"features": scores}
        labels = tf.gather(names, tf.argmax(scores, 1))
        return {"logits": scores, "probabilities": tf.nn.softmax(scores), "labels": labels}

    def serve_raw(images: tf.Tensor) -> Outputs:
        selected = tf.gather(images, spec.selection, axis=3) if spec.selection else images
        return serve(spec.scale(selected, xp=tf.experimental.numpy))

    def serve_bytes(image_bytes: tf.Tensor) -> Outputs:
        def prepare(content: tf.Tensor) -> tf.Tensor:
            values = _decode(content, spec.file_bands or spec.bands)
            values = tf.gather(values, spec.selection, axis=2) if spec.selection else values
            return fitted(spec.scale(values, 65535, tf.experimental.numpy)[None])[0]

        return serve(tf.map_fn(prepare, image_bytes, fn_output_signature=tf.float32))

    def trace(function: Callable[..., Outputs], name: str, shape: Any, dtype: Any) -> Any:
        traced = tf.function(function, autograph=False)
        return traced.get_concrete_function(tf.TensorSpec(shape, dtype, name))

    raw_bands = spec.file_bands or spec.bands
    signatures = {
        "serving_default": trace(serve, "images", (None, None, None, spec.bands), tf.float32),
        "serving_raw": trace(serve_raw, "images", (None, None, None, raw_bands), tf.float32),
    }
    if spec.is_picture and raw_bands in (1, 3):
        signatures["serving_bytes"] = trace(serve_bytes, "image_bytes", (None,), tf.string)
    return signatures


def _decode(content: tf.Tensor, bands: int) -> tf.Tensor:
    """A PNG or JPEG on a 16-bit scale, with the values that `predict` reads from it."""

    def jpeg() -> tf.Tensor:
        # The default, faster transform differs from Pillow's by up to four grey levels.
        pixels = tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE")
        return tf.cast(pixels, tf.float32) * 257

    def png() -> tf.Tensor:
        return tf.cast(tf.io.decode_png(content, 3, tf.uint16), tf.float32)

    values = tf.cond(tf.io.is_jpeg(content), jpeg, png)
    if bands == 3:
        return values
    grey = tf.reduce_all(values == values[..., :1])
    with tf.control_dependencies([tf.debugging.Assert(grey, ["The model takes grey pictures."])]):
        return tf.identity(values[..., :1])


def _sample_requests(spec: PixelSpec, signatures: Any) -> dict[str, Outputs]:
    """One image, as each signature takes it."""
    levels = np.random.default_rng(0).integers(
        1, 256, (*spec.shape[:2], spec.file_bands or spec.bands)
    )
    taken = list(spec.selection or range(spec.bands))
    image, raw = levels[..., taken] / 255, levels / 255 * spec.white
    if spec.low and spec.high:
        raw[..., taken] = spec.low + image * np.subtract(spec.high, spec.low)
    requests = {
        "serving_default": {"images": tf.constant(image[None], tf.float32)},
        "serving_raw": {"images": tf.constant(raw[None], tf.float32)},
    }
    if "serving_bytes" in signatures:
        requests["serving_bytes"] = {"image_bytes": tf.io.encode_png(levels.astype(np.uint8))[None]}
    return requests


def _verify(model: LoadedModel, folder: str) -> None:
    signatures = tf.saved_model.load(folder).signatures
    requests = _sample_requests(model.card.spec, signatures)
    exact = tf.function(model.exact, autograph=False)
    expected, again = (exact(requests["serving_default"]["images"]).numpy() for _ in range(2))
    chance = 10 * np.abs(expected - again).max()  # zero unless the model is random
    for name, inputs in requests.items():
        served = signatures[name](**inputs)["logits" if model.card.class_names else "features"]
        error = np.abs(served.numpy() - expected).max()
        if not error <= _TOLERANCE * max(1.0, np.abs(expected).max()) + chance:
            raise RunStopped(f"{name} differs from the model by {error:.3g}. Nothing was exported.")


def _prediction_log(signature: str, inputs: Outputs) -> bytes:
    """TensorFlow Serving's PredictionLog. Its own package would pin TensorFlow's version."""

    def field(number: int, payload: bytes) -> bytes:
        length_and_payload = wrappers_pb2.BytesValue(value=payload).SerializeToString()[1:]
        return bytes([number << 3 | 2]) + length_and_payload

    request = field(1, field(3, signature.encode()))  # model_spec.signature_name
    for name, value in inputs.items():
        tensor = tf.make_tensor_proto(value.numpy()).SerializeToString()
        request += field(2, field(1, name.encode()) + field(2, tensor))  # inputs[name]
    return field(6, field(1, request))  # predict_log.request
