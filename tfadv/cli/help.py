"""`--help` and the page docs/flags.md, both made from the fields of `Config`."""

import dataclasses
import itertools
import textwrap
from typing import Any

from tfadv.config import SETTINGS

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


def describe(field: dataclasses.Field[Any]) -> str:
    text = field.metadata["help"]
    if "choices" in field.metadata:
        text += f" One of: {', '.join(field.metadata['choices'])}."
    if field.default not in ("", None) and field.default is not False:
        text += f" Default: {field.default}."
    return text


def sections() -> dict[str, list[dataclasses.Field[Any]]]:
    groups = itertools.groupby(SETTINGS, lambda field: field.metadata["section"])
    return {section: list(fields) for section, fields in groups}


def help_text() -> str:
    lines = [_USAGE]
    for section, fields in sections().items():
        lines.append(f"{section}:")
        for field in fields:
            start = f"  --{field.name:<18}"
            lines += textwrap.wrap(
                describe(field), 100, initial_indent=start, subsequent_indent=" " * 22
            )
        lines.append("")
    return "\n".join(lines)


def markdown() -> str:
    """The page docs/flags.md."""
    lines = ["# Flags", "", "Written by `make docs` from `tfadv/config.py`.", ""]
    for section, fields in sections().items():
        lines += [f"## {section}", "", "| Flag | Meaning |", "| --- | --- |"]
        lines += [f"| `--{field.name}` | {describe(field)} |" for field in fields] + [""]
    return "\n".join(lines)
