"""Run directories: what they hold, and how runs stop and resume."""

import json
import signal
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfadv
from tests.support import QUICK, mlp, pattern, save_picture, saved_weights, spawn, write_pictures
from tfadv.data.examples import Example
from tfadv.distribute import local_devices
from tfadv.models.keras_files import load_keras
from tfadv.modes import finetune
from tfadv.runs import RunDir
from tfadv.training import loop, monitors


def metrics(run):
    return RunDir(str(run)).read_metrics()


def wait_for_step(run, step, process):
    while not any(line["step"] >= step for line in metrics(run)):
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)


def test_a_finished_run_holds_what_the_manual_says(trained, pictures):
    config = json.loads((trained / "config.json").read_text())
    assert config["format_version"] == 1 and config["class_names"] == ["1", "10", "2", "=<b>&"]
    steps = [line["step"] for line in metrics(trained)]
    assert steps[-1] == 60 and all(0 < gap <= 10 for gap in np.diff([0, *steps]))
    assert list(trained.glob("tensorboard/events*"))
    model, card = load_keras(str(trained / "classifier.keras"))
    assert card.learned == {Example(str(p)).read().digest for p in pictures.glob("train/*/*")}
    assert all(type(layer).__module__.startswith("keras.") for layer in model._flatten_layers())
    assert card.training["validation"]["val_robust_accuracy"] > 0.9


@pytest.mark.parametrize(
    ("scarcity", "flags", "decay", "overshoot"),
    [
        (1, {}, 0.8, 0.6),
        (1 / 3, {}, 0.2, 0.2),
        (1, {"weight_decay": 0.3}, 0.3, 0.6),
        (1, {"objective": "standard"}, 0.1, 0),
        (1, {"linear_probe": True}, 0.1, 0.6),
    ],
)
def test_few_images_get_more_decay_and_overshoot(
    cli, pictures, tmp_path, monkeypatch, scarcity, flags, decay, overshoot
):
    assert [*map(finetune.scarcity_of, (40, 1000, 4000, 10**5))] == pytest.approx([1, 1, 1 / 3, 0])
    tuners = []
    monkeypatch.setattr(finetune, "scarcity_of", {40: scarcity}.get)
    monkeypatch.setattr(finetune.Stage, "train", lambda _, tuner, *rest: tuners.append(tuner))
    cli("finetune", *QUICK, dataset=pictures, run_dir=tmp_path, overshoot=0.6, **flags)
    assert tuners[0].optimizer.weight_decay == pytest.approx(decay)
    assert tuners[0].objective.overshoot == pytest.approx(overshoot)


def test_killed_and_interrupted_runs_end_on_the_weights_of_an_unbroken_one(cli, pictures, tmp_path):
    flags = [f"--dataset={pictures}", "--steps=120", "--checkpoint_every=7", *QUICK]
    cli("pretrain", *flags, run_dir=tmp_path / "whole")
    run = tmp_path / "broken"
    for step, number, status in (
        (10, signal.SIGKILL, -9),
        (30, signal.SIGTERM, 1),
        (60, signal.SIGINT, 1),
    ):
        process = spawn("--mode=pretrain", *flags, f"--run_dir={run}")
        wait_for_step(run, step, process)
        process.send_signal(number)
        _, err = process.communicate()
        assert process.returncode == status and "Traceback" not in err
        assert err.startswith("Running on 1 CPU in float32.")
    assert "Resuming" in cli("pretrain", *flags, run_dir=run).err
    assert all(
        map(
            np.array_equal,
            saved_weights(tmp_path / "whole", "encoder"),
            saved_weights(run, "encoder"),
        )
    )
    steps, seconds = ([line[key] for line in metrics(run)] for key in ("step", "seconds"))
    assert steps == sorted(set(steps)) and seconds == sorted(seconds)
    assert metrics(run)[-1]["probe_accuracy"] > 0.9 and metrics(run)[-1]["spread"] > 0.1


def stop_after(monkeypatch, step, action):
    take_step = loop.TrainingLoop._take_step

    def wrapped(self, *arguments):
        take_step(self, *arguments)
        if self._position.step == step:
            action(self)

    monkeypatch.setattr(loop.TrainingLoop, "_take_step", wrapped)


