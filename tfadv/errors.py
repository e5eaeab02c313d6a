"""The failures that tfadv explains in one message, without a traceback."""

import difflib
from collections.abc import Collection


class UserError(ValueError):
    """A mistake the user can mend. The command exits with status 2."""


class RunStopped(RuntimeError):
    """A run ended early and kept its last good checkpoint. The command exits with status 1."""


def require_choice(what: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        close = difflib.get_close_matches(value.lower(), list(choices), n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise UserError(f"Unknown {what} '{value}'.{hint} Choose from: {', '.join(choices)}.")
