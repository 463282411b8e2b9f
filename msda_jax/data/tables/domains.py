"""Turns a sheet or a frame into domains."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msda_jax.core.columns import CATEGORY, NUMBER, UNUSED, Forms, Schema, plain_name
from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING, label_names, shared_spellings, some
from msda_jax.core.notices import Cause, Notice
from msda_jax.data.domain import Domain
from msda_jax.data.limits import check_limit, check_shape
from msda_jax.data.options import ReadOptions
from msda_jax.data.tables.cells import as_text, na_is_a_gap, typed_matrix
from msda_jax.data.tables.frames import Frame
from msda_jax.data.tables.free_text import take_texts
from msda_jax.data.tables.header import (
    Roles,
    assign_roles,
    is_counting,
    split_header,
    unnamed_label,
)
from msda_jax.data.tables.numbers import (
    NO_NUMBER,
    are_numbers,
    decimal_mark,
    plain_numbers,
    read_either_way,
)
from msda_jax.data.tables.sheets import Plan, Row, Sheet, filled, stray_cells
from msda_jax.data.tables.totals import drop_totals

_ROW_NAMES = "row.names"
_ROW_INDEX = ("", "Unnamed: 0")  # What pandas and R call the first column.


@dataclasses.dataclass(frozen=True)
class _Table:
    origin: str
    name: str
    names: list[str]
    columns: list[Any]
    lines: np.ndarray
    has_header: bool
    delimiter: str = ""
    wrote_na: bool = False
    numbers: np.ndarray | None = None
    ids: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def place(self, row: int, column: int) -> str:
        return f"{self.origin}: row {self.lines[row]}, column {self.names[column]!r}"


def read_sheet(
    path: Path, name: str, sheet: Sheet, options: ReadOptions, expect: Schema | None
) -> list[Domain]:
    header, rows = split_header(path, sheet.head, options, expect)
    if not rows:
        raise InputError(f"{path}: the file has a header and no rows.")
    public = bool(expect and expect.public)
    if header is None and public:  # Other rows would decide which is the first.
        raise InputError(f"{path}: a private export needs a header that names the columns.")
    if header is None:
        width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
        names = [str(i + 1) for i in range(width)]
    else:
        names = [cell.strip() for cell in header[: filled(header)[-1] + 1]]
        names[0] = names[0].lstrip("# ") or names[0]
        if _has_row_names(names, rows):
            names.insert(0, _ROW_NAMES)
            options = ReadOptions(id_column=options.id_column or _ROW_NAMES).over(options)
    keys = (
        options.label_column or "label",
        options.id_column or "",
        options.domain_column or "",
        options.group_column or "",
    )
    verbatim = {
        i for i, candidate in enumerate(names) if plain_name(candidate) in map(plain_name, keys)
    }
    if header is None:
        verbatim.add(len(names) - 1)
    verbatim |= _categorical(names, header is not None, options, expect)
    padded = ([*cells, *[""] * len(names)][: len(names)] for _, cells in rows)
    head = [pa.chunked_array([cells]) for cells in zip(*padded, strict=True)]
    decimal = options.decimal or decimal_mark(head)
    numbers = {
        i
        for i, cells in enumerate(head)
        if not public and i not in verbatim and plain_numbers(cells, decimal) is not None
    }
    wrote_na = any(cells[i] == "NA" for _, cells in rows for i in numbers if i < len(cells))
    columns, lines = sheet.body(Plan(rows[0][0], verbatim, numbers, decimal, wrote_na))
    while len(columns) > len(names):
        if not (blank := _is_blank(columns.pop())).all():
            raise stray_cells(path, lines[blank.argmin()])
    first = 1 if header is None else rows[0][0] - sheet.head[-len(rows) - 1][0]
    kept = _drop_empty_rows(columns)
    kept = kept if public else kept[: drop_totals(columns)]
    table = _Table(
        str(path),
        name,
        names,
        columns,
        lines[kept],
        header is not None,
        sheet.delimiter,
        wrote_na,
        first + kept,
    )
    if names[0] == _ROW_NAMES != options.id_column:
        table.ids[_ROW_NAMES] = np.asarray(as_text(columns[0]))
        names[0] = ""
    options = options if public else dataclasses.replace(options, decimal=decimal)
    return _domains(table, options, expect)


def _has_row_names(names: Sequence[str], rows: Sequence[Row]) -> bool:
    """R's write.table starts each row with a name of its own, for which the header has no cell."""
    longer = all(len(cells) == len(names) + 1 for _, cells in rows) and any(
        c[-1].strip() for _, c in rows
    )
    return longer and len({cells[0] for _, cells in rows}) == len(rows) > 1


