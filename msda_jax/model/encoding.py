"""Writes any domain in the agreed columns: a number as it is, and a category one-hot."""

import numpy as np

from msda_jax.core.columns import CATEGORY, DURATION, UNUSED, Column, Schema, level_key, plain_name
from msda_jax.core.errors import InputError
from msda_jax.core.labels import label_values
from msda_jax.core.release import Release
from msda_jax.data.domain import Domain
from msda_jax.data.limits import check_shape
from msda_jax.data.tables.numbers import NO_NUMBER
from msda_jax.model.columns import as_categories, column_places

UNTICKED = ("0", "n", "f", "o", "-", "na", "none")
_LETTERS = {"y": "1", "t": "1", "n": "0", "f": "0"}


def encoded(domain: Domain, schema: Schema, source: Schema | None = None) -> np.ndarray:
    """Returns [n, encoded width] numbers, with NaN where a cell or a column is missing.

    A `source`'s own schema says which columns it alone fills as tick-boxes.
    """
    if domain.sparse and (x := _from_svmlight(domain, schema)) is not None:
        return x
    places = column_places(domain.origin, domain.schema, schema)
    if domain.columns is None and schema.columns is None and places.min() >= 0:
        in_order = np.array_equal(places, np.arange(domain.x.shape[1]))
        return np.ascontiguousarray(domain.x) if in_order else np.take(domain.x, places, axis=1)
    check_shape(domain.origin, len(domain.x), schema.encoded_width)
    x = np.full((len(domain.x), schema.encoded_width), np.nan)
    kinds = domain.schema.kinds
    for start, wanted, at in zip(schema.starts, schema.kinds, places.tolist(), strict=False):
        if at < 0 or not wanted.width or kinds[at].kind == UNUSED:
            continue
        if wanted.ticked:
            x[:, start] = _ticks(domain.x[:, at], kinds[at])
        elif wanted.kind == CATEGORY:
            x[:, start : start + wanted.width] = _one_hot(domain.x[:, at], kinds[at], wanted)
        elif kinds[at].kind == DURATION != wanted.kind:  # The model knows the file's own counts.
            x[:, start] = domain.x[:, at] / domain.forms.units.get(
                plain_name(domain.schema.names[at]), 1
            )
        else:
            x[:, start] = _as_numbers(domain, at) if kinds[at].kind == CATEGORY else domain.x[:, at]
        if source and source.columns and source.columns[at].ticked:
            np.nan_to_num(x[:, start : start + wanted.width], copy=False)
    return x


def _ticks(values: np.ndarray, column: Column) -> np.ndarray:
    codes, levels = as_categories(values, column)
    return np.array([*(level_key(level) not in UNTICKED for level in levels), False])[codes]


def _one_hot(values: np.ndarray, column: Column, wanted: Column) -> np.ndarray:
    """A category that is rare or new has a row of zeros."""
    codes, levels = as_categories(values, column)
    table = np.zeros((len(levels) + 1, wanted.width), np.float32)
    for i, (level, at) in enumerate(zip(levels, wanted.places(levels), strict=True)):
        if at >= 0:
            table[i, at] = 1
        elif level_key(level) == "na":
            table[i] = np.nan
    table[-1] = np.nan
    return table[codes]


def _as_numbers(domain: Domain, at: int) -> np.ndarray:
    codes, levels = as_categories(domain.x[:, at], domain.schema.kinds[at])
    keys = [_LETTERS.get(key, key) for key in map(level_key, levels)]
    values = np.append(label_values(np.array(keys, object)), np.nan)
    stray = np.append(np.isnan(values[:-1]) & ~np.isin(levels, NO_NUMBER), False)[codes]
    if stray.any():
        row = int(stray.argmax())
        raise InputError(
            f"{domain.place(row, at)}: {levels[codes[row]]!r} is not a number, as this column is "
            "elsewhere. Correct it, or pass the column's name to --categorical."
        )
    return values[codes]


def slots_of(origin: str, source: Schema, schema: Schema) -> np.ndarray:
    """Returns where each of a source's own encoded columns stands among the agreed ones."""
    slots: list[int] = []
    starts = schema.starts.tolist()
    kinds = schema.kinds
    places = column_places(origin, schema, source)
    for name, column, at in zip(source.names, source.kinds, places.tolist(), strict=True):
        if not column.width:
            continue
        if kinds[at].ticked:
            slots.append(starts[at])
        elif kinds[at].kind == CATEGORY:
            slots += [starts[at] + i for i in kinds[at].places(column.levels or ["1"])]
        elif column.kind != CATEGORY:
            slots.append(starts[at])
        else:
            raise InputError(
                f"{origin}: column {name!r} is a category here, and a number at another source. "
                f"Give every source --categorical {name}."
            )
    return np.array(slots, int)


def _from_svmlight(domain: Domain, schema: Schema) -> np.ndarray | None:
    names = domain.schema.names
    numbered = bool(schema.features) and all(name.isdigit() for name in schema.names)
    first = int(schema.names[0] if numbered else names[0])
    places = np.array([int(name) - first for name in names])
    if numbered:
        check_index_base(domain, schema)
    inside = (places >= 0) & (places < schema.width)
    # Where every source is svmlight, a column beyond theirs was zero in all of them.
    if not (numbered or inside.all()) or schema.columns:
        return None
    x = np.zeros((len(domain.x), schema.width), domain.x.dtype)
    x[:, places[inside]] = domain.x[:, inside]
    return x


def check_index_base(domain: Domain, other: Schema) -> None:
    """svmlight does not say whether columns count from 0 or 1, but a range moved by one does."""
    ours, theirs = ((int(names[0]), int(names[-1])) for names in (domain.schema.names, other.names))
    if ours[0] - theirs[0] == ours[1] - theirs[1] != 0:
        raise InputError(
            f"{domain.origin}: counts its columns from {ours[0]}, and the sources count from "
            f"{theirs[0]}. Save every svmlight file with the same zero_based."
        )


def without_rare_levels(schema: Schema, x: np.ndarray, release: Release) -> np.ndarray:
    """Gives the commonest level to a few rows whose own is rare or has no name."""
    x = x.copy() if schema.columns else x
    for start, column in zip(schema.starts, schema.kinds, strict=False):
        if column.kind == CATEGORY and not column.ticked:
            block = x[:, start : start + column.width]
            counts = np.nansum(block, axis=0)
            rare = np.sum(block[:, counts >= release.least], axis=1) == 0
            if np.sum(rare := rare & ~np.isnan(block[:, 0])) < release.least <= counts.max():
                block[rare] = np.eye(column.width)[counts.argmax()]
    return x
