"""A recipe names methods, the stages of each, and what every stage starts from."""

import dataclasses
import os
import pathlib
import tomllib
import zlib
from typing import Any

from tfadv import files
from tfadv.config import LENGTHS, Config
from tfadv.errors import UserError, require_choice
from tfadv.flagfiles import parse_settings
from tfadv.runs import RunDir

_PACKAGE = pathlib.Path(__file__).parent
# An installed copy carries flags/ inside the package, and a checkout has it alongside.
FLAGS_DIR = next(
    folder for folder in (_PACKAGE / "flags", _PACKAGE.parent / "flags") if folder.exists()
)
_OWN_TO_A_STAGE = (
    "mode",
    "run_dir",
    "objective",
    "teacher",
    "init_from",
    "recipe",
    "seeds",
    *LENGTHS,
)
_LONG_MINUTES = 30
_LONG_STEPS = 6000  # about as many as two cores take in that time


@dataclasses.dataclass(frozen=True)
class RecipeStage:
    """`previous` is the flag that gets the stage before: `init_from` or `teacher`.

    `if_long` is a second flagfile, which a long experiment reads after the first.
    """

    flagfile: str
    share: float = 1.0
    previous: str = "init_from"
    if_long: str = ""


@dataclasses.dataclass(frozen=True)
class Method:
    stages: list[RecipeStage]
    squeeze: bool = False


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The last method's model is the experiment's own. `defaults` are flags for every stage."""

    methods: dict[str, Method]
    defaults: dict[str, Any]


def load_recipe(name: str) -> Recipe:
    built_in = {path.stem: str(path) for path in sorted(FLAGS_DIR.glob("recipes/*.toml"))}
    if not name.endswith(".toml"):
        require_choice("recipe", name, built_in)
    path = built_in.get(name, name)
    try:
        content = tomllib.loads(files.read_bytes(path).decode("utf-8-sig"))
        methods = {
            title: Method(**method | {"stages": [_stage(path, **s) for s in method["stages"]]})
            for title, method in content["methods"].items()
        }
        defaults = parse_settings(content.get("flags", []))
    except (
        tomllib.TOMLDecodeError,
        UnicodeDecodeError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        raise UserError(f"{path} is not a recipe: {error!r}") from error
    for title, method in methods.items():
        shares = [stage.share for stage in method.stages]
        if not shares or min(shares) <= 0 or sum(shares) > 1 + 1e-9:
            raise UserError(
                f"{path}: the shares of '{title}' must be above 0 and sum to 1 at most."
            )
    if not methods:
        raise UserError(f"{path} has no methods.")
    return Recipe(methods, defaults)


def _stage(recipe_path: str, flagfile: str, if_long: str = "", **options: Any) -> RecipeStage:
    def find(name: str) -> str:
        beside = os.path.join(os.path.dirname(recipe_path), name)
        return beside if os.path.exists(beside) else str(FLAGS_DIR / name)

    stage = RecipeStage(find(flagfile), if_long=if_long and find(if_long), **options)
    require_choice("'previous'", stage.previous, ("init_from", "teacher"))
    return dataclasses.replace(stage, share=float(stage.share))


def with_defaults(config: Config, recipe: Recipe) -> Config:
    """The user's flags, and the recipe's where the user gave none."""
    typed = set(config.typed_settings())
    for alternatives in (set(LENGTHS), {"epsilon", "sensor_epsilon"}):
        typed |= alternatives if typed & alternatives else set()
    if config.init_from:
        typed.add("encoder")
    return dataclasses.replace(
        config, **{k: v for k, v in recipe.defaults.items() if k not in typed}
    )


def is_long(config: Config, device_kind: str) -> bool:
    """An accelerator takes a long run's steps in a few minutes."""
    return (
        device_kind != "CPU"
        or (config.minutes or 0) >= _LONG_MINUTES
        or (config.steps or 0) >= _LONG_STEPS
    )


def stage_configs(
    method: Method, config: Config, automatic_encoder: str, long: bool
) -> list[Config]:
    """Stages with the same settings and history get the same directory, and so run once."""
    shared = {k: v for k, v in config.typed_settings().items() if k not in _OWN_TO_A_STAGE}
    chain: list[Config] = []
    history = ""
    for stage in method.stages:
        paths = [stage.flagfile, stage.if_long] if long and stage.if_long else [stage.flagfile]
        settings = parse_settings([f"--flagfile={path}" for path in paths]) | shared
        require_choice(
            f"--mode in {stage.flagfile}", settings.get("mode", ""), ("pretrain", "finetune")
        )
        if length := _length(config, stage.share):
            settings = {k: v for k, v in settings.items() if k not in LENGTHS} | length
        if chain:
            settings[stage.previous] = chain[-1].run_dir
        elif config.init_from:
            settings["init_from"] = config.init_from
        if not settings.get("init_from") and settings.get("encoder", "auto") == "auto":
            settings["encoder"] = automatic_encoder
        name = "+".join(pathlib.Path(path).stem for path in paths)
        history += f" {name} {stage.previous} {length}"
        folder = f"{name}-seed{config.seed}-{zlib.crc32(history.encode()):08x}"
        chain.append(
            Config(**settings, run_dir=os.path.join(RunDir(config.run_dir).stages, folder))
        )
    return chain


def _length(config: Config, share: float) -> dict[str, float]:
    if config.steps:
        return {"steps": max(1, round(config.steps * share))}
    return {name: value * share for name in LENGTHS if (value := getattr(config, name))}
