"""The `tfadv` command."""

import logging
import os
import sys
import time
from collections.abc import Sequence

import tfadv
from tfadv import modes
from tfadv.cli import quiet
from tfadv.cli.help import help_text
from tfadv.config import Config
from tfadv.errors import RunStopped, UserError
from tfadv.flagfiles import parse_settings
from tfadv.progress import BesideProgress


def main() -> None:
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    started = time.monotonic()
    log = logging.getLogger("tfadv")
    log.handlers, log.propagate = [BesideProgress()], False
    log.setLevel(logging.INFO)
    try:
        if {"-h", "--help", "--helpfull", "--helpshort"} & set(arguments):
            print(help_text())
            return 0
        if "--version" in arguments:
            print(f"tfadv {tfadv.__version__}")
            return 0
        settings = parse_settings(arguments)
        config = Config(**settings, given=frozenset(settings))
        _require_local_paths(config)
        quiet.import_tensorflow()
        modes.run(config, started)
    except UserError as error:
        log.error("tfadv: %s", error)
        return 2
    except RunStopped as error:
        log.error("tfadv: %s", error)
        return 1
    except KeyboardInterrupt:
        log.error("tfadv: Interrupted.")
        return 1
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _require_local_paths(config: Config) -> None:
    """Answers the commonest mistake without waiting for TensorFlow."""
    for path in (config.dataset, config.inputs, config.init_from, config.model):
        plain = path not in ("", "demo") and not {":", ","} & set(path)
        if plain and not os.path.exists(path):
            raise UserError(f"{path} does not exist.")
