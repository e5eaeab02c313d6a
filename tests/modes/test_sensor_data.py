"""16-bit GeoTIFFs with named bands, through every mode."""

import json

import keras
import numpy as np
import pytest
import rasterio
import tensorflow as tf

from tests.support import QUICK, csv_rows, pattern, write_geotiff
from tfadv.cli import main

BANDS = ("B02", "B03", "B04", "B8A", "B11")
LAYOUT = np.array([[0, 1, 2], [2, 2, 0]])


def tile(label, rng, side=8):
    return (pattern(label, rng, (side, side), len(BANDS)) * 4000).astype("u2")


def scene(side=8):
    rng = np.random.default_rng(1)
    return np.vstack([np.hstack([tile(label, rng, side) for label in row]) for row in LAYOUT])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("sensor"), np.random.default_rng(0)
    for split, count in (("train", 10), ("val", 3), ("test", 4)):
        for label, i in np.ndindex(3, count):
            pixels = tile(label, rng)
            pixels[0, :3] = 0
            write_geotiff(
                root / "data" / split / "abc"[label] / f"{i}.tif", pixels, names=BANDS, nodata=0
            )
    flags = [f"--dataset={root / 'data'}", *QUICK, "--sensor_epsilon=50"]
    first, second = f"--run_dir={root / 'encoder'}", f"--run_dir={root / 'model'}"
    assert main.run(["--mode=pretrain", *flags, first, "--steps=2", "--bands=B8A,B04,1,2"]) == 0
    assert (
        main.run(
            ["--mode=finetune", *flags, second, "--steps=60", f"--init_from={root / 'encoder'}"]
        )
        == 0
    )
    return root


def test_the_report_gives_both_units_and_nodata_is_never_perturbed(cli, root, tmp_path):
    flags = {"model": root / "model", "dataset": root / "data", "output_dir": tmp_path}
    cli("evaluate", "--save_examples", attacks="pgd", sensor_epsilon=1200, **flags)
    report = json.loads((tmp_path / "report.json").read_text())
    (low, *_), (high, *_) = report["value_range"]
    assert report["clean_accuracy"] == 1 and report["sensor_epsilon"] == pytest.approx(1200)
    assert report["epsilon"] == pytest.approx(1200 / (high - low))
    images = np.load(tmp_path / "adversarial/0000000.npz")["images"]
    assert images.shape[1:] == (8, 8, 4) and not images[:, 0, :3].any()


def test_serving_raw_matches_predict_and_an_encoder_serves_features(cli, root, tmp_path):
    write_geotiff(
        tmp_path / "a.tif",
        pixels := (tile(0, np.random.default_rng(0), 12) + scene()[:12, 4:16]) // 2,
    )
    (row,) = csv_rows(cli("predict", model=root / "model", inputs=tmp_path / "a.tif").out)
    for name in ("model", "encoder"):
        cli("export", model=root / name, output_dir=tmp_path)
    classifier, encoder = (tf.saved_model.load(str(tmp_path / n)).signatures for n in "12")
    served = classifier["serving_raw"](tf.constant(pixels[None], tf.float32))
    assert np.max(served["probabilities"]) == pytest.approx(float(row["confidence"]), abs=1e-5)
    assert "serving_bytes" not in classifier
    assert encoder["serving_default"](tf.zeros((2, 8, 8, 4)))["features"].shape == (2, 64)
    assert (
        "is an encoder"
        in cli("predict", model=root / "encoder", inputs=tmp_path / "a.tif", status=2).err
    )


def mapped(cli, root, inputs, folder):
    classes, confidence, preview = cli(
        "map", model=root / "model", inputs=inputs, output_dir=folder
    ).out.split()
    assert preview.endswith(".png")
    return rasterio.open(classes), rasterio.open(confidence)


def test_a_finer_scene_is_mapped_at_the_models_pixel_size(cli, root, tmp_path):
    pixels = np.pad(scene(16), [(0, 0), (0, 5), (0, 0)], "edge")
    pixels[:16, :16] = 0
    classes, confidence = mapped(
        cli, root, write_geotiff(tmp_path / "s.tif", pixels, metres=5, nodata=0), tmp_path
    )
    np.testing.assert_array_equal(classes.read(1), [[255, 1, 2, 2], [2, 2, 0, 0]])
    assert classes.crs == "EPSG:32632" and classes.transform[:6] == (
        80,
        0,
        500_000,
        0,
        -80,
        4_000_000,
    )
    assert classes.nodata == 255 and classes.tags()["CLASS_2"] == "c"
    assert len({classes.colormap(1)[number] for number in range(3)}) == 3
    assert np.isnan(confidence.read(1)[0, 0]) and (confidence.read(1)[1] > 0.5).all()


def test_a_file_a_band_at_mixed_resolutions_is_mapped(cli, root, tmp_path):
    for band, name in enumerate(BANDS):
        step = 2 if name in ("B8A", "B11") else 1
        path = tmp_path / "in" / f"T32UNU_20260101_{name}_{10 * step}m.jp2"
        lossless = {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100}
        write_geotiff(path, scene()[::step, ::step, band : band + 1], metres=10 * step, **lossless)
    np.testing.assert_array_equal(mapped(cli, root, tmp_path / "in", tmp_path)[0].read(1), LAYOUT)
    next((tmp_path / "in").glob("*B04*.jp2")).unlink()
    assert (
        "band B04"
        in cli(
            "map", model=root / "model", inputs=tmp_path / "in", output_dir=tmp_path, status=2
        ).err
    )


def test_a_scene_in_other_units_is_refused(cli, root, tmp_path):
    path = write_geotiff(tmp_path / "s.tif", scene().astype("f4") / 10_000)
    assert (
        "sensor values"
        in cli("map", model=root / "model", inputs=path, output_dir=tmp_path, status=2).err
    )


def test_a_band_fainter_than_the_attack_is_damped_except_in_a_run_begun_without_that(cli, tmp_path):
    rng, run = np.random.default_rng(0), tmp_path / "run"
    for label, i in np.ndindex(2, 4):
        pixels = tile(label, rng)
        pixels[..., 4] = rng.integers(1000, 1004, (8, 8))
        write_geotiff(tmp_path / "data" / str(label) / f"{i}.tif", pixels)

    def gains():
        flags = {"dataset": tmp_path / "data", "epsilon": 0.01, "objective": "fgsm"}
        cli("finetune", *QUICK, run_dir=run, steps=1, **flags)
        model = keras.saving.load_model(run / "classifier.keras")
        return model.layers[1].get_layer("standardize").scale

    damped = gains()
    assert damped[4] == pytest.approx(1 / 0.02) and max(damped[:4]) < 1 / 0.02
    stored = json.loads((run / "config.json").read_text())
    del stored["damps_faint_bands"]
    (run / "config.json").write_text(json.dumps(stored))
    (run / "classifier.keras").unlink()
    assert (plain := gains())[:4] == damped[:4] and plain[4] > 1000
