"""The Gaussian mechanism and its accounting, by OpenDP.

Its sampler is exact, and is seeded by the operating system. No seed of ours reaches it.
"""

import functools
import math
from typing import Any

import numpy as np

from msda_jax.core.errors import InputError


def check_budget(epsilon: Any, delta: Any) -> None:
    if isinstance(epsilon, str) or not 0 < epsilon <= 100:
        raise InputError(f"epsilon must be above 0 and at most 100, such as 3, not {epsilon!r}.")
    if isinstance(delta, str) or not 0 < delta <= 0.01:
        raise InputError(f"delta must be above 0 and at most 0.01, such as 1e-5, not {delta!r}.")


def _gaussian(scale: float) -> Any:
    import opendp.prelude as dp

    dp.enable_features("contrib")
    return dp.m.make_gaussian(
        dp.vector_domain(dp.atom_domain(T=float, nan=False)), dp.l2_distance(T=float), float(scale)
    )


def epsilon_of(multiplier: float, delta: float) -> float:
    """Returns the cost of noise whose standard deviation is `multiplier` times the sensitivity."""
    import opendp.prelude as dp

    return dp.c.make_zCDP_to_approxDP(_gaussian(multiplier)).map(1.0).epsilon(float(delta))


@functools.cache
def multiplier_for(epsilon: float, delta: float) -> float:
    low, high = 0.03, 10 * math.sqrt(-math.log(delta)) / min(epsilon, 1)
    while high > 1.0001 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if epsilon_of(middle, delta) <= epsilon else (middle, high)
    return high


def noisy(values: np.ndarray, scale: float) -> np.ndarray:
    return np.reshape(_gaussian(scale)(values.astype(float).ravel().tolist()), values.shape)
