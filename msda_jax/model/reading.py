"""The first parts of a model: from a user's columns to encoded rows with nothing missing."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.columns import Extractor, Schema
from msda_jax.core.notices import Notice
from msda_jax.core.problem import SAMPLE_ROWS, Target
from msda_jax.core.records import stored
from msda_jax.core.release import Release
from msda_jax.data.domain import Domain
from msda_jax.data.keys import group_keys
from msda_jax.data.options import ReadOptions
from msda_jax.model.columns import check_names
from msda_jax.model.encoding import encoded
from msda_jax.model.filling import Imputer, fit_imputer, missing_counts, outlier_notices


@stored("Reading", "schema extractors options per_source imputer")
@dataclasses.dataclass(frozen=True, eq=False)
class Reading:
    """How a run's rows were read, so that later rows are read alike.

    Attributes:
        extractors: Each source's backbone, if the sources are made of images.
        per_source: Whether the target came as one file for each source.
        imputer: Fills missing cells as the target's were. Without one, rows fill their own.
        typical: The sources' mean of each encoded column, for one that the rows lack.
        reach: How far from a column's centre the sources show that values may lie.
    """

    schema: Schema
    extractors: Mapping[str, Extractor]
    options: ReadOptions
    per_source: bool = False
    imputer: Imputer | None = None
    typical: np.ndarray | None = None
    reach: np.ndarray | float = 0.0

    @property
    def has_views(self) -> bool:
        """Whether each source sees rows in a space of its own."""
        extractors = self.extractors.values()
        apart = len({e.backbone for e in extractors}) > 1 or any(e.tuned for e in extractors)
        return self.per_source or apart

    def encode(self, domain: Domain, release: Release = Release()) -> "Encoded":
        schema = self.schema
        keys = group_keys(domain)
        release = release.over(keys)
        groups = None if keys is None else np.unique(keys, return_inverse=True)[1]
        notices = (
            [] if domain.sparse else check_names(domain.origin, domain.schema, schema, strict=True)
        )
        x = encoded(domain, schema)
        slots = np.arange(x.shape[1])
        absent = tuple(np.flatnonzero(np.isnan(np.fmax.reduce(x, axis=0).astype(float))).tolist())
        typical = np.zeros(len(slots)) if self.typical is None else self.typical
        imputer = self.imputer or fit_imputer(
            x, typical, release, np.inf if domain.backbone else self.reach
        )
        notices += outlier_notices(domain, schema, x, imputer, slots)
        sample = x[sample_rows(len(x), SAMPLE_ROWS)]
        missing = np.isnan(sample)
        damage = _damage(schema, sample, imputer.missing(sample))
        target = Target(
            domain.name,
            imputer(x),
            absent=absent,
            release=release,
            missing=missing,
            groups=groups,
            weights=domain.weights,
            times=domain.times,
        )
        return Encoded(
            target, domain, imputer, tuple(notices), missing_counts(schema, x, slots), damage
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Encoded:
    """The unlabelled `target`, kept apart from the `domain` that holds its labels and ids.

    `damage` has the share of each column that is empty or far out, and that is of an unknown
    category.
    """

    target: Target
    domain: Domain
    imputer: Imputer | None = None
    notices: tuple[Notice, ...] = ()
    filled: Mapping[str, int] = dataclasses.field(default_factory=dict)
    damage: tuple[np.ndarray, np.ndarray] = (np.zeros(0), np.zeros(0))


def _damage(schema: Schema, x: np.ndarray, lost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = schema.starts
    missing, unknown = np.zeros((2, schema.width))
    used = np.flatnonzero(np.diff(starts))
    missing[used] = lost[:, starts[used]].mean(axis=0)
    for j, column in enumerate(schema.columns or ()):
        if column.levels and not column.ticked:
            unknown[j] = np.mean(x[:, starts[j] : starts[j + 1]].sum(axis=1) == 0)
    return missing, unknown
