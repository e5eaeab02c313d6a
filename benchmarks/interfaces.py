"""Every mode and attack through each interface, start-up included, on few images and on many.

python -m benchmarks.interfaces [--parts=modes,attacks]
"""

import argparse
import json
import os
import pathlib
import tempfile

import numpy as np

from benchmarks.harness import command, isolated, machine, record, show, timed

# Shapes that nothing was tuned for: suffix, height, width and bands.
KINDS = {"grey_png": (".png", 50, 50, 1), "six_band_tiff": (".tif", 36, 44, 6)}
COUNTS = {"grey_png": (10, 100_000), "six_band_tiff": (10, 20_000)}
ATTACKS = "fgsm,pgd,cw,deepfool,square,hopskipjump,apgd_ce,apgd_t,fab"
_BUDGETS = "cw.steps=50,cw.searches=3,hopskipjump.steps=4,square.queries=500"
_DISTINCT = 40
_BANDS = {"photometric": "minisblack", "planarconfig": "contig", "extrasample": "unspecified"}


def draw(rng, label, shape):
    """Noisy stripes, whose direction is the class."""
    waves = np.sin(np.indices(shape)[label] * rng.uniform(0.3, 1) + rng.uniform(0, 6))
    return np.clip(0.5 + rng.uniform(0.01, 0.15) * waves + rng.normal(0, 0.05, shape), 0.01, 1)


def write_files(root, kind, count):
    """`count` files in train/, of which most are links, and ten each in val/ and test/."""
    import imagecodecs

    (suffix, *shape), rng = KINDS[kind], np.random.default_rng(0)
    for split, label in [(s, label) for s in ("train", "val", "test") for label in (0, 1)]:
        (folder := root / split / str(label)).mkdir(parents=True)
        for number in range((count if split == "train" else 10) // 2):
            path = folder / f"{number}{suffix}"
            if number >= _DISTINCT:
                os.link(folder / f"{number % _DISTINCT}{suffix}", path)
            elif suffix == ".png":
                path.write_bytes(imagecodecs.png_encode(np.uint8(255 * draw(rng, label, shape))))
            else:
                pixels = np.uint16(4000 * draw(rng, label, shape))
                path.write_bytes(imagecodecs.tiff_encode(pixels, **_BANDS))


def through_library(model, kind, count):
    import keras

    import tfadv

    rng = np.random.default_rng(0)
    images = np.float32([draw(rng, number % 2, KINDS[kind][1:]) for number in range(10)])
    images, labels = np.resize(images, (count, *images.shape[1:])), np.arange(count) % 2
    tfadv.attack(keras.saving.load_model(model), images, labels, attacks="fgsm")


def through_saved_model(folder, kind, count):
    import tensorflow as tf

    serve = tf.saved_model.load(folder).signatures["serving_default"]
    for start in range(0, count, 250):
        serve(images=tf.random.uniform((min(250, count - start), *KINDS[kind][1:])))


def modes(root, kind, count):
    data, model = f"--dataset={root}/data", f"--model={root}/finetune"
    for mode in ("pretrain", "finetune"):
        yield mode, command(f"--mode={mode}", data, f"--run_dir={root}/{mode}", "--steps=20")
    yield "inspect", command("--mode=inspect", data, f"--output_dir={root}/inspect")
    yield "predict", command("--mode=predict", model, f"--inputs={root}/data/train")
    scoring = ["--split=train", "--attacks=fgsm", f"--output_dir={root}/report"]
    yield "evaluate with fgsm", command("--mode=evaluate", data, model, *scoring)
    yield "export", command("--mode=export", model, f"--output_dir={root}/served")
    classifier = f"{root}/finetune/classifier.keras"
    yield "library: fgsm", timed(isolated, through_library, classifier, kind, count)[1]
    yield "SavedModel", timed(isolated, through_saved_model, f"{root}/served/1", kind, count)[1]


def attacks(root, kind, count):
    """Each attack on the ten test images, with its tracing. Only L2 has all nine."""
    data = f"--dataset={root}/data"
    command("--mode=finetune", data, f"--run_dir={root}/model", "--steps=50", "--epsilon=2/255")
    command("--mode=export", f"--model={root}/model", f"--output_dir={root}/served")
    for model in ("model", "served"):
        report = root / f"report_{model}"
        flags = [f"--model={root}/{model}", f"--attacks={ATTACKS}", f"--output_dir={report}"]
        flags += ["--norm=l2", "--epsilon=0.5", f"--attack_options={_BUDGETS}"]
        yield f"{model}: all", command("--mode=evaluate", data, *flags)
        for name, figures in json.loads((report / "report.json").read_text())["attacks"].items():
            yield f"{model}: {name}", figures["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default="modes,attacks")
    show(machine())
    plans = {
        "modes": (modes, [(kind, count) for kind in KINDS for count in COUNTS[kind]]),
        "attacks": (attacks, [("grey_png", 80)]),
    }
    for part in parser.parse_args().parts.split(","):
        (measure, cases), rows = plans[part], []
        for kind, count in cases:
            with tempfile.TemporaryDirectory() as folder:
                write_files(pathlib.Path(folder, "data"), kind, count)
                for work, seconds in measure(pathlib.Path(folder), kind, count):
                    rows.append(
                        show({"kind": kind, "files": count, "work": work, "seconds": seconds})
                    )
            record(f"interfaces_{part}", rows)


if __name__ == "__main__":
    main()
