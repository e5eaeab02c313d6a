"""The fast way to run a model gives what Keras gives."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from keras import layers

from tfadv import build_encoder
from tfadv.attacks.ascent import input_gradient
from tfadv.models.convolution import Axis, convolution
from tfadv.models.program import Program
from tfadv.models.winograd import winograd


@st.composite
def axes(draw):
    size, taps = draw(st.integers(1, 9)), draw(st.sampled_from([1, 2, 3, 4, 7]))
    padding = draw(st.tuples(st.integers(0, 3), st.integers(0, 3)))
    short = max(0, taps - size - sum(padding))
    return Axis(size, taps, draw(st.sampled_from([1, 2, taps])), (padding[0], padding[1] + short))


@settings(max_examples=150)
@given(axes(), st.none() | axes())
@example(Axis(2, 1, 1, (0, 0)), Axis(1, 1, 1, (0, 0)))
def test_every_form_of_convolution_matches_the_definition(rows, columns):
    columns, rng = columns or rows, np.random.default_rng(0)
    x = rng.normal(size=(2, rows.size, columns.size, 3)).astype("f4")
    kernel = rng.normal(size=(rows.taps, columns.taps, 3, 4)).astype("f4")
    padded = np.pad(x, [(0, 0), rows.padding, columns.padding, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[:2], (1, 2))
    expected = np.einsum("nhwcij,ijcf->nhwf", windows[:, :: rows.stride, :: columns.stride], kernel)
    actual = convolution(tf.constant(kernel), rows, columns)(tf.constant(x))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@settings(max_examples=25)
@given(st.integers(1, 16), st.integers(1, 16))
def test_winograd_matches_the_definition_with_both_gradients(height, width):
    rng = np.random.default_rng(0)
    x, kernel, weights = (
        tf.constant(rng.normal(size=shape), tf.float32)
        for shape in [(2, height, width, 5), (3, 3, 5, 4), (2, height, width, 4)]
    )

    def results(convolve):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = convolve()
        return [y, *tape.gradient(y, [x, kernel], weights)]

    actual = results(lambda: winograd(kernel, height, width)(x))
    for a, b in zip(actual, results(lambda: tf.nn.conv2d(x, kernel, 1, "SAME")), strict=True):
        assert_close(a, b, 1e-5)


@pytest.mark.parametrize(
    ("scale", "offset"), [(1 / 3, -2), ([1, 2, 3], 0.5), ([1, 0, 3], [1, 2, 3])]
)
@pytest.mark.parametrize("padded_first", [False, True])
def test_rescaling_before_a_convolution_keeps_the_padding_as_it_was(scale, offset, padded_first):
    before = [layers.Rescaling(scale, offset), layers.ZeroPadding2D(1)][
        :: -1 if padded_first else 1
    ]
    model = keras.Sequential([keras.Input((8, 8, 3)), *before, layers.Conv2D(4, 3, 2)])
    x = tf.random.stateless_uniform((2, 8, 8, 3), (0, 0))
    assert_close(Program(model).frozen()(x), model(x))


def users_model():
    inner = keras.Sequential(
        [
            keras.Input((None, None, 6)),
            layers.Conv2D(6, 3, padding="same"),
            layers.BatchNormalization(),
        ]
    )
    images = keras.Input((9, 12, 3))
    shared = layers.Conv2D(6, 3, 2, "same")(images)
    x = layers.BatchNormalization(scale=False)(shared) + inner(layers.ReLU()(shared))
    x = layers.Conv2D(4, 2, activation="tanh")(layers.ZeroPadding2D(((1, 0), (0, 2)))(x))
    x = layers.DepthwiseConv2D(3)(layers.BatchNormalization()(x))
    return keras.Model(images, layers.Dense(5)(layers.Flatten()(x)))


MODELS = {
    "resnet18": lambda: build_encoder("resnet18", (40, 33, 3)),
    "tiny": lambda: build_encoder("tiny", (32, 32, 5)),
    "resnet18_even": lambda: build_encoder("resnet18", (32, 32, 3)),
    "symmetric": lambda: build_encoder("sym_small", (18, 20, 3)),
    "own": users_model,
}


def built(name):
    keras.utils.set_random_seed(0)
    model, rng = MODELS[name](), np.random.default_rng(0)
    for variable in model.weights:
        if len(variable.shape) == 1:
            variable.assign(variable + rng.uniform(-0.2, 0.2, variable.shape))
    return model, tf.constant(rng.random((6, *model.input_shape[1:]), np.float32))


def assert_close(actual, expected, tolerance=1e-4):
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected) + 1e-5


@pytest.mark.parametrize("name", MODELS)
def test_frozen_values_and_input_gradients(name):
    model, x = built(name)
    ours, theirs = input_gradient(Program(model).frozen(), x), input_gradient(model, x)
    assert_close(ours[0], theirs[0])
    assert_close(ours[1], theirs[1], 1e-2)


@pytest.mark.parametrize(
    ("name", "recompute"), [("tiny", False), ("symmetric", True), ("own", False), ("tiny", True)]
)
def test_training_gradients_and_moving_statistics(name, recompute):
    def step(forward, model, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.sin(forward(x)))
        return [loss, *tape.gradient(loss, model.trainable_weights)]

    (ours, x), (theirs, _) = built(name), built(name)
    # Rounding can put a value on either side of ReLU's kink, which moves gradients by percents.
    for layer in ours.layers + theirs.layers:
        if isinstance(layer, layers.Activation):
            layer.activation = keras.activations.softplus
    actual = tf.function(lambda: step(Program(ours, recompute).train, ours, x), autograph=False)()
    expected = step(lambda x: theirs(x, training=True), theirs, x)
    for a, b in zip(actual + ours.get_weights(), expected + theirs.get_weights(), strict=True):
        assert_close(a, b)


def test_a_subclassed_model_is_simply_called():
    class Doubled(keras.Sequential):
        def call(self, x):
            return 2 * super().call(x)

    model, x = Doubled([keras.Input((4, 4, 3)), layers.Conv2D(2, 3)]), tf.ones((1, 4, 4, 3))
    assert_close(Program(model).frozen()(x), model(x))


@pytest.mark.parametrize("name", ["tiny", "symmetric"])
def test_low_precision_leaves_the_model_in_float32(name):
    model, x = built(name)
    rough = Program(model).frozen("bfloat16")(x)
    assert rough.dtype == tf.float32 and not np.allclose(rough, model(x), atol=1e-5)
    assert_close(rough, model(x), 0.03)
