"""What a source hands over."""

import dataclasses
import functools

import numpy as np

from msda_jax.core.columns import Extractor, Schema
from msda_jax.core.events import Curves
from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.gaussians import GMM
from msda_jax.core.notices import Cause
from msda_jax.core.records import stored
from msda_jax.model.member import Member
from msda_jax.sites.moments import Moments
from msda_jax.sites.private.statistics import PrivateSite


@stored(
    "Site",
    "member gmm counts error gmm_distance curves trained_as",
    optional="moments unlearnable",
)
@dataclasses.dataclass(frozen=True, eq=False)
class Site:
    """All that a source shares in the source-free methods. It holds no source row.

    Attributes:
        counts: The number of rows of each class.
        error: The model's error on its own rows: a term of SMUDA's bound.
        gmm_distance: The sliced distance from its embeddings to the GMM: another term.
        trained_as: Its name when trained. Keys derive from it, so renaming a bundle is harmless.
        moments: Its class Gaussians in the input space, if it chose to share them.
        unlearnable: True if its labels follow no pattern in its rows.
        cautions: What to warn of wherever it is used.
    """

    member: Member
    gmm: GMM
    counts: np.ndarray
    error: float
    gmm_distance: float
    curves: Curves
    trained_as: str
    moments: Moments | None = None
    unlearnable: bool | None = None
    cautions: tuple[Cause, ...] = ()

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
class Bundle:
    """A site, with what it expects as input."""

    site: Site | PrivateSite
    schema: Schema
    extractor: Extractor | None
