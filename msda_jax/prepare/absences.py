"""Takes from the sources the classes that the target is known not to hold."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.gaussians import GMM
from msda_jax.core.labels import class_indices, label_name, some
from msda_jax.core.problem import Source
from msda_jax.prepare.sources import Prepared
from msda_jax.sites.private.statistics import PrivateSite


def class_names(classes: Any) -> list[str]:
    return list(map(label_name, [classes] if np.isscalar(classes) else classes))


def with_only(prepared: Prepared, wanted: Sequence[str] | None) -> Prepared:
    """A source that has none of the `wanted` classes is left out."""
    if wanted is None:
        return prepared
    classes = list(dict.fromkeys(name for source in prepared.sources for name in source.classes))
    if not classes:
        raise InputError("--classes needs labels that are classes, not quantities.")
    places = class_indices(wanted, classes)
    if lacking := [name for name, place in zip(wanted, places, strict=True) if place < 0]:
        raise InputError(f"No source has the class {lacking[0]!r}, only {some(classes)}.")
    if len(kept := {classes[place] for place in places}) < 2:
        raise InputError("--classes needs two classes or more.")
    sources = [_restricted(source, kept) for source in prepared.sources if kept & {*source.classes}]
    return dataclasses.replace(prepared, sources=tuple(sources))


def _restricted(source: Any, wanted: set[str]) -> Any:
    if (kept := np.array([name in wanted for name in source.classes])).all():
        return source
    if isinstance(source, Source):
        return source.subset(kept[source.y]).compacted()
    classes = tuple(name for name in source.classes if name in wanted)
    if isinstance(source, PrivateSite):
        return dataclasses.replace(source, classes=classes, sums=source.sums[kept])
    prior, mean, chol = (np.asarray(part)[kept] for part in source.gmm)
    moments = source.moments and dataclasses.replace(
        source.moments,
        **{name: getattr(source.moments, name)[kept] for name in ("means", "own", "noise")},
        marks=None,  # Those are the quantiles of all its classes together.
    )
    return dataclasses.replace(
        source,
        member=source.member.restricted(classes),
        gmm=GMM(prior / prior.sum(), mean, chol),
        counts=source.counts[kept],
        moments=moments,
    )
