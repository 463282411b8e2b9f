"""Sets columns of free text apart, for a sentence encoder."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msda_jax.core.columns import plain_name
from msda_jax.data.tables.cells import as_text
from msda_jax.data.tables.dates import are_dates

_SAMPLE_ROWS = 500
_LEAST_WORDS = 3
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD = rf"{UNSPACED}{{2}}|[\pL\pM]{{2,}}"


def take_texts(
    names: Sequence[str], columns: list[Any], named: Collection[str]
) -> dict[str, np.ndarray]:
    """Takes the `named` columns, or else free text that has only ids beside it, and blanks them."""
    wanted = set(map(plain_name, named))
    places = (
        [j for j, name in enumerate(names) if plain_name(name) in wanted]
        if named
        else _alone(columns)
    )
    texts = {names[j]: np.asarray(as_text(columns[j])) for j in places}
    for j in places:
        columns[j] = pa.chunked_array([pa.nulls(len(columns[j]))])
    return texts


def _alone(columns: Sequence[Any]) -> list[int]:
    places = []
    for j, column in enumerate(columns):
        cells = as_text(column[:_SAMPLE_ROWS])
        cells = cells.filter(pc.not_equal(cells, ""))
        words = np.asarray(pc.count_substring_regex(cells, _WORD))
        distinct = len(pc.unique(cells))
        if (
            2 * distinct > len(cells)
            and np.median(words) >= _LEAST_WORDS
            and are_dates(cells).mean() < 0.5
        ):
            places.append(j)
        elif distinct < len(cells) or pc.any(pc.match_substring_regex(cells, r"\d[.,]\d")).as_py():
            return []
    return places
