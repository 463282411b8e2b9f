"""Fills the sources' gaps, and the columns that some of them lack."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.columns import Schema
from msda_jax.core.errors import InputError
from msda_jax.core.notices import Notice
from msda_jax.core.problem import SAMPLE_ROWS, Source
from msda_jax.core.release import Release
from msda_jax.data.domain import Domain
from msda_jax.model.encoding import slots_of, without_rare_levels
from msda_jax.model.filling import fit_imputer, missing_counts, outlier_notices
from msda_jax.model.outliers import outlier_limits
from msda_jax.prepare.schema import Typed
from msda_jax.sites.private.statistics import PrivateSite
from msda_jax.sites.site import Site

_POOLED_CELLS = 2**22


class Filled(NamedTuple):
    """A source's rows with no gap in its own `columns`, and an account of the filling."""

    x: np.ndarray
    columns: np.ndarray | None
    missing: np.ndarray
    counts: Counter[str]
    notices: list[Notice]


def filled_rows(
    table: Typed, x: np.ndarray, schema: Schema, reach: np.ndarray | float, leaving: bool
) -> Filled:
    release = table.release
    columns = _own_slots(table.domain, table.schema, schema)
    x = without_rare_levels(schema, x, release) if leaving else x
    slots = np.arange(x.shape[1]) if columns is None else columns
    home = x if columns is None else np.take(x, columns, axis=1)
    safe = release.rows(home, groups=table.groups) if leaving else home
    limit = reach[slots] if isinstance(reach, np.ndarray) else reach
    imputer = fit_imputer(safe, np.zeros(len(slots)), release, limit)
    notices = outlier_notices(table.domain, schema, home, imputer, slots)
    counts = missing_counts(schema, home, slots)
    missing = np.isnan(x[sample_rows(len(x), SAMPLE_ROWS)]).mean(axis=0)
    if columns is None:
        x = imputer(safe)
    else:
        x = x.copy() if np.may_share_memory(x, table.domain.x) else x  # The caller's own array.
        x[:, columns] = imputer(safe)
    return Filled(x, columns, missing, counts, notices)


def _own_slots(domain: Domain, source: Schema, schema: Schema) -> np.ndarray | None:
    """Returns the encoded columns that a source has data for, unless that is all of them."""
    if domain.sparse:
        return None
    if not len(slots := np.sort(slots_of(domain.origin, source, schema))):
        raise InputError(f"{domain.origin}: every column is empty, ids or free text.")
    return None if len(slots) == schema.encoded_width else slots


def pooled_reach(
    sources: Sequence[np.ndarray], release: Release, alone: bool
) -> np.ndarray | float:
    """Large values that are rare in each source may be ordinary in all of them together."""
    if alone or not sources:
        return 0.0
    most = _POOLED_CELLS // (len(sources) * sources[0].shape[1] or 1) + 1
    limits = outlier_limits(np.vstack([x[sample_rows(len(x), most)] for x in sources]), release)
    return np.where(np.isfinite(limits), limits, 0.0)


def fill_absent_columns(sources: Sequence[Source | Site], width: int) -> np.ndarray:
    """Returns each column's typical value, and puts it where a source has none of its own."""
    total = np.zeros(width)
    count = np.zeros(width)
    for source in sources:
        if isinstance(source, PrivateSite):
            continue
        if isinstance(source, Source):
            columns = source.columns
            centre = _typical(source.own)
        else:
            columns = source.member.scaler.columns
            centre = source.member.scaler.centre
        held = slice(None) if columns is None else columns
        total[held] += centre
        count[held] += 1
    typical = total / np.maximum(count, 1)
    for source in sources:
        if isinstance(source, Source) and source.columns is not None:
            np.copyto(source.x, typical, where=np.isnan(source.x))
    return typical


def unfilled(source: Source | Site, typical: np.ndarray) -> Source | Site:
    if not isinstance(source, Source) or source.columns is None:
        return source
    filled = source.x == typical.astype(source.x.dtype)
    filled[:, source.columns] = False
    return dataclasses.replace(source, x=np.where(filled, np.nan, source.x))


def _typical(source: Source) -> np.ndarray:
    sample = source.x[source.release.picks(len(source.x), SAMPLE_ROWS)]
    return np.nan_to_num(source.release.censored(sample)).mean(axis=0, dtype=float)
