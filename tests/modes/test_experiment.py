import json

import keras
import pytest

from tests.support import csv_rows, write_pictures
from tfadv import Config, recipes
from tfadv.errors import RunStopped
from tfadv.modes import experiment
from tfadv.runs import RunDir

BRIEF = "cw.steps=3,cw.searches=1,hopskipjump.steps=1,square.queries=5,pgd.steps=2,deepfool.steps=2"


@pytest.fixture
def quick(tmp_path):
    """The smallest encoder there is, since tracing is most of a short stage's time."""
    encoder = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.Conv2D(6, 3, activation="tanh")]
    )
    encoder.save(tmp_path / "encoder.keras")
    return {
        "encoder": tmp_path / "encoder.keras",
        "image_size": 8,
        "batch_size": 8,
        "run_dir": tmp_path / "run",
    }


@pytest.mark.parametrize(
    ("recipe", "methods"), [("compare", 5), ("paper_ucmerced", 5), ("paper_resisc45", 7)]
)
def test_recipes_run_at_a_tiny_size(cli, pictures, quick, recipe, methods):
    scoring = {"attack_options": BRIEF} if recipe == "paper_resisc45" else {"attacks": "fgsm"}
    cli("experiment", recipe=recipe, dataset=pictures, steps=2, max_examples=4, **scoring, **quick)
    report = json.loads((quick["run_dir"] / "report.json").read_text())
    assert len(report["models"]) == len(report["methods"]) == methods
    assert len(report["attacks"]) >= (6 if recipe == "paper_resisc45" else 1)


def test_robust_needs_no_unlabelled_images_skips_what_is_done_and_is_a_model(cli, tmp_path, quick):
    data = write_pictures(tmp_path / "data", [("train", 8), ("test", 3)])
    flags = {"dataset": data, "steps": 200, "attacks": "pgd", "learning_rate": 0.05, **quick}
    first = cli("experiment", **flags)
    again = cli("experiment", **flags)
    assert again.out == first.out and "Training" not in again.err
    assert "±" in cli("experiment", seeds=2, **flags).out
    assert "steps was 200" in cli("experiment", status=2, **flags | {"steps": 9}).err
    rows = csv_rows(cli("predict", model=quick["run_dir"], inputs=data / "test/10").out)
    assert [row["label"] for row in rows] == ["10"] * 3


@pytest.mark.parametrize("name", ["robust", "compare", "paper_ucmerced", "paper_resisc45"])
def test_no_method_gets_more_than_the_budget_and_typed_flags_win(name):
    recipe = recipes.load_recipe(name)
    config = recipes.with_defaults(Config("experiment", minutes=10, image_size=32), recipe)
    budgets = []
    for method in recipe.methods.values():
        stages = recipes.stage_configs(method, config, "small", long=False)
        assert all(stage.image_size == 32 and stage.epochs is None for stage in stages)
        budgets.append(sum(stage.minutes for stage in stages))
    assert max(budgets) == pytest.approx(10) == budgets[-1]
    assert name != "compare" or min(budgets) == pytest.approx(10)


@pytest.mark.parametrize("name", ["robust", "compare"])
@pytest.mark.parametrize(
    ("typed", "device", "attack_steps"),
    [
        ({}, "CPU", 2),
        ({}, "GPU", 4),
        ({"minutes": 60}, "CPU", 4),
        ({"steps": 10_000}, "CPU", 4),
        ({"minutes": 60, "attack_steps": 3}, "CPU", 3),
    ],
)
def test_a_long_run_gets_a_longer_attack_unless_one_is_typed(name, typed, device, attack_steps):
    recipe = recipes.load_recipe(name)
    config = recipes.with_defaults(Config("experiment", **typed), recipe)
    long = recipes.is_long(config, device)
    student = recipes.stage_configs(recipe.methods["robust"], config, "small", long)[-1]
    assert student.attack_steps == attack_steps and student.shift_logits


def test_an_experiment_from_before_long_runs_keeps_its_attack(cli, quick, monkeypatch):
    seen = []

    def stop(title, stages, *_):
        if title == "robust":
            seen.append(stages[-1].attack_steps)
            raise RunStopped("Stopped.")

    monkeypatch.setattr(experiment, "_run_method", stop)
    monkeypatch.setattr(RunDir, "holds_work", lambda run: run.read_config() is not None)
    for _ in range(2):
        cli("experiment", minutes=60, status=1, **quick)
    path = quick["run_dir"] / "config.json"
    stored = json.loads(path.read_text())
    del stored["long"]
    path.write_text(json.dumps(stored))
    cli("experiment", minutes=60, status=1, **quick)
    assert seen == [4, 4, 2]
