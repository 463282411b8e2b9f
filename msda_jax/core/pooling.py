"""The gate for sources whose rows are pooled: what is rare in each may be common in all."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import group, positions, sample_rows
from msda_jax.core.errors import TooFewError
from msda_jax.core.labels import some
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import Source
from msda_jax.core.release import Release

_SCALE_ROWS = 512


def _is_raw(source: Any) -> bool:
    return isinstance(source, Source) and not source.private


def without_small_classes(sources: Sequence[Any], notices: list[Notice]) -> list[Any]:
    """Leaves out each class that too few units of all the sources hold. A bundle's are public."""
    raw = [source for source in sources if _is_raw(source) and source.classes]
    if not raw:
        return list(sources)
    holders = defaultdict(list)
    for source, units in zip(raw, _units(raw), strict=True):
        for i, name in enumerate(source.classes):
            holders[name].append(units[source.y == i])
    public = {name for source in sources if not _is_raw(source) for name in source.classes}
    k = raw[0].release.k
    large = {
        n for n, members in holders.items() if len(np.unique(np.concatenate(members))) >= k
    } | public
    if not (small := [name for name in holders if name not in large]):
        return list(sources)
    unit = "rows" if all(source.groups is None for source in raw) else "groups"
    if len(large) < 2:
        raise TooFewError(
            f"The sources have under {k} {unit} of {some(small)}, which a model would give away. "
            "Add more, or lower gmm.min_rows if the model stays with you."
        )
    named = f"They are {some(small)}."
    notices.append(Cause.SMALL_CLASSES(count=len(small), least=k, unit=unit, private=named))

    def kept(source: Source) -> Source:
        rows = ~np.isin(source.classes, small)[source.y]
        return source if rows.all() else source.subset(rows).compacted()

    reduced = [kept(source) if _is_raw(source) else source for source in sources]
    return [source for source in reduced if source.classes]


def _units(sources: Sequence[Source]) -> list[np.ndarray]:
    """Numbers the units of all the sources. A group is the same one in each."""
    starts = np.cumsum([0, *(len(source.x) for source in sources)])
    return [
        np.arange(start, start + len(source.x), dtype=np.uint64)
        if source.groups is None
        else source.groups.astype(np.uint64)
        for source, start in zip(sources, starts, strict=False)
    ]


def released_together(sources: Sequence[Any]) -> list[Any]:
    """Passes the raw sources through the gate. Each keeps its place."""
    raw = [source for source in sources if _is_raw(source)]
    released: dict[Any, Source] = {}
    for same in group([source.x.shape[1] for source in raw]):
        alike = [raw[i] for i in same]
        released.update(zip(alike, _released(alike), strict=True))
    return [released.get(source, source) for source in sources]


def _released(sources: Sequence[Source]) -> list[Source]:
    grouped = any(source.groups is not None for source in sources)
    groups = np.concatenate(_units(sources)) if grouped else None
    gate = Release(sources[0].release.k).over(groups)
    ends = np.cumsum([len(source.x) for source in sources])[:-1]
    names = list(dict.fromkeys(name for source in sources for name in source.classes))
    y = np.concatenate([positions(s.classes, names)[s.y] if names else s.y for s in sources])

    # On each site's own scale, so that no site's offset hides another's outlier.
    scales = [_scale(source.x) for source in sources]
    z = np.vstack([_scaled(s.x, *scale) for s, scale in zip(sources, scales, strict=True)])
    gated = gate.rows(z, y, groups, only_far=True)
    changes = zip(np.split(gated != z, ends), np.split(gated, ends), scales, strict=True)
    del z
    parts: dict[str, Any] = {
        "x": [_changed(s.x, *change) for s, change in zip(sources, changes, strict=True)]
    }
    if not names:
        gate.check_enough("The sources", np.concatenate(_units(sources)))
        values = np.concatenate([np.asarray(source.values) for source in sources])
        values = gate.censored(values[:, None], groups, only_far=True)[:, 0]
        parts["values"] = np.split(np.nan_to_num(values), ends)
    if any(source.weights is not None for source in sources):
        weights = [np.ones(len(s.x)) if s.weights is None else s.weights for s in sources]
        capped = np.split(gate.weights(np.concatenate(weights)), ends)
        parts["weights"] = [
            None if s.weights is None else limited
            for s, limited in zip(sources, capped, strict=True)
        ]
    return [
        dataclasses.replace(
            source, home=source, **{name: pieces[i] for name, pieces in parts.items()}
        )
        for i, source in enumerate(sources)
    ]


def _scale(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ordered = np.sort(x[sample_rows(len(x), _SCALE_ROWS)].T.astype(float, "C"), axis=1).T
    low, centre, high = (ordered[int(level * len(ordered))] for level in (0.1, 0.5, 0.9))
    return centre, np.where(high > low, high - low, 1)


def _scaled(x: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    z = np.empty(x.shape, np.float32)
    for start in range(0, len(x), _SCALE_ROWS):
        rows = slice(start, start + _SCALE_ROWS)
        z[rows] = np.clip((x[rows] - centre) / spread, -1e15, 1e15)
    return z


def _changed(
    x: np.ndarray, changed: np.ndarray, z: np.ndarray, scale: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """Returns `x` with the `changed` cells from `z`. The others keep all their digits."""
    rows, columns = np.nonzero(changed)
    if not len(rows):
        return x
    x = x.astype(np.promote_types(x.dtype, np.float32))
    x[rows, columns] = np.nan_to_num(z[rows, columns] * scale[1][columns] + scale[0][columns])
    return x
