"""What a source does about its small classes before anything made from them leaves it."""

import warnings
from collections.abc import Sequence

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.problem import Source


def guard_small_classes(source: Source, origin: str, policy: str) -> Source:
    counts = source.class_units
    least = source.release.k
    unit = "row" if source.groups is None else "group"
    if source.values is not None:
        if len(source.x) < source.release.least and policy != "keep":
            raise InputError(f"{origin}: so few rows would be revealed. Pass --small-classes keep.")
        return source
    if not (listed := small_classes(source.classes, counts, least, unit)):
        return source
    risk = f"{origin}: a model of a class of fewer than {least} {unit}s reveals them: {listed}."
    large = counts >= least
    if policy == "refuse" or (policy == "drop" and not large.any()):
        raise InputError(f"{risk} Pass --small-classes {'drop or ' * int(large.any())}keep.")
    warnings.warn(f"{risk} {'Kept' if policy == 'keep' else 'Dropped'}.", stacklevel=3)
    if policy == "keep":
        return source
    return source.subset(large[source.y]).compacted()


def small_classes(classes: Sequence[str], counts: np.ndarray, least: int, unit: str = "row") -> str:
    """Lists the classes with fewer than `least` rows."""
    pairs = zip(classes, counts, strict=True)
    return ", ".join(f"{name!r} ({n} {unit}{'s' * int(n != 1)})" for name, n in pairs if n < least)
