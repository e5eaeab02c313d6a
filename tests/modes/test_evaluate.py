import json
import shlex
import shutil

import keras
import numpy as np
import pytest

from tests.support import QUICK, csv_rows
from tfadv.attacks.pgd import FGSM, PGD

WIDE = {"epsilon": 0.2}


def report_in(folder):
    return json.loads((folder / "report.json").read_text())


def test_the_report_its_table_and_the_saved_examples_agree(cli, trained, pictures, tmp_path):
    flags = {"model": trained, "dataset": pictures, "output_dir": tmp_path, **WIDE}
    out = cli("evaluate", "--save_examples", attacks="fgsm,pgd,deepfool", **flags).out
    report, page = report_in(tmp_path), (tmp_path / "report.html").read_text()
    rows = csv_rows((tmp_path / "images.csv").read_text(encoding="utf-8-sig"))
    assert report["n"] == len(rows) == 20 and report["clean_accuracy"] == 1
    assert report["robust_accuracy"] == np.mean([int(row["robust"]) for row in rows]) < 1
    assert report["robust_accuracy"] <= min(a["accuracy"] for a in report["attacks"].values())
    assert report["attacks"]["deepfool"]["median_distance"] > 0 and "worst case" in out
    assert report["warnings"] == [] and set(report["natural_damage"]) == {
        "noise",
        "blur",
        "haze",
        "jpeg",
    }
    assert "=&lt;b&gt;&amp;" in page and "=<b>&" not in page and "://" not in page
    assert {row["label"] for row in rows} == {"1", "2", "10", "'=<b>&"}
    assert f"--model={trained}" in shlex.split(report["command"])
    saved = np.load(tmp_path / "adversarial/0000000.npz")
    predictions = np.argmax(
        keras.saving.load_model(trained / "classifier.keras")(saved["images"]), 1
    )
    assert len(predictions) == sum(row["robust"] == "0" for row in rows)
    assert (predictions != saved["labels"]).all() and (predictions == saved["predictions"]).all()


def test_an_interrupted_evaluation_resumes(cli, trained, pictures, tmp_path, monkeypatch):
    flags = {"model": trained, "dataset": pictures, "attacks": "fgsm,pgd", "max_examples": 12}
    perturb, calls = PGD.perturb, []

    def interrupt_the_full_attack(self, *arguments):
        if self.steps == 40:
            raise KeyboardInterrupt
        return perturb(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(PGD, "perturb", interrupt_the_full_attack)
        cli("evaluate", output_dir=tmp_path, status=1, **flags)
    fgsm = FGSM.perturb
    monkeypatch.setattr(FGSM, "perturb", lambda *a: calls.append(1) or fgsm(*a))
    cli("evaluate", output_dir=tmp_path, **flags)
    assert len(calls) == 1  # for the checks, and not again for the suite
    assert report_in(tmp_path)["n"] == 12 and not (tmp_path / ".progress").exists()


def test_images_that_the_run_learned_from_raise_a_warning(cli, trained, pictures, tmp_path):
    shutil.copytree(pictures / "test", tmp_path / "data/test", ignore=shutil.ignore_patterns("10"))
    shutil.copy(pictures / "train/2/train1_0.png", tmp_path / "data/test/2/renamed.png")
    cli("evaluate", model=trained, dataset=tmp_path / "data", attacks="fgsm", output_dir=tmp_path)
    report = report_in(tmp_path)
    assert report["clean_accuracy"] == 1 and report["failed_checks"] == ["seen"]
    assert "1 of the 16" in report["warnings"][0]


def test_unsplit_folders_count_whole_only_if_the_model_never_saw_them(
    cli, trained, pictures, tmp_path
):
    for folder, count in (("test", 20), ("train", 8)):
        cli(
            "evaluate",
            model=trained,
            dataset=pictures / folder,
            attacks="fgsm",
            output_dir=tmp_path,
        )
        assert report_in(tmp_path)["n"] == count


def test_an_encoder_is_compared_with_a_classifier_under_transfer_and_squeezing(
    cli, trained, pictures, tmp_path
):
    cli("pretrain", *QUICK, dataset=pictures, run_dir=tmp_path / "encoder", steps=3)
    flags = {"dataset": pictures, "output_dir": tmp_path, "transfer_from": trained, "epsilon": 0.3}
    cli("evaluate", "--squeeze", model=f"{trained},{tmp_path / 'encoder'}", attacks="pgd", **flags)
    classifier, encoder = report_in(tmp_path)["models"]
    assert classifier["squeezed"] and "bad_gradients" not in classifier["failed_checks"]
    assert max(attack["accuracy"] for attack in classifier["attacks"].values()) < 0.5
    assert encoder["clean_accuracy"] > 0.5 > encoder["attacks"]["pgd"]["accuracy"]
    assert "unsupervised ×" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"attacks": "pgdd"}, "Unknown attack"),
        ({"attacks": "cw"}, "no linf form"),
        ({"dataset": "unlabeled"}, "empty"),
    ],
)
def test_mistakes_exit_2(cli, trained, pictures, tmp_path, flags, cause):
    flags = flags | {"dataset": pictures / flags.get("dataset", "")}
    assert cause in cli("evaluate", model=trained, output_dir=tmp_path, status=2, **flags).err
