"""Models that tfadv did not write."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import csv_rows, images_for, mlp, save_picture
from tfadv import Config, UserError
from tfadv.models.loading import load_model


def load(path, **flags):
    return load_model(str(path), Config("inspect", **{"input_range": "0,1"} | flags))


@pytest.mark.parametrize("kind", ["keras", "saved_model"])
@pytest.mark.parametrize(("classes", "activation"), [(4, "softmax"), (1, "sigmoid")])
def test_huge_logits_are_found_beneath_the_activation(tmp_path, kind, classes, activation):
    scaling = [keras.layers.Rescaling(1 / 255)]
    model = mlp(classes=classes, scale=1000, activation=activation, first=scaling)
    path = tmp_path / ("m.keras" if kind == "keras" else "m")
    model.save(path) if kind == "keras" else model.export(str(path), verbose=False)
    x, _ = images_for(model, 5)
    loaded = load(path, input_range="0,255")
    assert loaded.output == "activation" and len(loaded.class_names) == max(classes, 2)
    for forward in (loaded.exact, loaded.fast):
        logits = tf.function(forward, autograph=False)(x)
        expected = mlp(classes=classes, scale=1000)(x)
        np.testing.assert_allclose(logits[:, -classes:], expected, atol=0.05)


def test_a_mixed_precision_model_is_run_in_float32(tmp_path):
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        mlp().save(tmp_path / "m.keras")
    finally:
        keras.mixed_precision.set_global_policy("float32")
    x, _ = images_for(mlp(), 5)
    np.testing.assert_allclose(load(tmp_path / "m.keras").exact(x), mlp()(x), atol=1e-5)


def test_a_grey_model_is_scored_on_every_image_of_unsplit_folders(cli, tmp_path):
    model = mlp((6, 6, 1), classes=2)
    model.save(tmp_path / "m.keras")
    x = np.rint(images_for(model, 30)[0] * 255) / 255
    for i, (image, label) in enumerate(zip(x, np.argmax(model(x), 1), strict=True)):
        save_picture(tmp_path / "data" / ["10", "9"][label] / f"{i}.png", image)
    flags = {"model": tmp_path / "m.keras", "dataset": tmp_path / "data", "output_dir": tmp_path}
    assert "--input_range" in cli("evaluate", status=2, **flags).err
    cli("evaluate", input_range="0,1", attacks="fgsm", **flags)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["n"], report["clean_accuracy"]) == (30, 1.0)
    out = cli("predict", model=flags["model"], inputs=flags["dataset"], input_range="0,1").out
    assert all(f"/{row['label']}/" in row["path"] for row in csv_rows(out))


def test_a_model_that_does_not_fit_the_data_is_refused(cli, pictures, tmp_path):
    for model, cause in ((mlp(classes=3), "3 classes"), (mlp((6, 6, 5)), "3 bands")):
        model.save(tmp_path / "m.keras")
        flags = {"model": tmp_path / "m.keras", "input_range": "0,1", "output_dir": tmp_path}
        assert cause in cli("evaluate", dataset=pictures, status=2, **flags).err


@pytest.mark.parametrize(
    "effect",
    [
        lambda path: tf.io.write_file(path, "x"),
        lambda path: tf.io.read_file(path),
        lambda path: tf.print("x", output_stream=f"file://{path}"),
        lambda path: tf.py_function(lambda: 1.0, [], tf.float32),
        lambda path: tf.raw_ops.SaveV2(
            prefix=path, tensor_names=["a"], shape_and_slices=[""], tensors=[1.0]
        ),
    ],
    ids=["write", "read", "print", "python", "save"],
)
def test_a_saved_model_with_side_effects_is_refused_before_it_runs(tmp_path, effect):
    @tf.function(input_signature=[tf.TensorSpec([None, 4, 4, 3])], autograph=False)
    def serve(images):
        effect(str(tmp_path / "touched"))
        return images[:, 0, 0]

    tf.saved_model.save(tf.Module(), str(tmp_path / "m"), serve)
    with pytest.raises(UserError, match="read or write files or call Python"):
        load(tmp_path / "m")
    assert not list(tmp_path.glob("touched*"))


def test_python_code_in_a_keras_file_is_not_run(tmp_path):
    mlp(first=[keras.layers.Lambda(lambda x: x * 2)]).save(tmp_path / "m.keras")
    with pytest.raises(UserError, match="Python code"):
        load(tmp_path / "m.keras")


def test_augmentation_layers_are_off_and_deliberate_noise_stays_on(tmp_path):
    x, _ = images_for(mlp(), 5)
    mlp(first=[keras.layers.RandomFlip(), keras.layers.Dropout(0.5)]).save(tmp_path / "a.keras")
    images = keras.Input((6, 6, 3))
    noisy = keras.Model(images, mlp()(keras.layers.GaussianNoise(0.1)(images, training=True)))
    noisy.save(tmp_path / "b.keras")
    augmented, noisy = load(tmp_path / "a.keras"), load(tmp_path / "b.keras")
    for name in ("exact", "fast"):
        np.testing.assert_allclose(getattr(augmented, name)(x), mlp()(x), atol=1e-5)
        assert not np.allclose(getattr(noisy, name)(x), getattr(noisy, name)(x), atol=0.01)
