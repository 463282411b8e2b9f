"""Multi-source unsupervised domain adaptation in JAX.

Names are imported on first use, so that the command starts at once.
"""

import importlib
from typing import Any

_EXPORTS = {
    "ops.sliced": ("sliced_wasserstein",),
    "ops.sinkhorn": ("sinkhorn", "sinkhorn_divergence", "barycentric_map"),
    "ops.class_ot": ("class_regularized_ot",),
    "ops.gmm": ("GMM", "fit_gmm", "sample_gmm"),
    "ops.combine": ("fedavg",),
    "errors": ("InputError",),
    "config": ("load_config",),
    "data.domain": ("Domain",),
    "data.options": ("ReadOptions",),
    "data.read": ("read_domain",),
    "runner": ("adapt",),
    "sweeps": ("sweep",),
    "exporting": ("export", "embed_images"),
    "model": ("load_model",),
    "estimator": ("MSDAClassifier",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
