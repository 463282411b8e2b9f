"""Decides what each of a source's columns is: a number, a category, a tick-box, or of no use."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from msda_jax.core.arrays import group
from msda_jax.core.columns import (
    BOOLEAN,
    CATEGORY,
    NUMBER,
    UNUSED,
    Column,
    Schema,
    if_typed,
    level_key,
    plain_name,
)
from msda_jax.core.labels import label_values
from msda_jax.core.release import Release
from msda_jax.core.rows import blocks
from msda_jax.data.domain import Domain
from msda_jax.data.keys import group_keys
from msda_jax.data.options import ReadOptions
from msda_jax.data.signals.clocks import clock_columns
from msda_jax.model.columns import as_categories
from msda_jax.sites.site import Bundle

_MOST_LEVELS = 100
_LEAST_COVERED = 0.2  # If common values cover fewer rows, the column is ids or free text.
_MOST_CODES = 20
_CHANCE = 1e-4
_EVEN_STEPS = 0.75  # Their spread over their mean. Sorted measurements have 1 or more.
_UNIT_NAME = re.compile(
    "(patient|subject|participant|person|customer|user|household)(_?(no|number))?"
)
_ID_NAME = re.compile(r"(^|[\W_])(id|Id|ID|index|uuid)$|[a-z](Id|ID)$")


def own_schema(domain: Domain, categorical: Collection[str], least: int) -> Schema:
    """Describes a source as it may be shared: a category of under `least` rows goes unnamed."""
    schema = domain.schema
    marked = set(map(plain_name, categorical))
    held = np.sum([np.sum(~np.isnan(block), axis=0) for block in blocks(domain.x)], axis=0)
    empty = held < (least if len(domain.x) >= 2 * least else 1)
    columns = list(schema.kinds)
    clocks = clock_columns(domain)
    for j, (name, column) in enumerate(zip(schema.names, columns, strict=True)):
        if empty[j] or column.kind == UNUSED or name in clocks or _names_groups(domain, j):
            columns[j] = Column(UNUSED)
        elif column.kind == CATEGORY or (marked and plain_name(name) in marked):
            codes, levels = as_categories(domain.x[:, j], column)
            cased = _case_matters(codes, levels, domain.y, least) or None
            columns[j] = _common_levels(
                codes[codes >= 0], Column(CATEGORY, tuple(levels), cased=cased), least
            )
        elif domain.features and not domain.sparse and _is_id(name, domain.x[:, j], column):
            columns[j] = Column(UNUSED)
        if least <= len(domain.x) - held[j] and _is_one_mark(domain.x[:, j], column, columns[j]):
            kind = CATEGORY if columns[j].levels else BOOLEAN
            columns[j] = Column(kind, columns[j].levels, ticked=True)
    return dataclasses.replace(schema, columns=if_typed(columns))


def _common_levels(codes: np.ndarray, column: Column, least: int) -> Column:
    """Joins each level's spellings under the commonest, and keeps the levels of many rows."""
    rows = np.bincount(codes, minlength=len(column.levels))
    levels = column.levels
    counts = Counter[str]()
    for same in group(list(map(column.key, levels))):
        counts[levels[same[rows[same].argmax()]]] = rows[same].sum()
    kept = {level: n for level, n in counts.most_common(_MOST_LEVELS) if n >= max(least, 1)}
    if sum(kept.values()) < _LEAST_COVERED * len(codes):
        return Column(UNUSED)
    return dataclasses.replace(column, levels=tuple(sorted(kept, key=lambda v: (level_key(v), v))))


def _case_matters(
    codes: np.ndarray, levels: Sequence[str], y: np.ndarray | None, least: int
) -> bool:
    """Says if spellings that differ only in case have clearly different labels."""
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    sets = ([i for i in same if counts[i] >= least] for same in group(list(map(level_key, levels))))
    for same in (same for same in sets if len(same) > 1 and y is not None):
        from scipy.stats import chi2_contingency
        from scipy.stats.contingency import crosstab

        labels = np.asarray(y)[rows := np.isin(codes, same)]
        if len(set(labels)) > _MOST_CODES and not np.isnan(values := label_values(labels)).any():
            labels = np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values)
        if chi2_contingency(crosstab(codes[rows], labels.astype(str)).count).pvalue < _CHANCE:
            return True
    return False


