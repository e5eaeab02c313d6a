"""Runs the commands and code that the manual shows, at a small size."""

import json
import re
import runpy
import shlex

from tests.support import ROOT
from tfadv.cli import main

SMALL = ["--steps=2", "--image_size=8", "--encoder=tiny", "--attacks=fgsm", "--max_examples=8"]
PAGES = ("data", "training", "evaluation", "serving", "library")


def test_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in PAGES)
    for language, block in re.findall(r"```(sh|python|toml)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, {})
        elif language == "toml":
            (tmp_path / "mine.toml").write_text(block)
            assert main.run(["--mode=experiment", "--recipe=mine.toml", *SMALL]) == 0
        else:
            for line in block.splitlines():
                arguments = [word for word in shlex.split(line)[1:] if "--minutes" not in word]
                assert main.run(arguments + SMALL) == 0, line
    assert (tmp_path / "runs/served/1/saved_model.pb").exists()


def test_the_tutorials_trainings_are_more_robust_than_standard_training():
    results = runpy.run_path(str(ROOT / "examples/fgsm_tutorial.py"))["results"]
    assert min(results["standard, then fgsm"], results["mixed"]) > results["standard"] + 0.2


def test_the_published_results_are_those_in_the_result_files():
    text = (ROOT / "docs/results.md").read_text()
    paths = [*ROOT.glob("benchmarks/results/robustness_*.json")]
    rows = [json.loads(path.read_text())["rows"][0] for path in paths]
    timed = [row for row in rows if re.search(r"--minutes=\d+( |$)", row["flags"])]
    published = [row for row in timed if "--max_examples" not in row["flags"]]
    assert published
    for row in published:
        cells = [
            f"{row[f'{kind}_accuracy']:.1%} ({100 * low:.1f} to {100 * high:.1f})"
            for kind in ("clean", "robust")
            for low, high in [row[f"{kind}_interval"]]
        ]
        assert " | ".join(cells) in text, row["flags"]
