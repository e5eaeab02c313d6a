import subprocess
import sys

import pytest

from tests.support import QUICK, ROOT, csv_rows, write_pictures
from tfadv import files
from tfadv.cli.help import markdown
from tfadv.config import parse_epsilon
from tfadv.flagfiles import parse_settings


@pytest.mark.parametrize(
    ("argument", "status"), [("--help", 0), ("--epsilon=8", 2), ("--dataset=absent", 2)]
)
def test_help_and_plain_mistakes_do_not_wait_for_tensorflow(argument, status):
    command = [sys.executable, "-X", "importtime", ROOT / "main.py", "--mode=pretrain", argument]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status and "tensorflow" not in result.stderr
    assert status or "--checkpoint_every" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--epsilon=8"], "did you mean 8/255?"),
        (["--epsilon=eight"], "like 8/255"),
        (["--norm=l2"], "no default budget"),
        (["--steps=3", "--minutes=1"], "one training length"),
        (["--steps=many"], "--steps"),
        (["--epocs=3"], "epochs"),
        (["--encoder=resnet19"], "Did you mean resnet18"),
        (["--objective=trade"], "Did you mean trades"),
        (["--dataset={tmp}/absent"], "does not exist"),
        (["--dataset={tmp}"], "holds no images"),
        (["--init_from={tmp}"], "not a run directory"),
        (["--strategy=multi_worker"], "TF_CONFIG"),
        (["--strategy=mirrored", "--batch_size=6"], "does not divide"),
        (["--flagfile={tmp}/absent.cfg"], "absent.cfg"),
    ],
)
def test_a_mistake_gives_one_message_and_leaves_no_run(cli, tmp_path, arguments, cause):
    arguments = [argument.format(tmp=tmp_path) for argument in arguments]
    outcome = cli("finetune", *arguments, run_dir=tmp_path / "run", status=2)
    assert cause in outcome.err.splitlines()[-1] and not outcome.out
    assert not (tmp_path / "run/config.json").exists()


def test_an_unreadable_image_is_named_before_training(cli, tmp_path):
    (write_pictures(tmp_path) / "unlabeled/broken.jpg").write_bytes(b"\xff\xd8\xff")
    assert (
        "broken.jpg"
        in cli("pretrain", *QUICK, dataset=tmp_path, run_dir=tmp_path / ".run", status=2).err
    )


def test_somebody_elses_files_are_not_overwritten(cli, tmp_path):
    for name in ("config.json", "classifier.keras"):
        (folder := tmp_path / name[:3]).mkdir()
        (folder / name).write_text("{}")
        cli("finetune", run_dir=folder, status=2)
        assert (folder / name).read_text() == "{}"


def test_typed_flags_override_a_flagfile_and_its_kind_of_length():
    settings = parse_settings(
        [f"--flagfile={ROOT}/flags/paper_pgd.cfg", "--minutes=2", "--attack_steps=3"]
    )
    assert (settings["objective"], settings["attack_steps"], settings["minutes"]) == ("pgd", 3, 2)
    assert "epochs" not in settings


def test_epsilon_reads_fractions_and_decimals():
    assert [parse_epsilon(text) for text in ("", "4/255", "0.031")] == [8 / 255, 4 / 255, 0.031]


def test_the_flags_page_is_current():
    assert (ROOT / "docs/flags.md").read_text() == markdown()


def test_data_runs_and_exports_can_live_on_another_file_system(cli, pictures):
    for path in pictures.rglob("*.png"):
        files.make_folder(f"ram://data/{path.parent.relative_to(pictures)}")
        files.write_bytes(f"ram://data/{path.relative_to(pictures)}", path.read_bytes())
    cli(
        "finetune",
        *QUICK,
        dataset="ram://data",
        run_dir="ram://run",
        steps=30,
        objective="standard",
    )
    cli(
        "evaluate",
        dataset="ram://data",
        model="ram://run",
        attacks="fgsm",
        output_dir="ram://report",
    )
    assert files.read_json("ram://report/report.json")["n"] == 20
    assert files.read_bytes("ram://run/metrics.jsonl").count(b"\n") >= 4
    cli("export", model="ram://run", output_dir="ram://served")
    rows = csv_rows(cli("predict", model="ram://served", inputs="ram://data/test/10").out)
    assert [row["label"] for row in rows] == ["10"] * 5
