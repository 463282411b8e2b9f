"""Finds where a table starts, and what each of its columns is for."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.columns import Schema
from msda_jax.core.errors import InputError
from msda_jax.data.numbers import is_number, parse
from msda_jax.data.options import ReadOptions
from msda_jax.data.sheets import Row


def plain_name(name: Any) -> str:
    """A column's name without its case and spacing."""
    return re.sub(r"[\s_-]+", "_", cell_text(name).lstrip("#").strip().casefold())


def cell_text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def filled(cells: Sequence[Any]) -> list[int]:
    return [i for i, cell in enumerate(cells) if not isinstance(cell, str) or cell.strip()]


@dataclasses.dataclass(frozen=True)
class Columns:
    """The position of each kind of column. Without a header, a name is a number from 1."""

    names: list[str]
    has_header: bool
    features: list[int]
    label: int | None
    id: int | None
    domain: int | None
    dropped: tuple[str, ...]
    notes: tuple[str, ...]


def split_header(
    path: Path, head: Sequence[Row], options: ReadOptions, expect: Schema | None
) -> tuple[Sequence[Any] | None, Sequence[Row]]:
    """Returns the header, if there is one, and the data rows. Title rows are left out."""
    if head[0][0] == 0:  # The format names its columns itself.
        return head[0][1], head[1:]
    body = [cells for _, cells in head[len(head) // 2 :][:20]]
    counts = Counter(i for cells in body for i, cell in enumerate(cells) if is_number(cell))
    numeric = {i for i, count in counts.items() if 2 * count >= len(body)}
    known = {plain_name(name) for name in (expect and expect.features) or ()}
    label = plain_name(options.label_column or "label")

    header = None
    for position, (_, cells) in enumerate(head):
        used = filled(cells)
        names = [plain_name(cells[i]) for i in used]
        numbers = [i for i in used if i in numeric and is_number(cells[i])]
        wide = 2 * len(numeric.intersection(used)) > len(numeric)
        counting = len(names) > 3 and names in (_count(0, len(names)), _count(1, len(names)))
        labelled = label in names and not label.isdigit() and len(names) > 1
        if (wide and labelled) or (position == 0 and counting) or (known and known <= set(names)):
            return cells, head[position + 1 :]
        # A title starts with text; a row that starts with a number is data, however sparse.
        if 2 * len(numbers) > len(numeric) or used[0] in numbers:
            return header, head[position:]
        header = cells if wide or (not numeric and header is None) else header
    if not numeric and len(head) > 1:
        return head[0][1], head[1:]
    raise InputError(f"{path}: found no rows of numbers.")


def _count(start: int, length: int) -> list[str]:
    return [str(i) for i in range(start, start + length)]


def assign_columns(
    path: Path,
    header: Sequence[Any] | None,
    body: Sequence[Row],
    options: ReadOptions,
    expect: Schema | None,
) -> Columns:
    """`expect` is None for a source, which must have labels."""
    used = sorted({i for _, cells in body for i in filled(cells)})
    if header is None:
        width = Counter(filled(cells)[-1] for _, cells in body).most_common(1)[0][0] + 1
        names = _count(1, width)
        free = [i for i in used if i < width]
    else:
        names = [cell_text(cell) for cell in header[: filled(header)[-1] + 1]]
        names[0] = names[0].lstrip("# ") or names[0]
        # An unnamed first column is the row index that pandas and R write.
        index = used[0] if used and names[used[0] : used[0] + 1] in ([""], ["Unnamed: 0"]) else None
        free = [i for i, name in enumerate(names) if i != index and (name or i in used)]
        for name, count in Counter(names[i] for i in free).items():
            if count > 1 or not name:
                fault = f"has {count} columns named {name!r}" if name else "has an unnamed column"
                raise InputError(f"{path}: the header {fault}. Give each column its own name.")

    def take(name: str | None) -> int | None:
        found = [i for i in free if names[i] == name]
        found = found or [i for i in free if name and plain_name(names[i]) == plain_name(name)]
        return free.pop(free.index(found[0])) if found else None

    identifier, domain = take(options.id_column), take(options.domain_column)
    dropped = tuple(name for name in options.drop_columns if take(name) is not None)
    label, notes = take(options.label_column or "label"), []
    if label is None and header is None and (expect is None or len(free) == expect.width + 1):
        label = _unnamed_label(path, free, body)
        free.remove(label)
        notes.append(f"{path} has no header, so column {label + 1} was read as the label.")
    elif label is None and expect is None:
        shown = ", ".join(names if len(names) <= 12 else [*names[:6], "...", *names[-5:]])
        raise InputError(
            f"{path}: no label column {options.label_column or 'label'!r} among {shown}. "
            "Name it with --label-column."
        )
    return Columns(
        names, header is not None, free, label, identifier, domain, dropped, tuple(notes)
    )


def _unnamed_label(path: Path, free: Sequence[int], body: Sequence[Row]) -> int:
    def column(i: int) -> list[Any]:
        return [cells[i] for _, cells in body if i < len(cells) and str(cells[i]).strip()]

    text = [i for i in free if not any(map(is_number, column(i)))]
    if text:
        return text[-1]
    last = [parse(cell, "point") or parse(cell, "comma") or 0.0 for cell in column(free[-1])]
    if np.any(np.mod(last, 1)):
        raise InputError(
            f"{path}: no header, and the last of its {len(free)} columns is not a label, since it "
            "has fractions. Add a header, or give the label's column number with --label-column."
        )
    return free[-1]
