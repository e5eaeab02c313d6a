"""Reads every image of a data set once, and describes what is there."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np

from tfadv.data.catalog import SPLITS, Catalog
from tfadv.data.examples import Example
from tfadv.data.raster import Raster
from tfadv.errors import UserError
from tfadv.progress import progress_bar

_MOST_LISTED = 20


@dataclasses.dataclass
class Findings:
    sizes: Counter[str] = dataclasses.field(default_factory=Counter)
    kinds: Counter[str] = dataclasses.field(default_factory=Counter)
    ranges: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    with_nodata: int = 0
    unreadable: dict[Example, str] = dataclasses.field(default_factory=dict)
    duplicates: list[list[str]] = dataclasses.field(default_factory=list)

    def add(self, raster: Raster) -> None:
        height, width, _ = raster.pixels.shape
        kind = f"{raster.bands} band{'s' * (raster.bands != 1)} of {raster.pixels.dtype}"
        kind += f" ({', '.join(raster.band_names)})" if raster.band_names else ""
        self.sizes[f"{width}×{height}"] += 1
        self.kinds[kind] += 1
        self.with_nodata += raster.missing is not None
        planes = np.ascontiguousarray(raster.values().reshape(height * width, -1).T[: raster.bands])
        low, high = np.fmin.reduce(planes, 1), np.fmax.reduce(planes, 1)
        known = self.ranges.get(kind, (low, high))
        self.ranges[kind] = np.stack([np.fmin(known[0], low), np.fmax(known[1], high)])


def survey_all(catalog: Catalog) -> Findings:
    findings, first_seen = Findings(), dict[int, tuple[str, str]]()
    with progress_bar("Reading", sum(len(catalog[split]) for split in SPLITS)) as bar:
        for split in SPLITS:
            for example in catalog[split]:
                bar.update()
                try:
                    raster = example.read()
                except UserError as error:
                    findings.unreadable[example] = str(error)
                    continue
                findings.add(raster)
                earlier = first_seen.setdefault(raster.digest, (split, example.path))
                if earlier[0] != split:
                    findings.duplicates.append([*earlier, split, example.path])
    return findings


def as_json(catalog: Catalog, findings: Findings) -> dict[str, Any]:
    def finite(values: np.ndarray) -> list[float | None]:
        return [value if np.isfinite(value) else None for value in values.tolist()]

    return {
        "dataset": catalog.name,
        "automatic_split": bool(catalog.unsplit),
        "images": {split: len(catalog[split]) for split in SPLITS},
        "classes": {s: Counter(e.label for e in catalog.labelled(s)) for s in SPLITS[:3]},
        "sizes": findings.sizes,
        "bands": findings.kinds,
        "value_ranges": {kind: list(map(finite, pair.T)) for kind, pair in findings.ranges.items()},
        "with_nodata": findings.with_nodata,
        "unreadable": list(findings.unreadable.values()),
        "in_two_splits": findings.duplicates,
    }


def as_text(catalog: Catalog, findings: Findings) -> str:
    names = catalog.class_names()
    width = max(map(len, ["all images", *names]))
    counts = {split: Counter(example.label for example in catalog[split]) for split in SPLITS}

    def row(title: str, cells: Any) -> str:
        return f"{title:<{width}}" + "".join(f"{cell:>11}" for cell in cells)

    lines = [catalog.name + " (split by tfadv)" * bool(catalog.unsplit), "", row("", SPLITS)]
    lines += [row(name, [counts[split][name] for split in SPLITS[:3]]) for name in names]
    lines += [row("all images", [len(catalog[split]) for split in SPLITS]), ""]
    sizes = [f"{size} ({count})" for size, count in findings.sizes.most_common(6)]
    lines.append(f"Sizes: {', '.join(sizes)}" + ", and others" * (len(findings.sizes) > 6))
    for kind, count in findings.kinds.most_common():
        ranges = ", ".join(f"{low:g} to {high:g}" for low, high in findings.ranges[kind].T)
        lines.append(f"{count} with {kind}, from {ranges}")
    if findings.with_nodata:
        lines.append(f"{findings.with_nodata} with nodata")
    copies = [f"{a} ({first}) = {b} ({second})" for first, a, second, b in findings.duplicates]
    for title, entries in (
        ("Unreadable files", list(findings.unreadable.values())),
        ("Pictures that appear in two splits", copies),
    ):
        lines.append(f"{title}: {len(entries) or 'none'}")
        lines += [f"  {entry}" for entry in entries[:_MOST_LISTED]]
    return "\n".join(lines)
