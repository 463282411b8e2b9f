"""Sentences that the summary and the report share."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from msda_jax.data.layout import some

_TREATMENTS = {
    "category": "one-hot",
    "boolean": "as 0 or 1",
    "date": "as days",
    "unused": "left out",
}


def column_lines(columns: Mapping[str, Any]) -> list[str]:
    """Says what was done to the columns, in a line or two."""
    parts = [f"{columns['numbers']} numeric"]
    for kind, treatment in _TREATMENTS.items():
        if names := [name for name, own in columns["kinds"].items() if own == kind]:
            parts.append(f"{some(names)} {treatment}")
    lines = [f"Columns: {'; '.join(parts)}"]
    if filled := Counter(columns["filled"]):
        worst = some(name for name, _ in filled.most_common())
        lines.append(f"Missing cells: {filled.total():,} filled from their own domain, in {worst}")
    return lines
