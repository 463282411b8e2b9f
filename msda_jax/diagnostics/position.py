"""Where the target lies among the sources, which says if its class shares can explain the shift."""

from collections.abc import Iterator

import numpy as np

from msda_jax.core.problem import Target
from msda_jax.model.ensemble import networks_in
from msda_jax.model.parts import Predictor

# In units of a source's own variance.
_NARROW_VARIANCE, _NEAR_SQUARE = 0.8, 2.5
_FAR_SQUARE, _FAR_SQUARE_IF_NARROW = 1.0, 3.0  # One class alone is narrow, and off centre too.


def lies_within(sample: Target, unadapted: Predictor) -> bool:
    """Says if the target is narrower than most sources and near them, as a few classes would be."""
    return _most(
        [_is_narrow(u) and np.mean(u**2) < _NEAR_SQUARE for u, _ in _views(sample, unadapted)]
    )


def lies_beyond(sample: Target, unadapted: Predictor) -> bool:
    """Says if most columns are further from most sources than any mix of classes would put them.

    The unadapted model then extrapolates, so the class shares that it predicts mean nothing.
    """
    return _most(
        [
            np.median(z.mean(axis=0) ** 2)
            > (_FAR_SQUARE_IF_NARROW if _is_narrow(u) else _FAR_SQUARE)
            for u, z in _views(sample, unadapted)
        ]
    )


def _views(sample: Target, unadapted: Predictor) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the target in each source's standard units, and as that source's model sees it."""
    for member in networks_in(unadapted):
        scaler, x = member.scaler, sample.view(member.source)
        if scaler.kind != "none" and (used := scaler.factor > 0).any():
            yield ((scaler.picked(x) - scaler.centre) * scaler.factor)[:, used], scaler(x)[:, used]


def _is_narrow(u: np.ndarray) -> bool:
    return bool(u.var(axis=0).mean() < _NARROW_VARIANCE)


def _most(votes: list[bool | np.bool]) -> bool:
    return 2 * int(sum(votes)) > len(votes)
