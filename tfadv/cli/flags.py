"""absl flags, made from the fields of `Config`."""

import dataclasses
import itertools
import textwrap
import typing
from collections.abc import Sequence
from typing import Any

from absl import flags

from tfadv.config import LENGTHS, Config
from tfadv.errors import UserError

_DEFINE = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
}
_USAGE = """usage: tfadv --mode=MODE [--flagfile=FILE] [flags]

  pretrain     adversarial BYOL on the training and unlabelled images
  finetune     train a classifier, from an encoder or from scratch
  experiment   run a recipe's stages, and compare its methods in one report
  evaluate     attack a classifier and write a report
  predict      label images, as CSV on standard output
  export       write a SavedModel
  inspect      describe a data set
  map          classify a large raster into a GeoTIFF
"""


def parse_settings(arguments: Sequence[str]) -> dict[str, Any]:
    """The settings that these arguments give, and only those."""
    values = flags.FlagValues()
    for field in dataclasses.fields(Config):
        kind: Any = (typing.get_args(field.type) or (field.type,))[0]
        _DEFINE[kind](field.name, field.default, "", flag_values=values)  # type: ignore[operator]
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


def describe(field: dataclasses.Field[Any]) -> str:
    text = field.metadata["help"]
    if "choices" in field.metadata:
        text += f" One of: {', '.join(field.metadata['choices'])}."
    if field.default not in ("", None) and field.default is not False:
        text += f" Default: {field.default}."
    return text


def sections() -> dict[str, list[dataclasses.Field[Any]]]:
    groups = itertools.groupby(dataclasses.fields(Config), lambda field: field.metadata["section"])
    return {section: list(fields) for section, fields in groups}


def help_text() -> str:
    lines = [_USAGE]
    for section, fields in sections().items():
        lines.append(f"{section}:")
        for field in fields:
            start = f"  --{field.name:<18}"
            lines += textwrap.wrap(describe(field), 100, initial_indent=start, subsequent_indent=" " * 22)
        lines.append("")
    return "\n".join(lines)


def markdown() -> str:
    """The page docs/flags.md."""
    lines = ["# Flags", "", "Written by `make docs` from `tfadv/config.py`.", ""]
    for section, fields in sections().items():
        lines += [f"## {section}", "", "| Flag | Meaning |", "| --- | --- |"]
        lines += [f"| `--{field.name}` | {describe(field)} |" for field in fields] + [""]
    return "\n".join(lines)
