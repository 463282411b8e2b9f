"""The weighted mean of classifiers that may each know only some classes."""

from typing import Any

COMPLETION_STEPS = 40


def vote_step(xp: Any, mean: Any, p: Any, known: Any, weights: Any) -> Any:
    """A model shares out only the mass that `mean` puts on its own classes.

    Args:
        xp: NumPy, or jax.numpy.
        mean: [n, C] the ensemble's probabilities so far.
        p: [K, n, C] each model's, zero on unknown classes.
        known: [K, C] which classes each model knows.
        weights: [K] weights.
    """
    weights = weights + 1e-9  # A class that only weightless models know still needs a ratio.
    support = xp.sum(weights[:, None] * known, axis=0) + 1e-30
    mass = xp.sum(mean * known[:, None], axis=2, keepdims=True)
    mean = xp.sum(weights[:, None, None] * mass * p, axis=0) / support
    return mean / mean.sum(axis=1, keepdims=True)


def confident_rows(mean: Any, p: Any, known: Any, threshold: Any, mask: Any = True) -> Any:
    """Counts each model's confident predictions (SMUDA Eq. 5). The rest is as in `vote_step`.

    A model that lacks classes is only as sure as the row is likely to be one of its own.
    """
    return ((p.max(axis=2) * (1 - ~known @ mean.T) > threshold) & mask).sum(axis=1)


def source_merit(rule: str, confident: Any, trust: Any = 1.0, distance: Any = 0.0) -> Any:
    """Returns [K] numbers to which the sources' weights are proportional, by `rule`."""
    if rule == "swd":
        return 1 / (distance + 1e-12)
    return {"confidence": confident, "agreement": confident * trust}.get(rule, 0 * confident + 1)
