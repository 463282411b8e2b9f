"""Warnings about the target that need no labels."""

from collections import Counter

import numpy as np

from msda_jax.core.problem import Problem
from msda_jax.diagnostics.survey import Survey, survey_of
from msda_jax.nn.ensemble import Ensemble

_LABEL_SHIFT = 0.2  # The share of rows that would have to change class.
_UNSURE = 0.45
_SMALLEST_GROUP = 0.05


def target_cautions(
    problem: Problem, classes: tuple[str, ...], p: np.ndarray, unadapted: Ensemble
) -> list[str]:
    """`p` holds the adapted model's probabilities for the whole target."""
    survey = survey_of(problem.target)
    before = unadapted.probabilities(survey.sample)
    return [*_label_shift(problem, classes, p), *_uncovered(survey, before)]


def _label_shift(problem: Problem, classes: tuple[str, ...], p: np.ndarray) -> list[str]:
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
        f"Label shift: the predicted class shares differ from the sources'. {classes[most]!r} is "
        f"{found[most]:.0%} of the target and {expected[most]:.0%} of the sources."
    ]


def _uncovered(survey: Survey, p: np.ndarray) -> list[str]:
    doubt = 1 - p.max(axis=1)
    around = (doubt + survey.links @ doubt) / (1 + survey.links.sum(axis=1))
    share = np.mean(around > max(_UNSURE * (1 - 1 / p.shape[1]), 2.5 * float(np.median(doubt))))
    if share < _SMALLEST_GROUP:
        return []
    return [
        f"{share:.0%} of the target rows lie in groups that fit no source's classes. They may be "
        "of a class that no source covers, or of one that has shifted far."
    ]
