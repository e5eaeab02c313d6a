"""Decodes one image file into pixels. A new file format is added here."""

import contextlib
import dataclasses
import hashlib
import io
import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tfadv import files
from tfadv.errors import UserError

GEO_SUFFIXES = (".tif", ".tiff", ".jp2")
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", *GEO_SUFFIXES)
MAX_PIXELS = 64_000_000
MAX_VALUES = 256_000_000
MAX_BANDS = 1024
MAX_SCENE_PIXELS = 20_000_000_000

_PICTURE_FORMATS = ("JPEG", "PNG", "BMP", "WEBP")
# Naming the driver keeps out formats, such as VRT, that point at other files and addresses.
_GEO_DRIVERS = {
    b"II*\0": "GTiff",
    b"MM\0*": "GTiff",
    b"II+\0": "GTiff",
    b"MM\0+": "GTiff",
    b"\0\0\0\x0c": "JP2OpenJPEG",
    b"\xffO\xffQ": "JP2OpenJPEG",
}
_PNG_DEPTH_BYTE = 24
_METRES_PER_DEGREE = 111_320

Window = tuple[int, int, int, int]  # column, row, width, height


@dataclasses.dataclass(frozen=True)
class Raster:
    """Pixels (H×W×C) as the file holds them.

    `white` is the value of full brightness in a picture, and None for sensor data.
    `alpha` says that the last band is transparency. `missing` marks nodata.
    """

    path: str
    pixels: np.ndarray
    white: int | None
    alpha: bool = False
    missing: np.ndarray | None = None
    band_names: tuple[str, ...] | None = None

    @property
    def bands(self) -> int:
        return self.pixels.shape[-1] - self.alpha

    @property
    def digest(self) -> int:
        """The same for two files that hold the same picture."""
        content = np.ascontiguousarray(self.pixels[..., : self.bands])
        return int.from_bytes(hashlib.blake2b(content.data, digest_size=8).digest())

    def values(self) -> np.ndarray:
        """Float pixels, with NaN where there is no data."""
        values = self.pixels.astype(np.float32)
        if self.missing is not None:
            values[self.missing] = np.nan
        return values


def read_raster(path: str, window: Window | None = None) -> Raster:
    with files.explained("read", path), files.open_binary(path) as file:
        signature = file.read(4)
        content = None if signature in _GEO_DRIVERS else signature + file.read()
    if content is None:
        with open_geo(path, georeferenced=False) as source:
            return read_geo(source, path, window)
    try:
        return _decode_picture(path, content)
    except UserError:
        raise
    except Image.UnidentifiedImageError as error:
        raise UserError(f"Cannot read the image {path}: it is not in a known format.") from error
    except Exception as error:  # decoders raise many kinds on a damaged file
        raise UserError(f"Cannot read the image {path}: {error}") from error


def _decode_picture(path: str, content: bytes) -> Raster:
    picture: Any = Image.open(io.BytesIO(content), formats=_PICTURE_FORMATS)
    _check_size(path, picture.width, picture.height, len(picture.getbands()))
    if picture.format == "PNG" and content[_PNG_DEPTH_BYTE] == 16:
        import imagecodecs  # Pillow would cut 16-bit colour down to 8 bits

        pixels = np.atleast_3d(imagecodecs.png_decode(content))
        return Raster(path, pixels, 65535, alpha=pixels.shape[-1] in (2, 4))
    if "exif" in picture.info and picture.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        picture = ImageOps.exif_transpose(picture)
    if picture.mode not in ("L", "LA", "RGB", "RGBA"):
        picture = picture.convert({"1": "L", "P": "RGBA"}.get(picture.mode, "RGB"))
    return Raster(path, np.atleast_3d(np.asarray(picture)), 255, alpha=picture.mode.endswith("A"))


def _check_size(path: str, width: int, height: int, bands: int) -> None:
    if width * height > MAX_PIXELS or width * height * bands > MAX_VALUES:
        raise UserError(
            f"{path} is {width}×{height} with {bands} bands, past the limit for one image "
            f"({MAX_PIXELS:,} pixels, {MAX_VALUES:,} values). Use --mode=map for whole scenes."
        )


def is_geo_file(path: str) -> bool:
    return files.read_bytes(path, 4) in _GEO_DRIVERS


