"""Opens what `--model` names, ours or a user's own, as logits of images in [0, 1]."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from tfadv import files
from tfadv.config import Config, comma_list
from tfadv.data.examples import Example
from tfadv.data.pixels import PixelSpec, parse_value_range
from tfadv.errors import UserError
from tfadv.models import saved_models
from tfadv.models.card import ModelCard
from tfadv.models.keras_files import find_keras_file, load_keras
from tfadv.models.logits import beneath_activation, final_activation_input
from tfadv.models.program import Program

Forward = Callable[[tf.Tensor], tf.Tensor]
Use = Literal["batches", "replicas", "export"]
_TINY = 1e-37


@dataclasses.dataclass(frozen=True)
class LoadedModel:
    """`exact` calls the model as it was saved. `fast` is the same function, run our way.

    `output` is "logits", "features", "activation" (a softmax or sigmoid, which both functions
    stop short of) or "probabilities" (whose logarithm they return).
    """

    name: str
    card: ModelCard
    exact: Forward
    fast: Forward
    output: str = "logits"
    ours: bool = True

    def with_spec(self, spec: PixelSpec) -> "LoadedModel":
        return dataclasses.replace(self, card=dataclasses.replace(self.card, spec=spec))

    @property
    def fingerprint(self) -> str:
        """Changes when the file or folder that the model came from is written again."""
        walk = files.gfile.walk(self.name) if files.gfile.isdir(self.name) else []
        paths = [os.path.join(folder, name) for folder, _, names in walk for name in names]
        models = [path for path in paths or [self.name] if path.endswith((".keras", ".pb"))]
        return repr([(path, files.gfile.stat(path).mtime_nsec) for path in sorted(models)])

    @property
    def class_names(self) -> list[str]:
        if self.card.class_names is None:
            raise UserError(
                f"{self.name} is an encoder, with no classes. "
                f"Train a classifier on it: --mode=finetune --init_from={self.name}."
            )
        return self.card.class_names


def load_model(
    source: str,
    config: Config,
    example: Example | None = None,
    folder_classes: list[str] | None = None,
    use: Use = "batches",
) -> LoadedModel:
    """For an outside model, `example` gives any size that it leaves open."""
    model: Any
    if keras_file := find_keras_file(source):
        model, card = load_keras(keras_file)
    elif saved := saved_models.find_saved_model(source):
        card = saved_models.read_card(saved)
        model = saved_models.SavedFunction(saved)
    else:
        raise UserError(f"{source} is not a run directory, a .keras file or a SavedModel.")
    if card:
        output = "logits" if card.class_names else "features"
        loaded = _wrap(source, model, card, 1.0, use, output)
    elif config.input_maximum is None:
        raise UserError(
            f"tfadv did not write {source}, so it needs --input_range=0,1 or --input_range=0,255."
        )
    else:
        spec = _outside_spec(source, model, config, example)
        names = comma_list(config.class_names) or folder_classes
        loaded = wrap_outside(source, model, spec, config.input_maximum, names, use)
    if config.bands and example:
        return loaded.with_spec(loaded.card.spec.with_bands(config.bands, example.read()))
    return loaded


def _outside_spec(source: str, model: Any, config: Config, example: Example | None) -> PixelSpec:
    shape: Any = getattr(model, "input_shape", None) or (None,) * 4
    if not isinstance(shape, tuple) or len(shape) not in (3, 4):
        raise UserError(f"{source} must take one batch of images, N×H×W×C, not {shape}.")
    height, width = (side or config.image_size or 0 for side in shape[1:3])
    bands = shape[3] if len(shape) == 4 else 1
    if not (height and width and bands):
        if example is None:
            raise UserError(f"{source} takes images of any size. Give --image_size.")
        raster = example.read()
        height, width = height or raster.pixels.shape[0], width or raster.pixels.shape[1]
        bands = bands or len(comma_list(config.bands)) or raster.bands
    spec = PixelSpec(height, width, bands)
    if config.value_range:
        low, high = parse_value_range(config.value_range, bands)
        return dataclasses.replace(spec, low=low, high=high, nodata=True)
    return spec


def wrap_outside(
    name: str,
    model: Any,
    spec: PixelSpec,
    input_maximum: float = 1.0,
    class_names: list[str] | None = None,
    use: Use = "batches",
) -> LoadedModel:
    """Works out what the model's outputs are by trying it on a few images."""
    mode = {"training": False} if isinstance(model, keras.Model) else {}
    call = _with_input(model, functools.partial(model, **mode), input_maximum)
    rng = np.random.default_rng(0)
    probes = (rng.random((8, *spec.shape)) * rng.random((8, 1, 1, spec.bands))).astype(np.float32)
    try:
        traced = tf.function(call, autograph=False).get_concrete_function(probes)
        values = traced(tf.constant(probes)).numpy().astype(np.float32)
    except (ValueError, TypeError, tf.errors.OpError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"{name} cannot take images of {spec.shape}: {cause}") from error
    if math.prod(values.shape[1:-1]) != 1:
        raise UserError(f"{name} returns {values.shape[1:]} for an image, not one row of scores.")
    values = values.reshape(len(probes), -1)
    within = bool(((values >= 0) & (values <= 1)).all())
    normalised = within and (values.shape[1] == 1 or np.allclose(values.sum(1), 1, atol=0.02))
    if final_activation_input(traced.outputs[0]) is not None or (
        within and isinstance(model, saved_models.SavedFunction) and model.strip_activation()
    ):
        output = "activation"
    else:
        output = "probabilities" if normalised else "logits"
    classes = max(values.shape[1], 2)
    class_names = class_names or [str(number) for number in range(classes)]
    if len(set(class_names)) != classes or len(class_names) != classes:
        raise UserError(
            f"{name} tells {classes} classes apart, and there are {len(set(class_names))} class "
            f"names: {', '.join(class_names[:20])}. List its classes with --class_names."
        )
    loaded = _wrap(name, model, ModelCard(spec, class_names), input_maximum, use, output)
    return dataclasses.replace(loaded, ours=False)


