"""The row of totals with which a spreadsheet's table may end."""

import re
from typing import Any

import numpy as np

from msda_jax.data.tables.cells import as_text
from msda_jax.data.tables.numbers import are_numbers, parse_numbers

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal|合计|合計):?", re.IGNORECASE)


def drop_totals(columns: list[Any]) -> int:
    """Leaves out such a last row, and returns how many rows are left."""
    count = len(columns[0])
    last = [as_text(column[-1:])[0].as_py() for column in columns] if count > 1 else []
    named = next((j for j, cell in enumerate(last) if cell), None)
    if named is None or not _TOTAL.fullmatch(last[named]):
        return count
    # "Total" can be an ordinary answer, so something else must show that the row is no record.
    alone = len(columns) > 1 and not any(last[named + 1 :])
    among_numbers = are_numbers(as_text(columns[named][:-1])).all()
    if not (alone or among_numbers or any(map(_ends_in_its_sum, columns))):
        return count
    columns[:] = [column[:-1] for column in columns]
    return count - 1


def _ends_in_its_sum(column: Any) -> bool:
    for mark in ("point", "comma"):
        *values, total = parse_numbers(as_text(column), mark)
        # A sum may be rounded, and with one term or none it could be any record's own value.
        if np.count_nonzero(np.nan_to_num(values)) > 1 and np.isclose(
            np.nansum(values), total, rtol=1e-3, atol=0.006
        ):
            return True
    return False
