"""Time and memory at the usual size and at ten times that: many files, and a whole scene.

python -m benchmarks.scale [--parts=files,scene,recompute]
"""

import argparse
import os
import pathlib
import tempfile
import time

import numpy as np

from benchmarks.harness import isolated, machine, record, show, timed


def write_files(root, count):
    from PIL import Image

    rng = np.random.default_rng(0)
    for split, share in (("train", 0.99), ("val", 0.002), ("test", 0.008)):
        for label in range(10):
            (folder := root / split / str(label)).mkdir(parents=True)
            for number in range(round(count * share / 10)):
                if number < 20:
                    coarse = Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8))
                    coarse.resize((64, 64)).save(folder / f"{number}.jpg")
                else:
                    os.link(folder / f"{number % 20}.jpg", folder / f"{number}.jpg")


def train_on_files(root):
    """The first step's time includes importing TensorFlow and tracing."""
    started = time.monotonic()
    import tfadv
    from tfadv.runs import RunDir
    from tfadv.training.loop import TrainingLoop

    take_step, spans = TrainingLoop._take_step, []

    def watched(*arguments):
        began = time.perf_counter()
        take_step(*arguments)
        spans.append((began, time.perf_counter()))

    TrainingLoop._take_step = watched
    run = str(root / ".run")
    tfadv.run(tfadv.Config("finetune", dataset=str(root), run_dir=run, steps=200), started)
    began, ended = np.array(spans[1:]).T
    step = float(np.median(ended - began))
    return {
        "first_step_seconds": RunDir(run).read_metrics()[0]["seconds"],
        "step_seconds": step,
        "share_between_steps": float(np.median(began[1:] - ended[:-1]) / step),
    }


def write_scene(path, side):
    import rasterio

    import tfadv
    from tfadv.data.pixels import PixelSpec
    from tfadv.models.card import ModelCard
    from tfadv.models.keras_files import save_keras

    strip = np.random.default_rng(0).integers(1, 4000, (13, 512, side), np.uint16)
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "bigtiff": "yes"}
    with rasterio.open(path, "w", "GTiff", side, side, 13, dtype="uint16", **place, **layout) as f:
        for top in range(0, side, 512):
            rows = min(512, side - top)
            f.write(strip[:, :rows], window=((top, top + rows), (0, side)))
    spec = PixelSpec(64, 64, 13, low=(0,) * 13, high=(4000,) * 13, nodata=True, pixel_metres=10)
    model = tfadv.build_classifier(tfadv.build_encoder("small", spec.shape), 10)
    save_keras(model, ModelCard(spec, list("0123456789")), f"{path}.keras")


def map_scene(path):
    import tfadv

    config = tfadv.Config("map", model=f"{path}.keras", inputs=path, output_dir=f"{path}.out")
    return {"seconds": timed(tfadv.run, config)[1]}


def paper_sized_step(recompute):
    import tensorflow as tf

    import tfadv

    encoder = tfadv.build_encoder("resnet101", (224, 224, 3))
    byol = tfadv.AdversarialBYOL(encoder, attack_steps=1, recompute=recompute)
    byol.optimizer.build(byol.online.trainable_weights)
    step, images = (
        tf.function(byol.train_step, autograph=False),
        tf.random.uniform((16, 224, 224, 3)),
    )
    step(images)
    return {"seconds": timed(step, images)[1]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default="files,scene,recompute")
    show(machine())
    sizes = {"files": (20_000, 200_000), "scene": (3472, 10_980), "recompute": (False, True)}
    for part in parser.parse_args().parts.split(","):
        rows = []
        for size in sizes[part]:
            with tempfile.TemporaryDirectory() as folder:
                if part == "files":
                    write_files(pathlib.Path(folder), size)
                    figures, memory = isolated(train_on_files, pathlib.Path(folder))
                elif part == "scene":
                    isolated(write_scene, f"{folder}/scene.tif", size)
                    figures, memory = isolated(map_scene, f"{folder}/scene.tif")
                else:
                    figures, memory = isolated(paper_sized_step, size)
            rows.append(show({part: size, **figures, "peak_mb": memory}))
        record(f"scale_{part}", rows)


if __name__ == "__main__":
    main()