def test_a_run_resumes_on_another_number_of_replicas(cli, pictures, tmp_path, monkeypatch):
    flags = [
        f"--dataset={pictures}",
        "--steps=6",
        "--objective=standard",
        "--optimizer=sgd",
        *QUICK,
    ]
    cli("finetune", *flags, run_dir=tmp_path / "whole")
    stop_after(monkeypatch, 4, lambda _: signal.raise_signal(signal.SIGTERM))
    cli("finetune", *flags, run_dir=tmp_path / "run", status=1)
    assert "4 CPUs" in cli("finetune", *flags, run_dir=tmp_path / "run", strategy="mirrored").err
    for a, b in zip(
        saved_weights(tmp_path / "whole"), saved_weights(tmp_path / "run"), strict=True
    ):
        np.testing.assert_allclose(a, b, atol=2e-3)


def test_a_nan_stops_the_run_and_a_half_checkpoint_is_refused(cli, pictures, tmp_path, monkeypatch):
    def poison(training):
        kernel = training._trainer.classifier.layers[-1].kernel
        kernel.assign(kernel * np.nan)

    stop_after(monkeypatch, 6, poison)
    flags = [f"--dataset={pictures}", f"--run_dir={tmp_path}", "--objective=standard", *QUICK]
    assert "NaN" in cli("finetune", *flags, steps=40, checkpoint_every=2, status=1).err
    run = RunDir(str(tmp_path))
    saved = run.load_checkpoint()
    assert json.loads(str(saved["state"]))["position"]["step"] == 4 and not run.finished_model()
    del saved[max((name for name in saved if name.startswith("model/")), key=lambda n: int(n[6:]))]
    run.save_checkpoint(saved)
    assert "do not fit" in cli("finetune", *flags, steps=40, status=2).err


def test_other_settings_and_a_second_process_are_refused(cli, trained, pictures, tmp_path):
    before = {path: path.read_bytes() for path in trained.rglob("*.*")}
    flags = [f"--run_dir={trained}", "--steps=60", *QUICK]
    assert "already finished" in cli("finetune", *flags, dataset=pictures, epsilon="8/255").err
    err = cli("finetune", *flags, dataset=pictures, seed=3, objective="trades", status=2).err
    assert "seed was 0 and is now 3" in err and "objective" in err and "batch_size" not in err
    other = write_pictures(tmp_path, [("train", 3)])
    assert "dataset" in cli("finetune", *flags, dataset=other, status=2).err
    with RunDir(str(trained)).locked():
        assert "Another run" in cli("finetune", *flags, dataset=pictures, status=2).err
    assert all(path.read_bytes() == content for path, content in before.items())


def test_minutes_bound_the_run_and_a_linear_probe_leaves_the_encoder(
    cli, trained, pictures, tmp_path
):
    flags = {
        "dataset": pictures,
        "run_dir": tmp_path,
        "init_from": trained,
        "objective": "standard",
    }
    cli("finetune", "--linear_probe", minutes=0.1, batch_size=8, **flags)
    assert metrics(tmp_path)[-1]["seconds"] > 4
    same = list(map(np.array_equal, saved_weights(trained), saved_weights(tmp_path)))
    assert all(same[:-2]) and not any(same[-2:])


def test_classes_of_twenty_to_one_with_no_val_folder_train_well(cli, tmp_path):
    rng = np.random.default_rng(0)
    for split, counts in (("train", (200, 10)), ("test", (20, 20))):
        for label, count in enumerate(counts):
            for i in range(count):
                image = pattern(0, rng) + 0.03 * label + rng.normal(0, 0.008)
                save_picture(tmp_path / "data" / split / str(label) / f"{i}.png", image)
    cli(
        "finetune",
        *QUICK,
        dataset=tmp_path / "data",
        run_dir=tmp_path,
        objective="standard",
        steps=80,
    )
    cli("evaluate", dataset=tmp_path / "data", model=tmp_path, attacks="fgsm", output_dir=tmp_path)
    assert json.loads((tmp_path / "report.json").read_text())["worst_class_clean_accuracy"] >= 0.7


def test_copies_of_test_pictures_are_never_learned(cli, tmp_path):
    data = write_pictures(tmp_path / "data")
    for number, copy in enumerate(("train/1/copy.bmp", "unlabeled/copy.bmp")):
        save_picture(
            data / copy, Example(str(data / f"test/1/test0_{number}.png")).read().pixels / 255
        )
    encoder = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.Conv2D(8, 3), keras.layers.Dropout(0.1)]
    )
    encoder.save(tmp_path / "own.keras")
    flags = {"dataset": data, "run_dir": tmp_path / "run", "encoder": tmp_path / "own.keras"}
    assert "2 copies" in cli("pretrain", steps=3, **flags).err
    learned = load_keras(str(tmp_path / "run/encoder.keras"))[1].learned
    assert len(learned) == 56
    assert not learned & {Example(str(path)).read().digest for path in data.glob("test/*/*")}


