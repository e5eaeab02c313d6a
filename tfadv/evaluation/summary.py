"""Turns scores into the contents of report.json and of the CSV with a row per image."""

from collections import Counter
from typing import Any

import numpy as np

from tfadv.attacks.suites import Suite, Trial
from tfadv.data.pixels import PixelSpec
from tfadv.evaluation.scoring import STANDING, Scores, TestImages
from tfadv.evaluation.subject import NO_ANSWER
from tfadv.metrics import balanced_accuracy, class_accuracies, wilson_interval
from tfadv.threat import ThreatModel


def _budget(threat: ThreatModel, spec: PixelSpec) -> dict[str, Any]:
    in_sensor_units = spec.sensor_span and threat.epsilon * spec.sensor_span
    return {"norm": threat.norm, "epsilon": threat.epsilon, "sensor_epsilon": in_sensor_units}


def class_name(names: list[str], number: int) -> str:
    return "(no answer)" if number == NO_ANSWER else names[number]


def summarize(
    suite: Suite, scores: Scores, labels: np.ndarray, names: list[str], spec: PixelSpec
) -> dict[str, Any]:
    right = scores.clean == labels
    summary: dict[str, Any] = {"n": len(labels), "suite": suite.name, **_budget(suite.threat, spec)}
    per_class: dict[str, dict[str, Any]] = {
        names[label]: {"n": count} for label, count in sorted(Counter(labels.tolist()).items())
    }
    for kind, hits in (("clean", right), ("robust", scores.robust)):
        by_class = class_accuracies(hits, labels)
        summary |= {
            f"{kind}_accuracy": float(hits.mean()),
            f"{kind}_interval": wilson_interval(int(hits.sum()), len(hits)),
            f"balanced_{kind}_accuracy": balanced_accuracy(hits, labels),
            f"worst_class_{kind}_accuracy": min(by_class.values()),
        }
        for label, accuracy in by_class.items():
            per_class[names[label]][f"{kind}_accuracy"] = accuracy
    broken = scores.broken_by != STANDING
    turns = Counter(zip(labels[broken].tolist(), scores.attacked[broken].tolist(), strict=True))
    for (label, became), count in turns.most_common():
        per_class[names[label]].setdefault("turns_into", {})[class_name(names, became)] = count
    attacks = {
        name: _attack_summary(trial, scores, column, right, spec)
        for column, (name, trial) in enumerate(suite.trials.items())
    }
    return summary | {"attacks": attacks, "classes": per_class}


def _attack_summary(
    trial: Trial, scores: Scores, column: int, right: np.ndarray, spec: PixelSpec
) -> dict[str, Any]:
    summary = {
        "accuracy": float(scores.survives[:, column].mean()),
        "seconds": float(scores.seconds[column]),
        "cumulative": trial.cumulative,
        "options": trial.attack.options(),
        **_budget(trial.threat, spec),
    }
    if _reports_distances(trial):
        distances = scores.distances[:, column]
        median = float(np.median(distances[right])) if right.any() else np.inf
        found = distances[np.isfinite(distances)]
        budgets: Any = np.unique(np.quantile(found, np.linspace(0, 1, 21))) if len(found) else []
        summary["median_distance"] = median if np.isfinite(median) else None
        summary["curve"] = [[float(b), float((distances > b).mean())] for b in budgets]
    return summary


def _reports_distances(trial: Trial) -> bool:
    return trial.attack.minimum_norm and not trial.cumulative


def budget_curve(
    survivors: dict[float, np.ndarray], robust: np.ndarray, epsilon: float
) -> list[list[float]]:
    """An image that falls at one budget has fallen at all larger ones, to whichever attack."""
    points, standing = [], np.ones(len(robust), bool)
    for budget in sorted(survivors):
        standing = standing & survivors[budget] & (robust | (budget < epsilon))
        points.append([budget, float(standing.mean())])
    return points


def image_rows(
    suite: Suite, scores: Scores, images: TestImages, names: list[str]
) -> list[dict[str, Any]]:
    attacks = list(suite.trials)
    measured = [i for i, trial in enumerate(suite.trials.values()) if _reports_distances(trial)]
    return [
        {
            "path": path,
            "label": names[images.labels[row]],
            "prediction": class_name(names, scores.clean[row]),
            "robust": int(robust),
            "broken_by": ""
            if scores.broken_by[row] == STANDING
            else attacks[scores.broken_by[row]],
            "attacked_prediction": class_name(names, scores.attacked[row]),
            **{f"{attacks[i]}_distance": f"{scores.distances[row, i]:.6g}" for i in measured},
        }
        for row, (path, robust) in enumerate(zip(images.paths, scores.robust, strict=True))
    ]
