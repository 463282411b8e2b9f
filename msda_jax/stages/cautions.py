"""Warnings about the target that need no labels."""

from collections import Counter

import numpy as np

from msda_jax.domains import Source
from msda_jax.stages.survey import Survey
from msda_jax.trials import Outcome, Trial

_LABEL_SHIFT = 0.2  # The share of rows that would have to change class.
_UNSURE = 0.45
_SMALLEST_GROUP = 0.05


def target_cautions(trial: Trial, outcome: Outcome, survey: Survey) -> list[str]:
    adapted, unadapted = (
        m.probabilities(survey.sample) for m in (outcome.model, outcome.unadapted)
    )
    return [*_label_shift(trial, outcome.model.classes, adapted), *_uncovered(survey, unadapted)]


def _label_shift(trial: Trial, classes: tuple[str, ...], p: np.ndarray) -> list[str]:
    counts: Counter[str] = Counter()
    for source in trial.sources:
        own = np.bincount(source.y) if isinstance(source, Source) else source.counts
        counts.update(dict(zip(source.classes, own.tolist(), strict=True)))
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
