"""Signs that a robustness figure is too good to be true, each with its remedy."""

import dataclasses
import math

import numpy as np

from tfadv.attacks.base import Attack
from tfadv.attacks.hopskipjump import HopSkipJump
from tfadv.attacks.pgd import FGSM, PGD
from tfadv.attacks.square import Square
from tfadv.attacks.suites import Suite
from tfadv.evaluation.scoring import Scores
from tfadv.evaluation.subject import NO_ANSWER, Subject
from tfadv.metrics import is_nearly_one_class
from tfadv.seeds import Seeds
from tfadv.threat import ThreatModel

CURVE_MULTIPLES = (0.25, 0.5, 1.0, 2.0, 4.0)
_PROBE = PGD(steps=15)
_HUGE_CHANGE = 0.5
_BAD_GRADIENT_SHARE = 0.05

WARNINGS = {
    "no_derivative": (
        "The model cannot be differentiated, so only black-box attacks ran. They are weaker: read "
        "the figure as an upper bound, and try --transfer_from with a differentiable twin."
    ),
    "bad_gradients": (
        "Gradients are zero or not finite on {share:.0%} of the images, so gradient attacks "
        "overstate robustness. A full Square attack ran too. Remove any rounding or saturating "
        "step from the model and evaluate again."
    ),
    "activation": (
        "The model returns probabilities. The attacks used the logits beneath its final "
        "activation, so the figures hold."
    ),
    "probabilities": (
        "The model returns probabilities, and its logits could not be found, so the attacks used "
        "their logarithm. That fails where they round to 0 or 1. Save the model with logits."
    ),
    "random": (
        "The model is random. Attacks and the judge used its average over several draws (EOT). "
        "Raise --eot_draws, and check that the figure does not fall."
    ),
    "one_step": (
        "A one-step attack (FGSM) beats one of many steps (PGD), a sign of masked gradients. FGSM "
        "and a full Square attack ran too. Confirm with --attacks=autoattack and --transfer_from."
    ),
    "black_box": (
        "A black-box attack beats the white-box ones, a sign of masked gradients. A full Square "
        "attack ran, but the true figure may be lower still. Try --transfer_from, and train with "
        "more --attack_steps."
    ),
    "huge_budget": (
        "Accuracy does not fall to chance at a huge ε, where any working attack wins: it stays at "
        "{accuracy:.0%}. Gradients are misleading, so a full Square attack ran too. Try "
        "--transfer_from."
    ),
    "rising": (
        "Accuracy rises with ε, which no true robustness can do, so the attack is failing. A full "
        "Square attack ran too. Confirm with --attacks=autoattack."
    ),
    "one_class": (
        "The model predicts nearly one class, so its robust accuracy is only that class's share. "
        "Check --input_range, or train for longer or with a smaller ε."
    ),
    "not_finite": "The model's output is not finite on {count} clean images. They count as wrong.",
    "seen": (
        "{count} of the {total} scored images are among those that the model was trained or "
        "pre-trained on, so the figures are too high. Score images that it has never seen."
    ),
}
_MASKING = {"bad_gradients", "one_step", "black_box", "huge_budget", "rising"}

Warnings = dict[str, str]


def warning(name: str, **values: float) -> Warnings:
    return {name: WARNINGS[name].format(**values)}


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """`curve` says, for each budget, which images of the sample survive a short attack."""

    warnings: Warnings
    curve: dict[float, np.ndarray]


def diagnose(
    subject: Subject, x: np.ndarray, y: np.ndarray, threat: ThreatModel, seed: int
) -> Diagnosis:
    """Quick attacks on a sample, before the suite runs, so that it can be strengthened."""
    right = subject.judge.predict(x) == y
    rows = np.flatnonzero(right)

    def survivors(attack: Attack, epsilon: float) -> np.ndarray:
        standing, budget = right.copy(), threat.at(epsilon)
        if len(rows):
            found = attack.perturb(subject.victim, x[rows], y[rows], budget, Seeds.of(seed, rows))
            standing[rows] = ~subject.judge.verdict(x[rows], y[rows], found, budget).fell
        return standing

    warnings = _model_warnings(subject)
    black_box = Square(queries=100)
    huge = _HUGE_CHANGE * (1 if threat.norm == "linf" else math.sqrt(x[0].size))
    budgets = [
        m * threat.epsilon for m in CURVE_MULTIPLES if m <= 1 or m * threat.epsilon < 2 * huge
    ]
    probe = _PROBE if subject.differentiable else black_box
    curve = {0.0: right} | {epsilon: survivors(probe, epsilon) for epsilon in budgets if epsilon}
    if subject.differentiable and threat.epsilon:
        for name, rival in (("one_step", FGSM()), ("black_box", black_box)):
            if _beats(survivors(rival, threat.epsilon), curve[threat.epsilon]):
                warnings |= warning(name)
        steps = list(curve.values())
        if any(_beats(early, late) for i, early in enumerate(steps) for late in steps[i + 1 :]):
            warnings |= warning("rising")
        left, chance = survivors(_PROBE, huge).mean(), np.bincount(y).max() / len(y)
        if left > chance + 0.05:
            warnings |= warning("huge_budget", accuracy=left)
    return Diagnosis(warnings, curve)


def _model_warnings(subject: Subject) -> Warnings:
    found = warning(subject.model.output) if subject.model.output != "logits" else {}
    if subject.random:
        found |= warning("random")
    if not subject.differentiable:
        found |= warning("no_derivative")
    elif subject.bad_gradients > _BAD_GRADIENT_SHARE:
        found |= warning("bad_gradients", share=subject.bad_gradients)
    return found


def _beats(survivors: np.ndarray, other_survivors: np.ndarray) -> bool:
    """True if the first attack leaves clearly fewer images standing than the second."""
    return int(other_survivors.sum()) - int(survivors.sum()) >= max(2, 0.02 * len(survivors))


def strengthen(suite: Suite, warnings: Warnings) -> Suite:
    if "no_derivative" in warnings:
        kept = {name: t for name, t in suite.trials.items() if not t.attack.needs_gradients}
        if kept != suite.trials:
            suite = Suite("black-box", kept, suite.threat)
            suite = suite if "hopskipjump" in kept else suite.plus("hopskipjump", HopSkipJump(16))
    elif not warnings.keys() & _MASKING:
        return suite
    if "one_step" in warnings and "fgsm" not in suite.trials:
        suite = suite.plus("fgsm", FGSM())
    present = suite.trials.get("square")
    if present is None:
        return suite.plus("square", Square())
    full = isinstance(present.attack, Square) and present.attack.queries >= Square().queries
    return suite if full else suite.plus("square_full", Square())


def review(suite: Suite, scores: Scores, labels: np.ndarray) -> Warnings:
    """What only shows in the full results."""
    found: Warnings = {}
    if is_nearly_one_class(scores.clean, labels):
        found |= warning("one_class")
    if count := int((scores.clean == NO_ANSWER).sum()):
        found |= warning("not_finite", count=count)
    trials = list(suite.trials.values())
    for column, trial in enumerate(trials):
        iterated = [
            other
            for other, rival in enumerate(trials)
            if rival.threat == trial.threat
            and rival.attack.needs_gradients
            and not (isinstance(rival.attack, FGSM) or rival.attack.minimum_norm)
        ]
        left = np.asarray(scores.survives[:, iterated].all(1))
        if iterated and column not in iterated and _beats(scores.survives[:, column], left):
            found |= warning("one_step" if isinstance(trial.attack, FGSM) else "black_box")
    return found