def test_collapse_is_reported(cli, pictures, tmp_path):
    blind = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.Rescaling(0.0, 0.5), keras.layers.Conv2D(8, 3)]
    )
    blind.save(tmp_path / "blind.keras")
    flags = {"dataset": pictures, "run_dir": tmp_path / "run", "encoder": tmp_path / "blind.keras"}
    assert "collapsed" in cli("pretrain", steps=2, batch_size=8, **flags).err


@pytest.fixture
def scripted_monitor():
    """A monitor whose validation predictions (clean, strong, training attack) are given."""
    labels = np.arange(40) % 2
    tuner = tfadv.FineTuner(mlp(classes=2))
    monitor = monitors.BestClassifier(tuner, (labels, labels), local_devices(), 64)

    def validate(step, *columns):
        monitor._predict = lambda _: np.stack(columns, 1)
        tuner.classifier.layers[-1].bias.assign([step, step])
        monitor.validate(step)

    def right(count):
        return np.where(np.arange(40) < count, labels, 1 - labels)

    return tuner, monitor, validate, right


def test_the_best_checkpoint_is_kept_but_never_one_that_predicts_one_class(scripted_monitor):
    tuner, monitor, validate, right = scripted_monitor
    validate(1, right(30), right(16), right(16))
    validate(2, *[np.zeros(40, int)] * 3)
    validate(3, right(40), right(10), right(10))
    assert monitor.finish()["step"] == 1 == tuner.classifier.layers[-1].bias.numpy()[0]
    assert tuner.attack_steps.numpy() == 2


def test_hidden_gradients_lengthen_the_attack_and_bring_back_the_best_weights(scripted_monitor):
    tuner, _, validate, right = scripted_monitor
    validate(1, right(36), right(20), right(24))
    assert tuner.attack_steps.numpy() == 2
    validate(2, right(36), right(4), right(34))
    assert tuner.attack_steps.numpy() == 4 and tuner.classifier.layers[-1].bias.numpy()[0] == 1


def test_a_leap_in_training_accuracy_is_validated_at_once(cli, pictures, tmp_path, monkeypatch):
    accuracies = iter([0.4] * 105 + [0.9] * 95)
    monkeypatch.setattr(
        loop, "compile_step", lambda *_: lambda _: {"loss": 1.0, "accuracy": next(accuracies)}
    )
    mlp((8, 8, 3)).save(tmp_path / "own.keras")
    run = tmp_path / "run"
    cli("finetune", steps=200, dataset=pictures, run_dir=run, encoder=tmp_path / "own.keras")
    validated = [line["step"] for line in metrics(run) if "val_accuracy" in line]
    # The average has covered 0.2 of the leap once 0.9ⁿ < 0.6, and 0.2 more once 0.9ⁿ < 0.19.
    assert validated == [100, 110, 121, 160, 200]


def test_running_out_of_memory_becomes_advice(cli, pictures, tmp_path, monkeypatch):
    def exhaust(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    monkeypatch.setattr(loop.TrainingLoop, "_take_step", exhaust)
    assert (
        "--recompute" in cli("pretrain", *QUICK, dataset=pictures, run_dir=tmp_path, status=2).err
    )


def test_a_users_classifier_lends_the_features_beneath_its_head(cli, pictures, tmp_path):
    mlp(classes=1, activation="sigmoid").save(tmp_path / "own.keras")
    flags = {"dataset": pictures, "run_dir": tmp_path / "run", "encoder": tmp_path / "own.keras"}
    cli("finetune", steps=1, objective="mixed", **flags)
    assert [w.shape for w in saved_weights(tmp_path / "run")[-2:]] == [(24, 4), (4,)]


def test_validation_is_not_fooled_by_a_model_that_only_resists_noisy_attacks():
    def erased(x):
        return keras.ops.cast(keras.ops.std(x, (1, 2, 3))[:, None] < 1e-3, "float32")

    images = keras.Input((6, 6, 1))
    model = keras.Model(images, keras.layers.Dense(2)(keras.layers.Lambda(erased)(images)))
    model.set_weights([np.array([[0.0, 2.0]]), np.array([1.0, 0.0])])
    x = 0.5 + np.random.default_rng(0).uniform(-0.01, 0.01, (8, 6, 6, 1)).astype("f4")
    val = (x, np.zeros(8, "i4"))
    monitor = monitors.BestClassifier(tfadv.FineTuner(model), val, local_devices(), 8)
    assert monitor.validate(1) == {"val_accuracy": 1.0, "val_robust_accuracy": 0.0}
