"""Everything that a run needs to go on, as named arrays. Loading is strict."""

import dataclasses
import json
from typing import Any

import numpy as np

from tfadv.errors import UserError
from tfadv.training.clock import Position
from tfadv.training.monitors import Monitor
from tfadv.training.trainer import Trainer


def _groups(trainer: Trainer) -> dict[str, list[Any]]:
    counters = {id(variable) for variable in trainer.metrics_variables}
    # A float16 run's loss scale is left out: it settles again in a few steps, at any precision.
    optimizer: Any = getattr(trainer.optimizer, "inner_optimizer", trainer.optimizer)
    return {
        "model": [variable for variable in trainer.variables if id(variable) not in counters],
        "optimizer": optimizer.variables,
    }


def capture(
    trainer: Trainer, monitor: Monitor, position: Position, learned: set[int]
) -> dict[str, np.ndarray]:
    state = {"position": dataclasses.asdict(position), "monitor": monitor.state}
    arrays = {"state": np.array(json.dumps(state)), "learned": np.array(sorted(learned), np.uint64)}
    for group, variables in _groups(trainer).items():
        arrays |= {f"{group}/{i}": np.asarray(v.numpy()) for i, v in enumerate(variables)}
    return arrays | {f"best/{i}": values for i, values in enumerate(monitor.best_weights)}


def all_finite(arrays: dict[str, np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values() if array.dtype.kind == "f")


def restore(
    arrays: dict[str, np.ndarray], trainer: Trainer, monitor: Monitor
) -> tuple[Position, set[int]]:
    def stored(group: str) -> list[np.ndarray]:
        count = sum(name.startswith(f"{group}/") for name in arrays)
        return [arrays[f"{group}/{i}"] for i in range(count)]

    for group, variables in _groups(trainer).items():
        values = stored(group)
        if [value.shape for value in values] != [tuple(v.shape) for v in variables]:
            raise UserError(f"The checkpoint's {group} variables do not fit this run's.")
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
    state = json.loads(str(arrays["state"]))
    monitor.state, monitor.best_weights = state["monitor"], stored("best")
    return Position(**state["position"]), set(arrays["learned"].tolist())
