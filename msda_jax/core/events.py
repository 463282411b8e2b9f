"""What a `callback` is told during training."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np


class Event(NamedTuple):
    """One training step of one lane.

    Attributes:
        phase: "train", "adapt", "decision", "probe", "round1" and so on, or "finetune".
        source: The lane's source, or None where all sources train together.
        step: Counts from 1 within the phase.
        metrics: `loss`, and each of its terms before weighting.
    """

    phase: str
    source: str | None
    step: int
    metrics: Mapping[str, float]


Curves = dict[str, np.ndarray]  # Each loss term over training.
Callback = Callable[[Event], object]
