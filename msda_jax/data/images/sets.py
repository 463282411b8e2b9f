"""Sets of images, and their decoding."""

import contextlib
import dataclasses
import io
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.columns import IMAGE_SIZE, Framing
from msda_jax.core.errors import InputError
from msda_jax.data.limits import check_limit

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_RESIZE = 256
_LONGEST = 8  # Times the shorter side. The rest of a strip is never seen, so it is not resized.


@dataclasses.dataclass(frozen=True, eq=False)
class Images:
    """Encoded images that are read on demand. `paths` name them in predictions and messages."""

    name: str
    origin: str
    paths: Sequence[str]
    labels: Sequence[str] | None
    read: Callable[[int], bytes]

    framing: "Framing | None" = None

    def pixels(self, index: int) -> np.ndarray:
        return decode(self.read(index), self.paths[index], self.framing)


def from_files(name: str, origin: Path, files: Sequence[Path], labels: Sequence[str]) -> Images:
    check_limit(origin, "rows", len(files))
    paths = [str(file) for file in files]
    given = labels if any(labels) else None
    return Images(name, str(origin), paths, given, lambda index: files[index].read_bytes())


def is_deep(data: bytes) -> bool:
    """Whether an image has more than 8 bits a channel."""
    from PIL import Image

    with (
        contextlib.suppress(Exception),
        warnings.catch_warnings(action="ignore"),
    ):
        image = Image.open(io.BytesIO(data))
        return image.mode[0] in "IF" or bool(re.search(r"RGBA?;16[BLN]", str(image.tile)))
    return False


def _stretched(pixels: np.ndarray) -> np.ndarray:
    """Such files state no range, so the darkest pixel becomes 0 and the brightest 255."""
    colours = pixels[..., :3] if pixels.ndim == 3 else pixels
    real = colours[np.isfinite(colours)]
    low, high = (float(real.min()), float(real.max())) if real.size else (0.0, 0.0)
    if low == high:  # A blank image keeps its place in the type's usual range.
        low = 0.0
        high = 1.0 if pixels.dtype.kind == "f" else 65535.0
    shares = np.nan_to_num((colours.astype(float) - low) / (high - low)).clip(0, 1)
    levels = (255 * shares).round().astype(np.uint8)
    return np.dstack([levels, pixels[..., 3:].astype(np.uint8)]) if pixels.ndim == 3 else levels


def _upright(image: Any) -> Any:
    from PIL import ImageOps

    image.getexif()
    # Pillow would write the tags again, and fails on any of the wrong type.
    for key in ("exif", "Raw profile type exif"):
        image.info.pop(key, None)
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _all_bits(high: np.ndarray, data: bytes) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour. The other byte order gives the low one."""
    from PIL import Image

    if high.ndim < 3:
        return high

    def swapped(part: Any) -> Any:
        if isinstance(part, tuple):
            return swapped(part[0]), *part[1:]
        return part[:-1] + ("L" if part.endswith("B") else "B")

    image: Any = Image.open(io.BytesIO(data))
    image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]
    colours = high[..., :3] * np.uint16(256) + np.array(_upright(image))[..., :3]
    return np.dstack([colours, high[..., 3:]])


def decode(data: bytes, origin: str, framing: Framing | None = None) -> np.ndarray:
    """Returns [224, 224, 3] bytes: upright, on white, resized and centre-cropped.

    With no `framing`, the image is squashed to a square first.
    """
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image: Image.Image = Image.open(io.BytesIO(data))
        check_limit(origin, "pixels", image.width * image.height)
        image.draft(None, (4 * _RESIZE, 4 * _RESIZE))  # Large JPEGs decode at a fraction of size.
        image = _upright(image)
        if is_deep(data):
            image = Image.fromarray(_stretched(_all_bits(np.array(image), data)))
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        image = image if image.mode == "RGB" else image.convert("RGB")
        if framing is None:
            image = image.resize((_RESIZE, _RESIZE), Image.Resampling.BILINEAR)
        elif not framing.shorter:
            image = image.resize((IMAGE_SIZE,) * 2, Image.Resampling[framing.interpolation.upper()])
        else:
            short = min(image.size)
            image = ImageOps.crop(
                image, tuple(max(side - _LONGEST * short, 0) // 2 for side in image.size)
            )  # type: ignore[arg-type]
            width, height = (int(framing.shorter * side / short) for side in image.size)
            image = image.resize((width, height), Image.Resampling[framing.interpolation.upper()])
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{origin}: too many pixels, over the limit. Scale it down.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{origin}: a broken image. Remove or replace it.") from error
    left, top = (round((side - IMAGE_SIZE) / 2) for side in image.size)
    return np.asarray(image)[top : top + IMAGE_SIZE, left : left + IMAGE_SIZE]
