"""Images of any band count as small pictures for people to look at."""

import io

import numpy as np
from PIL import Image

from tfadv.data.pixels import PixelSpec

_TRUE_COLOUR = (("red", "green", "blue"), ("b04", "b03", "b02"), ("b4", "b3", "b2"))
_SENTINEL_2_BANDS = (12, 13)


def visible_bands(images: np.ndarray, spec: PixelSpec) -> np.ndarray:
    names = [name.casefold() for name in spec.band_names or ()]
    for colours in _TRUE_COLOUR:
        if set(colours) <= set(names):
            return images[..., [names.index(colour) for colour in colours]]
    if spec.bands in _SENTINEL_2_BANDS:
        return images[..., [3, 2, 1]]
    return images[..., np.arange(3) % spec.bands]


def as_pictures(images: np.ndarray, spec: PixelSpec) -> np.ndarray:
    """Three bands in [0, 1]. Sensor data is brightened, all of `images` alike."""
    pictures = visible_bands(images, spec)
    return pictures if spec.is_picture else pictures / max(np.percentile(pictures, 99), 1e-6)


def png_bytes(picture: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(np.rint(np.clip(picture, 0, 1) * 255).astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()
