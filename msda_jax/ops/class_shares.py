"""Estimates the target's class shares without labels."""

from typing import Any

import chex

from msda_jax.core.arrays import namespace, real_rows

_CAUTION = 3.5


def class_shares(p: Any, rule: str, known: Any = True, mask: Any = None) -> Any:
    """Returns [C] shares from [n, C] probabilities: "equal", "predicted" or "estimated".

    The estimate lies between the other two. The more rows a model is unsure of, the more a row's
    confidence must be for it to count. It takes NumPy's arrays or JAX's.
    """
    unsure = (p.max(axis=1, keepdims=True) < 0.5).mean(where=real_rows(mask))
    thresholds = {"equal": 1.0, "predicted": 0.0, "estimated": _CAUTION * unsure}
    return even_shares(p, thresholds[rule], known, mask)


def even_shares(p: Any, threshold: Any, known: Any = True, mask: Any = None) -> Any:
    """Returns the most even shares that the confident predictions allow.

    A row with confidence above `threshold` counts for its class. The others fill up the smallest
    classes, so a class that the shift has hidden keeps its place. At 1 the shares are equal.

    Args:
        p: [n, C] probabilities.
        threshold: Zero or more.
        known: [C] the classes that may have a share.
        mask: [n] False on padding.
    """
    chex.assert_rank(p, 2)
    xp = namespace(p)
    classes = p.shape[1]
    chosen = p.argmax(axis=1)[:, None] == xp.arange(classes)
    sure = (chosen & (p > threshold)).mean(axis=0, where=real_rows(mask))
    rising = xp.sort(xp.where(known, sure, xp.inf))
    levels = (1 - sure.sum() + rising.cumsum()) / xp.arange(1, classes + 1)
    return xp.maximum(sure, levels.min()) * known
