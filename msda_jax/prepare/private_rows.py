"""A source's rows as a private export may use them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from msda_jax.core.columns import Schema
from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING, class_indices, some
from msda_jax.core.notices import Cause, Notice, warn
from msda_jax.core.release import LEAST_ROWS
from msda_jax.data.domain import Domain
from msda_jax.data.keys import check_groups_filled
from msda_jax.model.columns import as_categories, check_names, column_places


def usable_rows(domain: Domain, public: Schema, classes: Sequence[str]) -> Domain:
    """A row whose class is not in the schema counts as absent."""
    if domain.weights is not None:
        raise InputError("A private export gives every row, or group, the same weight.")
    if domain.y is None or not ((places := class_indices(domain.y, classes)) >= 0).any():
        raise InputError(f"{domain.origin}: no row has one of the schema's classes.")
    check_groups_filled(domain, every_row=True)
    _check_classes(domain, classes, places)
    warn(_unlisted_categories(domain, public))
    warn([] if domain.sparse else check_names(domain.origin, domain.schema, public, strict=True))
    return domain.subset(np.flatnonzero(places >= 0))


def _check_classes(domain: Domain, classes: Sequence[str], places: np.ndarray) -> None:
    if not (unlisted := Counter(domain.y[(places < 0) & (domain.y != MISSING)])):
        return
    names = some(name for name, _ in unlisted.most_common())
    absent = [name for i, name in enumerate(classes) if i not in places]
    if absent and max(unlisted.values()) >= LEAST_ROWS:
        raise InputError(
            f"{domain.origin}: has the label {names}, which the schema lacks, and no row of "
            f"{some(absent)}. Spell them as the schema does, or take those rows out. Nothing was "
            "spent."
        )
    facts = {"count": unlisted.total(), "what": "label", "fate": "are left out"}
    warn([Cause.UNLISTED(origin=domain.origin, private=f"They are {names}.", **facts)])


def _unlisted_categories(domain: Domain, public: Schema) -> Iterator[Notice]:
    places: Any = [] if domain.sparse else column_places(domain.origin, domain.schema, public)
    for name, column, at in zip(public.names, public.kinds, places, strict=False):
        if at >= 0 and column.levels and not column.ticked:
            codes, levels = as_categories(domain.x[:, at], domain.schema.kinds[at])
            unlisted = np.flatnonzero(np.array(column.places(levels)) < 0)
            if (count := int(np.isin(codes, unlisted).sum())) >= LEAST_ROWS:
                named = f"They are {some(levels[i] for i in unlisted.tolist())}."
                facts = {"count": count, "what": f"value of {name!r}", "fate": "count as empty"}
                yield Cause.UNLISTED(origin=domain.origin, private=named, **facts)
