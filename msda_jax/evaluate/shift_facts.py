"""What `msda shift` and a run say of the domains: ranked columns, new categories, class shares."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.columns import CATEGORY, Schema, level_key
from msda_jax.core.labels import MISSING, natural_order, some
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.release import Release
from msda_jax.data.domain import Domain
from msda_jax.data.keys import group_keys
from msda_jax.evaluate.shift import column_shifts
from msda_jax.model.columns import as_categories, column_places
from msda_jax.model.encoding import encoded

_MOST_ROWS = 5000
_MOST_CELLS = 2**21


def shift_facts(
    schema: Schema,
    sources: Mapping[str, Domain],
    target: Domain,
    labels: np.ndarray | None,
    least: int,
) -> tuple[dict[str, Any], list[Notice]]:
    """Returns the ranked columns and, given the target's `labels`, each domain's class shares.

    The notices name the rare values that those facts only count.
    """

    def gate(domain: Domain) -> Release:
        return Release(least).over(group_keys(domain))

    def rows(domain: Domain) -> tuple[np.ndarray, Release]:
        most = max(500, min(_MOST_ROWS, _MOST_CELLS // schema.encoded_width))
        few = domain.subset(sample_rows(len(domain.x), most)) if len(domain.x) > most else domain
        return encoded(few, schema), gate(few)

    release = gate(target)
    known = {
        (name, level_key(level))
        for domain in sources.values()
        for name, counts in _categories(domain, schema).items()
        for level in counts
    }
    new = {}
    notices = []
    for name, counts in _categories(target, schema).items():
        new[name] = unseen = {v: n for v, n in counts.items() if (name, level_key(v)) not in known}
        if rare := [level for level, count in unseen.items() if count < release.least]:
            private = f"They are {some(rare)}."
            notices.append(Cause.RARE_NEW_CATEGORIES(column=name, count=len(rare), private=private))
    each = {name: rows(domain) for name, domain in sources.items()}
    columns = column_shifts(schema, each, rows(target), new)
    shares = {name: _shares(domain.y, gate(domain)) for name, domain in sources.items()}
    classes = (
        {"sources": shares, "target": _shares(labels, release)} if any(shares.values()) else None
    )
    return {"columns": [dict(vars(column)) for column in columns], "class_shares": classes}, notices


def _categories(domain: Domain, schema: Schema) -> dict[str, dict[str, int]]:
    """Counts the rows of each level of each category."""
    if domain.sparse or schema.columns is None:
        return {}
    categories = {}
    places = column_places(domain.origin, domain.schema, schema)
    for name, column, at in zip(schema.names, schema.kinds, places, strict=True):
        if column.kind == CATEGORY and at >= 0:
            codes, levels = as_categories(domain.x[:, at], domain.schema.kinds[at])
            counts = zip(levels, np.bincount(codes[codes >= 0]).tolist(), strict=False)
            categories[name] = {level: n for level, n in counts if n and level_key(level) != "na"}
    return categories


def _shares(labels: np.ndarray | None, release: Release) -> dict[str, float] | None:
    counts = Counter(() if labels is None else labels[labels != MISSING].tolist())
    if not counts or len(counts) > 50:
        return None
    named = sorted((name for name in counts if counts[name] >= release.least), key=natural_order)
    return {name: counts[name] / counts.total() for name in named}
