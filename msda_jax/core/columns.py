"""What a model or a bundle expects as input."""

import dataclasses

import numpy as np

from msda_jax.core.records import stored

IMAGE_SIZE = 224


@stored("Schema", "width features")
@dataclasses.dataclass(frozen=True)
class Schema:
    """The number of columns and, if the data had a header, their names."""

    width: int
    features: tuple[str, ...] | None = None


@stored("Extractor", "backbone tuned")
@dataclasses.dataclass(frozen=True, eq=False)
class Extractor:
    """How a source turns images into rows: a backbone, and its weights if it was fine-tuned."""

    backbone: str
    tuned: dict[str, np.ndarray] | None = None
