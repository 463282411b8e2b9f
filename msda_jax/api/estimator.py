"""The scikit-learn face of `adapt`."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from ml_collections import ConfigDict
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from msda_jax.api.inputs import PathLike
from msda_jax.api.model import Model, load_model
from msda_jax.api.runner import adapt
from msda_jax.core.config import ConfigLike, flatten, load_config
from msda_jax.core.errors import InputError
from msda_jax.core.labels import class_indices, label_name
from msda_jax.data.domain import Domain
from msda_jax.data.rows import Data
from msda_jax.methods import DEFAULT_METHOD
from msda_jax.methods.protocol import Method


class MSDAClassifier(ClassifierMixin, BaseEstimator):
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

    __metadata_request__fit: ClassVar = {"sample_domain": True}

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

    def fit(self, X: Any, y: Any = None, sample_domain: Any = None, *, target: Data = None) -> Self:
        """Fits to rows with a domain id each, or to named sources.

        Args:
            X: [n, d] rows, or a dict from each source's name to its (x, y).
            y: [n] labels. Those of target rows are not read.
            sample_domain: [n] integers, negative on the target's rows; or, with `target`, names.
            target: The target's rows, if they are not in `X`.
        """
        if isinstance(X, Mapping):
            sources = dict(X)
        else:
            sources, target = _split(X, y, sample_domain, target)
        if target is None:
            raise InputError(
                "No target: mark its rows with a negative sample_domain, or pass target."
            )
        config = load_config(self.config, self.overrides)
        result = adapt(sources, target, method=self.method, config=config, seed=self.seed)
        given = np.concatenate(
            [np.asarray(labels, object).ravel() for _, labels in sources.values()]
        )
        distinct = list(dict.fromkeys(given.tolist()))
        columns = class_indices(map(label_name, distinct), result.model.classes).tolist()
        originals = [distinct[columns.index(i)] for i in range(len(result.model.classes))]
        notes = {"labels": np.array(originals).tolist(), "summary": result.summary}
        return self._take(dataclasses.replace(result.model, notes=result.model.notes | notes))

    def _take(self, model: Model) -> Self:
        labels = np.array(model.notes.get("labels", model.classes))
        self.model_, self._columns = model, np.argsort(labels)
        self.classes_ = labels[self._columns]
        self.weights_, self.summary_ = model.notes["weights"], model.notes.get("summary")
        self.n_features_in_ = model.reading.schema.width
        if model.reading.schema.features:
            self.feature_names_in_ = np.array(model.reading.schema.features, object)
        return self

    def predict_proba(self, X: Data, sample_domain: Any = None) -> np.ndarray:
        """Returns probabilities over `classes_`. All rows are taken to be like the target's."""
        check_is_fitted(self)
        return self.model_.predict(X).probabilities[:, self._columns]

    def predict(self, X: Data, sample_domain: Any = None) -> np.ndarray:
        p = self.predict_proba(X)
        return self.classes_[p.argmax(axis=1)]

    def save(self, path: PathLike) -> None:
        """Writes one file, which `load` and `msda predict` read."""
        check_is_fitted(self)
        config: ConfigDict = load_config(self.config, self.overrides)
        params = {
            "overrides": json.loads(json.dumps(dict(flatten(config.to_dict())))),
            "seed": int(self.seed),
        }
        dataclasses.replace(self.model_, notes=self.model_.notes | {"params": params}).save(path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads a saved estimator, or a run."""
        model = load_model(path)
        return cls(model.notes["method"], **model.notes.get("params", {}))._take(model)


def _split(X: Any, y: Any, sample_domain: Any, target: Data) -> tuple[dict[str, Any], Data]:
    whole = Domain("X", X)
    ids = (
        np.zeros(len(whole.x), int) if sample_domain is None else np.asarray(sample_domain).ravel()
    )
    labels = np.asarray(() if y is None else y, object).ravel()
    if not len(whole.x) == len(labels) == len(ids):
        raise InputError(
            f"X has {len(whole.x)} rows, y {len(labels)} and sample_domain {len(ids)}."
        )
    in_target = ids < 0 if ids.dtype.kind in "if" else np.zeros(len(ids), bool)
    if in_target.any():
        if target is not None:
            raise InputError("Give the target by a negative sample_domain or by target, not both.")
        target = whole.subset(np.flatnonzero(in_target), "target")

    def rows(mask: np.ndarray) -> Any:
        return X.iloc[mask] if hasattr(X, "iloc") else whole.x[mask]

    names = np.unique(ids[~in_target])
    return {label_name(name): (rows(ids == name), labels[ids == name]) for name in names}, target
