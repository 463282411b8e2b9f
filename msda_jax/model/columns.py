"""Finds a schema's columns in a domain."""

from collections.abc import Sequence

import numpy as np

from msda_jax.core.columns import (
    CATEGORY,
    Column,
    Schema,
    plain_name,
)
from msda_jax.core.errors import InputError
from msda_jax.core.labels import label_name, some
from msda_jax.core.notices import Cause, Notice


def as_categories(values: np.ndarray, column: Column) -> tuple[np.ndarray, Sequence[str]]:
    """Returns codes, -1 where missing, and their names. Numbers name themselves."""
    gaps = np.isnan(values)
    if column.kind == CATEGORY:
        return np.where(gaps, -1, values).astype(int), column.levels
    distinct, codes = np.unique(values[~gaps].astype(float), return_inverse=True)
    all_codes = np.full(len(values), -1)
    all_codes[~gaps] = codes
    return all_codes, list(map(label_name, distinct.tolist()))


def column_places(origin: str, given: Schema, wanted: Schema) -> np.ndarray:
    """Returns where each wanted column stands in `given`, or -1."""
    if given.features is None or wanted.features is None:
        if given.width != wanted.width:
            raise InputError(
                f"{origin}: has {given.width} feature columns where {wanted.width} are expected. "
                "Give every file the same features; --drop-column ignores one."
            )
        return np.arange(wanted.width)
    exact = {name: i for i, name in enumerate(given.features)}
    if exact.keys() == set(wanted.features):
        return np.array([exact[name] for name in wanted.features])
    loose = {plain_name(name): i for name, i in exact.items()}
    places = np.array([exact.get(n, loose.get(plain_name(n), -1)) for n in wanted.features])
    if len(set(places[places >= 0])) < np.sum(places >= 0):
        raise InputError(f"{origin}: has columns that differ only in case. Rename them.")
    return places


def check_names(origin: str, given: Schema, wanted: Schema, *, strict: bool) -> list[Notice]:
    """Returns warnings of absent and unknown columns.

    If `strict`, one of each is refused, since it is more likely a column with two names.
    """
    places = column_places(origin, given, wanted)
    used = [(n, at) for n, c, at in zip(wanted.names, wanted.kinds, places, strict=True) if c.width]
    lacking = [name for name, at in used if at < 0]
    extra = [given.names[i] for i in np.setdiff1d(np.arange(given.width), places)]
    faults = [f"lacks the column {some(lacking)}"] * bool(lacking)
    faults += [f"has the extra column {some(extra)}"] * bool(extra)
    if (strict and lacking and extra) or 3 * len(lacking) > 2 * len(used):
        raise InputError(
            f"{origin}: {' and '.join(faults)}. Rename columns to match the sources', or pass them "
            "to --drop-column or --id-column."
        )
    notices = [Cause.ABSENT_COLUMNS(origin=origin, columns=lacking)] * bool(lacking)
    return notices + [Cause.EXTRA_COLUMNS(origin=origin, columns=extra)] * bool(extra)
