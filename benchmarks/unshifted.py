"""Scores benchmarks.robustness's models again with their logit shifts taken back.

python -m benchmarks.unshifted --data=FOLDER [--only=NAME,NAME]
"""

import argparse
import json
import pathlib

from benchmarks.harness import command, record
from benchmarks.robustness import scores
from tfadv.models.keras_files import load_keras, save_keras


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--work_dir", default="runs/robustness", type=pathlib.Path)
    parser.add_argument("--only", default="robust_8,robust_8_seed1,robust_8_seed2")
    options = parser.parse_args()
    for name in options.only.split(","):
        model, card = load_keras(str(options.work_dir / name / "classifier.keras"))
        bias = model.layers[-1].bias
        bias.assign(bias.numpy() - card.training["validation"]["logit_shifts"])
        (folder := options.work_dir.resolve() / f"{name}_unshifted").mkdir(exist_ok=True)
        save_keras(model, card, path := str(folder / "classifier.keras"))
        flags = [f"--dataset={options.data}/eurosat", f"--epsilon={card.training['epsilon']}"]
        command("--mode=evaluate", f"--model={path}", f"--output_dir={folder}/report", *flags)
        record(
            f"unshifted_{name}", [scores(json.loads((folder / "report/report.json").read_text()))]
        )


if __name__ == "__main__":
    main()
