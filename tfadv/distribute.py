"""Devices and precision, and the ways in which work is spread over replicas."""

import dataclasses
import json
import os
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv.errors import UserError

_BFLOAT16_CPU_FLAGS = {"avx512_bf16", "amx_bf16"}


@dataclasses.dataclass(frozen=True)
class Precision:
    """The arithmetic of the training attack, and of the passes that update weights."""

    attack: str = "float32"
    update: str = "float32"

    def __str__(self) -> str:
        return self.update + (f" (attack in {self.attack})" if self.attack != self.update else "")


@dataclasses.dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    kind: str = "CPU"
    workers: int = 1
    is_chief: bool = True

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def uses_xla(self) -> bool:
        """XLA is many times slower than oneDNN on a CPU, and a TPU applies it unasked."""
        return self.kind == "GPU"

    def __str__(self) -> str:
        hosts = f" on {self.workers} workers" if self.workers > 1 else ""
        return f"{self.replicas} {self.kind}{'s' * (self.replicas > 1)}{hosts}"

    def precision(self, requested: str) -> Precision:
        if requested != "auto":
            return Precision(requested, requested)
        if self.kind == "CPU":
            # Where a CPU has bfloat16 it speeds up input gradients, but not weight gradients.
            return Precision(attack="bfloat16") if _cpu_has_bfloat16() else Precision()
        capability = (8, 0)
        if self.kind == "GPU":
            gpu = tf.config.get_visible_devices("GPU")[0]
            capability = tf.config.experimental.get_device_details(gpu).get("compute_capability")
        major = capability[0] if capability else 0
        dtype = "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"
        return Precision(dtype, dtype)

    def agree(self, *values: float) -> list[float]:
        """The largest of each value over the workers. All of them must call this together."""
        if self.workers == 1:
            return list(values)
        local = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant([values], tf.float64)
        )
        return np.max(self.strategy.gather(local, 0), 0).tolist()

    def by_rows(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles `function(rows, *shared)`, in which each row's result depends on it alone.

        `rows` and the result are nests of tensors with one row per image. The rows are dealt
        out to the replicas, and every worker gets all of the results.
        """
        compiled = tf.function(function, autograph=False, jit_compile=self.uses_xla)
        traces: dict[str, Any] = {}

        def spread(rows: Any, *shared: Any) -> Any:
            count = tf.shape(tf.nest.flatten(rows)[0])[0]
            size = -(-count // self.replicas)

            def part(context: tf.distribute.experimental.ValueContext) -> Any:
                first = context.replica_id_in_sync_group * size
                numbers = tf.minimum(first + tf.range(size), count - 1)
                return tf.nest.map_structure(lambda values: tf.gather(values, numbers), rows)

            parts = self.strategy.experimental_distribute_values_from_function(part)
            results = self.strategy.run(compiled if self.uses_xla else function, (parts, *shared))
            return tf.nest.map_structure(lambda result: self._gather(result)[:count], results)

        whole = compiled if self.replicas == 1 else tf.function(spread, autograph=False)

        def call(rows: Any, *shared: Any) -> Any:
            rows, shared = tf.nest.map_structure(tf.convert_to_tensor, (rows, shared))
            # oneDNN convolves a batch of one with reference code, 100 times slower than two.
            if (count := len(tf.nest.flatten(rows)[0])) <= self.replicas:
                numbers = np.arange(2 * self.replicas) % count
                twice = call(tf.nest.map_structure(lambda x: tf.gather(x, numbers), rows), *shared)
                return tf.nest.map_structure(lambda x: x[:count], twice)
            any_count = tf.nest.map_structure(
                lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), rows
            )
            specs = (any_count, *tf.nest.map_structure(tf.TensorSpec.from_tensor, shared))
            if (key := repr(specs)) not in traces:
                traces[key] = whole.get_concrete_function(*specs)
            return traces[key](rows, *shared)

        return call

    def _gather(self, parts: Any) -> tf.Tensor:
        if self.strategy.experimental_local_results(parts)[0].dtype != tf.bool:
            return self.strategy.gather(parts, 0)
        # Collectives do not carry booleans.
        return self.strategy.gather(self.strategy.run(tf.cast, (parts, tf.float32)), 0) > 0


def mirrored(names: list[str], kind: str) -> Devices:
    # Between logical CPUs, collectives would allow only one size of group in a process.
    reduction = tf.distribute.ReductionToOneDevice() if "CPU" in names[0] else None
    return Devices(tf.distribute.MirroredStrategy(names, reduction), kind)


def _accelerator() -> str | None:
    """Visible devices leave out a hidden GPU, and asking for them does not start the runtime."""
    return next((kind for kind in ("GPU", "TPU") if tf.config.get_visible_devices(kind)), None)


def only_cpus() -> bool:
    return _accelerator() is None


def local_devices() -> Devices:
    """With no strategy, operations run on a GPU or else on the CPU, and never on a TPU."""
    return Devices(tf.distribute.get_strategy(), "GPU" if _accelerator() == "GPU" else "CPU")


def connect(strategy: str = "auto", tpu: str = "") -> Devices:
    """Call this before any other TensorFlow operation."""
    workers = _cluster_workers()
    gpus = len(tf.config.get_visible_devices("GPU"))
    if strategy == "auto":
        several = "multi_worker" if workers > 1 else "mirrored" if gpus > 1 else "one_device"
        strategy = "tpu" if tpu else several
    if tpu and strategy != "tpu":
        raise UserError(f"--tpu does not go with --strategy={strategy}.")
    if strategy == "tpu":
        return _connect_tpu(tpu or "local")
    kind = "GPU" if gpus else "CPU"
    if strategy == "multi_worker":
        if not workers:
            raise UserError("--strategy=multi_worker needs TF_CONFIG to describe the cluster.")
        cluster = tf.distribute.MultiWorkerMirroredStrategy()
        return Devices(cluster, kind, workers, cluster.extended.should_checkpoint)
    if strategy == "mirrored":
        names = [device.name for device in tf.config.list_logical_devices(kind)]
        if not gpus and len(names) < 2:
            raise UserError("--strategy=mirrored needs a GPU, and TensorFlow finds none.")
        return mirrored(names, kind)
    return local_devices()


def _cluster_workers() -> int:
    try:
        description = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = description.get("cluster", {})
        if cluster:
            cluster[description["task"]["type"]][description["task"]["index"]]
        return len(cluster.get("chief", [])) + len(cluster.get("worker", []))
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise UserError(
            f"TF_CONFIG does not describe a cluster and a task in it: {error!r}"
        ) from error


def _connect_tpu(name: str) -> Devices:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver.connect(name)
        return Devices(tf.distribute.TPUStrategy(resolver), "TPU")
    except Exception as error:  # the resolver raises many kinds
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"Cannot use the TPU '{name}' ({cause}). It needs tfadv[tpu].") from error


def _cpu_has_bfloat16() -> bool:
    description = pathlib.Path("/proc/cpuinfo")
    return description.exists() and bool(_BFLOAT16_CPU_FLAGS & set(description.read_text().split()))
