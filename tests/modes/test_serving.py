"""Prediction and every signature of the SavedModel give the same answer."""

import json
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from PIL import Image
from tensorflow.core.framework import tensor_pb2

from tests.support import csv_rows, pattern, save_picture
from tfadv import export
from tfadv.cli import main

SESSION = """
import json, sys
sys.modules["tfadv"] = sys.modules["keras"] = None
import numpy as np, tensorflow.compat.v1 as tf
with tf.Session(graph=tf.Graph()) as session:
    loaded = tf.saved_model.load(session, ["serve"], sys.argv[1])
    signature = loaded.signature_def["serving_default"]
    feed = {signature.inputs["images"].name: np.load(sys.argv[2])}
    print(json.dumps(session.run(signature.outputs["logits"].name, feed).tolist()))
"""


@pytest.fixture(scope="module")
def served(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    assert main.run(["--mode=export", f"--model={trained}", f"--output_dir={folder}"]) == 0
    return folder


def test_a_session_with_only_tensorflow_gives_the_keras_logits(served, trained, tmp_path):
    np.save(tmp_path / "x.npy", x := np.random.default_rng(0).random((5, 8, 8, 3), np.float32))
    command = [sys.executable, "-c", SESSION, served / "1", tmp_path / "x.npy"]
    logits = json.loads(
        subprocess.run(command, capture_output=True, check=True, cwd=tmp_path).stdout
    )
    np.testing.assert_allclose(
        logits, keras.saving.load_model(trained / "classifier.keras")(x), atol=1e-4
    )


def test_predict_and_all_three_signatures_agree_at_any_size(cli, served, trained, tmp_path):
    rng = np.random.default_rng(0)
    for name, size, bands in (
        ("a.png", (8, 8), 3),
        ("b/c.jpg", (37, 21), 3),
        ("d.png", (5, 6), 1),
        ("e.png", (9, 9), 4),
    ):
        save_picture(
            tmp_path / name, (pattern(1, rng, size, bands) + rng.random((*size, bands))) / 2
        )
    rows = csv_rows(cli("predict", model=trained, inputs=tmp_path).out)
    assert len(rows) == 4 and list(rows[0]) == ["path", "label", "confidence"]
    signatures = tf.saved_model.load(str(served / "1")).signatures
    encoded = signatures["serving_bytes"](tf.stack([tf.io.read_file(row["path"]) for row in rows]))
    for i, row in enumerate(rows):
        raw = tf.constant(np.asarray(Image.open(row["path"]).convert("RGB"))[None], tf.float32)
        assert encoded["labels"][i].numpy().decode() == row["label"].lstrip("'")
        assert np.max(encoded["probabilities"][i]) == pytest.approx(
            float(row["confidence"]), abs=1e-5
        )
        for name, images in (("serving_raw", raw), ("serving_default", raw / 255)):
            np.testing.assert_allclose(
                signatures[name](images)["logits"][0], encoded["logits"][i], atol=1e-4
            )
    again = csv_rows(cli("predict", model=served, inputs=tmp_path).out)
    assert [row["label"] for row in again] == [row["label"] for row in rows]


def test_warm_up_requests_are_prediction_logs_that_the_model_accepts(served):
    def fields(content):
        return {
            f.field_number: f.data
            for f in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(content))
        }

    signatures, warmed = tf.saved_model.load(str(served / "1")).signatures, set()
    for record in tf.data.TFRecordDataset(
        str(served / "1/assets.extra/tf_serving_warmup_requests")
    ):
        request = fields(fields(fields(record.numpy())[6])[1])
        name, entry = fields(request[1])[3].decode(), fields(request[2])
        value = tf.make_ndarray(tensor_pb2.TensorProto.FromString(entry[2]))
        assert signatures[name](**{entry[1].decode(): tf.constant(value)})["logits"].shape == (1, 4)
        warmed.add(name)
    assert warmed == {"serving_default", "serving_raw", "serving_bytes"}


def test_versions_count_up_and_a_wrong_export_never_appears(cli, trained, tmp_path, monkeypatch):
    (tmp_path / "9").mkdir()
    assert cli("export", model=trained, output_dir=tmp_path).out.strip() == str(tmp_path / "10")
    monkeypatch.setattr(export, "_decode", lambda *_: tf.zeros((8, 8, 3)))
    assert (
        "serving_bytes differs" in cli("export", model=trained, output_dir=tmp_path, status=1).err
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["10", "9"]


def test_predict_names_a_broken_file_and_writes_no_half_table(cli, trained, pictures, tmp_path):
    save_picture(tmp_path / "a.png", np.zeros((8, 8, 3)))
    (tmp_path / "b.png").write_text("broken")
    outcome = cli("predict", model=trained, inputs=tmp_path, status=2)
    assert "b.png" in outcome.err and not outcome.out
