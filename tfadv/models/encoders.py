"""Builds encoders, which map images in [0, 1] to feature vectors, and classifiers on them."""

from collections.abc import Sequence

import keras
from keras import layers

from tfadv.errors import UserError, require_choice
from tfadv.models import timm
from tfadv.models.resnet import ARCHITECTURES

_CLASSIFYING = (keras.activations.softmax, keras.activations.sigmoid)
BandStatistics = tuple[Sequence[float], Sequence[float]]


def build_encoder(
    name: str = "small",
    input_shape: Sequence[int] = (64, 64, 3),
    weights: str = "",
    statistics: BandStatistics | None = None,
) -> keras.Model:
    """`weights` is a safetensors file or an hf:// name, and with them `name` may be "auto".

    `statistics` holds each band's mean and deviation. The default is ImageNet's for RGB.
    """
    arrays = timm.read_weights(weights) if weights else None
    if arrays is not None:
        stored = timm.architecture_of(arrays, weights)
        if name not in ("auto", stored):
            raise UserError(f"{weights} holds a {stored}, which does not fit --encoder={name}.")
        name = stored
    require_choice("encoder", name, ARCHITECTURES)
    bands = input_shape[-1]
    usual = (timm.IMAGENET_MEAN, timm.IMAGENET_DEVIATION)
    mean, deviation = statistics or (usual if bands == 3 else ([0.45] * bands, [0.225] * bands))
    encoder = ARCHITECTURES[name].build(name, input_shape, mean, deviation)
    if arrays is not None:
        timm.load_weights(encoder, arrays, weights)
    return encoder


def adapt_encoder(
    model: keras.Model, input_shape: Sequence[int], input_maximum: float = 1.0
) -> keras.Model:
    """Makes any Keras image model an encoder, without a softmax or sigmoid head."""
    last = model.layers[-1]
    if type(last) is layers.Dense and last.activation in _CLASSIFYING:
        model = keras.Model(model.inputs[0], last.input)
    images = keras.Input(tuple(input_shape), name="images")
    try:
        output = model(images if input_maximum == 1 else layers.Rescaling(input_maximum)(images))
    except ValueError as error:
        raise UserError(
            f"The encoder takes {getattr(model, 'input_shape', 'other images')}, "
            f"and the images are {tuple(input_shape)}."
        ) from error
    features = keras.tree.flatten(output)[-1]
    if len(features.shape) > 2:
        pool = layers.GlobalAveragePooling2D if len(features.shape) == 4 else layers.Flatten
        features = pool()(features)
    return keras.Model(images, features, name="encoder")


def at_size(encoder: keras.Model, input_shape: Sequence[int]) -> keras.Model:
    """The same weights, taking images of another size."""
    if tuple(encoder.input_shape[1:]) == tuple(input_shape):
        return encoder
    try:
        images = keras.Input(tuple(input_shape), name="images")
        resized = keras.models.clone_model(encoder, images)
        resized.set_weights(encoder.get_weights())
    except ValueError as error:
        raise UserError(
            f"The encoder takes images of {encoder.input_shape[1:]}, not {tuple(input_shape)}."
        ) from error
    return resized


def build_classifier(encoder: keras.Model, classes: int) -> keras.Model:
    images = keras.Input(encoder.input_shape[1:], name="images")
    logits = layers.Dense(classes, name="logits")(encoder(images))
    return keras.Model(images, logits, name="classifier")


def encoder_of(classifier: keras.Model) -> keras.Model:
    return classifier.layers[1]
