"""How well the sources' classes cover each row of a domain.

Source rows send their mass to the rows nearest to them, and it spreads along the domain's own
neighbour graph. A cluster that no class claims gets next to none, however near the sources it lies.
"""

from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import one_hot
from msda_jax.evaluate.unknown.scenes import (
    Cut,
    Scene,
    class_means,
    diffused,
    doubts_of,
    otsu_cut,
)
from msda_jax.model.smoothing import Links
from msda_jax.ops.scaling import on_sphere

_SOFTNESS = 0.2  # Of a source row's choice, in standard deviations of its similarities.
_CAPACITY = 1 / 0.6  # Times a row's even share, so that two classes seldom claim one cluster.
_SINKHORN_STEPS = 10
_LEAST_KNOWN = 0.25
_MOVES = 2
_STRIDE = 0.7


def by_coverage(scenes: Sequence[Scene], walk: Links) -> Cut:
    """The scenes hold the same rows. The gap is the log of the ratio of the two parts' masses."""
    mass = np.mean([_mass(scene, walk) for scene in scenes], axis=0)
    signs = -np.log(diffused(walk, mass, 0.95, 30).max(axis=1) + 0.1)
    signs -= otsu_cut(signs, _LEAST_KNOWN)
    if (bare := signs > 0).all() or not bare.any():
        return Cut(signs)
    near = diffused(walk, mass, 0.8, 15)
    level = np.log(near.max(axis=1) + 0.02)
    claimed = np.bincount(near[~bare].argmax(axis=1), minlength=mass.shape[1])
    gap = float(level[~bare].mean() - level[bare].mean())
    return Cut(signs, gap, doubts_of(bare, claimed, scenes[0].y, walk))


def _mass(scene: Scene, walk: Links) -> np.ndarray:
    """Returns [n, C] what each row gets from each class, once that has moved to those it claims."""
    z, y, domain = scene.whitened()
    members = one_hot(y, y.max() + 1).astype("f")
    for _ in range(_MOVES):
        claims = diffused(walk, _transported(z, members, domain), 0.8, 10) ** 3
        z = z + _STRIDE * (class_means(domain, claims) - class_means(z, members))[y]
    return _transported(z, members, domain)


def _transported(z: np.ndarray, members: np.ndarray, domain: np.ndarray) -> np.ndarray:
    """Is partial transport by Sinkhorn's scaling: all mass is sent, and no row takes too much."""
    senders, takers = np.split(on_sphere(np.vstack([z, domain])), [len(z)])
    kernel = takers @ senders.T
    sharpness = 1 / (_SOFTNESS * kernel.std(axis=0) + 1e-9)
    kernel -= kernel.max(axis=0)
    kernel *= sharpness
    kernel = np.exp(kernel.clip(-30))  # Smaller numbers would be denormal, which is slow.
    each = len(domain) / len(z)
    openness = np.ones(len(domain), "f")
    for _ in range(_SINKHORN_STEPS):
        offered = kernel @ (each / (openness @ kernel))
        openness = _CAPACITY / np.maximum(offered, _CAPACITY)
    return openness[:, None] * (kernel @ (members * (each / (openness @ kernel))[:, None]))
