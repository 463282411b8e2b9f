"""Learns from the sources how long a label lasts, and whether smoothing by that helps."""

from collections.abc import Sequence

import numpy as np

from msda_jax.evaluate.metrics import Scored, points
from msda_jax.model.persistence import Persistence

_DURATIONS = 2.0 ** np.arange(-2, 10, 0.5)


def fit_persistence(
    folds: Sequence[Scored], times: Sequence[np.ndarray], metric: str
) -> Persistence | None:
    """Returns None unless the folds gain by it."""

    def gain(smoothing: Persistence) -> float:
        return sum(
            points(metric, smoothing(p, at), truth) - points(metric, p, truth)
            for (p, truth), at in zip(folds, times, strict=True)
        )

    if (count := folds[0][0].shape[1]) == 1:
        best = max(map(Persistence, _DURATIONS[::2].tolist()), key=gain)
    else:
        labels = [truth for _, truth in folds]
        counts = np.bincount(np.concatenate(labels), minlength=count) + 1.0
        prior = counts / counts.sum()
        best = Persistence(_likeliest_duration(labels, times, prior), prior)
    return best if gain(best) > 0 else None


def _likeliest_duration(
    labels: Sequence[np.ndarray], times: Sequence[np.ndarray], prior: np.ndarray
) -> float:
    steps = np.concatenate(list(map(np.diff, times)))
    same = np.concatenate([y[1:] == y[:-1] for y in labels])
    chance = np.concatenate([prior[y[1:]] for y in labels])
    stays = np.exp(-steps / _DURATIONS[:, None])
    likelihood = np.log(stays * same + (1 - stays) * chance + 1e-12).sum(axis=1)
    return float(_DURATIONS[likelihood.argmax()])
