"""Finds columns that tell the label in the sources, and cannot be relied on in the target."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import one_hot, sample_rows, shuffled
from msda_jax.core.columns import Schema
from msda_jax.core.fingerprints import key_for
from msda_jax.core.notices import Cause
from msda_jax.core.problem import Source, Target, truth_of

_ROWS, _BINS, _TESTED, _MOST_OTHERS = 1500, 64, 3, 300
_TELLING, _DOMINANT = 0.02, 0.3  # The share of the label's variance that a column explains.
_CHANCE, _CLEAR = 1e-4, 3.0
_LEAK_ODDS = 0.08  # For a column that tells far more than all the others together.
_DOUBTFUL = 0.15


def unreliable_columns(
    sources: Sequence[Source], target: Target, classes: Sequence[str], schema: Schema
) -> dict[str, tuple[Cause, range]]:
    """Returns, by name, what is wrong with each, and the encoded columns that must go with it."""
    picks = [sample_rows(len(source.x), _ROWS) for source in sources]
    x = [np.asarray(source.x[rows], float) for source, rows in zip(sources, picks, strict=True)]
    y = [truth_of(source, classes)[rows] for source, rows in zip(sources, picks, strict=True)]
    answers = [one_hot(own, len(classes)) for own in y]
    new = np.asarray(target.x[sample_rows(len(target.x), _ROWS)], float)
    spans = dict(
        zip(schema.names, itertools.starmap(range, itertools.pairwise(schema.starts)), strict=True)
    )
    spans = {n: span for n, span in spans.items() if span and span[0] not in target.absent}
    strength = np.mean([_linear_share(*pair) for pair in zip(x, answers, strict=True)], axis=0)
    same = [own == new[0] for own in x]
    constant = (np.ptp(target.x, axis=0) == 0) & (strength > _TELLING)
    found = {}
    for name, span in spans.items():
        varies = max(own[:, span].all(axis=1).mean() for own in same) ** len(new) < _CHANCE
        if constant[span].any() and not np.ptp(new[:, span], axis=0).any() and varies:
            found[name] = Cause.CONSTANT_COLUMN, span
    ranked = sorted(spans.keys() - found.keys(), key=lambda n: (-strength[spans[n]].sum(), n))
    others = [j for name in ranked for j in spans[name]][:_MOST_OTHERS]
    for name in ranked[:_TESTED]:
        span, dominant = spans[name], strength[spans[name]].sum() > _DOMINANT / (len(classes) or 1)
        # A second leak must not vouch for the first.
        rest = [j for j in others if j not in span and not _twins(x[0][:, j], x[0][:, span[0]])]
        odds = _leak_odds([*x, new], answers, span, rest) if dominant and rest else 0
        if odds > 1:
            found[name] = Cause.BROKEN_COLUMN, span
        elif odds > _DOUBTFUL:
            found[name] = Cause.DOUBTFUL_COLUMN, range(0)
    return found if len(found) < len(spans) else {}


def _twins(first: np.ndarray, second: np.ndarray) -> bool:
    return _agreement(first[:, None], second[:, None]) ** 2 > 0.7


def _standardised(x: np.ndarray) -> np.ndarray:
    spread = x.std(axis=0)
    return np.arcsinh((x - x.mean(axis=0)) / np.where(spread > 0, spread, np.inf))


def _linear_share(x: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Returns the share of each column's variance that the label explains, beyond chance."""
    z, centred = _standardised(x), answers - answers.mean(axis=0)
    explained = np.sum((centred @ np.linalg.lstsq(centred, z)[0]) ** 2, axis=0)
    return explained / (np.sum(z * z, axis=0) + 1e-12) - answers.shape[1] / len(x)


