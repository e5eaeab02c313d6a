"""Progress with the time left, on standard error."""

import logging
import sys
from typing import Any

from tqdm import tqdm


class _Lines:
    """A log file gets whole lines instead of redrawn ones."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


class BesideProgress(logging.Handler):
    """Writes messages without breaking into a progress line."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


def progress_bar(title: str, total: float, done: float = 0, disable: bool = False) -> Any:
    terminal = sys.stderr.isatty()
    return tqdm(
        desc=title,
        total=total,
        initial=done,
        disable=disable,
        file=sys.stderr if terminal else _Lines(),
        bar_format="{desc}: {percentage:3.0f}%, {remaining} left{postfix}",
        mininterval=0.3 if terminal else 10,
        maxinterval=60,
        miniters=0,
        delay=1 if terminal else 5,
        leave=False,
    )
