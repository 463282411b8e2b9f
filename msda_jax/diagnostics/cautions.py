"""Warnings about the target that need no labels."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import positions
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import Problem
from msda_jax.diagnostics.graph import NeighbourGraph, graph_of
from msda_jax.diagnostics.rehearsal import Rehearsal
from msda_jax.model.parts import Predictor

_LABEL_SHIFT = 0.2  # The share of rows that would have to change class.
_LEAST_ROWS = 20
_UNSURE = 0.45
_SMALLEST_GROUP = 0.05


def target_cautions(
    problem: Problem,
    classes: tuple[str, ...],
    labels: np.ndarray,
    unadapted: Predictor,
    rehearsal: Rehearsal | None,
    thresholded: bool = False,
) -> list[Notice]:
    """`labels` holds the adapted model's class for each row of the whole target."""
    graph = graph_of(problem.target)
    found = np.bincount(positions(labels.tolist(), classes), minlength=len(classes)) / len(labels)
    if found.max() == 1 and len(labels) >= _LEAST_ROWS:
        return [Cause.ONE_CLASS(label=classes[found.argmax()])]
    shift = _label_shift(source_shares(problem, classes), found, classes, len(labels))
    usual = [fold.unadapted for fold in rehearsal.folds] if rehearsal else []
    weighted = thresholded or problem.config.auto.metric == "balanced-accuracy"
    return [*shift * (not weighted), *_uncovered(graph, unadapted(graph.sample), usual)]


def source_shares(problem: Problem, classes: Sequence[str]) -> np.ndarray | None:
    """Is None for remote sites, which keep their class counts to themselves."""
    counts: Counter[str] = Counter()
    for source in problem.sources if classes else ():
        counts.update(dict(zip(source.classes, source.counts.tolist(), strict=True)))
    return np.array([counts[name] for name in classes]) / counts.total() if counts else None


def _label_shift(
    expected: np.ndarray | None, found: np.ndarray, classes: Sequence[str], rows: int
) -> list[Notice]:
    if expected is None:
        return []
    sampling_noise = 0.4 * np.sqrt(expected / rows).sum()
    if np.abs(found - expected).sum() / 2 < _LABEL_SHIFT + sampling_noise:
        return []
    most = np.abs(found - expected).argmax()
    return [
        Cause.LABEL_SHIFT(
            label=classes[most], target=float(found[most]), sources=float(expected[most])
        )
    ]


def _uncovered(graph: NeighbourGraph, p: np.ndarray, folds: Sequence[np.ndarray]) -> list[Notice]:
    """Between two classes, or as often as in the folds, doubt is only the classes' overlap."""
    doubt = 1 - p.max(axis=1)
    around = (doubt + graph.links @ doubt) / (1 + graph.links.sum(axis=1))
    unsure = max(_UNSURE * (1 - 1 / p.shape[1]), 2.5 * float(np.median(doubt)))
    usual = max((np.mean(1 - own.max(axis=1) > unsure) for own in folds), default=0)
    if (share := np.mean(around > unsure)) < _SMALLEST_GROUP + usual or p.shape[1] == 2:
        return []
    return [Cause.UNCOVERED(share=float(share))]
