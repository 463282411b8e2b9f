"""Four domains made from scikit-learn's handwritten digits, each with a simulated shift."""

import numpy as np
from scipy import ndimage
from sklearn.datasets import load_digits

from msda_jax.data.domain import Domain


def demo_domains() -> tuple[list[Domain], Domain]:
    """Returns three sources and a target. No image is in two of them."""
    digits, rng = load_digits(), np.random.default_rng(0)

    def turned(images: np.ndarray, degrees: float) -> np.ndarray:
        return ndimage.rotate(images, degrees, axes=(1, 2), reshape=False, order=1)

    distortions = {
        "blurred": lambda x: ndimage.gaussian_filter(x, (0, 0.6, 0.6)),
        "noisy": lambda x: x + rng.normal(0, 2, x.shape),
        "tilted": lambda x: turned(x, -10),
        "dim": lambda x: 0.6 * turned(x, 10) + np.linspace(0, 5, 8),
    }
    parts = np.array_split(rng.permutation(len(digits.target)), len(distortions))
    pixels = [f"pixel{i}" for i in range(64)]
    *sources, target = (
        Domain(
            name,
            (distort(digits.images[rows]) + rng.normal(0, 0.5, (len(rows), 8, 8)))
            .reshape(-1, 64)
            .round(2),
            digits.target[rows],
            pixels,
        )
        for (name, distort), rows in zip(distortions.items(), parts, strict=True)
    )
    return sources, target
