"""Agrees one typed list of columns among sources that may each lack some."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from msda_jax.core.arrays import group
from msda_jax.core.columns import (
    BOOLEAN,
    CATEGORY,
    DATE,
    DURATION,
    NUMBER,
    UNUSED,
    Column,
    Schema,
    if_typed,
    level_key,
    plain_name,
)
from msda_jax.core.errors import InputError
from msda_jax.core.labels import label_name, label_values, some
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.rows import blocks
from msda_jax.data.domain import Domain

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
    schema, marked = domain.schema, set(map(plain_name, categorical))
    held = np.sum([np.sum(~np.isnan(block), axis=0) for block in blocks(domain.x)], axis=0)
    empty = held < (least if len(domain.x) >= 2 * least else 1)
    columns = list(schema.kinds)
    for j, (name, column) in enumerate(zip(schema.names, columns, strict=True)):
        if empty[j] or column.kind == UNUSED or _names_groups(domain, j):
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


def as_categories(values: np.ndarray, column: Column) -> tuple[np.ndarray, Sequence[str]]:
    """Returns codes, -1 where missing, and their names. Numbers name themselves."""
    gaps = np.isnan(values)
    if column.kind == CATEGORY:
        return np.where(gaps, -1, values).astype(int), column.levels
    distinct, codes = np.unique(values[~gaps].astype(float), return_inverse=True)
    all_codes = np.full(len(values), -1)
    all_codes[~gaps] = codes
    return all_codes, list(map(label_name, distinct.tolist()))


def _common_levels(codes: np.ndarray, column: Column, least: int) -> Column:
    """Joins each level's spellings under the commonest, and keeps the levels of many rows."""
    rows, levels = np.bincount(codes, minlength=len(column.levels)), column.levels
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
    values, column = domain.x[:, j], domain.columns[j] if domain.columns else Column()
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
        for own in domains
        for j, name in enumerate(own.features or ())
        if _names_groups(own, j)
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


def common_layout(dense: Sequence[Schema], sparse: Sequence[Schema] = ()) -> Schema:
    """Returns the order that most inputs have. svmlight files give only a least width."""
    if not dense:
        indices = [int(name) for schema in sparse for name in schema.features or ()]
        names = tuple(map(str, range(min(indices), max(indices) + 1)))
        return Schema(len(names), names)
    voters = [schema for schema in dense if schema.features] or dense
    votes = Counter((s.width, *map(plain_name, s.features or ())) for s in voters)
    return max(voters, key=lambda s: votes[s.width, *map(plain_name, s.features or ())])


def united(layout: Schema, schemas: Mapping[str, Schema]) -> Schema:
    """Returns `layout` with every column and category that any of the `schemas` has."""
    if layout.features:
        known = set(map(plain_name, layout.features))
        more = {plain_name(n): n for s in schemas.values() for n in s.features or ()}
        names = (*layout.features, *(name for key, name in more.items() if key not in known))
        layout = Schema(len(names), names)
    found: list[dict[str, Column]] = [{} for _ in range(layout.width)]
    for origin, schema in schemas.items():
        kinds = schema.kinds
        for j, at in enumerate(column_places(origin, schema, layout).tolist()):
            if at >= 0 and kinds[at].kind != UNUSED:
                found[j][origin] = kinds[at]
    columns = [_merged(own) for own in found]
    return Schema(layout.width, layout.features, if_typed(columns))


def _merged(columns: Mapping[str, Column]) -> Column:
    kinds = {column.kind for column in columns.values()}
    ticked = all(column.ticked for column in columns.values()) or None
    if {DURATION, NUMBER} <= kinds:
        origin = next(origin for origin, column in columns.items() if column.kind == NUMBER)
        raise InputError(
            f"{origin}: has plain numbers where another source has lengths of time. Give one form."
        )
    if CATEGORY not in kinds or kinds & {NUMBER, DATE, DURATION}:
        kind = next((kind for kind in (DATE, DURATION, BOOLEAN, NUMBER) if kind in kinds), UNUSED)
        return Column(kind, ticked=ticked if kinds else None)
    if ticked:  # Each site may tick with a mark of its own.
        return next(column for column in columns.values() if column.kind == CATEGORY)
    merged = Column(CATEGORY, cased=any(column.cased for column in columns.values()) or None)
    levels = {"1": "yes"} if BOOLEAN in kinds else {}
    for column in list(columns.values())[::-1]:
        levels |= {merged.key(level): level for level in column.levels}
    return dataclasses.replace(merged, levels=tuple(levels[key] for key in sorted(levels)))


def column_places(origin: str, found: Schema, wanted: Schema) -> np.ndarray:
    """Returns where each wanted column stands in `found`, or -1."""
    if found.features is None or wanted.features is None:
        if found.width != wanted.width:
            raise InputError(
                f"{origin}: has {found.width} feature columns where {wanted.width} are expected. "
                "Give every file the same features; --drop-column ignores one."
            )
        return np.arange(wanted.width)
    exact = {name: i for i, name in enumerate(found.features)}
    if exact.keys() == set(wanted.features):
        return np.array([exact[name] for name in wanted.features])
    loose = {plain_name(name): i for name, i in exact.items()}
    places = np.array([exact.get(n, loose.get(plain_name(n), -1)) for n in wanted.features])
    if len(set(places[places >= 0])) < np.sum(places >= 0):
        raise InputError(f"{origin}: has columns that differ only in case. Rename them.")
    return places


def check_names(origin: str, found: Schema, wanted: Schema, *, strict: bool) -> list[Notice]:
    """Returns warnings of absent and unknown columns.

    If `strict`, one of each is refused, since it is more likely a column with two names.
    """
    places = column_places(origin, found, wanted)
    used = [(n, at) for n, c, at in zip(wanted.names, wanted.kinds, places, strict=True) if c.width]
    lacking = [name for name, at in used if at < 0]
    extra = [found.names[i] for i in np.setdiff1d(np.arange(found.width), places)]
    faults = [f"lacks the column {some(lacking)}"] * bool(lacking)
    faults += [f"has the extra column {some(extra)}"] * bool(extra)
    if (strict and lacking and extra) or 3 * len(lacking) > 2 * len(used):
        raise InputError(
            f"{origin}: {' and '.join(faults)}. Rename columns to match the sources', or pass them "
            "to --drop-column or --id-column."
        )
    notices = [Cause.ABSENT_COLUMNS(origin=origin, columns=lacking)] * bool(lacking)
    return notices + [Cause.EXTRA_COLUMNS(origin=origin, columns=extra)] * bool(extra)