def _agreement(first: np.ndarray, second: np.ndarray) -> float:
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    return float(np.sum(first * second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def _lookups(cells: Sequence[np.ndarray], answers: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Predicts each domain's labels from one column, by the sources' mean in each of its bins."""
    pooled, labels = np.concatenate(cells[: len(answers)]), np.vstack(answers)
    levels = np.unique(pooled)
    most = max(min(len(pooled) // 25, _BINS), 2 * labels.shape[1], 8)
    edges = levels[1:] if len(levels) <= most else np.quantile(pooled, np.arange(1, most) / most)
    members = one_hot(np.searchsorted(edges, pooled, "right"), len(edges) + 1)
    table = (members.T @ labels + labels.mean(axis=0)) / (members.sum(axis=0)[:, None] + 1)
    return [table[np.searchsorted(edges, own, "right")] for own in cells]


def _from_others(z: Sequence[np.ndarray], answers: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Predicts each domain's labels by a ridge that has not seen the rows in question."""
    pooled, labels = np.vstack(z[: len(answers)]), np.vstack(answers)
    centre, half = pooled.mean(axis=0), shuffled(key_for(0), len(pooled)) % 2
    found, new = np.empty_like(labels), 0 * (z[-1] @ np.zeros((pooled.shape[1], labels.shape[1])))
    for side in (0, 1):
        seen = pooled[half != side] - centre
        gram = seen.T @ seen + len(centre) * np.eye(len(centre))
        kernel = np.linalg.solve(gram, seen.T @ (labels[half != side] - labels.mean(axis=0)))
        found[half == side] = (pooled[half == side] - centre) @ kernel
        new += (z[-1] - centre) @ kernel / 2
    return [*np.split(found, np.cumsum(list(map(len, answers)))[:-1]), new]


def _leak_odds(
    domains: Sequence[np.ndarray], answers: Sequence[np.ndarray], span: range, rest: Sequence[int]
) -> float:
    """Returns the odds that a column goes with the others in the sources, and not in the target.

    A real sign of the label must agree with whatever else tells the label. A leak need not.
    """
    cells = [x[:, span] @ np.arange(1, len(span) + 1) for x in domains]
    labels, rows = np.vstack(answers), len(domains[-1])
    shared, own = _lookups(cells, answers), _lookups(list(map(_standardised, cells)), answers)
    others = _from_others([_standardised(x[:, rest]) for x in domains], answers)
    told, known = (_agreement(np.vstack(p[:-1]), labels) ** 2 for p in (shared, others))
    # Columns that tell nothing themselves can bear nothing out.
    if told < known + _DOMINANT or known * len(labels) < _CLEAR**2:
        return 0.0
    *usual, found = map(_agreement, shared, others)
    found = max(found, _agreement(own[-1], others[-1]))
    # In a target of one class, nothing agrees with anything; but then the column says so.
    *spreads, spread = (p.var(axis=0).sum() + 1e-12 for p in shared)
    noise = (1 - told) * np.mean(spreads)
    signal = max(1 - noise / spread, 0) / told
    mixed = min(signal * math.sqrt(spread / np.mean(spreads)), 1)
    expected, luck = mixed * np.mean(usual), 1 / rows / max(labels.shape[1] - 1, 1)
    width = luck + mixed**2 * np.var(usual) * (1 + 2 / len(usual))
    fit = ((found - expected) ** 2 / width - max(found, 0) ** 2 / luck + math.log(width / luck)) / 2
    if mixed > 0.3:
        return _LEAK_ODDS * math.exp(min(fit, 9)) * (found < expected / 2)
    # It says so: do the other columns lie where that class has them?
    z = _standardised(np.vstack([x[:, rest] for x in domains]))
    others = _from_others(np.split(z, np.cumsum(list(map(len, domains)))[:-1]), answers)
    said = [p - labels.mean(axis=0) for p in shared]
    slope = np.linalg.lstsq(np.vstack(said[:-1]), np.vstack(others[:-1]))[0]
    *misses, miss = (
        np.linalg.norm((r - s @ slope).mean(axis=0)) for r, s in zip(others, said, strict=True)
    )
    chance = np.mean(np.square(misses)) + others[-1].var(axis=0).sum() / rows
    apart = miss > max(_CLEAR * math.sqrt(chance), 2 * np.linalg.norm(others[-1].mean(axis=0)))
    return math.inf if apart else 0.0
