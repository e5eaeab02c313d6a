"""One training step in tfadv and in its peers, from the same weights on the same batch.

python -m benchmarks.training [--cases=sym_small,resnet18]
"""

import argparse
import dataclasses
import os
from typing import Any

import numpy as np

from benchmarks.describe import describe
from benchmarks.harness import isolated, machine, median_seconds, record, show

os.environ["TQDM_DISABLE"] = "1"
# Encoder, side and batch. Plain Keras falls off a cliff on ResNet-18 at 64×64, but not at 96×96.
CASES = {
    "sym_small": ("sym_small", 64, 64),
    "resnet18": ("resnet18", 64, 64),
    "resnet18_96": ("resnet18", 96, 32),
    "resnet50": ("resnet50", 224, 4),
}
PEERS = {
    "sym_small": ("torch", "torch_tuned", "keras", "art"),
    "resnet18": ("torch", "torch_tuned"),
    "resnet18_96": ("keras", "art"),
    "resnet50": ("torch", "torch_tuned", "keras", "art"),
}
ATTACK_STEPS = {"byol": 2, "pgd10": 10}


@dataclasses.dataclass
class Job:
    work: str
    encoder: str
    images: np.ndarray
    labels: np.ndarray
    attack_steps: int
    epsilon: float = 8 / 255
    rate: float = 1e-3
    description: Any = None
    heads: Any = None
    gflop: float = 0.0


class TwoFixedViews:
    """The peers draw no views, so neither does tfadv here: the image, then its half turn."""

    calls = 0

    def __call__(self, images, seeds):
        self.calls += 1
        return images if self.calls % 2 else images[:, ::-1, ::-1]


def build_trainer(job):
    import keras

    import tfadv

    keras.utils.set_random_seed(0)
    encoder = tfadv.build_encoder(job.encoder, job.images.shape[1:])
    threat = tfadv.ThreatModel("linf", job.epsilon)
    if job.work == "byol":
        return tfadv.AdversarialBYOL(
            encoder, threat, job.attack_steps, augmentation=TwoFixedViews()
        )
    return tfadv.FineTuner(tfadv.build_classifier(encoder, 10), "pgd", threat, job.attack_steps)


def with_weights(job):
    from tfadv.models.keras_files import all_layers

    trainer = build_trainer(job)
    network = trainer.encoder if job.work == "byol" else trainer.classifier
    job = dataclasses.replace(
        job, description=describe(network), gflop=nominal_gflop(job, all_layers([network]))
    )
    if job.work == "pgd10":
        return job
    heads = [[w for w in head.get_weights() if w.ndim == 2] for head in trainer.online.heads]
    return dataclasses.replace(job, heads=heads)


def build_step(tool, job):
    if tool.startswith("torch"):
        from benchmarks import peers_torch

        return peers_torch.build_step(job, tuned=tool == "torch_tuned")
    import keras
    import tensorflow as tf

    from benchmarks import peers_keras
    from tfadv.distribute import local_devices
    from tfadv.training.loop import compile_step

    trainer = build_trainer(job)
    if tool == "tfadv":
        trainer.precision = local_devices().precision("auto")
        trainer.compile(keras.optimizers.Adam(job.rate))
        step = compile_step(trainer, local_devices())
        batch = tf.constant(job.images), tf.constant(job.labels)
        return lambda: float(step(batch)["loss"])
    if tool == "art":
        return peers_keras.art_step(job, trainer.classifier)
    if job.work == "pgd10":
        return peers_keras.tutorial_step(job, trainer.classifier)
    networks = [keras.Sequential([n.encoder, *n.heads]) for n in (trainer.online, trainer.target)]
    return peers_keras.tutorial_step(job, *networks)


def nominal_gflop(job, layers):
    """The convolutions of one step, counted as if each were computed directly."""
    import keras

    forward = sum(
        2 * np.prod(layer.output.shape[1:3]) * np.prod(layer.kernel.shape)
        for layer in layers
        if isinstance(layer, keras.layers.Conv2D)
    )
    passes = 2 * job.attack_steps + 3
    return float(
        forward * len(job.images) * (2 * passes + 2 if job.work == "byol" else passes) / 1e9
    )


def convolution_peak():
    import tensorflow as tf

    x, kernel = tf.random.normal((32, 32, 32, 96)), tf.random.normal((3, 3, 96, 96))
    seconds = median_seconds(lambda: tf.nn.conv2d(x, kernel, 1, "SAME"), 1)
    return 2 * 32**3 * 9 * 96**2 / seconds / 1e9


def measure(tool, job):
    step, losses = build_step(tool, job), []
    seconds = median_seconds(lambda: losses.append(step()))
    return {"seconds": seconds, "loss_1": losses[0], "loss_3": losses[2]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default=",".join(CASES))
    show(machine())
    rows = [show({"peak_gflop_per_second": isolated(convolution_peak)[0]})]
    for case in parser.parse_args().cases.split(","):
        encoder, side, batch = CASES[case]
        images = np.random.default_rng(0).random((batch, side, side, 3), np.float32)
        for work, steps in ATTACK_STEPS.items():
            job, _ = isolated(
                with_weights, Job(work, encoder, images, np.arange(batch) % 10, steps)
            )
            ours = None
            for tool in ("tfadv", *PEERS[case]):
                if tool != "art" or work == "pgd10":
                    figures, memory = isolated(measure, tool, job)
                    ours = ours or figures["seconds"]
                    row = {"case": case, "work": work, "tool": tool, **figures, "peak_mb": memory}
                    row["gflop_per_second"] = job.gflop / figures["seconds"]
                    rows.append(show(row | {"times_tfadv": figures["seconds"] / ours}))
        record("training", rows)


if __name__ == "__main__":
    main()
