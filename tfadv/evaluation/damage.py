"""Natural damage, which no attacker chooses: noise, blur, haze and JPEG."""

import io
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from PIL import Image

from tfadv.evaluation.subject import Judge
from tfadv.threat import ThreatModel

_HAZE_BRIGHTNESS = 0.8


def add_noise(images: np.ndarray, deviation: float) -> np.ndarray:
    return images + deviation * np.random.default_rng(0).standard_normal(images.shape, np.float32)


def blur(images: np.ndarray, deviation: float) -> np.ndarray:
    """Gaussian, with weights that sum to one at the borders too."""
    for axis in (1, 2):
        pixels = np.arange(images.shape[axis], dtype=np.float32)
        weights = np.exp(-((pixels[:, None] - pixels) ** 2) / (2 * deviation**2))
        blurred = tf.tensordot(images, weights / weights.sum(0), [[axis], [0]])
        images = np.moveaxis(blurred.numpy(), -1, axis)
    return images


def add_haze(images: np.ndarray, share: float) -> np.ndarray:
    return (1 - share) * images + share * _HAZE_BRIGHTNESS


def recompress(images: np.ndarray, quality: float) -> np.ndarray:
    def through_jpeg(image: np.ndarray) -> np.ndarray:
        buffer = io.BytesIO()
        Image.fromarray(image.squeeze(-1) if image.shape[-1] == 1 else image).save(
            buffer, "JPEG", quality=int(quality)
        )
        return np.atleast_3d(np.asarray(Image.open(buffer)))

    return np.stack(list(map(through_jpeg, np.rint(images * 255).astype(np.uint8)))) / np.float32(
        255
    )


DAMAGE: dict[str, tuple[Callable[[np.ndarray, float], np.ndarray], str, tuple[float, ...]]] = {
    "noise": (add_noise, "σ", (0.02, 0.05, 0.1)),
    "blur": (blur, "σ in pixels", (0.5, 1.0, 2.0)),
    "haze": (add_haze, "share", (0.05, 0.15, 0.3)),
    "jpeg": (recompress, "quality", (75, 40, 15)),
}


def damage_table(
    judge: Judge, x: np.ndarray, y: np.ndarray, threat: ThreatModel, pictures: bool
) -> dict[str, dict[str, object]]:
    table: dict[str, dict[str, object]] = {}
    for name, (apply, unit, strengths) in DAMAGE.items():
        if name != "jpeg" or (pictures and x.shape[-1] in (1, 3)):
            damaged = (threat.clip(apply(x, strength), x).numpy() for strength in strengths)
            accuracies = [float((judge.predict(images) == y).mean()) for images in damaged]
            table[name] = {"unit": unit, "strengths": list(strengths), "accuracies": accuracies}
    return table
