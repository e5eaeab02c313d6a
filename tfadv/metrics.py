"""Accuracy figures that training and evaluation share."""

import math

import numpy as np

_Z_95 = 1.959964
_RIDGE = 0.003


def class_accuracies(right: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    return {int(label): float(right[labels == label].mean()) for label in np.unique(labels)}


def balanced_accuracy(right: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(list(class_accuracies(right, labels).values())))


def is_nearly_one_class(predictions: np.ndarray, labels: np.ndarray) -> bool:
    """True if one class is the answer for 90% of the images, with every class weighted equally."""
    if len(np.unique(labels)) < 2:
        return False
    return any(balanced_accuracy(predictions == c, labels) >= 0.9 for c in np.unique(predictions))


def wilson_interval(successes: int, count: int) -> tuple[float, float]:
    """The 95% confidence interval of a proportion."""
    square = _Z_95**2
    centre = (successes + square / 2) / (count + square)
    reach = _Z_95 * math.sqrt(successes * (count - successes) / count + square / 4)
    return max(0.0, centre - reach / (count + square)), min(1.0, centre + reach / (count + square))


def fit_linear_probe(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Kernel and bias of a class-balanced ridge classifier on standardised features."""
    mean, deviation = features.mean(0), features.std(0) + 1e-6
    x = np.c_[(features - mean) / deviation, np.ones(len(features))]
    counts = np.bincount(labels)
    weighted = x.T / (counts[labels] * np.count_nonzero(counts))
    gram = weighted @ x + _RIDGE * np.eye(len(weighted))
    weights = np.linalg.solve(gram, weighted @ np.eye(len(counts))[labels])
    kernel = weights[:-1] / deviation[:, None]
    return kernel, weights[-1] - mean @ kernel
