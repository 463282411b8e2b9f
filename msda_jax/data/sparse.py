"""Makes wide sparse matrices dense: whole if they fit, and otherwise in their fullest columns."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.columns import Schema
from msda_jax.core.notices import Cause
from msda_jax.core.release import LEAST_ROWS
from msda_jax.data.domain import NARROW, Domain

_CELLS = 2**23
_MOST_CELLS = 30_000 * NARROW  # `auto` pools no more than that.
_LEAST_SAMPLE = 1000


def is_sparse(entry: Any) -> bool:
    return isinstance(entry, Domain) and not isinstance(entry.x, np.ndarray)


def dense_sources(entries: Mapping[str, Any]) -> dict[str, Any]:
    wide = {name: entry for name, entry in entries.items() if is_sparse(entry)}
    if not wide:
        return dict(entries)
    most = max(_CELLS // sum(domain.x.shape[0] for domain in wide.values()), NARROW)
    if (width := max(domain.x.shape[1] for domain in wide.values())) <= most or len(wide) < len(
        entries
    ):
        return {name: _whole(entry) for name, entry in entries.items()}
    held: Counter[str] = Counter()
    for domain in wide.values():
        counts = np.bincount(domain.x.indices, minlength=domain.x.shape[1]).tolist()
        held.update(dict(zip(_names(domain), counts, strict=True)))
    fullest = held.most_common(most)
    kept = {name for name, count in fullest if count >= min(LEAST_ROWS, fullest[0][1])}
    names = [name for name in held if name in kept]
    note = Cause.SPARSE_COLUMNS(kept=len(kept), total=width)
    rows = max(_MOST_CELLS // (len(names) * len(wide)), _LEAST_SAMPLE)
    narrowed = {}
    for name, source in wide.items():
        notes = (*source.notes, note)
        if source.x.shape[0] > rows:
            source = source.subset(sample_rows(source.x.shape[0], rows))
            notes += (Cause.SAMPLED_ROWS(source=name, count=rows),)
        narrowed[name] = dataclasses.replace(_picked(source, names), notes=notes)
    return narrowed


def dense_like(domain: Any, expect: Schema) -> Any:
    """Gives rows the columns that the sources kept."""
    if not isinstance(domain, Domain) or not expect.features:
        return _whole(domain)
    numbers = [int(name) for name in expect.features if name.isdigit()]
    picked = len(numbers) == expect.width <= max(numbers) - min(numbers)
    if (picked and (domain.sparse or domain.x.shape[1] > max(numbers))) or (
        is_sparse(domain) and domain.features and not numbers
    ):
        return _picked(domain, expect.features)
    return _whole(domain)


def _whole(entry: Any) -> Any:
    return dataclasses.replace(entry, x=entry.x.toarray()) if is_sparse(entry) else entry


def _names(domain: Domain) -> Sequence[str]:
    return domain.features or list(map(str, range(domain.x.shape[1])))


def _picked(domain: Domain, names: Sequence[str]) -> Domain:
    place_of = {name: i for i, name in enumerate(_names(domain))}
    places = np.array([place_of.get(name, -1) for name in names])
    x = domain.x[:, places.clip(0)].astype(np.float32)
    x = x.toarray() if is_sparse(domain) else x
    x[:, places < 0] = 0
    return dataclasses.replace(domain, x=x, features=names, sparse=False)
