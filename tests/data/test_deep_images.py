"""Images of more than eight bits."""

import io

import numpy as np
import pytest
from PIL import Image

from msda_jax.data.images.sets import decode

RAMP = np.tile(np.linspace(0, 1, 256), (256, 1))


def encoded(pixels, kind):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize(
    ("pixels", "kind"),
    [
        (RAMP.astype("f"), "TIFF"),
        ((RAMP * 4095).astype("u2"), "PNG"),
        ((RAMP * 4000 - 1000).astype("i4"), "TIFF"),
        ((RAMP * 65535).astype("u2"), "PNG"),
    ],
)
def test_a_deep_image_keeps_its_contrast(pixels, kind):
    expected = decode(encoded((RAMP * 255).round().astype("B"), "PNG"), "")
    np.testing.assert_allclose(decode(encoded(pixels, kind), "").astype(int), expected, atol=1)