def read_frame(
    origin: str, name: str, frame: Frame, options: ReadOptions, expect: Schema | None
) -> list[Domain]:
    if not frame.columns or not len(frame.columns[0]):
        raise InputError(f"{origin}: need rows and columns, but it is empty.")
    names = list(frame.names)
    columns = list(frame.columns)
    ids = dict(frame.ids)
    keys = (options.domain_column, options.label_column, options.group_column, options.time_column)
    for key in keys:
        if key in ids:
            names.append(key)
            columns.append(pa.chunked_array([ids.pop(key)]))
    lines = np.arange(len(columns[0])) + 1
    return _domains(_Table(origin, name, names, columns, lines, True, ids=ids), options, expect)


def _is_blank(cells: Any) -> np.ndarray:
    return np.asarray(
        pc.equal(as_text(cells), "")
        if cells.type == pa.string()
        else cells.is_null(nan_is_null=True)
    )


def _is_blank_or_rule(cells: Any) -> np.ndarray:
    if cells.type != pa.string():
        return _is_blank(cells)
    return np.asarray(pc.equal(pc.utf8_ltrim(as_text(cells), "-"), ""))


def _drop_empty_rows(columns: list[Any]) -> np.ndarray:
    """Leaves out rows that are empty, or only dashes, and returns where the others stood."""
    blank = np.flatnonzero(_is_blank_or_rule(columns[0]))
    for column in columns[1:]:
        blank = blank[_is_blank_or_rule(column.take(blank))] if len(blank) else blank
    kept = np.delete(np.arange(len(columns[0])), blank)
    for j, column in enumerate(columns if len(blank) else ()):
        columns[j] = column.take(kept)
    return kept


def _free_columns(table: _Table, expect: Schema | None) -> list[int]:
    """Leaves out margins, and the row index."""
    free = list(range(len(table.names)))
    if table.has_header:
        free = [i for i in free if table.names[i] or not _is_blank(table.columns[i]).all()]
        return free[1:] if table.names[free[0]] in _ROW_INDEX else free
    for end in (0, -1):
        while (
            len(free) > (expect.width if expect else 1)
            and _is_blank(table.columns[free[end]]).all()
        ):
            free.pop(end)
    return free


def _roles(
    table: _Table, options: ReadOptions, expect: Schema | None
) -> tuple[Roles, bool, list[Notice]]:
    """Returns the columns' roles, whether the features have names, and notes."""
    free = _free_columns(table, expect)
    named = table.has_header and not is_counting([table.names[i] for i in free])
    roles = assign_roles(table.origin, table.names, free, options, expect)
    spare = expect is None or len(roles.features) == expect.width + 1
    if roles.label is None and expect and expect.public:
        raise InputError(f"{table.origin}: has no label column. Name it with --label-column.")
    if roles.label is None and not named and spare and (expect or not options.label_column):
        label = unnamed_label(table.origin, roles.features, table.columns)
        roles = roles._replace(label=label, features=[i for i in roles.features if i != label])
        note = Cause.GUESSED_LABEL(origin=table.origin, column=table.names[label])
        return roles, named, [note]
    if roles.label is None and expect is None:
        names = table.names
        shown = ", ".join(names if len(names) <= 12 else [*names[:6], "...", *names[-5:]])
        raise InputError(
            f"{table.origin}: no label column {options.label_column or 'label'!r} among {shown}. "
            "Name it with --label-column."
        )
    return roles, named, []


