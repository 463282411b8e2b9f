"""Pictures and signals in arrays: telling which they are, and bringing them to one shape."""

import dataclasses
import io
import math

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.columns import IMAGE, SIGNAL, TABLE, Raster
from msda_jax.core.errors import InputError
from msda_jax.core.rows import let_go
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.options import ReadOptions

PICTURE = Raster(IMAGE, (32, 32, 3))
_LARGEST_PICTURE = 64  # Larger ones are photos, of which a pretrained backbone sees far more.
_BLOCK_CELLS = 2**21
_USUAL_SPANS = ((0.0, 1.0), (-1.0, 1.0), (0.0, 16.0), (0.0, 255.0), (0.0, 4095.0), (0.0, 65535.0))


def kind_of(domain: Domain, options: ReadOptions) -> str:
    shape = domain.shape
    if domain.signals or (options.channels and shape):
        return SIGNAL
    return options.input or (
        TABLE if not shape else SIGNAL if len(shape) == 2 and shape[0] != shape[1] else IMAGE
    )


def layout(shape: tuple[int, ...], kind: str, origin: str) -> tuple[tuple[int, ...], bool]:
    """Returns a row's shape with its channels, and whether those come first in it."""
    if len(shape) == 1:
        side = math.isqrt(shape[0])
        shape = (*shape, 1) if kind == SIGNAL else (side, side) * (side**2 == shape[0])
    shape += (1,) * (kind == IMAGE and len(shape) == 2)
    if kind == SIGNAL and len(shape) == 2:
        return shape, False
    if kind == IMAGE and len(shape) == 3 and min(shape[0], shape[2]) <= 4:
        return shape, shape[2] > 4
    wanted = (
        "[rows, time, channels]"
        if kind == SIGNAL
        else "[rows, height, width] with up to 4 channels"
    )
    raise InputError(
        f"{origin}: {kind}s need the shape {wanted}. --input table flattens any array."
    )


def own_shape(domain: Domain) -> tuple[int, ...]:
    return domain.shape or domain.x.shape[1:]


def resizing(given: int, wanted: int) -> np.ndarray:
    """Returns the [wanted, given] weights of a linear resampling that does not alias."""
    places = ((np.arange(wanted) + 0.5) * given / wanted - 0.5).clip(0, given - 1)
    weights = (1 - abs(places[:, None] - np.arange(given)) / max(given / wanted, 1)).clip(0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def colouring(channels: int) -> np.ndarray:
    """Returns [channels, 3] weights: grey is repeated, and transparency is dropped."""
    return (
        np.eye(channels, 3, dtype="f")
        if channels > 2
        else np.eye(channels, 1, dtype="f").repeat(3, 1)
    )


def _rows(domain: Domain, kind: str, rows: np.ndarray) -> np.ndarray:
    shape, channels_first = layout(own_shape(domain), kind, domain.origin)
    x = np.asarray(domain.x[rows], np.float32).reshape(-1, *shape)
    let_go(domain.x)
    x = np.moveaxis(x, 1, 3) if channels_first else x
    return x if kind == SIGNAL else x @ colouring(x.shape[3])


def _stretched(x: np.ndarray) -> np.ndarray:
    """Each picture spans 0 to 1, so that it matters to none how the others were stored."""
    x = x - x.min(axis=(1, 2, 3), keepdims=True)
    return x / np.maximum(x.max(axis=(1, 2, 3), keepdims=True), 1e-12)


def _levelled(x: np.ndarray) -> np.ndarray:
    """Brings a faint picture half way to full contrast, and keeps its brightness."""
    change = (_stretched(x) - x) / 2
    return x + change - change.mean(axis=(1, 2, 3), keepdims=True)


def span_of(domain: Domain, known: tuple[float, ...] = ()) -> tuple[float, ...]:
    """Returns the values of black and white: those `known`, if its pictures are stored alike."""
    count = _BLOCK_CELLS // math.prod(own_shape(domain)) + 1
    x = _rows(domain, IMAGE, sample_rows(len(domain.x), count))
    darkest = float(np.quantile(x.min(axis=(1, 2, 3)), 0.1))
    brightest = float(np.quantile(x.max(axis=(1, 2, 3)), 0.9))
    whole = not np.any(x % 1)
    for low, high in filter(None, (known, *_USUAL_SPANS)):
        width = high - low
        slack = width / 2 if (low, high) == known else width / 4 * (not whole)
        if low - slack <= darkest and brightest <= high + slack:
            # Dark pictures are told from a smaller scale by having whole numbers.
            in_bytes = domain.x.dtype == np.uint8 and high > 255
            if brightest - low > width / 5 or (whole and not in_bytes):
                return low, high
    low, high = (float(f"{value:.2g}") for value in (darkest, brightest - darkest))
    return low, low + (high or 1)


def resized(
    domain: Domain,
    raster: Raster,
    rows: np.ndarray | None = None,
    span: tuple[float, ...] | None = (),
) -> Domain:
    """Returns some rows, or all, in the common shape and flat. `span` is an `Intake`'s."""
    span = span_of(domain, span) if raster.kind == IMAGE and span is not None else None
    rows = np.arange(len(domain.x)) if rows is None else rows
    bare = dataclasses.replace(
        domain, x=np.zeros((len(domain.x), 1)), features=None, columns=None, shape=()
    )
    return dataclasses.replace(
        bare if len(rows) == len(bare.x) else bare.subset(rows),
        x=flat_rows(domain, raster, span, rows),
    )


def flat_rows(
    domain: Domain, raster: Raster, span: tuple[float, ...] | None, rows: np.ndarray
) -> np.ndarray:
    """`span` is the domain's own."""
    pixels = np.empty((len(rows), *raster.shape), np.float32)
    step = _BLOCK_CELLS // (math.prod(domain.x.shape[1:]) + math.prod(raster.shape)) + 1
    for start in range(0, len(rows), step):
        x = _rows(domain, raster.kind, rows[start : start + step])
        if x.shape[-1] != raster.shape[-1]:
            raise InputError(
                f"{domain.origin}: has {x.shape[-1]} channels, not {raster.shape[-1]}."
            )
        for axis, size in enumerate(raster.shape[:-1], start=1):
            if x.shape[axis] != size:
                x = np.moveaxis(np.tensordot(resizing(x.shape[axis], size), x, (1, axis)), 0, axis)
        if raster.kind == IMAGE:
            x = _levelled((x - span[0]) / (span[1] - span[0])) if span else _stretched(x)
        pixels[start : start + step] = x
    return pixels.reshape(len(rows), -1)


def are_photos(domain: Domain, options: ReadOptions) -> bool:
    return (
        kind_of(domain, options) == IMAGE and sorted(domain.shape or (0, 0))[-2] > _LARGEST_PICTURE
    )


def as_images(domain: Domain) -> Images:
    from PIL import Image

    def read(row: int) -> bytes:
        x = _rows(domain, IMAGE, np.array([row]))
        pixels = x[0] if domain.x.dtype == np.uint8 else 255 * _stretched(x)[0]
        Image.fromarray(pixels.round().astype(np.uint8)).save(file := io.BytesIO(), "BMP")
        return file.getvalue()

    paths = [f"{domain.origin}#{row}" for row in domain.row_numbers]
    return Images(
        domain.name, domain.origin, paths, None if domain.y is None else list(domain.y), read
    )
