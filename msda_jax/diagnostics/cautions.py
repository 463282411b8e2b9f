"""Warnings about the target that need no labels."""

from collections import Counter

import numpy as np

from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import Problem
from msda_jax.diagnostics.graph import NeighbourGraph, graph_of
from msda_jax.model.parts import Predictor

_LABEL_SHIFT = 0.2  # The share of rows that would have to change class.
_UNSURE = 0.45
_SMALLEST_GROUP = 0.05


def target_cautions(
    problem: Problem, classes: tuple[str, ...], p: np.ndarray, unadapted: Predictor
) -> list[Notice]:
    """`p` holds the adapted model's probabilities for the whole target."""
    graph = graph_of(problem.target)
    before = unadapted(graph.sample)
    return [*_label_shift(problem, classes, p), *_uncovered(graph, before)]


def _label_shift(problem: Problem, classes: tuple[str, ...], p: np.ndarray) -> list[Notice]:
    counts: Counter[str] = Counter()
    for source in problem.sources:
        counts.update(dict(zip(source.classes, source.counts.tolist(), strict=True)))
    if not counts:  # Remote sites keep their class counts to themselves.
        return []
    expected = np.array([counts[name] for name in classes]) / counts.total()
    found = np.bincount(p.argmax(axis=1), minlength=len(classes)) / len(p)
    sampling_noise = 0.4 * np.sqrt(expected / len(p)).sum()
    if np.abs(found - expected).sum() / 2 < _LABEL_SHIFT + sampling_noise:
        return []
    most = np.abs(found - expected).argmax()
    return [
        Cause.LABEL_SHIFT(
            label=classes[most], target=float(found[most]), sources=float(expected[most])
        )
    ]


def _uncovered(graph: NeighbourGraph, p: np.ndarray) -> list[Notice]:
    doubt = 1 - p.max(axis=1)
    around = (doubt + graph.links @ doubt) / (1 + graph.links.sum(axis=1))
    share = np.mean(around > max(_UNSURE * (1 - 1 / p.shape[1]), 2.5 * float(np.median(doubt))))
    if share < _SMALLEST_GROUP:
        return []
    return [Cause.UNCOVERED(share=float(share))]
