"""`--mode=evaluate`: attacks one classifier or several, and writes a report."""

import contextlib
import dataclasses
import hashlib
import logging
import os
import shlex

import numpy as np
import tensorflow as tf

from tfadv import __version__, files
from tfadv.attacks.pgd import Transfer
from tfadv.attacks.suites import build_suite
from tfadv.attacks.victim import Victim
from tfadv.config import Config, comma_list
from tfadv.data.catalog import Catalog, label_numbers, open_catalog
from tfadv.data.examples import Example, stratified_sample
from tfadv.data.store import ImageStore
from tfadv.distribute import Devices
from tfadv.errors import UserError
from tfadv.evaluation import checks, probe
from tfadv.evaluation.evaluator import Evaluator, Result
from tfadv.evaluation.report import terminal_table, write_report
from tfadv.evaluation.scoring import Storage, TestImages
from tfadv.models.loading import LoadedModel, load_model
from tfadv.runs import RunDir
from tfadv.threat import threat_from

_PROGRESS = ".progress"
_log = logging.getLogger(__name__)


def run(config: Config, devices: Devices, started: float) -> None:
    results = evaluate(config, devices)
    if devices.is_chief:
        print("\n\n".join(terminal_table(result.summary) for result in results))
        print(f"\nReport: {os.path.join(config.results_dir, 'report.html')}")


def evaluate(config: Config, devices: Devices) -> list[Result]:
    sources = [config.model] if files.gfile.exists(config.model) else comma_list(config.model)
    catalog = _open_as_trained(config, RunDir(sources[0]))
    if not (labelled := catalog.labelled(config.split) or catalog.unsplit):
        raise _empty_split(config, catalog)
    names = catalog.class_names()
    models = [_load(source, config, devices, labelled[0], names) for source in sources]
    if len({model.card.spec.sensor_span for model in models}) > 1 and config.sensor_epsilon is None:
        raise UserError(
            "The models scale pixels differently, so one --epsilon is not one physical budget. "
            "Compare them with --sensor_epsilon."
        )
    split, examples = _examples_to_score(config, catalog, models)
    with RunDir(config.results_dir, devices.is_chief).locked():
        results = [
            _evaluate_one(model, examples, config, catalog, devices, f"-{i}" * (len(models) > 1))
            for i, model in enumerate(models, 1)
        ]
        if devices.is_chief:
            command = shlex.join(["tfadv", *config.flags()])
            context = {"dataset": catalog.name, "split": split, "command": command}
            write_report(results, config.results_dir, **context)
            files.gfile.rmtree(os.path.join(config.results_dir, _PROGRESS))
    return results


def _open_as_trained(config: Config, run: RunDir) -> Catalog:
    """A run that was split by a protocol is scored on that protocol's test images."""
    stored = run.read_config() if run.finished_model() and not config.split_counts else None
    if stored and stored["settings"]["split_counts"]:
        with contextlib.suppress(UserError):  # other data, which the protocol does not fit
            return open_catalog(config.dataset, stored["settings"]["split_counts"])
    return open_catalog(config.dataset, config.split_counts)


def _empty_split(config: Config, catalog: Catalog) -> UserError:
    return UserError(
        f"The {config.split} split of {catalog.name} is empty: it has no labelled images."
    )


def _load(
    source: str, config: Config, devices: Devices, example: Example, names: list[str]
) -> LoadedModel:
    with devices.strategy.scope():
        return load_model(
            source, config, example, names, "replicas" if devices.replicas > 1 else "batches"
        )


def _examples_to_score(
    config: Config, catalog: Catalog, models: list[LoadedModel]
) -> tuple[str, list[Example]]:
    split, examples = config.split, catalog.labelled(config.split)
    classifiers = all(model.card.class_names for model in models)
    if catalog.unsplit and split == "test" and classifiers:
        learned = frozenset().union(*(model.card.learned for model in models))
        # Training images come first, so that a model that did learn from them is found at once.
        candidates = catalog["train"] + catalog.unsplit
        if not (learned and any(example.read().digest in learned for example in candidates)):
            split, examples = "labelled", catalog.unsplit
            _log.info("No model is recorded as having seen these images, so all of them count.")
    if not examples:
        raise _empty_split(config, catalog)
    return split, stratified_sample(examples, config.max_examples, config.seed)


def _evaluate_one(
    model: LoadedModel,
    examples: list[Example],
    config: Config,
    catalog: Catalog,
    devices: Devices,
    suffix: str,
) -> Result:
    encoder = None if model.card.class_names else model
    if encoder:
        model = probe.with_linear_probe(encoder, catalog, devices)
    labels = np.array(label_numbers(examples, model.class_names), np.int32)
    spec, digests, gaps = model.card.spec, [], False
    for example in examples:  # a broken or unfit file is named before any attack starts
        raster = example.read()
        spec.check_values(raster, spec.take_bands(raster))
        digests.append(raster.digest)
        gaps |= raster.missing is not None
    store = ImageStore(examples, dataclasses.replace(spec, nodata=spec.nodata or gaps))
    threat = threat_from(config, spec.sensor_span, store.spec.nodata)
    budget_given = bool(config.epsilon) or config.sensor_epsilon is not None
    suite = build_suite(config.attacks, threat, config.attack_options, budget_given)
    if config.transfer_from:
        source = _load(config.transfer_from, config, devices, examples[0], model.class_names)
        cumulative = any(trial.cumulative for trial in suite.trials.values())
        suite = suite.plus("transfer", _transfer(source, model, devices), cumulative)

    folder = config.results_dir
    key = repr((__version__, config.flags(), model.fingerprint, digests, labels.tolist()))
    storage = Storage(
        os.path.join(folder, _PROGRESS, hashlib.sha256(key.encode()).hexdigest()[:16]),
        os.path.join(folder, f"adversarial{suffix}") if config.save_examples else None,
        devices.is_chief,
    )
    images = TestImages(store.images, labels, [example.path for example in examples])
    evaluator = Evaluator(suite, devices, config.seed, config.squeeze, config.eot_draws)
    result = evaluator.evaluate(model, images, storage, encoder)
    if seen := sum(digest in model.card.learned for digest in digests):
        result.summary["warnings"] += checks.warning("seen", count=seen, total=len(labels)).values()
        result.summary["failed_checks"].append("seen")
    result.summary["notes"] = [probe.NOTE] * bool(encoder) + [
        "tfadv did not train this model, so it cannot tell whether the model has seen these images."
    ] * (not model.card.learned)
    return result


def _transfer(source: LoadedModel, model: LoadedModel, devices: Devices) -> Transfer:
    theirs, ours = source.card.spec, model.card.spec
    if (theirs.bands, theirs.low, theirs.high) != (ours.bands, ours.low, ours.high) or not (
        set(model.class_names) <= set(source.class_names)
    ):
        raise UserError("--transfer_from needs a model with the same bands, scaling and classes.")
    order = [source.class_names.index(name) for name in model.class_names]

    def logits(images: tf.Tensor) -> tf.Tensor:
        fitted = images if theirs.shape == ours.shape else theirs.resize(images)
        return tf.gather(source.fast(fitted), order, axis=1)

    return Transfer(Victim(logits, devices))
