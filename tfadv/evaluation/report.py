"""Writes report.html, report.json and images.csv, and the short table for the terminal."""

import os
from collections.abc import Sequence
from typing import Any

import jinja2

from tfadv import __version__, files
from tfadv.config import format_epsilon
from tfadv.evaluation.evaluator import Result
from tfadv.runs import FORMAT_VERSION

NORM_NAMES = {"linf": "L∞", "l2": "L2"}


def describe_budget(entry: dict[str, Any]) -> str:
    epsilon = entry["epsilon"]
    text = format_epsilon(epsilon) if entry["norm"] == "linf" else f"{epsilon:.3g}"
    return f"{NORM_NAMES[entry['norm']]} {text}"


def _percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def write_report(results: Sequence[Result], folder: str, **context: Any) -> None:
    """`context` may give the `dataset`, `split`, `command`, and an experiment's `methods`."""
    summaries = [result.summary for result in results]
    report = {"format_version": FORMAT_VERSION, "tfadv": __version__, **summaries[0], **context}
    if len(results) > 1:
        report["models"] = summaries
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tfadv.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": _percent, "budget": describe_budget, "epsilon": format_epsilon}
    page = templates.get_template("report.html").render(report=report, results=results)
    files.make_folder(folder)
    if rows := [{**row, "model": r.summary["model"]} for r in results for row in r.rows]:
        header = list(dict.fromkeys(name for row in rows for name in row))
        table = [header, *([row.get(name, "") for name in header] for row in rows)]
        files.write_bytes(os.path.join(folder, "images.csv"), files.csv_bytes(table))
    files.write_bytes(os.path.join(folder, "report.html"), page.encode(errors="replace"))
    files.write_json(os.path.join(folder, "report.json"), report)


def terminal_table(summary: dict[str, Any]) -> str:
    def line(name: str, accuracy: float, note: str) -> str:
        return f"  {name:<14}{_percent(accuracy):>7}  {note}"

    def interval(kind: str) -> str:
        return "95% interval {} to {}".format(*map(_percent, summary[f"{kind}_interval"]))

    lines = [f"{summary['model']}, on {summary['n']} images"]
    lines.append(line("clean", summary["clean_accuracy"], interval("clean")))
    for name, attack in summary["attacks"].items():
        note = f"{describe_budget(attack)}, {attack['seconds']:.1f} s"
        lines.append(line(name, attack["accuracy"], note + ", cumulative" * attack["cumulative"]))
    lines.append(line("worst case", summary["robust_accuracy"], interval("robust")))
    return "\n".join(lines + [f"  Warning: {text}" for text in summary["warnings"]])
