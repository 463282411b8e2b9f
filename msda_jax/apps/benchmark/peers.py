"""The simple models that a user would otherwise reach for, untuned."""

import importlib.util
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

_SKADA = {
    "SKADA CORAL": "CORALAdapter",
    "SKADA linear OT": "LinearOTMappingAdapter",
    "SKADA subspace": "SubspaceAlignmentAdapter",
}
_SKADA_DIRECTIONS = 256


def peer_predictions(
    sources: Sequence[np.ndarray], y: np.ndarray, target: np.ndarray, classes: int
) -> Iterator[tuple[str, np.ndarray | None]]:
    """Yields each peer's probabilities or [n, 1] values; None where an adapter fails.

    The rows are one-hot already, and their gaps take the sources' median.
    """
    with warnings.catch_warnings(action="ignore"):
        median = np.nan_to_num(np.nanmedian(np.vstack(sources), axis=0))
    *sources, target = (np.where(np.isnan(x), median, x).astype(float) for x in (*sources, target))
    pooled = np.vstack(sources)
    kind = "logistic" if classes else "ridge"

    def predicted(x: np.ndarray, new: np.ndarray, model: Any = None) -> np.ndarray:
        model = (
            (LogisticRegression(max_iter=500) if classes else Ridge()) if model is None else model
        )
        with warnings.catch_warnings(action="ignore"):
            model.fit(x, y)
        if not classes:
            return model.predict(new)[:, None]
        p = np.zeros((len(new), classes))
        p[:, model.classes_] = model.predict_proba(new)
        return p

    scale = StandardScaler().fit(pooled).transform
    yield f"pooled {kind}", predicted(scale(pooled), scale(target))
    *standardised, own_target = (StandardScaler().fit_transform(x) for x in (*sources, target))
    yield f"own-standardised {kind}", predicted(np.vstack(standardised), own_target)
    trees = (ExtraTreesClassifier if classes else ExtraTreesRegressor)(random_state=0)
    yield "ExtraTrees", predicted(pooled, target, trees)
    if importlib.util.find_spec("skada") is None:
        return
    x = scale(np.vstack([pooled, target]))
    if min(x.shape) > _SKADA_DIRECTIONS:
        x = PCA(_SKADA_DIRECTIONS, random_state=0).fit_transform(x)
    ids = np.repeat([1, -1], [len(pooled), len(target)])
    for name, adapter in _SKADA.items():
        moved = _moved(adapter, x, ids)
        yield name, None if moved is None else predicted(moved[ids > 0], moved[ids < 0])


def _moved(adapter: str, x: np.ndarray, ids: np.ndarray) -> np.ndarray | None:
    import sklearn

    # SKADA switches metadata routing on when it is imported.
    with (
        sklearn.config_context(enable_metadata_routing=True),
        warnings.catch_warnings(action="ignore"),
    ):
        rank = min(x.shape[1], np.sum(ids < 0), np.sum(ids > 0), 64)
        options = {"n_components": rank, "random_state": 0} if "Subspace" in adapter else {}
        made = getattr(importlib.import_module("skada"), adapter)(**options)
        try:
            moved = np.real(made.fit_transform(x, None, sample_domain=ids))
        except (ValueError, np.linalg.LinAlgError):
            return None
    return moved if np.isfinite(moved).all() else None
