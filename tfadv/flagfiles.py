"""Reads flags and flagfiles with absl. The flags are the fields of `Config`."""

import typing
from collections.abc import Sequence
from typing import Any

from absl import flags

from tfadv.config import LENGTHS, SETTINGS
from tfadv.errors import UserError

_DEFINE: dict[type, Any] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
}


def parse_settings(arguments: Sequence[str]) -> dict[str, Any]:
    """The settings that these arguments give, and only those."""
    values = flags.FlagValues()
    for field in SETTINGS:
        kind: Any = (typing.get_args(field.type) or (field.type,))[0]
        _DEFINE[kind](field.name, field.default, "", flag_values=values)
    try:
        expanded = values.read_flags_from_files(list(arguments))
        stray = values(["tfadv", *expanded])[1:]
    except flags.Error as error:
        raise UserError(f"{str(error).rstrip('.')}. See --help.") from error
    if stray:
        raise UserError(f"Unexpected argument '{stray[0]}'. Flags look like --mode=pretrain.")
    settings = {name: values[name].value for name in values if values[name].present}
    typed = {argument.lstrip("-").partition("=")[0] for argument in arguments}
    if typed & set(LENGTHS):  # a length on the command line replaces a flagfile's, of any kind
        settings = {k: v for k, v in settings.items() if k not in LENGTHS or k in typed}
    return settings
