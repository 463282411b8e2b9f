"""Warnings about the target that need no labels."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import positions
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import SAMPLE_ROWS, Problem
from msda_jax.evaluate.class_mix import label_shift_notices
from msda_jax.evaluate.graph import NeighbourGraph, graph_of
from msda_jax.evaluate.metrics import MATERIAL
from msda_jax.evaluate.rehearsal import Rehearsal
from msda_jax.model.parts import Predictor

_UNSURE = 0.45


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
    predicted = np.bincount(positions(labels.tolist(), classes), minlength=len(classes)) / len(
        labels
    )
    if predicted.max() == 1 and len(labels) > 2 * problem.target.release.least:
        return [Cause.ONE_CLASS(label=classes[predicted.argmax()])]
    usual = [fold.unadapted for fold in rehearsal.folds] if rehearsal else []
    notices = _uncovered(graph, unadapted(graph.sample), usual)
    expected = source_shares(problem, classes)
    if expected is None or thresholded or problem.config.auto.metric == "balanced-accuracy":
        return notices
    return [*label_shift_notices(classes, predicted, expected, len(labels)), *notices]


def out_of_range(problem: Problem, names: Sequence[str]) -> list[Notice]:
    """Names the columns in which nearly all the target lies outside all that sources show."""
    sources = problem.raw_sources
    x = problem.target.sample(SAMPLE_ROWS).x
    low = np.min([source.x.min(axis=0) for source in sources], axis=0)
    high = np.max([source.x.max(axis=0) for source in sources], axis=0)
    outside = np.flatnonzero((np.mean((x < low) | (x > high), axis=0) > 0.9) & (low < high))
    return [Cause.OUT_OF_RANGE(columns=[names[int(j)] for j in outside])] if len(outside) else []


def source_shares(problem: Problem, classes: Sequence[str]) -> np.ndarray | None:
    """Is None for remote sites, which keep their class counts to themselves."""
    counts: Counter[str] = Counter()
    for source in problem.sources if classes else ():
        counts.update(dict(zip(source.classes, source.counts.tolist(), strict=True)))
    return np.array([counts[name] for name in classes]) / counts.total() if counts else None


def _uncovered(graph: NeighbourGraph, p: np.ndarray, folds: Sequence[np.ndarray]) -> list[Notice]:
    """Between two classes, or as often as in the folds, doubt is only the classes' overlap."""
    doubt = 1 - p.max(axis=1)
    around = (doubt + graph.links @ doubt) / (1 + graph.links.sum(axis=1))
    unsure = max(_UNSURE * (1 - 1 / p.shape[1]), 2.5 * float(np.median(doubt)))
    usual = max((np.mean(1 - fold_p.max(axis=1) > unsure) for fold_p in folds), default=0)
    if (share := np.mean(around > unsure)) < MATERIAL / 4 + usual or p.shape[1] == 2:
        return []
    return [Cause.UNCOVERED(share=float(share))]
