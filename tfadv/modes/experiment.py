"""`--mode=experiment`: runs a recipe's stages, and compares its methods in one report."""

import dataclasses
import hashlib
import logging
import os
import shlex
import statistics
import time
from typing import Any

from tfadv import files, recipes
from tfadv.attacks.suites import build_suite
from tfadv.config import Config
from tfadv.distribute import Devices
from tfadv.evaluation.evaluator import Result
from tfadv.evaluation.report import write_report
from tfadv.models.keras_files import load_keras
from tfadv.modes import evaluate, finetune, pretrain
from tfadv.runs import RunDir
from tfadv.threat import ThreatModel
from tfadv.training.start import automatic_encoder

_SCORING_SETTINGS = (
    "split",
    "attacks",
    "attack_options",
    "max_examples",
    "transfer_from",
    "eot_draws",
)
_log = logging.getLogger(__name__)


def run(config: Config, devices: Devices, started: float) -> None:
    recipe = recipes.load_recipe(config.recipe)
    command = shlex.join(["tfadv", *config.flags()])
    config = recipes.with_defaults(config, recipe)
    build_suite(config.attacks, ThreatModel(config.norm), config.attack_options)  # fails early
    directory = RunDir(config.run_dir, devices.is_chief)
    settings = config.fixed_settings() | {"recipe": os.path.basename(config.recipe)}
    with directory.locked():
        # With no stage begun there is nothing to protect, and a mistyped flag can be mended.
        stored = directory.require_same(settings) if directory.holds_work() else None
        encoder = (stored or {}).get("automatic_encoder", automatic_encoder(config, devices.kind))
        long = stored.get("long", False) if stored else recipes.is_long(config, devices.kind)
        if stored is None:
            directory.require_unused()
            directory.write_config(
                {"settings": settings, "automatic_encoder": encoder, "long": long}
            )
        results: dict[str, list[Result]] = {name: [] for name in recipe.methods}
        for seed in range(config.seed, config.seed + config.seeds):
            seeded = dataclasses.replace(config, seed=seed)
            for name, method in recipe.methods.items():
                title = name + f", seed {seed}" * (config.seeds > 1)
                stages = recipes.stage_configs(method, seeded, encoder, long)
                results[name].append(_run_method(title, stages, method.squeeze, config, devices))
        if devices.is_chief:
            last = list(recipe.methods.values())[-1]
            _deliver(recipes.stage_configs(last, config, encoder, long)[-1], directory)
            _report(results, config, command)


def _run_method(
    title: str, stages: list[Config], squeeze: bool, config: Config, devices: Devices
) -> Result:
    for number, stage in enumerate(stages, 1):
        _log.info("%s: stage %d of %d, in %s", title, number, len(stages), stage.run_dir)
        (pretrain if stage.mode == "pretrain" else finetune).train(stage, devices, time.monotonic())
    choice = repr([squeeze, *(getattr(config, name) for name in _SCORING_SETTINGS)])
    folder = os.path.join(
        stages[-1].run_dir, f"report-{hashlib.sha256(choice.encode()).hexdigest()[:8]}"
    )
    scoring = dataclasses.replace(
        config,
        mode="evaluate",
        model=stages[-1].run_dir,
        output_dir=folder,
        squeeze=squeeze,
        bands="",
    )
    if files.gfile.exists(finished := os.path.join(folder, "result.json")):
        result = Result(**files.read_json(finished))
    else:
        result = dataclasses.replace(evaluate.evaluate(scoring, devices)[0], rows=[])
        if devices.is_chief:
            files.write_json(finished, dataclasses.asdict(result))
    trained = [load_keras(RunDir(stage.run_dir).finished_model() or "")[1] for stage in stages]
    seconds = sum(card.training["seconds"] for card in trained if card)
    extra = {"model": title, "run_dir": stages[-1].run_dir, "training_seconds": seconds}
    return dataclasses.replace(result, summary=result.summary | extra)


def _deliver(stage: Config, directory: RunDir) -> None:
    source = RunDir(stage.run_dir).finished_model() or ""
    files.write_bytes(directory.file(os.path.basename(source)), files.read_bytes(source))


def _report(results: dict[str, list[Result]], config: Config, command: str) -> None:
    methods = {name: _spread(runs) for name, runs in results.items()}
    # The delivered model comes first, so that the report's top-level figures are its own.
    ordered = [result for runs in reversed(results.values()) for result in runs]
    write_report(ordered, config.run_dir, command=command, methods=methods, seeds=config.seeds)
    width = max(map(len, methods))
    print(f"{'':<{width}}  {'clean':>14}  {'worst case':>14}")
    for name, figures in methods.items():
        cells = [
            f"{figures[f'{kind}_accuracy']:.1%}"
            + f" ± {figures[f'{kind}_deviation']:.1%}" * (config.seeds > 1)
            for kind in ("clean", "robust")
        ]
        print(f"{name:<{width}}  {cells[0]:>14}  {cells[1]:>14}")
    for result in ordered:
        for text in result.summary["warnings"]:
            print(f"Warning for {result.summary['model']}: {text}")
    print(f"\nReport: {os.path.join(config.run_dir, 'report.html')}\nModel: {config.run_dir}")


def _spread(runs: list[Result]) -> dict[str, Any]:
    figures = {}
    for kind in ("clean", "robust"):
        values = [result.summary[f"{kind}_accuracy"] for result in runs]
        figures[f"{kind}_accuracy"] = statistics.mean(values)
        figures[f"{kind}_deviation"] = statistics.stdev(values) if len(values) > 1 else 0.0
    return figures
