"""Warnings about the target that need no labels."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import SAMPLE_ROWS, Problem
from msda_jax.evaluate.class_mix import label_shift_notices
from msda_jax.model.novelty import FLAGGED
from msda_jax.model.predictions import Predictions

_NOTABLE = 0.03


def target_cautions(problem: Problem, predictions: Predictions, between: float) -> list[Notice]:
    """Class shares are those of the rows that look known. `between` is as in `Novelty`."""
    classes = predictions.classes
    choices = predictions.choices
    notices = []
    if predictions.novelty is not None and (share := predictions.unknown_share or 0) >= _NOTABLE:
        notices += [Cause.UNCOVERED(share=share)] * (share >= between + _NOTABLE)
        choices = choices[predictions.novelty <= FLAGGED]
    if not len(choices := choices[choices >= 0]):
        return notices
    predicted = np.bincount(choices, minlength=len(classes)) / len(choices)
    if predicted.max() == 1 and len(choices) > 2 * problem.target.release.least:
        return [Cause.ONE_CLASS(label=classes[predicted.argmax()]), *notices]
    expected = source_shares(problem, classes)
    moved = predictions.threshold is not None or problem.config.auto.metric == "balanced-accuracy"
    if expected is None or moved:
        return notices
    return [*label_shift_notices(classes, predicted, expected, len(choices)), *notices]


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
