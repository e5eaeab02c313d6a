"""What adversarial BYOL adds: the same steps of fine-tuning, with its encoder and without.

python -m benchmarks.ablation --data=FOLDER [--only=NAME,NAME]

FOLDER holds eurosat/ and ucmerced/. Every run resumes, and none is timed.
"""

import argparse
import json
import pathlib

from benchmarks.harness import RESULTS, command, record, show

_THREAT = "--epsilon=4/255"
_NEW_ENCODER = ("--encoder=sym_small", "--image_size=64")
# The data set, the steps of a standard teacher, and the flags of the adversarial training.
CASES = {
    "ten_labels": ("ten_labels", 0, "--steps=300"),
    "ten_labels_teacher": ("ten_labels", 300, "--steps=600"),
    "all_labels_teacher": ("eurosat", 600, "--steps=600"),
    "linear_probe": ("eurosat", 0, "--steps=300 --linear_probe"),
    "ucmerced": ("ucmerced", 0, "--steps=600"),
}
_KEPT = ("n", "clean_accuracy", "clean_interval", "robust_accuracy", "robust_interval")


def with_ten_labels(source, target):
    """Links to the same images, with only the first ten of each class for training."""
    if not target.exists():
        for folder in (source / "train").iterdir():
            (kept := target / "train" / folder.name).mkdir(parents=True)
            for image in sorted(folder.iterdir())[:10]:
                (kept / image.name).symlink_to(image)
        for split in ("unlabeled", "val", "test"):
            (target / split).symlink_to(source / split)
    return target


def score(run, dataset, start, teacher_steps, flags):
    shared = [f"--dataset={dataset}", _THREAT]
    if teacher_steps:
        teacher = ["--objective=standard", f"--steps={teacher_steps}", f"--run_dir={run}/teacher"]
        command("--mode=finetune", *shared, *start, *teacher)
        flags += f" --teacher={run}/teacher"
    flags += " --weight_decay=0.1"  # the decay behind the published figures
    command("--mode=finetune", *shared, *start, *flags.split(), f"--run_dir={run}/model")
    if not (path := run / "report/report.json").exists():
        scoring = [f"--model={run}/model", "--max_examples=500", f"--output_dir={path.parent}"]
        command("--mode=evaluate", *shared, *scoring)
    report = json.loads(path.read_text())
    return {name: report[name] for name in (*_KEPT, "failed_checks")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, type=lambda text: pathlib.Path(text).resolve())
    parser.add_argument("--work_dir", default="runs/ablation", type=pathlib.Path)
    parser.add_argument("--only", default=",".join(CASES))
    options = parser.parse_args()
    cases = [c for c in options.only.split(",") if not (RESULTS / f"ablation_{c}.json").exists()]
    if not cases:
        return
    datasets = {name: options.data / name for name in ("eurosat", "ucmerced")}
    datasets["ten_labels"] = with_ten_labels(datasets["eurosat"], options.work_dir / "images")
    encoder = options.work_dir / "encoder"
    pretraining = [f"--dataset={datasets['eurosat']}", "--steps=1000", "--optimizer=muon"]
    command("--mode=pretrain", _THREAT, *_NEW_ENCODER, *pretraining, f"--run_dir={encoder}")
    starts = {"without": _NEW_ENCODER, "with": [f"--init_from={encoder}"]}
    for case in cases:
        (dataset, *training), rows = CASES[case], []
        for name, start in starts.items():
            figures = score(options.work_dir / case / name, datasets[dataset], start, *training)
            rows.append(show({"case": case, "pretraining": name, **figures}))
        record(f"ablation_{case}", rows)


if __name__ == "__main__":
    main()
