import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PIL.ImageOps import exif_transpose

import facebench
from facebench import FacebenchError
from facebench.manifest.images import BadImageError, ImageReader, decode, decode_crop, decode_reduced
from facebench.manifest.store import read_manifest
from tests.builders import crops_of, save_noise

ROWS, COLUMNS = np.mgrid[:40, :60]
PIXELS = np.dstack([ROWS * 5, COLUMNS * 4, 200 - ROWS - COLUMNS]).astype(np.uint8)
GREY = PIXELS[..., 1]


def encoded(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("mode", "kind", "tolerance"),
    [
        *[("RGB", kind, 0) for kind in ("PNG", "BMP", "TIFF", "PPM")],
        ("RGBA", "PNG", 0),
        ("RGB", "WEBP", 3),
        ("CMYK", "JPEG", 3),
        ("P", "PNG", 6),
    ],
)
def test_colour_formats_give_the_same_rgb(mode, kind, tolerance):
    image = Image.fromarray(PIXELS).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert np.abs(np.array(decode(encoded(image, kind)), int) - PIXELS).mean() <= tolerance


@pytest.mark.parametrize("kind", ["PNG", "PPM", "TIFF"])
@pytest.mark.parametrize("values", [GREY, GREY.astype(np.uint16) * 257])
def test_grey_of_8_and_16_bits(kind, values):
    assert np.array_equal(decode(encoded(Image.fromarray(values), kind)), np.dstack([GREY] * 3))


@pytest.mark.parametrize(("orientation", "turns"), [(6, 1), (3, 2), (8, 3)])
def test_exif_rotation_is_undone(orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(Image.fromarray(np.rot90(PIXELS, turns)), "JPEG", exif=exif, quality=98)
    assert np.abs(np.array(decode(data), int) - PIXELS).mean() < 2


@given(
    st.sampled_from(["RGB", "L", "CMYK"]),
    st.fixed_dictionaries(
        {"quality": st.integers(5, 100), "subsampling": st.integers(0, 2), "progressive": st.booleans()}
    ),
    st.sampled_from([1, 3, 6]),
)
def test_a_crop_has_pillows_pixels(mode, options, orientation):
    exif = Image.Exif()
    exif.update({0x0112: orientation} if orientation > 1 else {})
    noise = np.random.default_rng(options["quality"]).integers(0, 256, (112, 112, 3), np.uint8)
    data = encoded(Image.fromarray(noise).convert(mode), "JPEG", exif=exif or b"", **options)
    assert np.array_equal(decode_crop(data), exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))
    with pytest.raises(BadImageError, match="unreadable"):
        decode_crop(data[: len(data) * 2 // 3])


@pytest.mark.parametrize("threads", [1, 3])
def test_a_batch_is_its_crops_averaged_one_by_one(drawn, threads):
    manifest, rows = read_manifest(drawn.manifest), np.arange(100)[::-1]
    crops = list(crops_of(drawn.manifest).values())
    expected = [Image.fromarray(crops[row]).resize((56, 56), Image.Resampling.BOX) for row in rows]
    assert np.array_equal(
        ImageReader(manifest.table, manifest.folder).crops(rows, 56, None, threads), expected
    )


@given(st.sampled_from(["JPEG", "PNG", "BMP"]), st.floats(0, 0.8))
def test_a_cut_image_is_unreadable_not_half_grey(kind, share):
    data = encoded(Image.fromarray(PIXELS), kind)
    with pytest.raises(BadImageError, match="unreadable"):
        decode(data[: int(share * len(data))])


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    with pytest.raises(BadImageError, match="too large"):
        decode(f"P5 {side} {side} 255 ".encode())


@pytest.mark.parametrize(
    ("change", "message"), [(Path.unlink, "Cannot read"), (lambda p: save_noise(p, seed=1), "has changed")]
)
def test_a_source_that_changed_is_named(change, message):
    save_noise("faces/a/1.bmp")
    manifest = read_manifest(facebench.prepare("faces", "m.parquet", aligned=True))
    change(Path("faces/a/1.bmp"))
    with pytest.raises(FacebenchError, match=message) as error:
        ImageReader(manifest.table, manifest.folder).crops(np.array([0]))
    assert "a/1.bmp" in str(error.value)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize(("min_side", "expected"), [(61, 1), (30, 2), (15, 4), (1, 8)])
def test_a_reduced_image_is_the_block_average(kind, min_side, expected):
    image, factor = decode_reduced(
        encoded(Image.fromarray(PIXELS), kind, quality=98, subsampling=0), min_side
    )
    blocks = PIXELS[:, :56].reshape(40 // expected, expected, -1, expected, 3).mean((1, 3))
    assert factor == expected and np.abs(np.array(image)[:, : 56 // expected] - blocks).mean() < 1.5
