"""Agrees one list of columns among the sources, and checks the columns that the user named."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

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
    plain_name,
)
from msda_jax.core.errors import InputError
from msda_jax.core.notices import Cause, Notice
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.keys import check_groups_filled
from msda_jax.data.options import ReadOptions
from msda_jax.data.views import check_columns_found
from msda_jax.model.columns import check_names, column_places
from msda_jax.model.encoding import check_index_base
from msda_jax.prepare.extractors import Entry
from msda_jax.prepare.schema import coded_columns, own_schema
from msda_jax.sites.site import Bundle


def expected_schema(entries: Mapping[str, Entry], *others: Domain | Images) -> Schema:
    """Returns the columns that most inputs have; images have none until they are embedded."""
    tables = [e for e in (*entries.values(), *others) if isinstance(e, Domain)]
    dense = [e.schema for e in entries.values() if isinstance(e, Bundle)]
    dense += [d.schema for d in tables if not d.sparse]
    sparse = [d.schema for d in tables if d.sparse]
    return common_layout(dense, sparse) if dense or sparse else Schema(0)


def voted_layout(entries: Mapping[str, Entry], targets: Sequence[Domain | Images]) -> Schema:
    like = set(map(plain_name, expected_schema(entries).features or ()))
    voters = [t for t in targets if isinstance(t, Domain) and like and not t.sparse]
    return expected_schema(
        entries, *(t for t in voters if like == set(map(plain_name, t.features or ())))
    )


def agreed_schema(
    layout: Schema,
    schemas: Mapping[str, Schema],
    entries: Mapping[str, Entry],
    notices: list[Notice],
) -> Schema:
    sparse = {n: e for n, e in entries.items() if isinstance(e, Domain) and e.sparse}
    for first, second in itertools.pairwise(sparse.values()):
        check_index_base(second, first.schema)
    origins = {n: f"{n}.msda" if isinstance(e, Bundle) else e.origin for n, e in entries.items()}
    dense = {name: source for name, source in schemas.items() if name not in sparse}
    for name, source in dense.items():
        column_places(origins[name], source, layout)  # So that an error names the file.
    schema = united(layout, dense) if dense else layout
    for name, source in dense.items():
        notices += check_names(origins[name], source, schema, strict=False)
    if unused := [
        n for n, column in zip(schema.names, schema.kinds, strict=True) if not column.width
    ]:
        notices.append(Cause.UNUSED_COLUMNS(columns=unused))
    return schema


def check_entries(
    entries: Mapping[str, Entry], targets: Sequence[Domain | Images], options: ReadOptions
) -> None:
    tables = [entry for entry in entries.values() if isinstance(entry, Domain)]
    in_files = [table for table in tables if table.lines is not None or table.origin != table.name]
    if options.domain_column and in_files and not any(table.split for table in tables):
        raise InputError(f"{tables[0].origin}: no column {options.domain_column!r} to split it by.")
    if (options.step or options.time_column) and not options.window:
        raise InputError("--step and --time-column are for cutting recordings. Pass --window too.")
    pictures = [entry for entry in entries.values() if isinstance(entry, Images)]
    check_columns_found([*tables, *pictures, *targets], options)
    for table in (*tables, *(target for target in targets if isinstance(target, Domain))):
        check_groups_filled(table)
    known = {plain_name(name) for table in tables for name in table.schema.names}
    for name in options.categorical:
        if tables and tables[0].features and plain_name(name) not in known:
            raise InputError(f"{tables[0].origin}: no column {name!r}. Check its spelling.")
    for entry in entries.values():
        if isinstance(entry, Images) and not all(entry.labels or [""]):
            path = entry.paths[list(entry.labels or [""]).index("")]
            raise InputError(
                f"{path}: a source's image needs a class folder, or a label in a list."
            )


def table_schema(
    tables: Mapping[str, Domain], target: Domain, options: ReadOptions, least: int
) -> Schema:
    """Returns the columns that `prepare` would agree on, without filling a gap."""
    check_entries(tables, [target], options)
    coded = coded_columns(list(tables.values()), ()) | set(options.categorical)
    schemas = {name: own_schema(domain, coded, least) for name, domain in tables.items()}
    return agreed_schema(voted_layout(tables, [target]), schemas, tables, [])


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
    by_column: list[dict[str, Column]] = [{} for _ in range(layout.width)]
    for origin, schema in schemas.items():
        kinds = schema.kinds
        for j, at in enumerate(column_places(origin, schema, layout).tolist()):
            if at >= 0 and kinds[at].kind != UNUSED:
                by_column[j][origin] = kinds[at]
    columns = [_merged(versions) for versions in by_column]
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
