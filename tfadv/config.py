"""Every setting, with its default, its help text and its checks. Imports no TensorFlow."""

import dataclasses
import math
import os
import zlib
from fractions import Fraction
from typing import Any

from tfadv.errors import UserError, require_choice

DEFAULT_EPSILON = 8 / 255
NORMS = ("linf", "l2")
TRAINING_MODES = ("pretrain", "finetune", "experiment")
MODES = (*TRAINING_MODES, "evaluate", "predict", "export", "inspect", "map")
LENGTHS = ("epochs", "steps", "minutes")
_REQUIRED = {
    "evaluate": ("model",),
    "predict": ("model", "inputs"),
    "export": ("model", "output_dir"),
    "map": ("model", "inputs", "output_dir"),
}


def _setting(section: str, default: Any, text: str, **rules: Any) -> Any:
    """`rules`: `choices`, `least`, `most`, `positive`, and whether it `may_change` on resume."""
    return dataclasses.field(default=default, metadata={"section": section, "help": text, **rules})


@dataclasses.dataclass(frozen=True)
class Config:
    """One command. Each field is also a flag of the same name."""

    mode: str = _setting("General", "", "What to do.", choices=MODES)
    run_dir: str = _setting(
        "General", "", "Where training writes and resumes. Default: runs/MODE.", may_change=True
    )
    model: str = _setting(
        "General",
        "",
        "A run directory, a .keras file or a SavedModel. evaluate compares a comma list.",
        may_change=True,
    )
    inputs: str = _setting(
        "General", "", "A file, or a folder searched to any depth.", may_change=True
    )
    output_dir: str = _setting(
        "General",
        "",
        "Where results go. Default for evaluate and inspect: a folder under runs/MODE.",
        may_change=True,
    )
    seed: int = _setting("General", 0, "Seeds everything but the split.", least=0, most=2**31 - 1)

    dataset: str = _setting(
        "Data", "demo", "demo (synthetic), a folder, a CSV or tfds:NAME.", may_change=True
    )
    split_counts: str = _setting(
        "Data", "", "Labelled/unlabelled/test images per class, such as 200/400/100."
    )
    image_size: int | None = _setting(
        "Data", None, "Side of the input. Default: the images' own, up to 224.", least=4, most=4096
    )
    bands: str = _setting("Data", "", "Bands to use, in order, by name or number from 1: 4,3,2.")
    value_range: str = _setting(
        "Data",
        "",
        "Sensor values that become 0 and 1: LOW,HIGH, one LOW:HIGH a band, or per_band. "
        "Default: one range fitted on the training images.",
    )
    sensor: str = _setting(
        "Data", "auto", "Chooses the augmentation.", choices=("auto", "optical", "radar")
    )

    norm: str = _setting("Threat", "linf", "How a change is measured.", choices=NORMS)
    epsilon: str = _setting(
        "Threat", "", "The budget on pixels in [0, 1]: 8/255 (default for linf) or 0.031."
    )
    sensor_epsilon: float | None = _setting(
        "Threat", None, "The budget in the sensor's own units, instead of --epsilon.", least=0
    )

    encoder: str = _setting(
        "Training",
        "auto",
        "sym_small, sym_medium, sym_large, tiny, small, medium, large, resnet18, resnet34, "
        "resnet50, resnet101 or a .keras file. "
        "auto follows --init_from, or else the hardware and the training length.",
    )
    init_from: str = _setting(
        "Training", "", "A run directory, a safetensors file or hf://timm/resnet18.a1_in1k."
    )
    objective: str = _setting(
        "Training", "pgd", "What finetune minimises: standard, fgsm, mixed, pgd or trades."
    )
    teacher: str = _setting(
        "Training", "", "A classifier that labels the unlabelled images for finetune."
    )
    linear_probe: bool = _setting("Training", False, "Keep the encoder fixed in finetune.")
    epochs: float | None = _setting(
        "Training", None, "Length in passes over the images. Default: 30.", positive=True
    )
    steps: int | None = _setting("Training", None, "Length in steps.", least=1)
    minutes: float | None = _setting(
        "Training", None, "Length in wall time, summed over resumes.", positive=True
    )
    batch_size: int = _setting("Training", 64, "Images a step, over all devices.", least=2)
    attack_steps: int = _setting("Training", 2, "Steps of the training attack.", least=1)
    optimizer: str = _setting(
        "Training",
        "auto",
        "auto is adam for pretrain and for outside weights, and otherwise muon.",
        choices=("auto", "adam", "sgd", "muon"),
    )
    learning_rate: float | None = _setting(
        "Training", None, "Peak rate. The default suits the optimizer.", positive=True
    )
    weight_decay: float | None = _setting(
        "Training",
        None,
        "Decoupled decay of kernels. The default suits the optimizer and the number of images.",
        least=0,
    )
    trades_beta: float = _setting("Training", 6.0, "Weight of the TRADES robust term.", least=0)
    clean_weight: float = _setting(
        "Training",
        0.0,
        "Share of the pgd loss taken on clean images. More buys clean accuracy with robust.",
        least=0,
        most=1,
    )
    overshoot: float = _setting(
        "Training",
        0.0,
        "For pgd on few images: how much longer to make a change that an image withstands.",
        least=0,
    )
    shift_logits: bool = _setting(
        "Training",
        False,
        "End adversarial finetune by shifting the logits towards the least robust classes.",
    )
    target_decay: float = _setting(
        "Training", 0.99, "BYOL's moving-average rate τ.", least=0, most=1
    )
    stage_weight: float = _setting(
        "Training", 0.0, "Weight of BYOL's extra cosine terms, one per ResNet stage.", least=0
    )
    checkpoint_every: int | None = _setting(
        "Training",
        None,
        "Steps between checkpoints. Default: every 30 s.",
        least=1,
        may_change=True,
    )
    recipe: str = _setting(
        "Training",
        "robust",
        "For experiment: robust, compare, paper_ucmerced, paper_resisc45 or a recipe file.",
        may_change=True,
    )
    seeds: int = _setting(
        "Training", 1, "How many times experiment repeats each method.", least=1, may_change=True
    )

    split: str = _setting(
        "Evaluation", "test", "What to score.", choices=("train", "val", "test"), may_change=True
    )
    attacks: str = _setting(
        "Evaluation",
        "fast",
        "fast, autoattack, paper, or a comma list of fgsm, pgd, cw, deepfool, square, "
        "hopskipjump, apgd_ce, apgd_t and fab.",
        may_change=True,
    )
    attack_options: str = _setting(
        "Evaluation", "", "Overrides, such as pgd.steps=100,square.queries=1000.", may_change=True
    )
    max_examples: int | None = _setting(
        "Evaluation", None, "Score a seeded, stratified sample.", least=1, may_change=True
    )
    transfer_from: str = _setting(
        "Evaluation", "", "A second model, whose adversarial images are tried too.", may_change=True
    )
    eot_draws: int = _setting(
        "Evaluation", 8, "Draws that a random model is averaged over.", least=1, may_change=True
    )
    squeeze: bool = _setting(
        "Evaluation", False, "Put feature squeezing in front of the model.", may_change=True
    )
    save_examples: bool = _setting(
        "Evaluation", False, "Keep the adversarial images, losslessly.", may_change=True
    )
    input_range: str = _setting(
        "Outside models", "", "What a model that tfadv did not write takes: 0,1 or 0,255."
    )
    class_names: str = _setting(
        "Outside models", "", "Its classes in order. Default: the folders, sorted.", may_change=True
    )

    strategy: str = _setting(
        "Hardware",
        "auto",
        "How work is spread over devices.",
        choices=("auto", "one_device", "mirrored", "multi_worker", "tpu"),
        may_change=True,
    )
    tpu: str = _setting("Hardware", "", "The TPU's name, or local on a TPU VM.", may_change=True)
    precision: str = _setting(
        "Hardware",
        "auto",
        "Arithmetic in training. Weights and evaluation are always float32.",
        choices=("auto", "float32", "bfloat16", "float16"),
        may_change=True,
    )
    recompute: bool = _setting(
        "Hardware", False, "Trade time for memory by recomputing activations.", may_change=True
    )

    # The flags that were typed, even at their default values: they outrank a recipe's.
    given: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if not self.mode:
            raise UserError(f"Give --mode, one of: {', '.join(MODES)}. See --help.")
        for field in SETTINGS:
            _check(field.name, getattr(self, field.name), field.metadata)
        for name in _REQUIRED.get(self.mode, ()):
            if not getattr(self, name):
                raise UserError(f"--mode={self.mode} needs --{name}.")
        if len(given := [name for name in LENGTHS if getattr(self, name) is not None]) > 1:
            raise UserError(f"Give one training length, not --{' and --'.join(given)}.")
        if self.epsilon and self.sensor_epsilon is not None:
            raise UserError("Give --epsilon or --sensor_epsilon, not both.")
        if self.sensor_epsilon is None and self.mode in (*TRAINING_MODES, "evaluate"):
            parse_epsilon(self.epsilon, self.norm)
        if self.input_range and self.input_maximum is None:
            raise UserError(f"--input_range must be 0,1 or 0,255, not '{self.input_range}'.")

    @property
    def input_maximum(self) -> float | None:
        return {"0,1": 1.0, "0,255": 255.0}.get(self.input_range.replace(" ", ""))

    def fixed_settings(self) -> dict[str, Any]:
        """What must stay the same for a run to resume."""
        settings = {
            field.name: getattr(self, field.name)
            for field in SETTINGS
            if not field.metadata.get("may_change")
        }
        if self.sensor_epsilon is None:
            settings["epsilon"] = parse_epsilon(self.epsilon, self.norm)
        return settings

    @property
    def results_dir(self) -> str:
        """By default a folder that depends on the command, so that no other result is replaced."""
        command = " ".join(self.flags()).encode(errors="replace")
        return self.output_dir or os.path.join("runs", self.mode, f"{zlib.crc32(command):08x}")

    def typed_settings(self) -> dict[str, Any]:
        return {
            field.name: getattr(self, field.name)
            for field in SETTINGS
            if field.name in self.given or getattr(self, field.name) != field.default
        }

    def flags(self) -> list[str]:
        """The command-line arguments that give this configuration."""
        return [f"--{name}={value}" for name, value in self.typed_settings().items()]


