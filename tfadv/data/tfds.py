"""Reads a TensorFlow Datasets image set.

Its records can only be read in order, so they are unpacked once, beside TFDS's own copy,
into class folders. From there they are split and streamed like any folder.
"""

import io
import logging
import os
import urllib.parse
import uuid
from typing import Any

import numpy as np

from tfadv import files
from tfadv.data.examples import Splits
from tfadv.data.folders import SPLIT_NAMES, read_folder
from tfadv.errors import UserError

PREFIX = "tfds:"
_log = logging.getLogger(__name__)


def read_tfds(name: str) -> Splits:
    builder = _prepared_builder(name)
    root = os.path.join(builder.data_dir, "tfadv-images")
    if not files.gfile.exists(root):
        _log.info("Unpacking %s%s into %s, once.", PREFIX, name, root)
        partial = f"{root}.{uuid.uuid4().hex}"
        _unpack(builder, partial)
        if files.gfile.exists(root):  # another worker was faster
            files.gfile.rmtree(partial)
        else:
            files.gfile.rename(partial, root)
    return {
        split: [e._replace(label=e.label and urllib.parse.unquote(e.label[1:])) for e in examples]
        for split, examples in read_folder(root).items()
    }


def _prepared_builder(name: str) -> Any:
    import tensorflow_datasets as tfds

    # TFDS would otherwise ask a cloud bucket about every data set, even one that is on disk.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    try:
        builder = tfds.builder(name)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        raise UserError(f"TFDS has no data set '{name}': {str(error).splitlines()[0]}") from error
    if builder.is_prepared():
        return builder
    try:
        builder.download_and_prepare()
    except Exception as error:  # TFDS raises many kinds, from many libraries
        manual = " ".join((builder.MANUAL_DOWNLOAD_INSTRUCTIONS or "").split())
        remedy = (
            f"It must be downloaded by hand, into downloads/manual in TFDS_DATA_DIR. {manual}"
            if manual
            else "Check the network, or download it elsewhere and set TFDS_DATA_DIR to the copy."
        )
        cause = (str(error).splitlines() or [type(error).__name__])[0][:200]
        raise UserError(f"Cannot prepare {PREFIX}{name} ({cause}). {remedy}") from error
    return builder


def _unpack(builder: Any, root: str) -> None:
    import tensorflow_datasets as tfds

    features = builder.info.features
    supervised = [key for key in builder.info.supervised_keys or () if isinstance(key, str)]
    keys = [*supervised, "image", "label", *features.keys()]
    keys = [key for key in keys if key in features]
    image = next((key for key in keys if _is_image(features[key])), None)
    label = next((k for k in keys if isinstance(features[k], tfds.features.ClassLabel)), None)
    if image is None:
        raise UserError(f"{PREFIX}{builder.name} has no image feature.")
    encoded = isinstance(features[image], tfds.features.Image) and features[image].np_dtype != "f4"
    decoders = {image: tfds.decode.SkipDecoding()} if encoded else None
    splits = [split for split in builder.info.splits if split in SPLIT_NAMES]
    for split in splits or builder.info.splits:
        base = os.path.join(root, split) if len(splits) > 1 else root
        records = tfds.as_numpy(builder.as_dataset(split=split, decoders=decoders))
        for number, record in enumerate(records):
            folder = base
            if label and record[label] >= 0:
                # The prefix keeps a class called "train" or ".x" from being read as something else.
                name = urllib.parse.quote(features[label].int2str(record[label]), safe=" ")
                folder = os.path.join(base, f"_{name}")
            content = record[image] if encoded else _as_tiff(record[image])
            suffix = "tif" if not encoded else "png" if content[1:4] == b"PNG" else "jpg"
            files.make_folder(folder)
            with files.open_binary(os.path.join(folder, f"{split}{number}.{suffix}"), "wb") as file:
                file.write(content)


def _is_image(feature: Any) -> bool:
    return isinstance(feature.shape, tuple) and len(feature.shape) == 3


def _as_tiff(pixels: np.ndarray) -> bytes:
    import rasterio

    height, width, count = pixels.shape
    buffer = io.BytesIO()
    layout = {"transform": rasterio.Affine.scale(1, -2), "photometric": "MINISBLACK"}
    with rasterio.open(
        buffer, "w", "GTiff", width, height, count, dtype=pixels.dtype, **layout
    ) as f:
        f.write(np.moveaxis(pixels, -1, 0))
    return buffer.getvalue()
