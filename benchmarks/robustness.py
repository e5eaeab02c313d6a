"""The experiments behind docs/results.md. Each resumes, and is skipped once its result is in git.

python -m benchmarks.robustness --data=FOLDER [--only=NAME,NAME]

FOLDER holds eurosat/ and ucmerced/. All of them together take about a day on two cores.
"""

import argparse
import json
import pathlib

from benchmarks.harness import RESULTS, command, machine, record, show

_PAPER = "--encoder=small --image_size=64 --max_examples=420"
_BUDGETS = {"4": "eurosat --epsilon=4/255", "8": "eurosat --epsilon=8/255", "ucmerced": "ucmerced"}
# The methods of `compare` one at a time, so that each result is kept as soon as it is known.
_METHODS = {"robust": "--recipe=robust"} | {
    name: f"--recipe=benchmarks/recipes/{name}.toml" for name in ("pgd10", "trades", "byol")
}
EXPERIMENTS = {
    **{
        f"{method}_{budget}": f"{data} {recipe} --minutes=15"
        for method, recipe in _METHODS.items()
        for budget, data in _BUDGETS.items()
    },
    **{
        f"robust_{budget}_seed{seed}": f"{_BUDGETS[budget]} --minutes=15 --seed={seed}"
        for seed in (1, 2)
        for budget in "48"
    },
    **{
        f"robust_{budget}_{minutes}min": f"{_BUDGETS[budget]} --minutes={minutes}"
        for budget, minutes in (("4", 2), ("8", 2), ("4", 5), ("8", 5), ("4", 60))
    },
    "paper_ucmerced": f"ucmerced --recipe=paper_ucmerced --epochs=200 {_PAPER}",
    "paper_resisc45": f"eurosat --recipe=paper_resisc45 --minutes=10 {_PAPER}",
}
_KEPT = (
    *("model", "n", "epsilon", "suite", "training_seconds", "failed_checks"),
    *("clean_accuracy", "clean_interval", "robust_accuracy", "robust_interval"),
)


def summarise(model):
    lines = pathlib.Path(model["run_dir"], "metrics.jsonl").read_text().splitlines()
    return {name: model[name] for name in _KEPT} | {
        "attacks": {name: figures["accuracy"] for name, figures in model["attacks"].items()},
        "clean_and_robust_by_class": {
            name: [figures["clean_accuracy"], figures["robust_accuracy"]]
            for name, figures in model["classes"].items()
        },
        "validations": [line for line in map(json.loads, lines) if "val_accuracy" in line],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--work_dir", default="runs/robustness")
    parser.add_argument("--only", default=",".join(EXPERIMENTS))
    options = parser.parse_args()
    show(machine())
    for name in options.only.split(","):
        if (RESULTS / f"robustness_{name}.json").exists():
            continue
        (dataset, *flags), run = EXPERIMENTS[name].split(), pathlib.Path(options.work_dir, name)
        places = [f"--dataset={options.data}/{dataset}", f"--run_dir={run}"]
        command("--mode=experiment", *places, *flags, quiet=False)
        report = json.loads((run / "report.json").read_text())
        models = report.get("models", [report])
        record(f"robustness_{name}", [summarise(m) | {"flags": EXPERIMENTS[name]} for m in models])


if __name__ == "__main__":
    main()
