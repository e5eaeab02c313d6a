"""What a run starts from: an earlier run, outside weights, a user's encoder, or nothing."""

import dataclasses
from typing import Any

import keras

from tfadv.config import Config
from tfadv.data.catalog import Catalog
from tfadv.data.pixels import PixelSpec
from tfadv.data.survey import band_statistics, fit_pixel_spec
from tfadv.errors import UserError
from tfadv.models import timm
from tfadv.models.card import ModelCard
from tfadv.models.encoders import BandStatistics, adapt_encoder, at_size, build_encoder, encoder_of
from tfadv.models.keras_files import find_keras_file, load_keras
from tfadv.threat import threat_from
from tfadv.training.objectives import build_objective

# Minutes on a CPU from which each encoder is worth its cost.
_CPU_ENCODERS = ((90, "sym_large"), (5, "sym_medium"), (0, "sym_small"))


@dataclasses.dataclass(frozen=True)
class Start:
    """`head` is an earlier classifier's last layer, for the classes on its `card`."""

    encoder: keras.Model
    card: ModelCard
    head: keras.Layer | None = None
    outside_weights: bool = False


@dataclasses.dataclass(frozen=True)
class Choices:
    """What shapes a new encoder besides the settings. A run stores them, to resume alike."""

    automatic_encoder: str
    damps_faint_bands: bool

    @classmethod
    def of(cls, config: Config, device_kind: str, stored: dict[str, Any] | None) -> "Choices":
        if stored:
            return cls(stored["automatic_encoder"], stored.get("damps_faint_bands", False))
        attacked = config.mode == "pretrain" or bool(build_objective(config.objective).attack)
        return cls(automatic_encoder(config, device_kind), attacked and config.norm == "linf")


def automatic_encoder(config: Config, device_kind: str) -> str:
    if device_kind != "CPU":
        return "sym_large"
    return next(name for least, name in _CPU_ENCODERS if (config.minutes or 0) >= least)


def build_start(config: Config, catalog: Catalog, choices: Choices) -> Start:
    spec = fit_pixel_spec(catalog, config)
    own_file = config.encoder.endswith(".keras")
    if timm.is_timm_source(config.init_from):
        rgb = spec.is_picture and spec.bands == 3
        statistics = None if rgb else _statistics(config, catalog, spec, choices)
        encoder = build_encoder(config.encoder, spec.shape, config.init_from, statistics)
        return Start(encoder, ModelCard(spec), outside_weights=True)
    if config.init_from or own_file:
        return _from_file(config.init_from or config.encoder, config, spec)
    name = choices.automatic_encoder if config.encoder == "auto" else config.encoder
    encoder = build_encoder(
        name, spec.shape, statistics=_statistics(config, catalog, spec, choices)
    )
    return Start(encoder, ModelCard(spec))


def _statistics(
    config: Config, catalog: Catalog, spec: PixelSpec, choices: Choices
) -> BandStatistics:
    means, deviations = band_statistics(catalog, spec)
    if not choices.damps_faint_bands:
        return means, deviations
    # Divided by its own small spread, a faint band would hand the attacker the loudest input.
    reach = 2 * threat_from(config, spec.sensor_span, spec.nodata).epsilon
    return means, [max(deviation, reach) for deviation in deviations]


def _from_file(source: str, config: Config, fitted: PixelSpec) -> Start:
    if (path := find_keras_file(source)) is None:
        raise UserError(f"{source} is not a run directory, a .keras file or a safetensors file.")
    model, card = load_keras(path)
    if card is None:
        size = getattr(model, "input_shape", (None,) * 4)[1:3]
        spec = fitted if config.image_size or None in size else _resized(fitted, *size)
        encoder = adapt_encoder(model, spec.shape, config.input_maximum or 1.0)
        return Start(encoder, ModelCard(spec), outside_weights=True)
    encoder = encoder_of(model) if card.class_names else model
    if config.encoder not in ("auto", encoder.name) and not config.encoder.endswith(".keras"):
        raise UserError(f"{source} holds a {encoder.name} encoder, not --encoder={config.encoder}.")
    spec = fitted if config.image_size else _resized(fitted, *card.spec.shape[:2])
    if not (config.bands or config.value_range):
        # The weights only make sense on pixels that are chosen and scaled as before.
        kept = {n: getattr(spec, n) for n in ("height", "width", "file_size", "pixel_metres")}
        spec = dataclasses.replace(card.spec, nodata=card.spec.nodata or spec.nodata, **kept)
    encoder.trainable = True
    return Start(
        at_size(encoder, spec.shape),
        dataclasses.replace(card, spec=spec),
        model.layers[-1] if card.class_names else None,
        card.training.get("outside_weights", False),
    )


def _resized(spec: PixelSpec, height: int, width: int) -> PixelSpec:
    return dataclasses.replace(spec, height=height, width=width)
