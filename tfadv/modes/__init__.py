"""One module per `--mode`, each with a `run` that wires the parts together."""

import dataclasses
import importlib
import logging
import os
import time

from tfadv.config import TRAINING_MODES, Config

_DISTRIBUTED_MODES = (*TRAINING_MODES, "evaluate")
_log = logging.getLogger(__name__)


def run(config: Config, started: float | None = None) -> None:
    """Does what the command line does. `started` is when `--minutes` began to count."""
    started = started or time.monotonic()
    from tfadv import distribute

    if config.mode in TRAINING_MODES and not config.run_dir:
        config = dataclasses.replace(config, run_dir=os.path.join("runs", config.mode))
    devices = distribute.local_devices()
    if config.mode in _DISTRIBUTED_MODES:
        devices = distribute.connect(config.strategy, config.tpu)
        precision = devices.precision(config.precision if config.mode != "evaluate" else "float32")
        _log.info("Running on %s in %s.", devices, precision)
    importlib.import_module(f"tfadv.modes.{config.mode}").run(config, devices, started)
