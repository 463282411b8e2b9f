"""The Gaussian mechanism and its accounting, by OpenDP.

Its sampler is exact, and is seeded by the operating system. No seed of ours reaches it.
"""

import functools
import math
from typing import Any

import numpy as np

from msda_jax.core.errors import InputError

_STEP = 1e-5  # Of the noise. A search among all floats would take three times as long.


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
    """Returns the least noise that costs no more than the budget."""
    import opendp.prelude as dp

    def is_enough(steps: float) -> bool:
        return epsilon_of(steps * _STEP, delta) <= epsilon

    most = 10 * math.sqrt(-math.log(delta)) / min(epsilon, 1)
    return _STEP * dp.binary_search(is_enough, (round(0.03 / _STEP), round(most / _STEP)), T=int)


def noisy(values: np.ndarray, scale: float) -> np.ndarray:
    return np.reshape(_gaussian(scale)(values.astype(float).ravel().tolist()), values.shape)
