"""Residual encoders from stock Keras layers, named as in timm so that its weights fit."""

import dataclasses
from collections.abc import Sequence

import keras
from keras import layers

from tfadv.models.symmetry import sum_over_turns, tie_kernels

# Keras's 0.99 leaves the moving statistics, which attacks use, far behind in a short run.
NORM_MOMENTUM = 0.9
NORM_EPSILON = 1e-5
STAGE_PREFIX = "stage"


@dataclasses.dataclass(frozen=True)
class ResNet:
    """`grid` replaces the standard stem by patches that cut the image into about grid × grid.

    A `symmetric` network shrinks its maps by averaging, since a stride favours one corner.
    """

    blocks: tuple[int, ...]
    width: int = 64
    bottleneck: bool = False
    grid: int | None = None
    symmetric: bool = False

    def build(
        self, name: str, shape: Sequence[int], mean: Sequence[float], deviation: Sequence[float]
    ) -> keras.Model:
        images = keras.Input(tuple(shape), name="images")
        scale = [1 / value for value in deviation]
        offset = [-m * s for m, s in zip(mean, scale, strict=True)]
        x = self._stem(layers.Rescaling(scale, offset, name="standardize")(images))
        for stage, count in enumerate(self.blocks):
            for block in range(count):
                stride = 2 if stage > 0 and block == 0 else 1
                if stride > 1 and self.symmetric:
                    x = layers.AveragePooling2D(2, padding="same", name=f"pool{stage}")(x)
                    stride = 1
                x = self._block(x, self.width << stage, stride, f"layer{stage + 1}.{block}")
            x = layers.Identity(name=f"{STAGE_PREFIX}{stage + 1}")(x)
        features = layers.GlobalAveragePooling2D(name="features")(x)
        if not self.symmetric:
            return keras.Model(images, features, name=name)
        encoder = keras.Model(images, sum_over_turns(features), name=name)
        tie_kernels(encoder)
        return encoder

    def _stem(self, x: keras.KerasTensor) -> keras.KerasTensor:
        if self.grid:
            patch = max(1, round(min(x.shape[1:3]) / self.grid))
            x = _convolution(self.width, patch, patch, "same", "conv1")(x)
            return _relu(batch_norm("bn1")(x), "relu1")
        x = _relu(_conv_norm(x, self.width, 7, 2, "conv1", "bn1"), "relu1")
        # Zeros are as good as minus infinity here, because the input is never negative.
        x = layers.ZeroPadding2D(1, name="maxpool.pad")(x)
        return layers.MaxPooling2D(3, 2, name="maxpool")(x)

    def _block(self, x: keras.KerasTensor, width: int, stride: int, name: str) -> keras.KerasTensor:
        if self.bottleneck:
            plan = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        else:
            plan = [(width, 3, stride), (width, 3, 1)]
        y = x
        for i, (filters, taps, step) in enumerate(plan, 1):
            y = _conv_norm(y, filters, taps, step, f"{name}.conv{i}", f"{name}.bn{i}", self.grid)
            if i < len(plan):
                y = _relu(y, f"{name}.relu{i}")
        if stride > 1 or x.shape[-1] != y.shape[-1]:
            x = _conv_norm(
                x, y.shape[-1], 1, stride, f"{name}.downsample.0", f"{name}.downsample.1"
            )
        return _relu(layers.Add(name=f"{name}.add")([y, x]), f"{name}.relu")


def batch_norm(name: str) -> layers.BatchNormalization:
    return layers.BatchNormalization(momentum=NORM_MOMENTUM, epsilon=NORM_EPSILON, name=name)


def _relu(x: keras.KerasTensor, name: str) -> keras.KerasTensor:
    return layers.Activation("relu", name=name)(x)


def _convolution(filters: int, taps: int, stride: int, padding: str, name: str) -> layers.Conv2D:
    return layers.Conv2D(
        filters, taps, stride, padding, use_bias=False, kernel_initializer="he_normal", name=name
    )


def _conv_norm(
    x: keras.KerasTensor,
    filters: int,
    taps: int,
    stride: int,
    conv_name: str,
    norm_name: str,
    any_padding: int | None = None,
) -> keras.KerasTensor:
    padding = "same"
    if stride > 1 and taps > 1 and not any_padding:
        # The published weights expect equal padding on both sides, which "same" does not give.
        x, padding = layers.ZeroPadding2D(taps // 2, name=f"{conv_name}.pad")(x), "valid"
    return batch_norm(norm_name)(_convolution(filters, taps, stride, padding, conv_name)(x))


ARCHITECTURES = {
    "tiny": ResNet((1, 1, 1), width=16, grid=16),
    "small": ResNet((1, 1, 1), width=32, grid=16),
    "medium": ResNet((1, 1, 1), width=64, grid=16),
    "large": ResNet((1, 2, 2, 1), width=48, grid=32),
    "sym_small": ResNet((1, 1, 1, 1), width=16, grid=32, symmetric=True),
    "sym_medium": ResNet((1, 1, 1, 1), width=24, grid=32, symmetric=True),
    "sym_large": ResNet((1, 2, 2, 1), width=48, grid=32, symmetric=True),
    "resnet18": ResNet((2, 2, 2, 2)),
    "resnet34": ResNet((3, 4, 6, 3)),
    "resnet50": ResNet((3, 4, 6, 3), bottleneck=True),
    "resnet101": ResNet((3, 4, 23, 3), bottleneck=True),
}
