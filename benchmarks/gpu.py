"""tfadv's training step against PyTorch's on a GPU, which needs JAX there but no TensorFlow.

python -m benchmarks.gpu export FOLDER    # anywhere: writes each step's XLA program
python -m benchmarks.gpu time FOLDER      # on the GPU
"""

import argparse
import concurrent.futures
import json
import multiprocessing
import os
import pathlib
import re
from unittest import mock

import numpy as np

from benchmarks.describe import describe
from benchmarks.harness import median_seconds, record, show
from benchmarks.training import ATTACK_STEPS, Job, build_trainer

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders share the GPU's memory
CASES = {"resnet18": (64, 64), "resnet101": (224, 32)}  # side and batch
TOOLS = ("tfadv", "torch", "torch_compiled")
_DTYPES = {"f32": np.float32, "i32": np.int32, "i64": np.int64}


def job_for(encoder, work):
    side, batch = CASES[encoder]
    images = np.random.default_rng(0).random((batch, side, side, 3), np.float32)
    return Job(work, encoder, images, np.arange(batch) % 10, ATTACK_STEPS[work])


def export(job, stem):
    """Weights are too large to carry, so each argument travels as a mean and a deviation."""
    import keras
    import tensorflow as tf

    from tfadv.distribute import Devices, Precision
    from tfadv.training.loop import compile_step

    trainer = build_trainer(job)
    trainer.precision = Precision("bfloat16", "bfloat16")
    trainer.compile(keras.optimizers.Adam(job.rate))
    network = trainer.online if job.work == "byol" else trainer.classifier
    trainer.optimizer.build(network.trainable_weights)
    step = compile_step(trainer, Devices(tf.distribute.get_strategy(), "GPU"))
    batch = tf.constant(job.images), tf.constant(job.labels)
    stem.with_suffix(".mlir").write_text(step.experimental_get_compiler_ir(batch)("stablehlo"))
    traced = step.get_concrete_function(batch)
    variables = {id(v.handle): v for v in traced.variables}
    captured = [variables[id(x)] for x in traced.captured_inputs]
    content = {
        "variables": [(float(np.mean(v)), float(np.std(v))) for v in captured],
        "shape": describe(trainer.encoder if job.work == "byol" else network)["shape"],
        "heads": [
            [list(w.shape) for w in head.weights if len(w.shape) == 2]
            for head in getattr(network, "heads", [])
        ],
    }
    stem.with_suffix(".json").write_text(json.dumps(content))


def replayed_step(job, text, variables):
    import jax
    import jax.extend

    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    types = re.findall(r"%arg\d+: tensor<([^>]+)>", re.search(r"@main\((.*)", text)[1])
    values = [job.images, job.labels]
    for (*shape, dtype), moments in zip((t.split("x") for t in types[2:]), variables, strict=True):
        values.append(rng.normal(*moments, list(map(int, shape))).astype(_DTYPES[dtype]))
    values = jax.device_put(values)
    backend = jax.extend.backend.get_backend()
    program = backend.compile_and_load(text, backend.devices()[:1])

    def copies():
        # The program overwrites its variables, so each step gets a set of its own.
        return jax.block_until_ready([value.copy() for value in values])

    return copies, lambda arguments: jax.block_until_ready(program.execute(arguments))


def torch_step(job, content, compiled):
    import torch

    from benchmarks import peers_torch, torch_twin

    torch.backends.cudnn.benchmark = True
    state = torch_twin.ResNet(**content["shape"]).state_dict()
    job.description = content | {"weights": {name: value.numpy() for name, value in state.items()}}
    rng = np.random.default_rng(0)
    job.heads = [
        [rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for shape in head]
        for head in content["heads"]
    ]
    step = peers_torch.build_step(job, tuned=True, device="cuda", compiled=compiled)
    return lambda: None, lambda _: step()


def measure(tool, job, stem, ready, turn):
    """Everyone compiles at once. When all are ready, they are timed one at a time."""
    try:
        content = json.loads(stem.with_suffix(".json").read_text())
        if tool == "tfadv":
            text = stem.with_suffix(".mlir").read_text()
            prepare, step = replayed_step(job, text, content["variables"])
        else:
            prepare, step = torch_step(job, content, tool == "torch_compiled")
        for _ in range(3):
            step(prepare())
    finally:
        ready.wait()
    with turn:
        seconds = median_seconds(step, 1.0, prepare)
    return show({"case": job.encoder, "work": job.work, "tool": tool, "seconds": seconds})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("export", "time"))
    parser.add_argument("folder", type=pathlib.Path)
    options = parser.parse_args()
    jobs = [(job_for(e, w), options.folder / f"{e}-{w}") for e in CASES for w in ATTACK_STEPS]
    if options.action == "export":
        options.folder.mkdir(parents=True, exist_ok=True)
        # Traced as on a GPU, without the forms that only pay on a CPU.
        with mock.patch("tfadv.distribute._accelerator", return_value="GPU"):
            for job, stem in jobs:
                export(job, stem)
        return
    import torch

    context, count = multiprocessing.get_context("spawn"), len(jobs) * len(TOOLS)
    with (
        context.Manager() as shared,
        concurrent.futures.ProcessPoolExecutor(count, context) as pool,
    ):
        ready, turn = shared.Barrier(count), shared.Lock()
        rows = [pool.submit(measure, tool, *job, ready, turn) for job in jobs for tool in TOOLS]
        record("gpu", [row.result() | {"gpu": torch.cuda.get_device_name()} for row in rows])


if __name__ == "__main__":
    main()
