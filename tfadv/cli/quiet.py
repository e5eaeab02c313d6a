"""Imports TensorFlow quickly, with its notices off the screen and its real errors on it."""

import contextlib
import gc
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator

# Keras and TensorFlow import these if they are installed, for features that no command uses.
_UNUSED = ("jax", "matplotlib", "pandas", "scipy.signal", "sklearn")
_NOTICE = re.compile(
    r"^[IW]\d{4} |^\S+ \S+: [IW] |absl::InitializeLog|To enable the following instructions"
    r"|Unable to register cu\w+ factory|failed call to cuInit|Skipping registering GPU"
    r"|Source Location Trace|cuda_status\.cc|^\s*$"
)


def import_tensorflow() -> None:
    """Some notices are written by C++ before any log level applies, so they are filtered here."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    screen = os.dup(2)
    with tempfile.TemporaryFile("w+", errors="replace") as captured:
        os.dup2(captured.fileno(), 2)
        try:
            with _lean_imports():
                import tensorflow as tf

            tf.config.list_physical_devices()
        finally:
            os.dup2(screen, 2)
            os.close(screen)
            captured.seek(0)
            sys.stderr.writelines(line for line in captured if not _NOTICE.search(line))
    for library in ("tensorflow", "absl"):
        logging.getLogger(library).setLevel(logging.ERROR)


@contextlib.contextmanager
def _lean_imports() -> Iterator[None]:
    """Modules live as long as the process, so the collector need not visit them, now or at exit."""
    hidden = dict.fromkeys(set(_UNUSED) - set(sys.modules))
    sys.modules.update(hidden)  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]
