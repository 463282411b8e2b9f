"""Finds where a table starts, and what each of its columns is for."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msda_jax.core.columns import Schema, plain_name
from msda_jax.core.errors import InputError
from msda_jax.data.options import ReadOptions
from msda_jax.data.tables.cells import as_text
from msda_jax.data.tables.numbers import NO_NUMBER, are_numbers, parse_numbers
from msda_jax.data.tables.sheets import Row, filled


class Roles(NamedTuple):
    """The position of each kind of column."""

    features: list[int]
    label: int | None
    id: int | None
    domain: int | None
    dropped: tuple[str, ...]
    group: int | None
    weight: int | None


def split_header(
    path: Path, head: Sequence[Row], options: ReadOptions, expect: Schema | None
) -> tuple[list[str] | None, Sequence[Row]]:
    """Returns the header, if there is one, and the data rows. Title rows are left out."""
    cells = pa.array([cell for _, row in head for cell in row], pa.string())
    flags = np.split(are_numbers(cells), np.cumsum([len(row) for _, row in head])[:-1])
    numbers = [set(np.flatnonzero(row).tolist()) for row in flags]
    middle = len(head) // 2
    numeric = set().union(*numbers[middle:])
    width = np.median([len(filled(row)) for _, row in head[middle:]])
    known = set(map(plain_name, (expect and expect.features) or ()))
    label = plain_name(options.label_column or "label")

    header = None
    for at, (_, row) in enumerate(head):
        used = filled(row)
        names = [plain_name(row[i]) for i in used]
        wide = len(used) > max(width / 2, min(width - 1, 1))
        named = (label in names and not label.isdigit()) or 2 * len(known & set(names)) > len(known)
        if wide and named and len(numbers[at]) < len(used):
            return list(row), head[at + 1 :]
        if at == 0 and _counts_columns(path, row, head[1:]):
            return list(row), head[1:]
        # A title starts with text; a row that starts with a number is data, however sparse.
        if (
            used[0] in numbers[at]
            or 2 * len(numbers[at]) > len(used)
            or (wide and header and numbers[at])
        ):
            return header, head[at:]
        if wide and numbers[at] & numeric and len(numbers[at] & numeric) * 2 >= len(numeric):
            return header, head[at:]
        if wide and not numeric:
            return list(row), head[at + 1 :]
        gaps = sum(cell.strip() in NO_NUMBER for cell in row)
        if wide and header and gaps and len(used) - gaps < len(filled(header)):
            return header, head[at:]
        header = list(row) if wide else header
    raise InputError(f"{path}: found no rows of data.")


def is_counting(names: Sequence[str]) -> bool:
    """Whether names only number their columns, as those of `DataFrame(x)` do."""
    names = [name.strip() for name in names if name.strip()]
    return names in ([str(i + start) for i in range(len(names))] for start in (0, 1))


def _counts_columns(path: Path, row: Sequence[str], below: Sequence[Row]) -> bool:
    if len(row) < 2 or not below or not is_counting(row):
        return False
    cells = [cell.strip() for _, others in below for cell in others]
    if not row[0].strip() or len(row) > 3 or sum(map(str.isdigit, cells)) * 2 < len(cells):
        return True
    if row[0].strip() == "0":
        raise InputError(
            f"{path}: cannot tell whether the first row, {','.join(row)}, is a header or data. "
            "Give the columns names."
        )
    return False


def assign_roles(
    origin: object,
    names: Sequence[str],
    free: list[int],
    options: ReadOptions,
    expect: Schema | None,
) -> Roles:
    """Finds the columns that the options name, among those that are `free`."""
    for name, count in Counter(names[i] for i in free).items():
        if count > 1 or not name:
            fault = f"has {count} columns named {name!r}" if name else "has an unnamed column"
            raise InputError(f"{origin}: the header {fault}. Give each column its own name.")
    free = list(free)

    def take(name: str | None) -> int | None:
        matches = [i for i in free if names[i] == name]
        matches = matches or [i for i in free if name and plain_name(names[i]) == plain_name(name)]
        return free.pop(free.index(matches[0])) if matches else None

    identifier = take(options.id_column)
    domain = take(options.domain_column)
    taken = {plain_name(names[i]): i for i in (identifier, domain) if i is not None}
    group = taken.get(plain_name(options.group_column or ""), take(options.group_column))
    weight = take(options.weight_column)
    dropped = tuple(name for name in options.drop_columns if take(name) is not None)
    a_feature = not options.label_column and "label" in ((expect and expect.features) or ())
    label = None if a_feature else take(options.label_column or "label")
    return Roles(free, label, identifier, domain, dropped, group, weight)


def unnamed_label(origin: object, free: Sequence[int], columns: Sequence[Any]) -> int:
    """Without a header, the label is the last column of text, or else the last of all."""
    samples = {i: as_text(columns[i][:200]) for i in free}
    samples = {i: s.filter(pc.invert(pc.is_in(s, pa.array(NO_NUMBER)))) for i, s in samples.items()}
    if text := [i for i in free if len(samples[i]) and not are_numbers(samples[i]).any()]:
        return text[-1]
    last = np.fmax(*(parse_numbers(samples[free[-1]], mark) % 1 for mark in ("point", "comma")))
    if np.any(last > 0):
        raise InputError(
            f"{origin}: no header, and the last of its {len(free)} columns has fractions, so it "
            "may not be the label. Add a header, or give the label's column number with "
            "--label-column."
        )
    return free[-1]
