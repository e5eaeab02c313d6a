"""Two real worker processes, talking over loopback."""

import json
import socket
import time

import numpy as np
import pytest

from tests.support import QUICK, saved_weights, spawn
from tfadv.runs import RunDir


@pytest.fixture
def start_workers():
    started = []

    def start(*arguments):
        with socket.socket() as a, socket.socket() as b:
            a.bind(("127.0.0.1", 0)), b.bind(("127.0.0.1", 0))
            cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (a, b)]}
        for index in range(2):
            description = {"cluster": cluster, "task": {"type": "worker", "index": index}}
            started.append(spawn(*arguments, TF_CONFIG=json.dumps(description)))
        return started[-2:]

    yield start
    for process in started:
        process.kill()


def finish(workers):
    outputs = [worker.communicate(timeout=240) for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0], outputs
    return outputs


def test_two_workers_survive_a_kill_and_match_one_process(cli, pictures, tmp_path, start_workers):
    flags = [f"--dataset={pictures}", "--steps=16", "--checkpoint_every=1", *QUICK]
    flags += ["--optimizer=sgd", "--learning_rate=0.0001"]
    run = tmp_path / "two"
    chief, other = start_workers("--mode=pretrain", *flags, f"--run_dir={run}")
    while not (run / "checkpoints/latest.npz").exists():
        assert chief.poll() is None, chief.communicate()
        time.sleep(0.005)
    other.kill()
    chief.communicate(timeout=120)
    assert chief.returncode != 0 and not (run / "encoder.keras").exists()
    (_, err), _ = finish(start_workers("--mode=pretrain", *flags, f"--run_dir={run}"))
    assert "2 CPUs on 2 workers" in err and "Resuming" in err

    cli("pretrain", *flags, run_dir=tmp_path / "one")
    losses = [RunDir(str(r)).read_metrics()[-1]["loss"] for r in (tmp_path / "one", run)]
    assert losses[0] == pytest.approx(losses[1], rel=2e-3)
    for a, b in zip(
        saved_weights(tmp_path / "one", "encoder"), saved_weights(run, "encoder"), strict=True
    ):
        np.testing.assert_allclose(a, b, atol=1e-3)


def test_two_workers_run_an_experiment_by_the_clock(cli, pictures, tmp_path, start_workers):
    scoring = [f"--dataset={pictures}", "--attacks=pgd", "--max_examples=13", "--epsilon=0.15"]
    finish(
        start_workers(
            "--mode=experiment", f"--run_dir={tmp_path}", "--minutes=0.2", *scoring, *QUICK
        )
    )
    together = json.loads((tmp_path / "report.json").read_text())
    cli("evaluate", *scoring, model=tmp_path, output_dir=tmp_path / "alone")
    alone = json.loads((tmp_path / "alone/report.json").read_text())
    assert together["n"] == 13 and together["classes"] == alone["classes"]
