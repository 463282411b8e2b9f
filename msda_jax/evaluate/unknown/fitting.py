"""Turns a finding into parts of a model. A label on an unknown row holds for its cluster."""

import dataclasses
import functools

import numpy as np
from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree
from scipy.spatial.distance import cdist

from msda_jax.core.arrays import one_hot
from msda_jax.core.problem import Given, Target
from msda_jax.evaluate.graph import graph_of
from msda_jax.evaluate.landmarks import landmarks_of
from msda_jax.evaluate.outcome import Outcome
from msda_jax.evaluate.unknown.search import Finding
from msda_jax.model.novelty import FLAGGED, NewClasses, Novelty, squared_distances
from msda_jax.model.parts import followed

_SURE_LOGIT = 4.0
_BEYOND = 1.3  # Times the squared distance within which nearly all the target's own rows lie.
_APART = 4.0  # Standard deviations between two clusters. A blob cut in half gives under 3.5.


@dataclasses.dataclass(frozen=True, eq=False)
class Unknown:
    """What was found in the sample `rows` of a `target`. `between` is as in `Novelty`."""

    target: Target
    rows: np.ndarray
    finding: Finding
    between: float = 0.0

    @functools.cached_property
    def novelty(self) -> Novelty:
        landmarks = landmarks_of(self.target)
        x = self.target.x[self.rows]
        logits = landmarks.ridge(x, self.finding.logits.clip(-_SURE_LOGIT, _SURE_LOGIT)[:, None])
        distances = squared_distances(landmarks.scaler(x), landmarks.basis, landmarks.centres)
        # A row is part of its nearest centre, which a later row is not.
        second = np.sort(distances, axis=1)[:, :2][:, -1:]
        reach = _BEYOND * self.target.release.quantiles(second, [0.99]).item() + 1e-6
        return Novelty(
            landmarks.scaler, landmarks.basis, logits, self.finding.presence, reach, self.between
        )

    @functools.cached_property
    def known_rows(self) -> np.ndarray:
        """Those to adapt to. If either part had only a few rows, its mean could be worked out."""
        if self.finding.presence <= FLAGGED:
            return np.arange(len(self.target.x))
        known = self.novelty.of(self.target) <= FLAGGED
        return np.flatnonzero(
            known | (min(known.sum(), np.sum(~known)) < self.target.release.least)
        )

    @functools.cached_property
    def known_target(self) -> Target:
        """It passes the gate again, since a common value may be rare among those rows."""
        whole = len(self.known_rows) == len(self.target.x)
        return self.target if whole else self.target.subset(self.known_rows).released()

    @functools.cached_property
    def clusters(self) -> list[np.ndarray]:
        """The unknown among `rows`, as positions there. Each cluster's most central row leads."""
        flagged = np.flatnonzero(~np.isin(self.rows, self.known_rows))
        if len(flagged) < 2:
            return []
        z = self._points(self.rows[flagged])
        return [
            flagged[members[np.argsort(cdist(z[members], [z[members].mean(axis=0)])[:, 0])]]
            for members in sorted(_clusters(z, self.target.release.least), key=len, reverse=True)
        ]

    def _points(self, rows: np.ndarray) -> np.ndarray:
        around = graph_of(self.target).neighbourhood
        return around.points(self.target.x[rows])

    def representatives(self, labelled: np.ndarray) -> list[int]:
        """Returns a row of each cluster that has none of those `labelled` rows."""
        named = self._spread(labelled) >= 0
        return [int(self.rows[members[0]]) for members in self.clusters if not named[members[0]]]

    def _spread(self, labelled: np.ndarray) -> np.ndarray:
        """For each of `rows`, returns the nearest labelled row of its cluster, or -1."""
        nearest = np.full(len(self.rows), -1)
        if not (len(labelled) and self.clusters):
            return nearest
        distances = cdist(self._points(self.rows), self._points(labelled))
        homes = distances.argmin(axis=0)
        for members in self.clusters:
            if len(inside := np.flatnonzero(np.isin(homes, members))):
                nearest[members] = inside[distances[np.ix_(members, inside)].argmin(axis=1)]
        return nearest

    def without_named(self, given: Given) -> "Unknown":
        logits = np.where(self._spread(given.rows) < 0, self.finding.logits, -_SURE_LOGIT)
        return dataclasses.replace(self, finding=self.finding._replace(logits=logits))

    def with_new_classes(self, outcome: Outcome, given: Given) -> Outcome:
        """Gives the model the classes that only the labels have."""
        model = outcome.model
        nearest = self._spread(given.rows)
        places = np.where(nearest < 0, 0, given.truth[nearest] - len(model.classes) + 1).clip(0)
        landmarks = landmarks_of(self.target)
        shares = landmarks.ridge(self.target.x[self.rows], one_hot(places, 1 + len(given.new)))
        wider = followed(model, NewClasses(landmarks.scaler, landmarks.basis, shares))
        return dataclasses.replace(
            outcome,
            model=dataclasses.replace(wider, classes=(*model.classes, *given.new)),
            rehearsal=outcome.rehearsal and outcome.rehearsal.widened(len(given.new)),
        )


def _clusters(z: np.ndarray, least: int) -> list[np.ndarray]:
    """Halves the rows by Ward's method for as long as there is a gap between the halves."""

    def split(node: ClusterNode) -> list[np.ndarray]:
        if node.count >= 2 * least:
            first, second = z[node.left.pre_order()], z[node.right.pre_order()]
            axis = first.mean(axis=0) - second.mean(axis=0)
            variance = (np.var(first @ axis) + np.var(second @ axis)) / 2
            if min(len(first), len(second)) >= least and (axis @ axis) ** 2 > _APART**2 * variance:
                return split(node.left) + split(node.right)
        return [np.array(node.pre_order())]

    return split(to_tree(linkage(z, "ward")))
