"""The scikit-learn face of `adapt`."""

import dataclasses
import json
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from ml_collections import ConfigDict
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from msda_jax.api.adapt import adapt
from msda_jax.api.load import load_model
from msda_jax.core.arrays import positions
from msda_jax.core.config import ConfigLike, flatten
from msda_jax.core.errors import InputError, TooFewError
from msda_jax.core.labels import class_indices, label_name
from msda_jax.core.notices import Cause, warn
from msda_jax.core.paths import PathLike
from msda_jax.core.problem import CLASSIFICATION, REGRESSION
from msda_jax.data.domain import Domain
from msda_jax.data.sparse import is_sparse
from msda_jax.data.views import Data, is_path
from msda_jax.methods import DEFAULT_METHOD
from msda_jax.methods.protocol import Method
from msda_jax.methods.registry import config_for
from msda_jax.model.predictions import Predictions
from msda_jax.outputs.model import Model

_UNSCALED = 8  # A target this many times off in scale or centre did not pass the sources' scaler.


class _Adapter(BaseEstimator):
    # SKADA's pipelines and scorers pass these.
    __metadata_request__fit: ClassVar = {"sample_domain": True}
    __metadata_request__predict: ClassVar = {"sample_domain": True, "allow_source": True}
    __metadata_request__predict_proba: ClassVar = {"sample_domain": True, "allow_source": True}
    __metadata_request__score: ClassVar = {"sample_domain": True, "allow_source": True}
    _task: ClassVar[str]

    def __init__(
        self,
        method: str | Method = DEFAULT_METHOD,
        config: ConfigLike = None,
        overrides: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.method = method
        self.config = config
        self.overrides = overrides
        self.seed = seed

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_domain: Any = None,
        *,
        target: Data = None,
        sample_weight: Any = None,
    ) -> Self:
        """Fits to rows with a domain id each, or to named sources.

        Args:
            X: [n, d] rows, or a dict from each source's name to its (x, y).
            y: [n] labels. Those of target rows are not read.
            sample_domain: [n] integers, negative on the target's rows; or, with `target`, names.
            target: The target's rows, if they are not in `X`.
            sample_weight: [n] how many rows each counts for; or a dict of those by source.
        """
        named = isinstance(X, Mapping) and not hasattr(X, "shape")  # One sparse format is a dict.
        if y is None and not named:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if named:
            sources = X
            labels = [y_source for _, y_source in X.values()]
            if sample_weight is not None:
                sources = [
                    Domain(str(k), *pair, weights=sample_weight.get(k)) for k, pair in X.items()
                ]
        else:
            sources, labels, target = _split(
                Domain("X", X, weights=sample_weight), y, sample_domain, target
            )
        if target is None:
            raise InputError(
                "No target: mark its rows with a negative sample_domain, or pass target."
            )
        config = config_for([self.method], self.config, self.overrides)
        try:
            result = adapt(
                sources, target, method=self.method, config=config, seed=self.seed, task=self._task
            )
        except TooFewError as error:
            if not named:  # scikit-learn's errors for small data give its shape.
                rows, columns = Domain("X", X).x.shape
                error.args = (f"X has {rows} sample(s) and {columns} feature(s). {error}",)
            raise
        notes: dict[str, Any] = {"summary": result.summary}
        if classes := result.model.classes:
            given = np.concatenate([np.asarray(y_source, object).ravel() for y_source in labels])
            distinct = list(dict.fromkeys(given.tolist()))
            columns = class_indices(map(label_name, distinct), classes).tolist()
            originals = [distinct[columns.index(i)] for i in range(len(classes))]
            notes["labels"] = np.array(originals).tolist()
        return self._take(dataclasses.replace(result.model, notes=result.model.notes | notes))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        accepted = tags.input_tags
        accepted.allow_nan = accepted.sparse = accepted.string = True
        return tags

    def _predicted(self, X: Data) -> Predictions:
        check_is_fitted(self)
        return self.model_.predict(X)

    def _take(self, model: Model) -> Self:
        if bool(model.classes) != (self._task == CLASSIFICATION):
            raise InputError(
                f"This model is not for {self._task}. Load it with the other estimator."
            )
        self.model_ = model
        if model.classes:
            labels = np.array(model.notes.get("labels", model.classes))
            self._columns = np.argsort(labels)
            self.classes_ = labels[self._columns]
        self.weights_ = model.notes["weights"]
        self.summary_ = model.notes.get("summary")
        self.n_features_in_ = model.reading.schema.width
        self.__dict__.pop("feature_names_in_", None)
        if model.reading.schema.features:
            self.feature_names_in_ = np.array(model.reading.schema.features, object)
        return self

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes one file, which `load` and `msda predict` read."""
        check_is_fitted(self)
        config: ConfigDict = config_for([self.method], self.config, self.overrides)
        params = {
            "overrides": json.loads(json.dumps(dict(flatten(config.to_dict())))),
            "seed": int(self.seed),
        }
        dataclasses.replace(self.model_, notes=self.model_.notes | {"params": params}).save(
            path, overwrite=overwrite
        )

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads a saved estimator, or a run."""
        model = load_model(path)
        return cls(model.notes["method"], **model.notes.get("params", {}))._take(model)


