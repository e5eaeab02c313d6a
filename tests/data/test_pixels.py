"""Files as people save them give the pixels that they hold."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

from tests.support import write_geotiff
from tfadv import Config, UserError
from tfadv.data.catalog import open_catalog
from tfadv.data.pixels import PixelSpec
from tfadv.data.raster import read_raster
from tfadv.data.survey import fit_pixel_spec

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (16, 16, 3), np.uint8)
PICTURES = PixelSpec(16, 16, 3)


def prepare(path, spec=PICTURES):
    return spec.prepare(read_raster(str(path)))


def fit(root, **flags):
    return fit_pixel_spec(open_catalog(str(root)), Config("inspect", **flags))


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f4"])
@pytest.mark.parametrize(
    "layout",
    [
        {"planarconfig": "contig"},
        {"planarconfig": "separate", "compression": "lzw"},
        {"planarconfig": "contig", "tile": (16, 16), "compression": "zlib", "predictor": True},
        {"planarconfig": "contig", "compression": "zstd", "bigtiff": True, "byteorder": ">"},
    ],
)
def test_tiffs_from_another_writer_read_back_exactly(tmp_path, dtype, layout):
    pixels = (RNG.random((20, 33, 13)) * 255).astype(dtype)
    planes = np.moveaxis(pixels, -1, 0) if layout["planarconfig"] == "separate" else pixels
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="minisblack", **layout)
    np.testing.assert_array_equal(read_raster(str(tmp_path / "a.tif")).pixels, pixels)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_every_kind_of_png_works_with_an_rgb_model(tmp_path, mode):
    picture = Image.fromarray(RGB).convert(mode)
    picture.save(tmp_path / "named_wrongly.jpg", "PNG")
    expected = np.asarray(picture.convert("RGB")) / 255
    np.testing.assert_allclose(prepare(tmp_path / "named_wrongly.jpg"), expected, atol=1e-7)


def test_a_16_bit_png_keeps_its_depth(tmp_path):
    pixels = RNG.integers(0, 3000, (16, 16, 3), np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    np.testing.assert_allclose(prepare(tmp_path / "a.png"), pixels / 65535, rtol=1e-6)


def test_exif_orientation_is_applied(tmp_path):
    exif, upright = Image.Exif(), np.kron(RGB[:2, :2], np.ones((8, 8, 1), np.uint8))
    exif[274] = 6
    Image.fromarray(np.rot90(upright)).save(
        tmp_path / "a.jpg", exif=exif, quality=100, subsampling=0
    )
    np.testing.assert_allclose(prepare(tmp_path / "a.jpg"), upright / 255, atol=0.01)


def test_near_infrared_is_not_mistaken_for_transparency(tmp_path):
    write_geotiff(tmp_path / "nir.tif", np.dstack([RGB, RGB[..., 0]]))
    write_geotiff(tmp_path / "alpha.tif", np.dstack([RGB, 0 * RGB[..., 0] + 255]))
    np.testing.assert_allclose(prepare(tmp_path / "alpha.tif"), RGB / 255, atol=1e-7)
    with pytest.raises(UserError, match="has 4 bands, and the model takes files of 3"):
        prepare(tmp_path / "nir.tif")


def test_scaling_is_fitted_on_training_images_and_nodata_is_zero(tmp_path):
    for split, top in (("train", 3000), ("test", 9000)):
        for i in range(6):
            pixels = RNG.integers(1000, top, (16, 16, 4)).astype("u2")
            pixels[0] = 65535
            write_geotiff(
                tmp_path / split / "a" / f"{i}.tif", pixels, nodata=65535, names=tuple("bgrn")
            )
    spec = fit(tmp_path, bands="n,3")
    assert (spec.band_names, spec.selection, spec.pixel_metres) == (("n", "r"), (3, 2), 10)
    np.testing.assert_allclose([*spec.low, *spec.high], [1000, 1000, 3000, 3000], atol=15)
    spec = fit(tmp_path, bands="n,3", value_range="2000,10000")
    image = prepare(tmp_path / "test/a/5.tif", spec)
    assert not image[0].any() and image[1:].all()
    np.testing.assert_allclose(
        image[1:], np.clip((pixels[1:, :, [3, 2]] - 2000.0) / 8000, 0, 1), atol=2e-6
    )
    reordered = write_geotiff(
        tmp_path / "other.tif", pixels[..., ::-1], nodata=65535, names=tuple("nrgb")
    )
    np.testing.assert_array_equal(prepare(reordered, spec), image)


def test_declared_scale_and_offset_are_applied(tmp_path):
    with rasterio.open(write_geotiff(tmp_path / "a.tif", RGB.astype("u2")), "r+") as file:
        file.scales, file.offsets = [0.01] * 3, [-0.1] * 3
    np.testing.assert_allclose(
        read_raster(str(tmp_path / "a.tif")).pixels, RGB * 0.01 - 0.1, atol=1e-6
    )


def test_decibels_with_nan_are_radar_and_resizing_keeps_gaps_out_of_data(tmp_path):
    pixels = np.full((16, 16, 2), -10, "f4")
    pixels[:8], pixels[-1] = np.nan, -25
    write_geotiff(tmp_path / "a.tif", pixels)
    spec = fit(tmp_path, image_size=8)
    image = prepare(tmp_path / "a.tif", spec)
    assert spec.sensor == "radar" and not image[:4].any()
    np.testing.assert_allclose(image[4:6], 1, atol=1e-6)


@pytest.mark.parametrize(
    ("pixels", "spec", "cause"),
    [
        (RGB.astype("u2") * 10, PICTURES, "uint16 values from .* takes 8-bit"),
        (RGB, PixelSpec(16, 16, 3, low=(0,) * 3, high=(3000,) * 3), "uint8 .* 0 to 3000"),
        (RGB.astype("f4") / 255, PixelSpec(16, 16, 3, low=(0,) * 3, high=(3000,) * 3), "0 to 3000"),
        (RGB.astype("u2") * 10, PixelSpec(16, 16, 3, low=(0,) * 3, high=(0.4,) * 3), "0 to 0.4"),
        (
            RGB / 255,
            PixelSpec(16, 16, 3, low=(-30,) * 3, high=(5,) * 3, sensor="radar"),
            "-30 to 5",
        ),
        (RGB, PixelSpec(16, 16, 1), "3 bands"),
    ],
)
def test_a_file_that_does_not_fit_the_model_is_refused(tmp_path, pixels, spec, cause):
    with pytest.raises(UserError, match=cause):
        prepare(write_geotiff(tmp_path / "a.tif", pixels), spec)


def test_limits_are_applied_from_the_header(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", 9000, 9000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    place = {"transform": rasterio.Affine.scale(2), "tiled": True, "sparse_ok": True}
    rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 60_000, 60_000, 3, dtype="uint8", **place
    ).close()
    for name in ("a.png", "a.tif"):
        with pytest.raises(UserError, match="past the limit"):
            read_raster(str(tmp_path / name))


def test_a_raster_cannot_point_at_another_file(tmp_path):
    other = write_geotiff(tmp_path / "other.tif", RGB)
    (tmp_path / "a.tif").write_text(
        '<VRTDataset rasterXSize="16" rasterYSize="16"><VRTRasterBand dataType="Byte" band="1">'
        f"<SimpleSource><SourceFilename>{other}</SourceFilename></SimpleSource>"
        "</VRTRasterBand></VRTDataset>"
    )
    with pytest.raises(UserError, match="not in a known format"):
        read_raster(str(tmp_path / "a.tif"))
    with rasterio.open(write_geotiff(tmp_path / "b.tif", RGB), "r+") as file:
        file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(other))
    with pytest.raises(UserError, match="from another file"):
        read_raster(str(tmp_path / "b.tif"))
    sidecar = '<PAMDataset><PAMRasterBand band="1"><Scale>7</Scale></PAMRasterBand></PAMDataset>'
    (tmp_path / "other.tif.aux.xml").write_text(sidecar)
    np.testing.assert_array_equal(read_raster(str(other)).pixels, RGB)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_truncated_file_is_named(tmp_path, suffix):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(np.tile(RGB, (4, 4, 1))).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=f"Cannot read the image .*cut.{suffix}"):
        read_raster(str(path))


@pytest.mark.parametrize("shape", [(20, 20, 6), (6, 20, 20)])
def test_an_array_saved_as_pages_is_refused_and_overviews_are_not_pages(tmp_path, shape):
    pixels = np.arange(2400, dtype=np.uint16).reshape(shape)
    tifffile.imwrite(path := str(tmp_path / "pages.tif"), pixels)
    with pytest.raises(UserError, match=f"has {shape[0]} pages"):
        read_raster(path)
    layout = {"planarconfig": "contig", "photometric": "minisblack"}
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, **layout)
        file.write(pixels[::2, ::2], subfiletype=1, **layout)
    np.testing.assert_array_equal(read_raster(path).pixels, pixels)