def _domains(table: _Table, options: ReadOptions, expect: Schema | None) -> list[Domain]:
    roles, named, notes = _roles(table, options, expect)
    if not roles.features:
        raise InputError(f"{table.origin}: no feature columns are left.")
    check_shape(table.origin, len(table.lines), len(roles.features))
    label, identifier, domain = (None if i is None else table.columns[i] for i in roles[1:4])
    group, weight = (None if i is None else table.columns[i] for i in (roles.group, roles.weight))
    features = [table.columns[i] for i in roles.features]
    names = [table.names[i] for i in roles.features]
    table.columns.clear()
    wanted = options.text_columns or (expect.intake.texts if expect and expect.intake else ())
    texts = take_texts(names, features, wanted) if wanted or not (expect and expect.width) else {}
    decimal = options.decimal or decimal_mark(
        [c for c in (*features, label) if c is not None and c.type == pa.string()]
    )
    known = (expect and expect.forms) or Forms()
    keys = list(map(plain_name, names))
    decimal = decimal or known.decimal
    declared = _declared(names, named, expect) if expect and expect.public else []
    if declared and decimal == "comma" and not options.decimal:
        _check_one_reading(table.origin, features, declared)
    x, kinds, each = typed_matrix(
        features,
        _categorical(names, named, options, expect),
        lambda row, j: table.place(row, roles.features[j]),
        decimal,
        table.delimiter,
        table.wrote_na,
        list(map(known.day_first.get, keys)),
        declared,
    )
    notes += [
        Cause.OTHER_ANSWERS(
            origin=table.origin, column=n, private=f"They are {some(column.words)}."
        )
        for n, column in zip(names, each, strict=True)
        if column.words
    ]
    wrote_na = table.wrote_na or any(column.wrote_na for column in each)
    written = dict(zip(keys, each, strict=True))
    forms = Forms(
        decimal,
        {key: forms.day_first for key, forms in written.items() if forms.day_first is not None},
        {key: forms.unit for key, forms in written.items() if forms.unit},
    )
    ids = dict(table.ids)
    if roles.id is not None:
        ids[table.names[roles.id]] = np.asarray(as_text(identifier))
    groups = weights = None
    if roles.group is not None:
        ids[table.names[roles.group]] = groups = np.asarray(as_text(group))
    if (at := roles.weight) is not None:
        weights, kind, _ = typed_matrix([weight], (), lambda row, _: table.place(row, at), decimal)
        weights = weights[:, 0] * (np.nan if kind and kind[0].levels else 1)
    y = None
    if roles.label is not None and declared:
        y = np.asarray(as_text(label))
    elif roles.label is not None:
        y = _labels(table, roles.label, label, decimal, wrote_na)
    whole = Domain(
        table.name,
        x,
        y,
        names if named else None,
        columns=kinds,
        ids=ids,
        origin=table.origin,
        lines=table.lines,
        numbers=table.numbers,
        forms=forms,
        texts=texts,
        groups=groups,
        weights=weights,
        dropped=roles.dropped,
        notes=tuple(notes),
    )
    return [whole] if domain is None else _split(whole, label_names(np.asarray(as_text(domain))))


def _declared(names: Sequence[str], named: bool, schema: Schema) -> list[str]:
    """Returns the kind that a public schema gives each column. A tick is read as a category."""
    kinds = [CATEGORY if column.ticked else column.kind for column in schema.kinds]
    if not (named and schema.features):
        return [*kinds, *[UNUSED] * len(names)][: len(names)]
    by_name = dict(zip(map(plain_name, schema.features), kinds, strict=True))
    return [by_name.get(plain_name(name), UNUSED) for name in names]


def _check_one_reading(origin: str, columns: Sequence[Any], kinds: Sequence[str]) -> None:
    """Other rows must not decide whether 1,234 is over a thousand."""
    for cells, kind in zip(columns, kinds, strict=True):
        if kind == NUMBER and cells.type == pa.string() and read_either_way(cells).any():
            raise InputError(f"{origin}: a private export needs --decimal comma for this file.")


def _categorical(
    names: Sequence[str], named: bool, options: ReadOptions, expect: Schema | None
) -> set[int]:
    """The columns that the user marked, and those that were not quantities in the sources."""
    marked = set(map(plain_name, options.categorical))
    if expect and expect.columns:
        coded = [column.kind in (CATEGORY, UNUSED) for column in expect.columns]
        listed = expect.features if named and expect.features else names
        marked |= set(map(plain_name, itertools.compress(listed, coded)))
    return {j for j, name in enumerate(names) if plain_name(name) in marked}


def _labels(table: _Table, at: int, cells: Any, decimal: str | None, wrote_na: bool) -> np.ndarray:
    if pa.types.is_boolean(cells.type):
        return np.array(cells.to_pylist(), object)
    cells = as_text(cells)
    distinct = pc.unique(cells)
    given = distinct.filter(pc.invert(pc.is_in(distinct, pa.array(NO_NUMBER))))
    marks = "[^0-9-]" if decimal == "comma" else r"[^0-9.eE+-]" if decimal else r"[^0-9eE+-]"
    if are_numbers(given).all() and pc.any(pc.match_substring_regex(given, marks)).as_py():
        x, *_ = typed_matrix(
            [cells], (), lambda row, _: table.place(row, at), decimal, table.delimiter
        )
        return x[:, 0]
    labels = np.array(distinct.to_pylist(), object)
    if wrote_na and na_is_a_gap(labels):
        labels[labels == "NA"] = MISSING
    return labels[np.asarray(pc.index_in(cells, distinct))]


def _split(whole: Domain, names: np.ndarray) -> list[Domain]:
    if (names == MISSING).any():
        raise InputError(f"{whole.place(int(np.argmax(names == MISSING)))}: the domain is missing.")
    spelling = shared_spellings([list(dict.fromkeys(names))])
    names = np.array([spelling[name] for name in names], object)
    check_limit(whole.origin, "domains", len(set(spelling.values())), " Check --domain-column.")
    whole = dataclasses.replace(whole, split=True)
    return [whole.subset(np.flatnonzero(names == name), name) for name in dict.fromkeys(names)]
