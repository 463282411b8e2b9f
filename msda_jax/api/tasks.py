"""Whether labels are classes or quantities, and each source's labels in that form."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING, label_values
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import CLASSIFICATION, REGRESSION, TASKS, Source
from msda_jax.data.domain import Domain
from msda_jax.data.limits import check_limit
from msda_jax.data.tables.numbers import NO_NUMBER
from msda_jax.sites.site import Bundle

_MOST_CLASSES_WITH_FRACTIONS = 20
_QUANTILES, _LEAST_GROUP_ROWS = 8, 20
_HINT = " Is the label column right? For a number to predict, pass --task regression."


def labelled_rows(domain: Domain) -> Domain:
    if domain.y is None:
        raise InputError(f"{domain.origin}: {domain.name} has no labels, and a source needs them.")
    labelled = domain.y != MISSING
    return domain if labelled.all() else domain.subset(np.flatnonzero(labelled))


def choose_task(
    task: str | None, domains: Sequence[Domain], bundles: Mapping[str, Bundle]
) -> tuple[str, list[Notice]]:
    """Returns the task, and what the user should know about the choice."""
    if task not in (None, *TASKS):
        raise InputError(f"task must be classification or regression, not {task!r}.")
    for name, bundle in bundles.items():
        own = CLASSIFICATION if bundle.site.classes else REGRESSION
        if own != (task := task or own):
            raise InputError(f"{name}: this bundle is for {own}, and the task is {task}.")
    if task:
        return task, []
    counts = Counter(name for domain in domains for name in domain.y)
    values = label_values(np.array(list(counts), object))
    values = values[~np.isnan(values)]
    if len(values) > max(_MOST_CLASSES_WITH_FRACTIONS, len(counts) / 2) and np.any(values % 1):
        return REGRESSION, []
    # Classes are chosen to be worth telling apart; quantities have rare extremes.
    if len(values) == len(counts) > 10 and min(counts.values()) < 5:
        return CLASSIFICATION, [Cause.NUMBERED_CLASSES(count=len(counts))]
    return CLASSIFICATION, []


def classes_of(domain: Domain) -> list[str]:
    """Returns a source's classes in order of first appearance."""
    classes = list(dict.fromkeys(domain.y))
    check_limit(domain.origin, "classes", len(classes), _HINT)
    if len(domain.y) > 50 and len(classes) > 0.9 * len(domain.y):
        raise InputError(f"{domain.origin}: nearly every row has a label of its own.{_HINT}")
    return classes


def values_of(domain: Domain) -> np.ndarray:
    """Returns the labels as numbers, with NaN where one is missing."""
    values = label_values(domain.y)
    if (stray := np.isnan(values) & ~np.isin(domain.y, NO_NUMBER)).any():
        row = int(stray.argmax())
        raise InputError(
            f"{domain.place(row)}: the label {domain.y[row]!r} is not a number, and regression "
            "needs one. Correct it, or empty it."
        )
    return values


def quantile_groups(values: np.ndarray) -> np.ndarray:
    """Groups rows of near labels. Equal counts keep any group's Gaussian from revealing a row."""
    count = int(np.clip(len(values) // _LEAST_GROUP_ROWS, 1, _QUANTILES))
    return (np.argsort(np.argsort(values, kind="stable")) * count // len(values)).astype(np.int32)


def as_source(
    name: str, domain: Domain, x: np.ndarray, spelling: Mapping[str, str] | None
) -> Source:
    """`spelling` gives each class its shared name, and is None in regression."""
    if spelling is None:
        values = values_of(domain)
        if np.isnan(values).any():
            x, values = x[~np.isnan(values)], values[~np.isnan(values)]
        return Source(name, x, quantile_groups(values), (), values)
    classes = tuple(dict.fromkeys(spelling[label] for label in classes_of(domain)))
    place = {label: i for i, label in enumerate(classes)}
    return Source(name, x, np.array([place[spelling[y]] for y in domain.y], np.int32), classes)
