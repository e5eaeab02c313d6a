"""ImageNet weights for the standard ResNets, from timm's safetensors files."""

import keras
import numpy as np
import safetensors.numpy

from tfadv import files
from tfadv.errors import UserError
from tfadv.models.resnet import ARCHITECTURES

HUB_PREFIX = "hf://"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")

Weights = dict[str, np.ndarray]


def is_timm_source(source: str) -> bool:
    return source.startswith(HUB_PREFIX) or source.endswith(".safetensors")


def read_weights(source: str) -> Weights:
    path = _download(source) if source.startswith(HUB_PREFIX) else source
    content = files.read_bytes(path)
    try:
        return safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError) as error:
        raise UserError(f"{source} is not a readable safetensors file: {error}") from error


def _download(source: str) -> str:
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download(source.removeprefix(HUB_PREFIX), "model.safetensors")
    except Exception as error:  # the hub and its HTTP client raise many kinds
        raise UserError(
            f"Cannot download {source} ({str(error).splitlines()[0]}). Check the name and the "
            "network, or fetch its model.safetensors elsewhere and pass that file."
        ) from error


def architecture_of(weights: Weights, source: str) -> str:
    blocks = tuple(
        len({key.split(".")[1] for key in weights if key.startswith(f"layer{stage}.")})
        for stage in range(1, 5)
    )
    for name, net in ARCHITECTURES.items():
        bottleneck = "layer1.0.conv3.weight" in weights
        if not net.grid and (net.blocks, net.bottleneck) == (blocks, bottleneck):
            return name
    raise UserError(f"{source} does not hold a ResNet-18, 34, 50 or 101 under timm's names.")


def load_weights(encoder: keras.Model, weights: Weights, source: str) -> None:
    unused = {key for key in weights if not key.startswith("fc.") and "num_batches" not in key}
    for layer in encoder.layers:
        parts = _NORM_PARTS[: len(layer.weights)]
        for variable, key in zip(layer.weights, (f"{layer.name}.{p}" for p in parts), strict=True):
            value = weights.get(key, np.zeros(0))
            if value.ndim == 4:
                value = value.transpose(2, 3, 1, 0)
                value = _for_bands(value, variable.shape[2]) if layer.name == "conv1" else value
            if value.shape != tuple(variable.shape):
                raise UserError(
                    f"{source} does not fit {encoder.name}: {key} differs or is absent."
                )
            variable.assign(value.astype(np.float32))
            unused.discard(key)
    if unused:
        raise UserError(f"{source} does not fit {encoder.name}, which has no {min(unused)}.")


def _for_bands(kernel: np.ndarray, bands: int) -> np.ndarray:
    """Spreads the colour filters over the bands, keeping their response to a grey image."""
    if bands == kernel.shape[2]:
        return kernel
    spread = kernel[:, :, np.arange(bands) % kernel.shape[2]] * kernel.shape[2] / bands
    return spread + (kernel.sum(2, keepdims=True) - spread.sum(2, keepdims=True)) / bands
