"""SMUDA's figures about single runs. Each set's first domain is the target."""

import warnings
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

import msda_jax
from common import Study
from msda_jax import Domain

_POINTS = 400


def draw_pictures(study: Study, sets: dict[str, list[Domain]]) -> None:
    by_confidence = {}
    for data, (target, *sources) in sets.items():
        result = _adapt(study, data, sources, target, "none")
        curves = {t: own for t, own in result.summary["curves"].items() if "adaptation" in t}
        terms = {
            term: pd.DataFrame({title: own[term] for title, own in curves.items()})
            for term in ("discrepancy", "entropy")
        }
        study.lines(f"curves-{data}", terms, marker=None, xlabel="step")
        before = result.unadapted.predict(target)
        correct = pd.Series(100.0 * (before.labels == target.y))
        bins = pd.cut(before.confidence, np.arange(6) / 5)
        by_confidence[data] = correct.groupby(bins, observed=False).mean()
        _maps(study, data, sources[0], target, result)
    table = pd.DataFrame(by_confidence).rename(index=str).rename_axis("confidence")
    study.table("by_confidence", "Accuracy by the unadapted model's confidence (Fig. 4)", table)
    study.lines("by_confidence", {"accuracy, %": table})


def _adapt(study: Study, data: str, sources: list[Domain], target: Domain, source_use: str) -> Any:
    config = msda_jax.load_config(study.config, {"adapt.source_use": source_use})
    out = study.out / "runs" / f"{data}-{source_use}"
    return msda_jax.adapt(sources, target, method="smuda", config=config, out=out)


def _maps(study: Study, data: str, source: Domain, target: Domain, result: Any) -> None:
    def embedded(model: Any, domain: Domain) -> np.ndarray:
        return model.embeddings(domain)[source.name]

    own = embedded(result.unadapted, source)
    classes, y = np.unique(source.y, return_inverse=True)
    gmm = msda_jax.fit_gmm(own, y, num_classes=len(classes))
    samples = np.asarray(msda_jax.sample_gmm(jax.random.key(0), gmm, _POINTS)[0])
    later = result if study.quick else _adapt(study, data, [source], target, "reference")
    panels = {
        "Before adaptation (Fig. 6)": {
            "GMM": samples,
            "target": embedded(result.unadapted, target),
        },
        "After adaptation (Fig. 6)": {"GMM": samples, "target": embedded(result.model, target)},
        "GMM and source (Fig. 8)": {"GMM": samples, "source": own},
        "Drift of the source (Fig. 9)": {"before": own, "after": embedded(later.model, source)},
    }
    figure, rng = Figure((16, 4), layout="constrained"), np.random.default_rng(0)
    for axes, (title, clouds) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        first, second = (rng.permutation(cloud)[:_POINTS] for cloud in clouds.values())
        points = _flatten(np.vstack([first, second]), study.quick)
        for name, part in zip(clouds, np.split(points, [len(first)]), strict=True):
            axes.scatter(*part.T, s=8, label=name, alpha=0.6)
        axes.set(title=title, xticks=[], yticks=[])
        axes.legend()
    study.figure(f"{'pca' if study.quick else 'umap'}-{data}", figure)


def _flatten(z: np.ndarray, quick: bool) -> np.ndarray:
    if quick:  # UMAP takes most of a minute to compile.
        return PCA(2).fit_transform(z)
    with warnings.catch_warnings(action="ignore"):
        import umap

        return umap.UMAP(random_state=0).fit_transform(z)
