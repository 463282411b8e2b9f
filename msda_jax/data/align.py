"""Brings domains to one order of columns and one spelling of classes."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from msda_jax.core.columns import Schema
from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING
from msda_jax.core.problem import Source
from msda_jax.data.domain import Domain
from msda_jax.data.header import plain_name
from msda_jax.data.limits import check_limit


def schema_of(domain: Domain) -> Schema:
    return Schema(domain.x.shape[1], tuple(domain.features) if domain.features else None)


def common_schema(dense: Sequence[Schema], sparse: Sequence[Schema]) -> Schema:
    """Returns the layout that most sources have. svmlight files give only a least width."""
    if not dense:
        indices = [int(name) for schema in sparse for name in schema.features or ()]
        names = tuple(map(str, range(min(indices), max(indices) + 1)))
        return Schema(len(names), names)
    voters = [schema for schema in dense if schema.features] or dense
    votes = Counter((s.width, *map(plain_name, s.features or ())) for s in voters)
    return max(voters, key=lambda s: votes[s.width, *map(plain_name, s.features or ())])


def column_order(origin: str, found: Schema, wanted: Schema) -> np.ndarray | None:
    """Returns where each wanted column stands in `found`, or None if nothing need move."""
    if found.features is None or wanted.features is None:
        if found.width != wanted.width:
            raise InputError(
                f"{origin}: has {found.width} feature columns where {wanted.width} are expected. "
                "Give every file the same features; --drop-column ignores one."
            )
        return None
    exact = set(found.features) == set(wanted.features)
    have, want = (
        [n if exact else plain_name(n) for n in s.features or ()] for s in (found, wanted)
    )
    place = {name: i for i, name in enumerate(have)}
    lacking = [name for name, key in zip(wanted.features, want, strict=True) if key not in place]
    unwanted = set(have) - set(want)
    extra = [name for name, key in zip(found.features, have, strict=True) if key in unwanted]
    if lacking or extra or len(place) != found.width or found.width != wanted.width:
        faults = [f"lacks the column {_some(lacking)}"] * bool(lacking)
        faults += [f"has the extra column {_some(extra)}"] * bool(extra)
        raise InputError(
            f"{origin}: {' and '.join(faults) or 'has columns that differ only in case'}. Rename "
            "columns to match the sources', or pass them to --drop-column or --id-column."
        )
    return None if have == want else np.array([place[name] for name in want])


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (
        f" and {len(names) - 5} more" if len(names) > 5 else ""
    )


def aligned_rows(domain: Domain, schema: Schema) -> np.ndarray:
    if domain.sparse and domain.features:
        numbered = schema.features and all(name.isdigit() for name in schema.features)
        first = int(schema.features[0] if schema.features and numbered else domain.features[0])
        places = np.array([int(name) - first for name in domain.features])
        inside = (places >= 0) & (places < schema.width)
        # Where every source is svmlight, a column beyond theirs was zero in all of them.
        if numbered or inside.all():
            x = np.zeros((len(domain.x), schema.width), domain.x.dtype)
            x[:, places[inside]] = domain.x[:, inside]
            return x
    order = column_order(domain.origin, schema_of(domain), schema)
    return domain.x if order is None else domain.x[:, order]


def classes_of(domain: Domain) -> list[str]:
    """Returns a source's classes in order of first appearance, and checks its labels."""
    if domain.y is None:
        raise InputError(f"{domain.origin}: {domain.name} has no labels, and a source needs them.")
    if (unlabelled := domain.y == MISSING).any():
        raise InputError(
            f"{domain.place(int(unlabelled.argmax()))}: the label is missing. Fill it in or remove "
            "the row."
        )
    classes = list(dict.fromkeys(domain.y))
    hint = " Is the label column right?"
    check_limit(domain.origin, "classes", len(classes), hint)
    if len(domain.y) > 50 and len(classes) > 0.9 * len(domain.y):
        raise InputError(f"{domain.origin}: nearly every row has a label of its own.{hint}")
    return classes


def as_source(domain: Domain, schema: Schema, spelling: Mapping[str, str]) -> Source:
    classes = tuple(dict.fromkeys(spelling[name] for name in classes_of(domain)))
    place = {name: i for i, name in enumerate(classes)}
    y = np.array([place[spelling[name]] for name in domain.y], np.int32)
    return Source(domain.name, aligned_rows(domain, schema), y, classes)
