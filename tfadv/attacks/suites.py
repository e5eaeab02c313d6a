"""Attack names and presets. A new attack is a file of its own and a line in `ATTACKS`."""

import dataclasses
import math
from typing import Any

from tfadv.attacks.apgd import APGDCrossEntropy, APGDTargeted
from tfadv.attacks.base import Attack
from tfadv.attacks.carlini_wagner import CarliniWagner
from tfadv.attacks.cascade import SquareCascade, TargetedCascade
from tfadv.attacks.deepfool import DeepFool
from tfadv.attacks.fab import FAB
from tfadv.attacks.hopskipjump import HopSkipJump
from tfadv.attacks.pgd import FGSM, PGD
from tfadv.attacks.square import Square
from tfadv.config import comma_list
from tfadv.errors import UserError, require_choice
from tfadv.threat import ThreatModel

ATTACKS: dict[str, Attack] = {
    "fgsm": FGSM(),
    "pgd": PGD(),
    "cw": CarliniWagner(),
    "deepfool": DeepFool(),
    "square": Square(),
    "hopskipjump": HopSkipJump(),
    "apgd_ce": APGDCrossEntropy(),
    "apgd_t": APGDTargeted(),
    "fab": FAB(),
}
_CASCADES: dict[str, dict[str, Attack]] = {
    "fast": {
        "pgd": PGD(steps=10),
        "targeted": TargetedCascade(),
        "apgd_ce": APGDCrossEntropy(),  # finds optima that no single target leads to
        "square": SquareCascade(),
    },
    "autoattack": {
        "apgd_ce": APGDCrossEntropy(),
        "apgd_t": APGDTargeted(),
        "fab": FAB(stop_in_budget=True),
        "square": Square(fit_schedule=False),
    },
}
_PAPER_BUDGET = 0.3
_PAPER: dict[str, tuple[Attack, str]] = {
    "fgsm": (FGSM(), "linf"),
    "pgd": (PGD(steps=100), "linf"),
    "cw": (CarliniWagner(steps=100, rate=0.01), "l2"),
    "deepfool": (DeepFool(steps=100, overshoot=1e-6), "l2"),
    "square": (Square(queries=100), "linf"),
    "hopskipjump": (HopSkipJump(steps=100), "l2"),
}


@dataclasses.dataclass(frozen=True)
class Trial:
    """A `cumulative` trial gets only the images that the earlier ones left standing."""

    attack: Attack
    threat: ThreatModel
    cumulative: bool = False


@dataclasses.dataclass(frozen=True)
class Suite:
    name: str
    trials: dict[str, Trial]
    threat: ThreatModel

    def plus(self, name: str, attack: Attack, cumulative: bool = True) -> "Suite":
        trial = Trial(attack, self.threat, cumulative)
        return dataclasses.replace(self, trials=self.trials | {name: trial})


def build_suite(
    attacks: str, threat: ThreatModel, options: str = "", budget_given: bool = True
) -> Suite:
    """`paper` keeps its own budgets, except in the norm of a `threat` that the user gave."""
    if attacks == "paper":
        if not budget_given:
            threat = threat.at(_PAPER_BUDGET)
        trials = {
            name: Trial(
                attack,
                threat
                if norm == threat.norm
                else ThreatModel(norm, _PAPER_BUDGET, threat.keep_nodata),
            )
            for name, (attack, norm) in _PAPER.items()
        }
    else:
        chosen = _CASCADES.get(attacks) or {
            name: _attack_named(name) for name in comma_list(attacks) or [attacks]
        }
        trials = {name: Trial(each, threat, attacks in _CASCADES) for name, each in chosen.items()}
    standard = dict(trials)
    for option in comma_list(options):
        _override(trials, option)
    for name, trial in trials.items():
        if trial.threat.norm not in trial.attack.norms:
            norm = trial.attack.norms[0]
            raise UserError(
                f"The attack {name} has no {trial.threat.norm} form. Use --norm={norm}."
            )
    title = attacks if trials == standard else f"custom ({', '.join(trials)})"
    return Suite(title, trials, threat)


def _attack_named(name: str) -> Attack:
    if name in (*_CASCADES, "paper"):
        raise UserError(f"The preset '{name}' stands alone in --attacks, not in a list.")
    require_choice("attack", name, [*ATTACKS, *_CASCADES, "paper"])
    return ATTACKS[name]


def _override(trials: dict[str, Trial], option: str) -> None:
    setting, _, text = option.partition("=")
    name, _, field = setting.partition(".")
    require_choice("attack in --attack_options", name, trials)
    usual = trials[name].attack.options()
    require_choice(f"option of {name}", field, usual)
    try:
        value: Any = float(text) if isinstance(usual[field], float) else int(text)
    except ValueError:
        value = math.nan
    if not (0 < value < math.inf or (value == 0 and isinstance(usual[field], bool))):
        raise UserError(f"--attack_options: {setting} must be a number above 0, not '{text}'.")
    attack = dataclasses.replace(trials[name].attack, **{field: value})
    trials[name] = dataclasses.replace(trials[name], attack=attack)
