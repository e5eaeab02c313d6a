"""What an earlier release stored still opens."""

import json
import shutil

import pytest

from tests.support import ROOT, csv_rows
from tfadv.runs import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_predicts_as_it_did_and_resumes_from_its_checkpoint(cli, tmp_path, version):
    run = shutil.copytree(ROOT / f"tests/stored/format{version}", tmp_path / "run")
    expected = csv_rows((run / "predictions.csv").read_text())

    def assert_predicts_as_it_did():
        rows = csv_rows(cli("predict", model=run, inputs="demo").out)
        for row, old in zip(rows, expected, strict=True):
            assert row["label"] == old["label"]
            assert float(row["confidence"]) == pytest.approx(float(old["confidence"]), abs=1e-4)

    assert_predicts_as_it_did()
    (run / "classifier.keras").unlink()
    outcome = cli("finetune", run_dir=run, encoder="tiny", steps=40, objective="standard")
    assert "Resuming at step 40" in outcome.err
    assert_predicts_as_it_did()


def test_a_newer_format_is_refused(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    assert "newer tfadv" in cli("finetune", run_dir=tmp_path, status=2).err
