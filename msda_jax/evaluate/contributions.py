"""Shapley values against one baseline row, from orders of the columns taken both ways.

They add up exactly, and are exact for a model whose columns interact at most in pairs. All rows of
a block go through the model at once, which a row-by-row explainer cannot do.
"""

from collections.abc import Callable

import numpy as np

from msda_jax.core.arrays import BLOCK_CELLS


def contributions(
    model: Callable[[np.ndarray, np.ndarray], np.ndarray],
    x: np.ndarray,
    baseline: np.ndarray,
    owners: np.ndarray,
) -> np.ndarray:
    """Returns [n, columns] values.

    Args:
        model: Maps rows, and the row of `x` that each was made from, to one number each.
        owners: [d] the user's column that each encoded one belongs to.
    """
    count = owners.max() + 1
    place = np.random.default_rng(0).permutation(count)
    steps = np.arange(count + 1)[:, None]
    shown = np.r_[place[owners] < steps, (place[owners] >= steps)[1:-1]]
    blocks = []
    size = BLOCK_CELLS // shown.size + 1
    for start in range(0, len(x), size):
        rows = np.arange(start, min(start + size, len(x)))
        mixed = np.where(shown, x[rows, None], baseline).reshape(-1, x.shape[1])
        forth, back = np.split(
            model(mixed, rows.repeat(len(shown))).reshape(len(rows), -1), [count + 1], axis=1
        )
        blocks.append(
            (np.diff(forth) - np.diff(np.c_[forth[:, -1], back, forth[:, 0]]))[:, place] / 2
        )
    return np.concatenate(blocks)