def _with_input(model: Any, forward: Callable[..., Any], input_maximum: float) -> Forward:
    no_band_axis = len(getattr(model, "input_shape", None) or ()) == 3

    def call(images: tf.Tensor) -> tf.Tensor:
        images = images[..., 0] if no_band_axis else images
        outputs = forward(images if input_maximum == 1 else images * input_maximum)
        if len(outputs := tf.nest.flatten(outputs)) != 1:
            raise UserError(f"The model has {len(outputs)} outputs, and tfadv needs one.")
        return outputs[0]

    return call


def _wrap(
    name: str, model: Any, card: ModelCard, input_maximum: float, use: Use, output: str
) -> LoadedModel:
    def finish(forward: Callable[..., Any]) -> Forward:
        call = _with_input(model, forward, input_maximum)
        if output == "features":
            return call
        if output == "probabilities":
            return lambda images: _log_probabilities(call(images))
        return lambda images: beneath_activation(call(images))

    if not isinstance(model, keras.Model):
        return LoadedModel(name, card, finish(model), finish(model), output)
    program = Program(model, portable=use == "export")
    # With several replicas, each folds its own copy of the weights as part of its step.
    fast = (lambda images: program.frozen()(images)) if use == "replicas" else program.frozen()
    # Keras's own inference mode would also silence noise that is meant to stay on.
    exact = fast if program.keeps_noise_on else functools.partial(model, training=False)
    return LoadedModel(name, card, finish(exact), finish(fast), output)


def _log_probabilities(output: tf.Tensor) -> tf.Tensor:
    p = tf.cast(tf.reshape(output, [-1, output.shape[1:].num_elements()]), tf.float32)
    return tf.math.log(tf.maximum(tf.concat([1 - p, p], 1) if p.shape[1] == 1 else p, _TINY))