SETTINGS = [field for field in dataclasses.fields(Config) if field.metadata]


def _check(name: str, value: Any, rules: Any) -> None:
    if value is None:
        return
    if "choices" in rules:
        require_choice(f"--{name}", value, rules["choices"])
    if isinstance(value, float) and not math.isfinite(value):
        raise UserError(f"--{name} must be a finite number, not {value}.")
    if rules.get("positive") and value <= 0:
        raise UserError(f"--{name} must be above 0, not {value}.")
    if "least" in rules and value < rules["least"]:
        raise UserError(f"--{name} must be at least {rules['least']}, not {value}.")
    if "most" in rules and value > rules["most"]:
        raise UserError(f"--{name} must be at most {rules['most']}, not {value}.")


def parse_epsilon(text: str | float, norm: str = "linf") -> float:
    if text == "":
        if norm == "l2":
            raise UserError("--norm=l2 has no default budget. Give one, such as --epsilon=0.5.")
        return DEFAULT_EPSILON
    numerator, slash, denominator = str(text).partition("/")
    try:
        value = float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    if not 0 <= value < math.inf:
        raise UserError(f"--epsilon must be a number from 0 up, like 8/255 or 0.031, not '{text}'.")
    if norm == "linf" and value >= 1:
        raise UserError(
            f"--epsilon={text} would allow any image, since pixels are in [0, 1]: "
            f"did you mean {value:g}/255?"
        )
    return value


def format_epsilon(value: float) -> str:
    levels = Fraction(value * 255).limit_denominator(8)
    if value and abs(levels - value * 255) < 1e-4 and levels < 50:
        return f"{float(levels):g}/255"
    return f"{value:.3g}"


def comma_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]