class MSDAClassifier(ClassifierMixin, _Adapter):
    """Adapts labelled sources to an unlabelled target.

    Args:
        method: As for `adapt`.
        config: A preset's name, a file, a dict or a config.
        overrides: Settings by dotted key.
        seed: Decides all that is random.

    Attributes:
        classes_: The labels, sorted, in the type that they were given in.
        weights_: Each source's weight.
        summary_: What the command writes to results.json.
    """

    _task = CLASSIFICATION

    def predict_proba(
        self, X: Data, sample_domain: Any = None, allow_source: bool = True
    ) -> np.ndarray:
        """Returns probabilities over `classes_`. All rows are taken to be like the target's."""
        return self._predicted(X).probabilities[:, self._columns]

    def predict(self, X: Data, sample_domain: Any = None, allow_source: bool = True) -> np.ndarray:
        predictions = self._predicted(X)
        return self.classes_[
            np.argsort(self._columns)[positions(predictions.labels.tolist(), predictions.classes)]
        ]

    def score(
        self,
        X: Data,
        y: Any,
        sample_weight: Any = None,
        sample_domain: Any = None,
        allow_source: bool = True,
    ) -> float:
        return super().score(X, y, sample_weight)


class MSDARegressor(RegressorMixin, _Adapter):
    """As `MSDAClassifier`, for a number to predict."""

    _task = REGRESSION

    def predict(self, X: Data, sample_domain: Any = None, allow_source: bool = True) -> np.ndarray:
        return self._predicted(X).labels

    def score(
        self,
        X: Data,
        y: Any,
        sample_weight: Any = None,
        sample_domain: Any = None,
        allow_source: bool = True,
    ) -> float:
        return super().score(X, y, sample_weight)


def _split(whole: Domain, y: Any, sample_domain: Any, target: Data) -> tuple[Any, list[Any], Data]:
    """Returns the sources, their labels as given, and the target."""
    if whole.weights is not None and not whole.weights.any():
        raise InputError("Every sample weight is zero.")
    count = whole.x.shape[0]
    labels = np.asarray(y, object).ravel()
    ids = np.zeros(count, int) if sample_domain is None else np.asarray(sample_domain).ravel()
    if sample_domain is None and target is None:  # Then two halves rehearse for each other.
        warn([Cause.NO_TARGET()])
        ids = np.argsort(np.argsort(labels.astype(str), kind="stable")) % 2
        target = whole
    if not count == len(labels) == len(ids):
        raise InputError(f"X has {count} rows, y {len(labels)} and sample_domain {len(ids)}.")
    in_target = ids < 0 if ids.dtype.kind in "if" else np.zeros(len(ids), bool)
    if in_target.any():
        if target is not None:
            raise InputError("Give the target by a negative sample_domain or by target, not both.")
        target = whole.subset(np.flatnonzero(in_target), "target")
    elif target is not None and not is_path(target):
        _check_scaled_alike(
            whole, target if isinstance(target, Domain) else Domain("target", target)
        )
    groups = {label_name(name): np.flatnonzero(ids == name) for name in np.unique(ids[~in_target])}
    sources = [
        dataclasses.replace(whole.subset(rows, n), y=labels[rows]) for n, rows in groups.items()
    ]
    return sources, [labels[~in_target]], target


def _check_scaled_alike(sources: Domain, target: Domain) -> None:
    """A Pipeline transforms `X` and leaves `target` as it is."""
    if is_sparse(sources) or is_sparse(target):
        return
    x = sources.x.astype(float)
    other = target.x.astype(float)
    if x.shape[1] != other.shape[1] or np.isnan(x).any() or np.isnan(other).any():
        return
    varies = x.std(axis=0) > 0
    x = x[:, varies]
    other = other[:, varies]
    marks = (x.mean(axis=0), np.median(x, axis=0), abs(x).max(axis=0) - 1)
    if not varies.any() or not any(np.allclose(mark, 0, atol=1e-5) for mark in marks):
        return
    ratio = (other.std(axis=0) + 1e-30) / x.std(axis=0)
    gap = abs(other.mean(axis=0) - x.mean(axis=0)) / x.std(axis=0)
    off = np.median(np.maximum(gap, np.maximum(ratio, 1 / ratio)))
    message = (
        "X has been scaled, and the target seems to have skipped the scaler, as it does in a "
        "Pipeline. Put its rows in X with a negative sample_domain, or leave the scaler out."
    )
    if off > _UNSCALED:
        raise InputError(message)
    if off > _UNSCALED**0.5:
        warnings.warn(message, stacklevel=4)
