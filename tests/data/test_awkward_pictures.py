"""Pictures whose levels or tags were once lost."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import msda_jax
from msda_jax.data.images.sets import decode
from msda_jax.data.rasters import span_of
from tests import fixtures


def test_a_rotated_jpeg_whose_resolution_is_text():
    pixels = np.zeros((64, 64, 3), "B")
    pixels[:32] = 255
    tags = [struct.pack("<HHI4s", *tag) for tag in ((274, 3, 1, b"\3"), (282, 2, 3, b"72"))]
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + b"".join(tags) + bytes(4)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", exif=exif)

    found = decode(file.getvalue(), "a.jpg")

    assert (found[:80].mean(), found[-80:].mean()) == pytest.approx((0, 255), abs=3)


def deep_png(pixels):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("top", [200, 4095, 65535])
def test_sixteen_bit_colour_is_stretched_from_all_its_bits(top):
    shares = np.random.default_rng(0).random((256, 256, 3))
    shares[0, 0] = 0, 1, 0

    found = decode(deep_png((top * shares).round()), "a.png")

    np.testing.assert_allclose(found, 255 * shares[16:240, 16:240], atol=1.2)


def lit(seed, scale=1.0):
    rng, y = np.random.default_rng(seed), np.arange(60) % 2
    x = (80 + 80 * y[:, None, None] + 12 * rng.normal(size=(60, 12, 12))).round()
    return msda_jax.Domain(f"s{seed}", x.astype("B") if scale == 1 else x * scale, y)


def test_brightness_can_be_the_class_however_it_is_stored():
    config = msda_jax.load_config("quick", {"auto.budget": 20})

    result = msda_jax.adapt([lit(0), lit(1, 1 / 255), lit(2)], lit(3), config=config)

    assert result.summary["accuracy"] == 1
    dark = lit(4).x[:1].reshape(1, 12, 12)
    for later, label in ((dark, "0"), (dark / 255, "0"), (dark * 2, "1")):
        assert result.model.predict(later).labels.tolist() == [label]


@pytest.mark.parametrize(
    ("low", "high", "kind", "span"),
    [
        (0, 16, "B", (0, 16)),
        (0, 70, "B", (0, 255)),
        (-1, 0.9, "f", (-1, 1)),
        (0, 3000, "H", (0, 4095)),
        (-0.42, 2.8, "f", (-0.42, 2.78)),
    ],
)
def test_the_span_of_pictures(low, high, kind, span):
    x = np.resize([low, high], (9, 4, 4)).astype(kind)
    assert span_of(msda_jax.Domain("a", x)) == pytest.approx(span)


@pytest.mark.parametrize("flag", ["group_column", "weight_column"])
def test_folders_of_images_have_no_column_of_groups(flag):
    photos = fixtures.PHOTOS
    with pytest.raises(msda_jax.InputError, match="images have no columns"):
        msda_jax.adapt([photos / "a"], photos / "t", **{flag: "patient"})