@contextlib.contextmanager
def open_geo(path: str, georeferenced: bool = True) -> Iterator[Any]:
    """Opens a TIFF or JPEG 2000 file alone: no sidecar, no outside overview, no address."""
    import rasterio

    driver = _GEO_DRIVERS.get(files.read_bytes(path, 4))
    if driver is None:
        raise UserError(f"{path} is not a TIFF or JPEG 2000 raster.")
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    warnings.filterwarnings("ignore", category=rasterio.errors.NodataShadowWarning)
    place = "INTERNAL" if georeferenced else "NONE"
    try:
        with (
            rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", GDAL_PAM_ENABLED="NO"),
            contextlib.ExitStack() as stack,
        ):
            if files.is_local(path):
                name = os.path.abspath(path)
            else:
                name = stack.enter_context(rasterio.MemoryFile(files.read_bytes(path))).name
            # `rasterio.open` would set up a second environment, at a fifth of a small file's time.
            reader = rasterio.DatasetReader(name, driver=driver, GEOREF_SOURCES=place)
            source = stack.enter_context(reader)
            if pages := len(source.tags(ns="SUBDATASETS")) // 2:
                raise UserError(
                    f"{path} has {pages} pages, which could be bands, rows or separate images. "
                    "Save it as one page with bands; in tifffile, give planarconfig."
                )
            if source.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
                raise UserError(f"{path} takes its overviews from another file, and is refused.")
            if source.count > MAX_BANDS or source.width * source.height > MAX_SCENE_PIXELS:
                raise UserError(
                    f"{path} is {source.width}×{source.height} with {source.count} bands, past "
                    f"the limit of {MAX_SCENE_PIXELS:,} pixels and {MAX_BANDS} bands."
                )
            yield source
    except rasterio.errors.RasterioError as error:
        raise UserError(f"Cannot read the image {path}: {error.__cause__ or error}") from error


def read_geo(source: Any, path: str, window: Any = None, size: Any = None) -> Raster:
    """Reads a window (column, row, width, height), resampled to `size` (height, width) if given."""
    from rasterio.enums import ColorInterp, MaskFlags, Resampling
    from rasterio.windows import Window as GeoWindow

    window = GeoWindow(*(window or (0, 0, source.width, source.height)))
    height, width = size or (window.height, window.width)
    _check_size(path, width, height, source.count)
    if source.dtypes[0].startswith("complex"):
        raise UserError(f"{path} holds complex numbers. Convert it to amplitude or decibels.")
    palette = source.colorinterp[0] == ColorInterp.palette
    request = {"window": window, "out_shape": (source.count, height, width)}
    resampling = Resampling.nearest if palette else Resampling.bilinear
    pixels = np.moveaxis(source.read(**request, resampling=resampling), 0, -1)
    if palette:
        colours = np.array([colour[:3] for colour in source.colormap(1).values()], np.uint8)
        return Raster(path, colours[pixels[..., 0]], 255)

    # GDAL calls the last of four 8-bit bands alpha even when it is near infrared.
    alpha = source.colorinterp[-1] == ColorInterp.alpha and pixels.dtype.kind == "u"
    alpha = alpha and bool(np.isin(pixels[..., -1], (0, np.iinfo(pixels.dtype).max)).all())
    missing = None if pixels.dtype.kind != "f" else ~np.isfinite(pixels)
    if not {MaskFlags.all_valid, MaskFlags.alpha} & set(source.mask_flag_enums[0]):
        masked = np.moveaxis(source.read_masks(**request), 0, -1) == 0
        if pixels.dtype == np.uint8:  # one dark channel of a picture is not a gap
            masked = np.broadcast_to(masked.all(-1, keepdims=True), masked.shape)
        missing = masked if missing is None else missing | masked
    if set(source.scales) != {1.0} or set(source.offsets) != {0.0}:
        pixels = pixels * np.float32(source.scales) + np.float32(source.offsets)
    return Raster(
        path,
        pixels,
        255 if pixels.dtype == np.uint8 else None,
        alpha,
        missing if missing is not None and missing.any() else None,
        source.descriptions if all(source.descriptions) else None,
    )


def pixel_metres(source: Any) -> float | None:
    """The ground height of a pixel, if the raster is georeferenced."""
    if not source.crs or source.transform.is_identity:
        return None
    unit = source.crs.linear_units_factor[1] if source.crs.is_projected else _METRES_PER_DEGREE
    return float(source.res[1] * unit)
