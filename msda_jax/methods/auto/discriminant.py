"""A linear discriminant that starts at the sources' class means, and moves to the target's.

Where a class is a tight cluster, the target's own covariance separates it better than any
boundary learnt at a source. It needs only each source's class means and covariance.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from msda_jax.core.arrays import positions, sample_rows
from msda_jax.core.problem import Source
from msda_jax.diagnostics.graph import NeighbourGraph
from msda_jax.model.member import Member, linear_member
from msda_jax.model.scaling import fit_scaler

_SOURCE_ROWS, _LEAST_CLASS_ROWS = 16384, 16
_SHRINKAGE = 0.1
_ROUNDS = 8
_ANCHOR = 0.5  # The sources' discriminant keeps a say, so that classes do not drift.
_TEMPERATURE = 6.0
_BALANCING_STEPS = 30


def fit_discriminant(
    sources: Sequence[Source],
    weights: np.ndarray,
    classes: tuple[str, ...],
    shares: np.ndarray,
    graph: NeighbourGraph,
) -> Member:
    """Fits by expectation-maximisation, in the graph's principal directions.

    Args:
        sources: Each has all the `classes`.
        weights: [K] the sources' weights, which sum to 1.
        shares: [C] the class shares that the target's predictions are held to.
    """
    scaler, basis = graph.neighbourhood.scaler, graph.neighbourhood.basis.astype(float)
    scaled = scaler(graph.sample.x)
    z, rank = scaled @ basis, basis.shape[1]
    moments = [_moments(s, classes, shares, scaled.std(axis=0)[:, None] * basis) for s in sources]
    own_means, own_covariances = map(np.array, zip(*moments, strict=True))
    means = np.tensordot(weights, own_means, 1)
    gaps = own_means - means
    between = np.einsum("k,c,kci,kcj->ij", weights, shares, gaps, gaps, optimize=True)
    covariance = np.tensordot(weights, own_covariances, 1) + between

    lifted = np.pad(z, [(0, 0), (0, 1)], constant_values=1)
    anchor = _discriminant(means, covariance)
    head = _balanced(anchor / _TEMPERATURE, lifted, shares)
    for _ in range(_ROUNDS):
        p = softmax(lifted @ head, axis=1)
        counts, sums = p.sum(axis=0)[:, None], p.T @ z
        moved = (sums + means) / (counts + 1)
        scatter = z.T @ z - moved.T @ sums - sums.T @ moved + moved.T @ (counts * moved)
        own = _discriminant(moved, (scatter + rank * covariance) / (len(z) + rank))
        head = _balanced((own + _ANCHOR * anchor) / _TEMPERATURE, lifted, shares)

    return linear_member("", classes, basis @ head[:-1], head[-1], scaler)


def _moments(
    source: Source, classes: tuple[str, ...], shares: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the class means and their covariance, standardised as if classes had `shares`."""
    labels = positions(source.classes, classes)[source.y]
    limit = max(_SOURCE_ROWS // len(classes), _LEAST_CLASS_ROWS)
    groups = [np.flatnonzero(labels == c) for c in range(len(classes))]
    rows = np.concatenate([group[sample_rows(len(group), limit)] for group in groups])
    x, y = fit_scaler(source.x, "robust")(source.x, rows), labels[rows]
    mass = (shares / np.bincount(y))[y]
    x -= mass.astype("f") @ x
    spread = np.sqrt(mass.astype("f") @ x**2)
    z = x @ (basis / np.maximum(spread, 1e-3)[:, None]).astype("f")
    means = np.array([z[y == c].mean(axis=0) for c in range(len(classes))], float)
    return means, (mass * (z - means[y]).T) @ (z - means[y])


def _discriminant(means: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Returns [r + 1, C] weights, of which the last row is the bias."""
    sphere = (_SHRINKAGE * np.trace(covariance) / len(covariance) + 1e-6) * np.eye(len(covariance))
    kernel = np.linalg.solve((1 - _SHRINKAGE) * covariance + sphere, means.T)
    return np.vstack([kernel, -0.5 * np.sum(kernel * means.T, axis=0)])


def _balanced(head: np.ndarray, lifted: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Shifts the bias until the predicted class shares are near `shares`."""
    logits, shift = lifted @ head, np.zeros_like(shares)
    for _ in range(_BALANCING_STEPS):
        predicted = softmax(logits + shift, axis=1).mean(axis=0)
        shift += 0.9 * np.log((shares + 1e-6) / (predicted + 1e-6))
    return np.vstack([head[:-1], head[-1] + shift])
