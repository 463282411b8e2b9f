"""A network's shape."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from msda_jax.core.columns import Raster
from msda_jax.core.records import stored

Variables = dict[str, Any]
NORM_EPSILON = 1e-5


@stored("Encoder", "name digest width response", optional="raster unscaled ours")
@dataclasses.dataclass(frozen=True)
class Encoder:
    """Stands for a linen module.

    Attributes:
        digest: Changes with anything that changes training.
        width: The embeddings' width.
        response: Some outputs at fixed weights, which identify it on any machine and JAX version.
        raster: The shape in which it sees a row.
        unscaled: True if it takes rows as they are.
        ours: True for the small convolutional encoder, which needs no code from the user.
    """

    name: str
    digest: str
    width: int
    response: tuple[float, ...] = dataclasses.field(compare=False)
    raster: Raster | None = None
    unscaled: bool | None = None
    ours: bool | None = None
    module: Any = dataclasses.field(default=None, compare=False)


@stored("Architecture", "features widths classes weight_norm", optional="encoder")
@dataclasses.dataclass(frozen=True)
class Architecture:
    """A network's shape. With no `widths` it is a linear classifier.

    With a user's `encoder`, `widths` holds only that of its embeddings.
    """

    features: int
    widths: tuple[int, ...]
    classes: int
    weight_norm: bool = False
    encoder: Encoder | None = None

    @property
    def embedding(self) -> int:
        return (self.features, *self.widths)[-1]


def layer_shapes(architecture: Architecture) -> Variables:
    """Returns the shape of each array of a network that has no user's encoder."""
    widths = architecture.widths
    classes = architecture.classes
    head = {"kernel": (architecture.embedding, classes), "bias": (classes,)}
    params = {"head": head | ({"gain": (classes,)} if architecture.weight_norm else {})}
    stats = {}
    for i, (before, width) in enumerate(itertools.pairwise((architecture.features, *widths))):
        params[f"dense{i}"] = {"kernel": (before, width)}
        params[f"norm{i}"] = dict.fromkeys(("scale", "bias"), (width,))
        stats[f"norm{i}"] = dict.fromkeys(("mean", "var"), (width,))
    return {"params": params, "batch_stats": stats}


def shapes_of(tree: Any) -> Any:
    return (
        {k: shapes_of(v) for k, v in tree.items()} if isinstance(tree, Mapping) else np.shape(tree)
    )


def split(variables: Variables) -> tuple[Variables, Variables]:
    """Returns the encoder's weights, and the parts that adaptation leaves frozen."""
    encoder = dict(variables["params"])
    return encoder, {"head": encoder.pop("head"), "stats": variables["batch_stats"]}


def with_params(variables: Variables, changed: Variables) -> Variables:
    return {**variables, "params": {**variables["params"], **changed}}
