"""Turns images into rows: decoding overlaps with compute, and results are cached by content."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import flax.linen as nn
import jax
import numpy as np

from msda_jax.core.arrays import pad_rows, sample_rows
from msda_jax.core.cache import cache_folder
from msda_jax.core.columns import IMAGE_SIZE, Extractor
from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import fingerprint
from msda_jax.data.domain import Domain
from msda_jax.data.images.batches import decoded_batches
from msda_jax.data.images.sets import Images
from msda_jax.engine.compilation import compilation_cache
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.nn.backbones.backbone import Backbone, cpu_features, features, load_backbone
from msda_jax.nn.backbones.following import followed_norms
from msda_jax.nn.backbones.resnet import ResNet

_PIXELS_VERSION = 2  # Raise when decoding changes, to retire cached features.
_CPU_BATCH = 4
_DEVICE_BATCH = 64
_FOLLOWED_IMAGES = 48
_IN_FLIGHT = 3  # One batch's small steps leave cores idle, which the others fill.


@compilation_cache()
def embed(images: Images, backbone: Backbone, workspace: Workspace) -> np.ndarray:
    images = dataclasses.replace(images, framing=backbone.framing)
    keys = [hashlib.sha256(images.read(i)).digest() for i in range(len(images.paths))]
    with (
        _cache_faults(),
        _cache(backbone, workspace.matmul) as cache,
        jax.default_matmul_precision(workspace.matmul),
    ):

        def cached(key: bytes) -> tuple[bytes] | None:
            return cache.execute("SELECT row FROM features WHERE key = ?", (key,)).fetchone()

        missing = list({key: i for i, key in enumerate(keys) if not cached(key)}.values())
        with workspace.progress(
            f"Embedding {images.name}" * bool(missing), len(missing), "image"
        ) as bar:
            for indices, rows in embed_batches(images, missing, backbone):
                pairs = [(keys[i], row.tobytes()) for i, row in zip(indices, rows, strict=False)]
                with cache:
                    cache.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", pairs)
                bar.update(len(indices))
        stored = (np.frombuffer(row, np.float32) for key in keys for row in cached(key) or ())
        first = next(stored)
        x = np.empty((len(keys), len(first)), np.float32)
        x[0] = first
        for i, row in enumerate(stored, start=1):
            x[i] = row
    return x


@contextlib.contextmanager
def _cache_faults() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise InputError(
            f"{cache_folder('features')}: {error}. Free some space, or set MSDA_CACHE."
        ) from error


def _cache(backbone: Backbone, matmul: str) -> contextlib.closing[sqlite3.Connection]:
    folder = cache_folder("features")
    folder.mkdir(parents=True, exist_ok=True)
    name = fingerprint(_PIXELS_VERSION, backbone.weights, list(backbone.framing or ()), matmul)
    cache = sqlite3.connect(folder / f"{name}.sqlite", timeout=60)
    cache.execute("PRAGMA synchronous = OFF")
    cache.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, row BLOB)")
    return contextlib.closing(cache)


def embed_batches(
    images: Images, indices: Sequence[int], backbone: Backbone
) -> Iterator[tuple[Sequence[int], np.ndarray]]:
    """Yields each batch's indices and features. A batch is split over this host's devices."""
    if not indices:
        return
    devices = jax.local_devices()
    mesh = jax.sharding.Mesh(np.array(devices), ("images",))
    cpu = devices[0].platform == "cpu"
    weights = backbone.cpu_weights if cpu else backbone.weights
    weights = jax.device_put(weights, jax.NamedSharding(mesh, jax.P()))
    size = len(devices) * (_CPU_BATCH if cpu else _DEVICE_BATCH)
    split = jax.NamedSharding(mesh, jax.P("images"))
    shape = jax.ShapeDtypeStruct((size, IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8, sharding=split)
    program = _program(backbone.module, cpu).lower(weights, shape).compile()

    def run(batch: Sequence[int], pixels: np.ndarray) -> tuple[Sequence[int], np.ndarray]:
        rows = program(weights, jax.device_put(pad_rows(pixels, size), split))
        return batch, np.asarray(rows)[: len(batch)]

    running: collections.deque[Future[tuple[Sequence[int], np.ndarray]]] = collections.deque()
    with ThreadPoolExecutor(_IN_FLIGHT) as pool:
        for batch, pixels in decoded_batches(images, indices, size):
            running.append(pool.submit(run, batch, pixels))
            if len(running) > _IN_FLIGHT:
                yield running.popleft().result()
        yield from (future.result() for future in running)


@functools.cache
def _program(module: nn.Module, cpu: bool) -> jax.stages.Wrapped:
    return jax.jit(functools.partial(cpu_features if cpu else features, module))


@compilation_cache()
def following(images: Images, extractor: Extractor, workspace: Workspace) -> Extractor:
    """Fits the norms of an extractor that follows its domain, if it has none yet."""
    backbone = load_backbone(extractor)
    if (
        not extractor.follows
        or extractor.norms is not None
        or not isinstance(backbone.module, ResNet)
    ):
        return extractor
    if len(images.paths) < _FOLLOWED_IMAGES // 2:  # So few would be followed for their content.
        return dataclasses.replace(extractor, norms={})
    rows = np.resize(sample_rows(len(images.paths), _FOLLOWED_IMAGES), _FOLLOWED_IMAGES)
    framed = dataclasses.replace(images, framing=backbone.framing)
    ((_, pixels),) = decoded_batches(framed, rows.tolist(), len(rows))
    slot = Slot(None, "norms", fingerprint(pixels, extractor, workspace.matmul))
    with jax.default_matmul_precision(workspace.matmul):
        share = extractor.follows
        norms = workspace.once(
            slot, lambda: followed_norms(extractor.backbone, backbone, pixels, share)
        )
    return dataclasses.replace(extractor, norms=norms)


def embedded(images: Images, extractor: Extractor, workspace: Workspace) -> Domain:
    x = embed(
        images, load_backbone(extractor := following(images, extractor, workspace)), workspace
    )
    ids = {"path": np.array(images.paths, object)}
    return Domain(
        images.name,
        x,
        images.labels,
        ids=ids,
        origin=images.origin,
        backbone=extractor.backbone,
        framed=extractor.framed,
        followed=bool(extractor.norms),
    )