def _is_one_mark(values: np.ndarray, read: Column, kept: Column) -> bool:
    """A column whose filled cells all say the same can only mean something by its empty ones."""
    if kept.kind == CATEGORY:
        return len(kept.levels) == 1 and len(set(map(level_key, read.levels or kept.levels))) == 1
    return kept.kind in (NUMBER, BOOLEAN) and np.nanmin(values) == np.nanmax(values) == 1


def _is_id(name: str, values: np.ndarray, column: Column) -> bool:
    """Whole numbers that count the rows, even with skips, or that are many and named as ids."""
    if column.kind != NUMBER or len(values) <= _MOST_CODES or np.any(values[:_MOST_CODES] % 1):
        return False
    distinct = np.unique(values).astype(float)
    counter = len(distinct) == len(values) and bool((np.diff(distinct) == 1).all())
    if not np.any((steps := np.diff(values.astype(float))) % 1) and steps.min() > 0:
        counter |= bool(steps.std() < _EVEN_STEPS * steps.mean())
    return counter or (len(distinct) > _MOST_CODES and bool(_ID_NAME.search(name)))


def _names_groups(domain: Domain, j: int) -> bool:
    """Many whole numbers or names that repeat, and are headed as ids or come in even runs."""
    values = domain.x[:, j]
    column = domain.columns[j] if domain.columns else Column()
    if (
        not domain.features
        or domain.sparse
        or column.kind not in (NUMBER, CATEGORY)
        or np.any(values[:_MOST_CODES] % 1)
    ):
        return False
    counts = np.unique(values, return_counts=True)[1]
    if not _MOST_CODES < len(counts) <= len(values) / 1.5 or np.any(values % 1):
        return False
    # A table that is sorted by a measurement has runs too, but far more uneven ones.
    runs = np.count_nonzero(np.diff(values)) + 1 == len(counts) and counts.var() < counts.mean() / 2
    return bool(
        runs
        or _ID_NAME.search(domain.features[j])
        or _UNIT_NAME.fullmatch(plain_name(domain.features[j]))
    )


def repeating_ids(domains: Iterable[Domain]) -> list[str]:
    return [
        name
        for domain in domains
        for j, name in enumerate(domain.features or ())
        if _names_groups(domain, j)
    ]


def coded_columns(domains: Sequence[Domain], others: Iterable[Schema]) -> set[str]:
    """Names the columns that are categories at some source, and so must be at all."""
    coded = {
        plain_name(name): domain
        for domain in domains
        for name, column in zip(domain.schema.names, domain.schema.kinds, strict=True)
        if column.kind == CATEGORY
    }
    for domain in domains if coded else ():
        for j, name in enumerate(map(plain_name, domain.schema.names)):
            quantity = name in coded and domain.schema.kinds[j].kind != CATEGORY
            if quantity and len(np.unique(domain.x[:, j])) > _MOST_CODES:
                del coded[name]  # Its words are strays, which encoding will point to.
    return set(coded) | {
        plain_name(name)
        for schema in others
        for name, column in zip(schema.names, schema.kinds, strict=True)
        if column.kind == CATEGORY
    }


class Typed(NamedTuple):
    """A source's table, with its own columns, its rows' groups, and its gate."""

    domain: Domain
    schema: Schema
    groups: np.ndarray | None
    release: Release


def typed_tables(
    tables: Mapping[str, Domain], bundles: Mapping[str, Bundle], options: ReadOptions, least: int
) -> dict[str, Typed]:
    coded = coded_columns(list(tables.values()), (bundle.schema for bundle in bundles.values()))
    coded |= set(options.categorical)
    typed = {}
    for name, domain in tables.items():
        groups = group_keys(domain)
        release = Release(least).over(groups)
        typed[name] = Typed(domain, own_schema(domain, coded, release.least), groups, release)
    return typed
