"""Adversarially robust classifiers for satellite, aerial and radar images."""

import importlib
import os
from typing import Any

__version__ = "0.1.0"

# TensorFlow reads this when it is imported, and by itself enables oneDNN on only some x86 CPUs.
if hasattr(os, "uname") and os.uname().machine == "x86_64":
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

_EXPORTS = {
    "config": ["Config"],
    "errors": ["UserError"],
    "modes": ["run"],
    "threat": ["ThreatModel"],
    "seeds": ["Seeds"],
    "distribute": ["Precision"],
    "data.augment": ["Augmentation"],
    "models.encoders": ["build_encoder", "build_classifier"],
    "attacks.ascent": ["maximize"],
    "training.byol": ["AdversarialBYOL", "OnlineNetwork", "TargetNetwork"],
    "training.finetuner": ["FineTuner"],
    "training.objectives": ["Objective"],
    "evaluation.library": ["attack", "evaluate"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `--help` does not wait for TensorFlow."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'tfadv' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tfadv.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
