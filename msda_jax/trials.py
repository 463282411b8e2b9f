"""What a method is given and what it gives back."""

import dataclasses
import functools
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from msda_jax.domains import Source, Target
from msda_jax.models.ensemble import Ensemble
from msda_jax.models.member import Member
from msda_jax.ops.gmm import GMM
from msda_jax.phases import fingerprint

Curves = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Site:
    """All that a source shares in the source-free methods. It holds no source row.

    Attributes:
        counts: The number of rows of each class.
        error: The model's error on its own rows: a term of SMUDA's bound.
        gmm_distance: The sliced distance from its embeddings to the GMM: another term.
        trained_as: Its name when trained. Keys derive from it, so renaming a bundle is harmless.
    """

    member: Member
    gmm: GMM
    counts: np.ndarray
    error: float
    gmm_distance: float
    curves: Curves
    trained_as: str

    @property
    def name(self) -> str:
        return self.member.source

    @property
    def classes(self) -> tuple[str, ...]:
        return self.member.classes

    @functools.cached_property
    def digest(self) -> str:
        return fingerprint(self.member, self.gmm, self.trained_as)


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """One adaptation. Sources are sorted by name; `validation` holds labelled target rows."""

    sources: tuple[Source | Site, ...]
    target: Target
    config: ConfigDict
    seed: int
    validation: Source | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        """Classes in order of first appearance, so that their spelling changes no result."""
        return tuple(dict.fromkeys(name for source in self.sources for name in source.classes))


@dataclasses.dataclass(frozen=True, eq=False)
class Outcome:
    """A method's model, the unadapted model to compare it with, and an account of the work.

    Attributes:
        weights: Each source's share in the model.
        sources: JSON facts about each source.
        details: JSON facts about the whole.
        curves: Each loss term over training, under a title for the lane.
        alternatives: Models that the method weighed, to be scored if the target has labels.
    """

    model: Ensemble
    unadapted: Ensemble
    weights: dict[str, float]
    sources: dict[str, dict[str, Any]]
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    curves: dict[str, Curves] = dataclasses.field(default_factory=dict)
    alternatives: dict[str, Ensemble] = dataclasses.field(default_factory=dict)
