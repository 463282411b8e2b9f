"""Fits the simple learners to any subset of the sources, in one space."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV

from msda_jax.core.arrays import one_hot, sample_rows
from msda_jax.core.release import Release, centres
from msda_jax.model.learners import Forest, KernelRidge, Linear, nystrom_whitening, similarities

_LANDMARKS = 400
_RIDGE = 0.5
_FREE_BIAS = 10.0  # A large constant column is barely penalised.
_LINEAR_NORM = 10.0  # Inverse penalty times the rows' total variance, so that wide rows get more.
_MOST_TREE_CLASSES = 100  # Each node of a tree holds every class.
_THREADED_ROWS = 1000  # Below this, a tree is built sooner than it is handed over.
_UNSEEN = -30.0


class Labelled(NamedTuple):
    """Rows in a space, their class indices or scaled values, and their weights."""

    z: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    def subset(self, rows: np.ndarray) -> "Labelled":
        whole = rows.dtype == bool and rows.all()
        return self if whole else Labelled(self.z[rows], self.y[rows], self.weight[rows])


class Effort(NamedTuple):
    """How many rows the linear learner and the trees may see, and how many trees there are."""

    rows: int
    tree_rows: int
    trees: int


def _joined(parts: Sequence[Labelled], most: int) -> Labelled:
    if len(parts) == 1 and len(parts[0].y) <= most:
        return parts[0]
    whole = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
    rows = sample_rows(len(whole[0]), most)
    return Labelled(*(array[rows] for array in whole))


def fit_linear(parts: Sequence[Labelled], classes: int, effort: Effort) -> Linear:
    z, y, weight = _joined(parts, effort.rows)
    if not classes and len(z) == 1:
        return Linear(0 * z.T, y)
    if not classes:
        ridge = RidgeCV(np.logspace(-3, 4, 8)).fit(z.astype(float), y, sample_weight=weight)
        return Linear(ridge.coef_[:, None], np.array([ridge.intercept_]))
    kernel = np.zeros((z.shape[1], classes))
    bias = np.full(classes, _UNSEEN)
    seen = np.unique(y)
    bias[seen] = 0
    if len(seen) > 1:
        model = LogisticRegression(max_iter=100, tol=1e-3)
        # Scaling the weights sets the penalty, whose own argument differs between versions.
        weight = weight * _LINEAR_NORM / max(_variance(z, weight), _LINEAR_NORM)
        # Stopping early is one more penalty, and the rehearsal scores the result as it is.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(z, y, sample_weight=weight)
        scored = seen[-len(model.coef_) :]
        kernel[:, scored] = model.coef_.T
        bias[scored] = model.intercept_
    return Linear(kernel, bias)


def fit_forest(
    parts: Sequence[Labelled], classes: int, effort: Effort, seed: int, release: Release
) -> Forest | None:
    if classes > _MOST_TREE_CLASSES:
        return None
    z, y, weight = _joined(parts, effort.tree_rows)
    model = (
        ExtraTreesClassifier() if classes else ExtraTreesRegressor(max_features=min(z.shape[1], 16))
    )
    model.set_params(
        n_estimators=effort.trees, min_samples_leaf=max(release.least, 2), random_state=seed
    )
    model.set_params(n_jobs=-1 if len(z) > _THREADED_ROWS else 1)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of many classes.
        trees = [tree.tree_ for tree in model.fit(z, y, sample_weight=weight).estimators_]
    starts = np.cumsum([0, *(tree.node_count for tree in trees)])[:-1]
    leaf = np.concatenate([tree.children_left < 0 for tree in trees])
    names = np.where(leaf, ~(np.cumsum(leaf) - 1), np.cumsum(~leaf) - 1).astype(np.int32)
    pairs = [np.c_[tree.children_left, tree.children_right] for tree in trees]
    children = np.vstack([pair + start for pair, start in zip(pairs, starts, strict=True)])
    values = np.zeros((leaf.sum(), classes or 1), np.float32)
    values[:, model.classes_ if classes else [0]] = np.vstack(
        [t.value[t.children_left < 0, 0] for t in trees]
    )
    return Forest(
        names[starts],
        np.concatenate([tree.feature for tree in trees])[~leaf].astype(np.int32),
        np.concatenate([tree.threshold for tree in trees])[~leaf].astype(np.float32),
        names[children[~leaf]],
        values,
    )


class KernelFitter:
    """Nystrom kernel ridge. The sums over all sources are taken once; a fold subtracts its own."""

    def __init__(self, parts: Sequence[Labelled], classes: int, release: Release) -> None:
        pool = _joined(parts, 10 * _LANDMARKS).z.astype(float)
        self.gamma = 1 / (float(pool.var(axis=0).sum()) or 1.0)
        groups = release.groups(pool, _LANDMARKS)
        self.landmarks = centres(pool, groups) if groups else 0 * pool[:1]
        self.whitening = nystrom_whitening(self.landmarks, self.gamma)
        self.classes = classes
        self.total = sum(map(self._sums, parts))

    def _sums(self, part: Labelled) -> np.ndarray:
        """Returns the features' products with themselves and, to the right, with the labels."""
        features = similarities(part.z, self.landmarks, self.gamma) @ self.whitening
        features = np.c_[features, np.full(len(features), _FREE_BIAS)]
        return features.T * part.weight @ np.c_[features, one_hot(part.y, self.classes)]

    def fit(self, parts: Iterable[Labelled]) -> KernelRidge:
        return self._solved(sum(map(self._sums, parts)))

    def without(self, left_out: Iterable[Labelled]) -> KernelRidge:
        return self._solved(self.total - sum(map(self._sums, left_out)))

    def _solved(self, sums: Any) -> KernelRidge:
        gram, cross = np.hsplit(sums, [len(sums)])
        solved = np.linalg.solve(gram + _RIDGE * np.eye(len(gram)), cross)
        return KernelRidge(
            self.landmarks, self.gamma, self.whitening @ solved[:-1], _FREE_BIAS * solved[-1]
        )


def _variance(z: np.ndarray, weight: np.ndarray) -> float:
    shares = (weight / weight.sum()).astype(z.dtype)
    return float(shares @ np.einsum("ij,ij->i", z, z) - np.sum((shares @ z) ** 2))
