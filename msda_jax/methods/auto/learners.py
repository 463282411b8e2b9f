"""Fits the simple learners to any subset of the sources, in one space."""

import functools
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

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

Sums = tuple[np.ndarray, np.ndarray]


class Labelled(NamedTuple):
    """Rows in a space, their class indices or scaled values, and their weights."""

    z: np.ndarray
    y: np.ndarray
    weight: np.ndarray


class Effort(NamedTuple):
    """How many rows the linear learner and the trees may see, and how many trees there are."""

    rows: int
    tree_rows: int
    trees: int


def _joined(parts: Sequence[Labelled], most: int) -> Labelled:
    whole = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
    rows = sample_rows(len(whole[0]), most)
    return Labelled(*(array[rows] for array in whole))


def fit_linear(parts: Sequence[Labelled], classes: int, effort: Effort) -> Linear:
    z, y, weight = _joined(parts, effort.rows)
    if not classes:
        ridge = (
            RidgeCV(np.logspace(-3, 4, 8)).fit(z.astype(float), y, sample_weight=weight)
            if len(z) > 1
            else None
        )
        return (
            Linear(ridge.coef_[:, None], np.array([ridge.intercept_]))
            if ridge
            else Linear(0 * z.T, y)
        )
    kernel, bias, seen = np.zeros((z.shape[1], classes)), np.full(classes, _UNSEEN), np.unique(y)
    bias[seen] = 0
    if len(seen) > 1:
        model = LogisticRegression(max_iter=100, tol=1e-3)
        # Scaling the weights sets the penalty, whose own argument differs between versions.
        weight = weight * _LINEAR_NORM / max(_variance(z, weight), _LINEAR_NORM)
        # Stopping early is one more penalty, and the rehearsal scores the result as it is.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(z, y, sample_weight=weight)
        scored = seen[-len(model.coef_) :]
        kernel[:, scored], bias[scored] = model.coef_.T, model.intercept_
    return Linear(kernel, bias)


def fit_forest(
    parts: Sequence[Labelled], classes: int, effort: Effort, seed: int, release: Release
) -> Forest | None:
    if classes > _MOST_TREE_CLASSES:
        return None
    z, y, weight = _joined(parts, effort.tree_rows)
    if classes:
        model = ExtraTreesClassifier(
            effort.trees, min_samples_leaf=max(release.least, 2), random_state=seed
        )
    else:
        tried = min(z.shape[1], 16)
        model = ExtraTreesRegressor(
            effort.trees,
            min_samples_leaf=max(release.least, 3),
            max_features=tried,
            random_state=seed,
        )
    model.set_params(n_jobs=-1 if len(z) > _THREADED_ROWS else 1)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of many classes.
        trees = [tree.tree_ for tree in model.fit(z, y, sample_weight=weight).estimators_]
    starts = np.cumsum([0, *(tree.node_count for tree in trees)])[:-1]
    leaf = np.concatenate([tree.children_left < 0 for tree in trees])
    names = np.where(leaf, ~(np.cumsum(leaf) - 1), np.cumsum(~leaf) - 1).astype(np.int32)
    children = np.vstack(
        [
            np.c_[t.children_left, t.children_right] + start
            for t, start in zip(trees, starts, strict=True)
        ]
    )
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
        self.classes, self.parts = classes, parts
        self.total = functools.reduce(_added, map(self.sums_of, parts))

    def sums_of(self, part: Labelled) -> Sums:
        features = similarities(part.z, self.landmarks, self.gamma) @ self.whitening
        features = np.c_[features, np.full(len(features), _FREE_BIAS)]
        weighted = features.T * part.weight
        return weighted @ features, weighted @ one_hot(part.y, self.classes)

    def without(self, left_out: Iterable[int]) -> KernelRidge:
        own = ((-gram, -cross) for gram, cross in (self.sums_of(self.parts[i]) for i in left_out))
        return self.fit(*functools.reduce(_added, own, self.total))

    def fit(self, gram: np.ndarray, cross: np.ndarray) -> KernelRidge:
        solved = np.linalg.solve(gram + _RIDGE * np.eye(len(gram)), cross)
        return KernelRidge(
            self.landmarks, self.gamma, self.whitening @ solved[:-1], _FREE_BIAS * solved[-1]
        )


def _added(first: Sums, second: Sums) -> Sums:
    return first[0] + second[0], first[1] + second[1]


def _variance(z: np.ndarray, weight: np.ndarray) -> float:
    shares = (weight / weight.sum()).astype(z.dtype)
    return float(shares @ np.einsum("ij,ij->i", z, z) - np.sum((shares @ z) ** 2))
