"""Whether labels are classes or quantities, and each source's labels in that form."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import NormalDist

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING, label_values
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import CLASSIFICATION, REGRESSION, TASKS, Source
from msda_jax.data.domain import Domain
from msda_jax.data.limits import check_limit
from msda_jax.data.tables.numbers import NO_NUMBER
from msda_jax.model.outliers import NINES, label_codes
from msda_jax.sites.site import Bundle

_MOST_CLASSES_WITH_FRACTIONS = 20
_QUANTILES = 8
_LEAST_GROUP_ROWS = 20
_ORDER_ROWS = 1000
_CLEAR = 4
_HINT = " Is the label column right? For a number to predict, pass --task regression."


def labelled_rows(domain: Domain) -> Domain:
    if domain.y is None:
        raise InputError(f"{domain.origin}: {domain.name} has no labels, and a source needs them.")
    labelled = domain.y != MISSING
    if domain.weights is not None and not (labelled := labelled & (domain.weights > 0)).any():
        raise InputError(f"{domain.origin}: every labelled row has a weight of zero.")
    return domain if labelled.all() else domain.subset(np.flatnonzero(labelled))


def choose_task(
    task: str | None, domains: Sequence[Domain], bundles: Mapping[str, Bundle]
) -> tuple[str, list[Notice]]:
    """Returns the task, and what the user should know about the choice."""
    if task not in (None, *TASKS):
        raise InputError(f"task must be classification or regression, not {task!r}.")
    for name, bundle in bundles.items():
        bundle_task = CLASSIFICATION if bundle.site.classes else REGRESSION
        if bundle_task != (task := task or bundle_task):
            raise InputError(f"{name}: this bundle is for {bundle_task}, and the task is {task}.")
    if task:
        return task, []
    counts = Counter(name for domain in domains for name in domain.y)
    values = label_values(np.array(list(counts), object))
    values = values[~np.isnan(values)]
    if len(values) > max(_MOST_CLASSES_WITH_FRACTIONS, len(counts) / 2) and np.any(values % 1):
        return REGRESSION, []
    many = len(values) == len(counts) > _MOST_CLASSES_WITH_FRACTIONS
    if many and _are_quantities(domains, values, min(counts.values())):
        return REGRESSION, [Cause.COUNTED_LABELS(count=len(counts))]
    # Classes are chosen to be worth telling apart; quantities have rare extremes.
    if len(values) == len(counts) > 10 and min(counts.values()) < 5:
        return CLASSIFICATION, [Cause.NUMBERED_CLASSES(count=len(counts))]
    return CLASSIFICATION, []


def _are_quantities(domains: Sequence[Domain], values: np.ndarray, rarest: int) -> bool:
    """Says if rows with near labels are alike, as they are not where numbers only name classes."""
    picks = [(domain, sample_rows(len(domain.x), _ORDER_ROWS)) for domain in domains]
    each = [_likeness(d.x[rows].astype(float), label_values(d.y[rows])) for d, rows in picks]
    same, near, error = np.sum(each, axis=0)
    if same > _CLEAR * math.sqrt(error):
        return bool(near > same / 2)
    # With no sign in the rows: classes are numbered from 0 or 1, and quantities have rare extremes.
    return rarest < 5 and not (values.min() in (0, 1) and np.ptp(values) + 1 == len(values))


def _likeness(x: np.ndarray, y: np.ndarray) -> tuple[float, float, float]:
    """Returns how alike two rows of one label are, two of near labels, and the first's variance."""
    with warnings.catch_warnings(action="ignore"):
        z = np.nan_to_num((x - np.nanmean(x, axis=0)) / np.nanstd(x, axis=0)).clip(-3, 3)
    rank = np.unique(y, return_inverse=True)[1]
    gap = abs(rank[:, None] - rank)
    products = z @ z.T
    np.fill_diagonal(gap, -1)
    same = products[gap == 0]
    near = products[(gap == 1) | (gap == 2)]
    if not (len(same) and len(near)):
        return 0.0, 0.0, 0.0
    return same.mean(), near.mean(), 2 * same.var() / len(same)


def far_labels_are_real(domains: Sequence[Domain]) -> bool:
    """Says if the rows with far labels stand apart in some column, as those with a slip do not."""
    scores: dict[str, list[float]] = defaultdict(list)
    for domain in domains:
        values = values_of(domain)
        if (far := label_codes(values) & ~np.isin(abs(values), NINES)).any():
            with warnings.catch_warnings(action="ignore"):
                z = (domain.x[far] - np.nanmean(domain.x, axis=0)) / np.nanstd(domain.x, axis=0)
            for name, column in zip(domain.schema.names, np.nan_to_num(z).T, strict=True):
                scores[name] += column.clip(-_CLEAR, _CLEAR).tolist()
    # The more columns, the further one of them strays by chance.
    least = -NormalDist().inv_cdf(0.005 / max(len(scores), 1))
    return any(abs(sum(column)) > least * math.sqrt(len(column)) for column in scores.values())


def without_label_codes(domain: Domain, notices: list[Notice], least: int, real: bool) -> Domain:
    """Fewer than `least` are left for the gate, since dropping their rows would show.

    If far labels are `real`, only runs of nines are codes.
    """
    values = values_of(domain)
    codes = label_codes(values) & (np.isin(abs(values), NINES) | (not real))
    if (codes := codes & (codes.sum() >= least)).any():
        row = int(codes.argmax())
        count = int(codes.sum())
        first = f"The first is at {domain.place(row)}: {values[row]:g}."
        notices.append(Cause.LABEL_CODES(origin=domain.origin, count=count, private=first))
    kept = ~codes & ~np.isnan(values)
    return domain if kept.all() else domain.subset(np.flatnonzero(kept))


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
            x = x[~np.isnan(values)]
            values = values[~np.isnan(values)]
        return Source(name, x, quantile_groups(values), (), values)
    classes = tuple(dict.fromkeys(spelling[label] for label in classes_of(domain)))
    place = {label: i for i, label in enumerate(classes)}
    return Source(name, x, np.array([place[spelling[y]] for y in domain.y], np.int32), classes)
