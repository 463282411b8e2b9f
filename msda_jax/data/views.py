"""Opens the rows to predict: one set, or one for each source."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msda_jax.core.columns import Schema
from msda_jax.core.errors import InputError
from msda_jax.core.paths import VIEW
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.options import ReadOptions
from msda_jax.data.read import read
from msda_jax.data.signals.recordings import as_windows
from msda_jax.data.sparse import dense_like
from msda_jax.data.tables.domains import read_frame
from msda_jax.data.tables.frames import frame_of, is_frame

Data = Any  # A path, a Domain, or anything that a Domain takes as `x`.


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def read_views(
    data: Data, sources: Sequence[str], options: ReadOptions, expect: Schema
) -> dict[str | None, Domain | Images]:
    """Reads one set of rows under the key None or, if the path has `{source}`, one for each."""
    expect = Schema(0) if options.window else expect  # A recording has channels, not features.
    views = _views(data, sources, options, expect)
    return {name: as_windows(dense_like(view, expect), options) for name, view in views.items()}


def _views(
    data: Data, sources: Sequence[str], options: ReadOptions, expect: Schema
) -> dict[str | None, Domain | Images]:
    if hasattr(data, "to_frame") and all(isinstance(name, str) for name in data.index):
        data = data.to_frame().T.infer_objects().reset_index(drop=True)  # One row of a DataFrame.
    if isinstance(data, Domain | Images):
        return {None: data}
    if is_frame(data):
        first, *others = read_frame("target", "target", frame_of("target", data), options, expect)
        if others:
            raise InputError(
                f"target: holds several domains by {options.domain_column!r}. Choose one."
            )
        return {None: first}
    if not is_path(data):
        data = data if hasattr(data, "shape") or isinstance(data, list) else np.asarray(data)
        if (np.ndim(data[:1]) if isinstance(data, list) else len(data.shape)) != 1:
            return {None: Domain("target", data)}
        return {None: Domain("target", np.asarray(data)[None])}

    def one(spec: str) -> Domain | Images:
        first, *others = read(spec, options, expect)
        if others:
            raise InputError(f"{spec}: holds several domains. Choose one, as {spec}:{first.name}.")
        return first

    if VIEW not in str(data):
        return {None: one(str(data))}
    return {name: one(str(data).replace(VIEW, _undoubled(name))) for name in sources}


def check_columns_found(data: Sequence[Domain | Images], options: ReadOptions) -> None:
    """A column that a flag names may be missing from some tables, but not from all."""
    tables = [table for table in data if isinstance(table, Domain)]
    lacking = [n for n in options.drop_columns if not any(n in table.dropped for table in tables)]
    if options.id_column and not any(table.ids for table in tables):
        lacking.append(options.id_column)
    for name, field in ((options.group_column, "groups"), (options.weight_column, "weights")):
        if name and all(getattr(table, field) is None for table in tables):
            lacking.append(name)
        if name and data and not tables:
            raise InputError(f"{data[0].origin}: images have no columns, so none is {name!r}.")
    if tables and lacking:
        raise InputError(f"{tables[-1].origin}: no column {lacking[0]!r}. Check its spelling.")


def _undoubled(name: str) -> str:
    """The source in `amazon_amazon.csv` sees the target in `amazon_<target>.csv`."""
    half = name[: len(name) // 2]
    return half if name == f"{half}_{half}" else name


Views = Mapping[str | None, Domain | Images]
