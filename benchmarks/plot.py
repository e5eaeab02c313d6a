"""Draws docs/robustness.png, robust accuracy against time, from benchmarks.robustness's results.

python -m benchmarks.plot
"""

import itertools
import json

import numpy as np
from matplotlib import pyplot

from benchmarks.harness import RESULTS

_METHODS = {
    "robust": "tfadv's robust recipe",
    "pgd10": "PGD-10 training",
    "trades": "TRADES",
    "byol": "Adversarial BYOL, then PGD-10",
    "unshifted": "The recipe with --noshift_logits",
}
_CPUS = {"AVX-512": "o", "AVX2": "s"}


def runs(method, budget, cpu):
    """The runs that were scored on all the test images."""
    for path in RESULTS.glob(f"robustness_{method}_{budget}*.json"):
        content = json.loads(path.read_text())
        row = content["rows"][0]
        on_cpu = ("avx512f" in content["machine"]["features"]) == (cpu == "AVX-512")
        if on_cpu and "--max_examples" not in row["flags"]:
            minutes = round(row["training_seconds"] / 60)
            yield minutes, row["robust_accuracy"], *row["robust_interval"]


def means_over_seeds(points):
    for _, seeds in itertools.groupby(sorted(points), lambda point: point[0]):
        yield np.mean(list(seeds), 0)


def main():
    figure, panels = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for panel, budget in zip(panels, "48", strict=True):
        for number, (method, title) in enumerate(_METHODS.items()):
            for cpu, marker in _CPUS.items():
                if points := list(means_over_seeds(runs(method, budget, cpu))):
                    minutes, accuracy, low, high = zip(*points, strict=True)
                    style = {
                        "color": f"C{number}",
                        "marker": marker,
                        "markersize": 11 - 2 * number,
                    }
                    panel.plot(minutes, accuracy, label=f"{title}, {cpu}", **style)
                    panel.vlines(minutes, low, high, style["color"])
        panel.set(title=f"EuroSAT-1k, ε = {budget}/255", xlabel="Minutes of training")
        panel.set(xlim=(0, 1.1 * panel.dataLim.x1), ylim=(0, 0.7))
        panel.yaxis.set_major_formatter("{x:.0%}")
        panel.grid(alpha=0.3)
        panel.legend(loc="lower left", fontsize="small")
    panels[0].set_ylabel("Test accuracy under attack")
    figure.savefig(RESULTS.parents[1] / "docs/robustness.png", dpi=100)


if __name__ == "__main__":
    main()
