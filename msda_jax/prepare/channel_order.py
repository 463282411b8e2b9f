"""Notices a target whose unnamed channels are in another order than the sources'."""

from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import one_hot, sample_rows
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import Source
from msda_jax.data.domain import Domain
from msda_jax.evaluate.metrics import CLEAR
from msda_jax.evaluate.reliance import linear_share
from msda_jax.model.reading import Reading
from msda_jax.prepare.front_ends import scaled
from msda_jax.prepare.signals import features_of, signals_of

_ROWS = 256
_SOURCE_ROWS = 2000
_MOST_TURNED = 16
_LEAST_GAIN = 0.03  # Of the mean squared distance.


def order_notices(target: Domain, sources: Sequence[Source], reading: Reading) -> list[Notice]:
    """Tries the channels reversed and turned, as a band may be worn, for one that fits better."""
    intake = reading.schema.intake
    if not (intake and intake.front and sources) or intake.raster:
        return []
    front = intake.front
    signals = signals_of(target, reading.options, front)
    count = len(signals.channels)
    if count < 2 or not all(map(str.isdigit, signals.channels)):
        return []
    signals = signals.subset(sample_rows(len(signals.stretch), _ROWS))
    used = reading.schema.used
    samples = [s.subset(sample_rows(len(s.x), _SOURCE_ROWS // len(sources) + 2)) for s in sources]
    # Each column counts by how much it tells of the label, or noise would drown the rest.
    telling = np.mean(
        [linear_share(s.x, one_hot(s.y, s.y.max() + 1)) for s in samples], axis=0
    ).clip(0)
    known = telling * np.vstack([scaled(s.x) for s in samples])

    def distances(order: list[int]) -> np.ndarray:
        x = features_of(signals, order, front, None)[0][:, used]
        z = telling * scaled(x)
        return np.sum(z * z, axis=1) + np.min(np.sum(known**2, axis=1) - 2 * z @ known.T, axis=1)

    turns = range(count if count <= _MOST_TURNED else 1)
    orders = [np.roll(np.arange(count)[::way], turn).tolist() for turn in turns for way in (1, -1)]
    given, *others = map(distances, orders)
    best = int(np.argmin(np.mean(others, axis=1)))
    gains = given - others[best]
    luck = CLEAR * gains.std() / np.sqrt(len(gains))
    if gains.mean() <= max(luck, _LEAST_GAIN * given.mean()):
        return []
    return [Cause.CHANNEL_ORDER(order=", ".join(str(j + 1) for j in orders[best + 1]))]
