"""Joins a recording's windows into runs of one class."""

import itertools
from typing import NamedTuple

import numpy as np


class Segment(NamedTuple):
    """`confidence` is the mean of its windows'."""

    file: str
    start: float
    end: float
    prediction: str
    confidence: float


def segments_of(
    files: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    labels: np.ndarray,
    confidence: np.ndarray,
) -> list[Segment]:
    """No run crosses a gap. Where two meet, they part in the middle of their windows' overlap."""
    joined = (files[1:] == files[:-1]) & (starts[1:] > starts[:-1])
    joined &= starts[1:] <= ends[:-1] + 1e-3
    middles = (starts[1:] + ends[:-1]) / 2
    begins = np.r_[starts[0], np.where(joined, middles, starts[1:])].round(4).tolist()
    stops = np.r_[np.where(joined, middles, ends[:-1]), ends[-1]].round(4).tolist()
    edges = [0, *(np.flatnonzero(~joined | (labels[1:] != labels[:-1])) + 1), len(labels)]
    return [
        Segment(
            files[a], begins[a], stops[b - 1], labels[a], round(float(confidence[a:b].mean()), 6)
        )
        for a, b in itertools.pairwise(edges)
    ]
