"""Finds columns that tell the label in the sources, and cannot be relied on in the target."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import one_hot, sample_rows, shuffled
from msda_jax.core.columns import Schema
from msda_jax.core.fingerprints import key_for
from msda_jax.core.notices import Cause
from msda_jax.core.problem import SAMPLE_ROWS, Source, Target, truth_of
from msda_jax.evaluate.metrics import CLEAR, correlation

_MOST_COLUMNS = 300  # That may vouch for one.
_DOMINANT = 0.5  # The share of the label's variance that a column explains.
_LEAK_ODDS = 0.01  # For a column that leaves as much unexplained as all the others together.


def unreliable_columns(
    sources: Sequence[Source],
    target: Target,
    classes: Sequence[str],
    schema: Schema,
    constant: np.ndarray,
) -> dict[str, tuple[Cause, range]]:
    """Returns, by name, what is wrong with each, and the encoded columns that must go with it.

    `constant` marks the columns that were so before the gate, which leaves more of them so.
    """
    picks = [sample_rows(len(source.x), SAMPLE_ROWS // len(sources) + 1) for source in sources]
    x = [np.asarray(source.x[rows], float) for source, rows in zip(sources, picks, strict=True)]
    y = [truth_of(source, classes)[rows] for source, rows in zip(sources, picks, strict=True)]
    answers = [one_hot(labels, len(classes)) for labels in y]
    new = np.asarray(target.sample(SAMPLE_ROWS).x, float)
    ranges = itertools.starmap(range, itertools.pairwise(schema.starts))
    named = zip(schema.names, ranges, strict=True)
    spans = {name: span for name, span in named if span and span[0] not in target.absent}
    strength = np.mean([linear_share(*pair) for pair in zip(x, answers, strict=True)], axis=0)
    telling = strength * sum(map(len, x)) > CLEAR**3
    empty = 0 * strength if target.missing is None else target.missing.mean(axis=0)
    faults = {}
    for name, span in spans.items():
        if empty[span[0]] > 0.9 and strength[span].sum() > _DOMINANT:
            faults[name] = Cause.EMPTY_COLUMN, range(0)
        elif constant[span].all() and telling[span].any():
            usual = max(np.all(source_x[:, span] == new[0, span], axis=1).mean() for source_x in x)
            if (1 - usual) * len(new) > CLEAR**2:
                faults[name] = Cause.CONSTANT_COLUMN, span
    ranked = sorted(spans.keys() - faults.keys(), key=lambda n: (-strength[spans[n]].sum(), n))
    others = [j for name in ranked for j in spans[name]][:_MOST_COLUMNS]
    for name in ranked[:2]:
        span = spans[name]
        first = x[0][:, spans[name][:1]]
        # A second leak must not vouch for the first.
        rest = [j for j in others if j not in span and abs(correlation(x[0][:, [j]], first)) < 0.9]
        odds = _leak_odds([*x, new], answers, span, rest) if rest else 0
        if odds > 2:  # Losing a sound column costs more than keeping a leak that is named.
            faults[name] = Cause.BROKEN_COLUMN, span
        elif odds > 1 / 9:  # Then an 80% range must allow for it.
            faults[name] = Cause.DOUBTFUL_COLUMN, range(0)
    return faults if len(faults) < len(spans) else {}


def _standardised(x: np.ndarray) -> np.ndarray:
    spread = x.std(axis=0)
    return np.arcsinh((x - x.mean(axis=0)) / np.where(spread > 0, spread, np.inf))


def linear_share(x: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Returns the share of each column's variance that the label explains, beyond chance."""
    z = _standardised(x)
    centred = answers - answers.mean(axis=0)
    explained = np.sum((centred @ np.linalg.lstsq(centred, z)[0]) ** 2, axis=0)
    return explained / (np.sum(z * z, axis=0) + 1e-12) - answers.shape[1] / len(x)


def _lookups(cells: Sequence[np.ndarray], answers: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Predicts each domain's labels from one column, by the sources' mean in each of its bins."""
    pooled = np.concatenate(cells[: len(answers)])
    labels = np.vstack(answers)
    levels = np.unique(pooled)
    most = max(math.isqrt(len(pooled)), 2 * labels.shape[1])
    edges = levels[1:] if len(levels) <= most else np.quantile(pooled, np.arange(1, most) / most)
    members = one_hot(np.searchsorted(edges, pooled, "right"), len(edges) + 1)
    table = (members.T @ labels + labels.mean(axis=0)) / (members.sum(axis=0)[:, None] + 1)
    return [table[np.searchsorted(edges, column, "right")] for column in cells]


def _from_others(z: Sequence[np.ndarray], answers: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Predicts each domain's labels by a ridge that has not seen the rows in question."""
    pooled = np.vstack(z[: len(answers)])
    labels = np.vstack(answers)
    centre = pooled.mean(axis=0)
    half = shuffled(key_for(0), len(pooled)) % 2
    predicted = np.empty_like(labels)
    new = np.zeros((len(z[-1]), labels.shape[1]))
    for side in (0, 1):
        seen = pooled[half != side] - centre
        gram = seen.T @ seen + len(centre) * np.eye(len(centre))
        kernel = np.linalg.solve(gram, seen.T @ (labels[half != side] - labels.mean(axis=0)))
        predicted[half == side] = (pooled[half == side] - centre) @ kernel
        new += (z[-1] - centre) @ kernel / 2
    return [*np.split(predicted, np.cumsum(list(map(len, answers)))[:-1]), new]


def _leak_odds(
    domains: Sequence[np.ndarray], answers: Sequence[np.ndarray], span: range, rest: Sequence[int]
) -> float:
    """Returns the odds that a column goes with the others in the sources, and not in the target.

    A real sign of the label must agree with whatever else tells the label. A leak need not.
    """
    cells = [x[:, span] @ np.arange(1, len(span) + 1) for x in domains]
    labels = np.vstack(answers)
    rows = len(domains[-1])
    shared = _lookups(cells, answers)
    rescaled = _lookups(list(map(_standardised, cells)), answers)
    if (told := correlation(np.vstack(shared[:-1]), labels) ** 2) < _DOMINANT:
        return 0.0
    others = _from_others([_standardised(x[:, rest]) for x in domains], answers)
    known = max(correlation(np.vstack(others[:-1]), labels), 0) ** 2
    if known * len(labels) < CLEAR**2:  # Columns that tell nothing can bear nothing out.
        return 0.0
    *usual, observed = map(correlation, shared, others)
    observed = max(observed, correlation(rescaled[-1], others[-1]))
    # In a target of one class, nothing agrees with anything; but then the column says so.
    *spreads, spread = (p.var(axis=0).sum() + 1e-12 for p in shared)
    widths = [column.var() + 1e-12 for column in cells]
    ratio = min(spread / np.mean(spreads), widths[-1] / np.mean(widths[:-1]))
    mixed = min(max(1 - (1 - told) / ratio, 0) / told * math.sqrt(ratio), 1)
    expected = mixed * np.mean(usual)
    luck = 1 / rows / max(labels.shape[1] - 1, 1)
    width = luck + mixed**2 * np.var(usual) * (1 + 2 / len(usual))
    fit = (observed - expected) ** 2 / width - max(observed, 0) ** 2 / luck + math.log(width / luck)
    prior = _LEAK_ODDS * (1 - known) / max(1 - told, 0.05)
    return prior * math.exp(min(fit / 2, CLEAR**2)) * (observed < expected / 2)
