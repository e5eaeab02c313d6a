"""`--mode=predict` against plain Keras, and the exported SavedModel against `model.export`.

python -m benchmarks.inference --dataset=EUROSAT_1K
"""

import argparse
import itertools
import os
import pathlib
import tempfile

import numpy as np

from benchmarks.harness import command, isolated, machine, median_seconds, python, record, show

KERAS_PREDICT = """
import sys, keras
model = keras.saving.load_model(sys.argv[1])
images = keras.utils.image_dataset_from_directory(
    sys.argv[2], labels=None, image_size=(64, 64), batch_size=128, shuffle=False)
logits = model.predict(images.map(lambda x: x / 255).prefetch(2), verbose=0)
scores = keras.ops.softmax(logits).numpy()
for path, row in zip(images.file_paths, scores):
    print(path, row.argmax(), row.max(), sep=",")
"""


def prepare(folder, dataset, count):
    from PIL import Image

    from tfadv.data.catalog import open_catalog

    (folder / "images").mkdir()
    examples = itertools.cycle(open_catalog(dataset)["unlabeled"])
    for number, example in zip(range(count), examples, strict=False):
        picture = Image.fromarray(example.read().pixels).resize((64, 64))
        picture.save(folder / "images" / f"{number}.jpg", quality=90)


def save_models(folder, encoder):
    import tfadv
    from tfadv.data.pixels import PixelSpec
    from tfadv.models.card import ModelCard
    from tfadv.models.keras_files import save_keras

    model, path = tfadv.build_classifier(tfadv.build_encoder(encoder), 10), folder / "model.keras"
    save_keras(model, ModelCard(PixelSpec(64, 64, 3), list("0123456789")), str(path))
    model.export(str(folder / encoder / "keras/1"), verbose=False)
    tfadv.run(tfadv.Config("export", model=str(path), output_dir=str(folder / encoder / "tfadv")))
    return path


def serving_seconds(path, batch, onednn):
    """Through a Session, as TensorFlow Serving runs it."""
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = onednn
    import tensorflow.compat.v1 as tf

    with tf.Session(graph=tf.Graph()) as session:
        signature = tf.saved_model.load(session, ["serve"], path).signature_def["serving_default"]
        (images,) = signature.inputs.values()
        feed = {images.name: np.random.default_rng(0).random((batch, 64, 64, 3), np.float32)}
        outputs = [output.name for output in signature.outputs.values()]
        return median_seconds(lambda: session.run(outputs, feed), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="demo")
    parser.add_argument("--files", type=int, default=10_000)
    options, rows = parser.parse_args(), []
    show(machine())
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        isolated(prepare, folder, options.dataset, options.files)
        for encoder in ("sym_small", "resnet18"):
            path, _ = isolated(save_models, folder, encoder)
            inputs = folder / "images"
            whole_runs = {
                "tfadv": command("--mode=predict", f"--model={path}", f"--inputs={inputs}"),
                "keras": python("-c", KERAS_PREDICT, path, inputs),
            }
            for tool, seconds in whole_runs.items():
                work = f"predict {options.files} files"
                rows.append(
                    show({"encoder": encoder, "work": work, "tool": tool, "seconds": seconds})
                )
            for batch, tool in itertools.product((1, 64), whole_runs):
                # Each gets its better setting: at batch 1 the plain export is slow with oneDNN.
                served = str(folder / encoder / tool / "1")
                seconds, memory = min(isolated(serving_seconds, served, batch, on) for on in "01")
                row = {"encoder": encoder, "work": f"serve batch {batch}", "tool": tool}
                rows.append(show(row | {"seconds": seconds, "peak_mb": memory}))
    record("inference", rows)


if __name__ == "__main__":
    main()
