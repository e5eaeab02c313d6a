"""The experiments behind docs/results.md. Each resumes, and is skipped once its result is in git.

python -m benchmarks.robustness --data=FOLDER [--only=NAME,NAME]

FOLDER holds eurosat/ and ucmerced/. All of them together take about a day on two cores.
"""

import argparse
import json
import pathlib

from benchmarks.harness import RESULTS, command, machine, record, show
from tfadv.recipes import FLAGS_DIR
from tfadv.runs import RunDir

_PAPER = "--encoder=small --image_size=64"
_BUDGETS = {"4": "eurosat --epsilon=4/255", "8": "eurosat --epsilon=8/255", "ucmerced": "ucmerced"}
_BASELINES = {
    "pgd10": '"PGD-10 training"',
    "trades": "TRADES",
    "byol": '"adversarial BYOL + PGD-10 training"',
}
# The baselines' own settings are compared on the validation images.
_SEARCH = f"{_BUDGETS['4']} --minutes=2.5 --split=val"
_LIGHT_DECAY = "--weight_decay=0.1"
_SEARCHED = {
    "pgd10_search_optimizer_muon": _LIGHT_DECAY,
    "pgd10_search_optimizer_adam": "--optimizer=adam",
    "pgd10_search_weight_decay_0.5": "--weight_decay=0.5",
    "trades_search_trades_beta_6": _LIGHT_DECAY,
    "trades_search_trades_beta_3": f"--trades_beta=3 {_LIGHT_DECAY}",
    "byol_search_optimizer_muon": f"--optimizer=muon {_LIGHT_DECAY}",
}
# What follows a + scores the same run again.
EXPERIMENTS = {
    **{name: f"{_SEARCH} {flags}" for name, flags in _SEARCHED.items()},
    **{
        # Muon pre-trains much better than the paper's Adam in this time.
        f"{method}_{budget}": f"{data} --minutes=15" + " --optimizer=muon" * (method == "byol")
        for method in ("robust", *_BASELINES)
        for budget, data in _BUDGETS.items()
    },
    **{
        f"robust_{budget}_seed{seed}": f"{_BUDGETS[budget]} --minutes=15 --seed={seed}"
        for seed in (1, 2)
        for budget in "48"
    },
    **{f"robust_4_{minutes}min": f"{_BUDGETS['4']} --minutes={minutes}" for minutes in (5, 60)},
    **{
        f"unshifted_4_{minutes}min": f"{_BUDGETS['4']} --minutes={minutes} --noshift_logits"
        for minutes in (5, 15)
    },
    "twostep_4_60min": f"{_BUDGETS['4']} --minutes=60 --attack_steps=2",
    "paper_ucmerced": f"ucmerced --recipe=paper_ucmerced --epochs=200 {_PAPER}",
    "paper_resisc45": f"{_BUDGETS['8']} --recipe=paper_resisc45 --steps=1200 {_PAPER} "
    "--max_examples=200 --attack_options=cw.searches=3,hopskipjump.steps=5",
}
EXPERIMENTS |= {
    f"{run}+{attacks}200": f"{EXPERIMENTS[run]} --attacks={attacks} --max_examples=200"
    for run in ("robust_4_seed1", "robust_4_60min", "robust_8")
    for attacks in ("fast", "autoattack")
}
_KEPT = (
    *("n", "epsilon", "suite", "failed_checks"),
    *("clean_accuracy", "clean_interval", "robust_accuracy", "robust_interval"),
)


def scores(report):
    return {name: report[name] for name in _KEPT} | {
        "attacks": {name: figures["accuracy"] for name, figures in report["attacks"].items()},
        "clean_and_robust_by_class": {
            name: [figures["clean_accuracy"], figures["robust_accuracy"]]
            for name, figures in report["classes"].items()
        },
    }


def summarise(model):
    lines = RunDir(model["run_dir"]).read_metrics()
    validations = [line for line in lines if "val_accuracy" in line]
    run = {name: model[name] for name in ("model", "training_seconds")}
    return run | scores(model) | {"validations": validations}


def recipe_flags(name, work_dir):
    """A baseline is one method of `compare`, run alone so that its result is kept at once."""
    if (title := _BASELINES.get(method := name.split("_")[0])) is None:
        return []
    tables = (FLAGS_DIR / "recipes/compare.toml").read_text().split("\n\n")
    work_dir.mkdir(parents=True, exist_ok=True)
    path = work_dir / f"{method}.toml"
    path.write_text(next(table for table in tables if table.startswith(f"[methods.{title}]")))
    return [f"--recipe={path}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--work_dir", default="runs/robustness", type=pathlib.Path)
    parser.add_argument("--only", default=",".join(EXPERIMENTS))
    options = parser.parse_args()
    show(machine())
    for name in options.only.split(","):
        if (RESULTS / f"robustness_{name}.json").exists():
            continue
        (dataset, *flags), run = EXPERIMENTS[name].split(), options.work_dir / name.split("+")[0]
        places = [f"--dataset={options.data}/{dataset}", f"--run_dir={run}"]
        recipe = recipe_flags(name, options.work_dir)
        command("--mode=experiment", *places, *recipe, *flags, quiet=False)
        report = json.loads((run / "report.json").read_text())
        models = report.get("models", [report])
        record(f"robustness_{name}", [summarise(m) | {"flags": EXPERIMENTS[name]} for m in models])


if __name__ == "__main__":
    main()
