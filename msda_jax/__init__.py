"""Multi-source unsupervised domain adaptation in JAX.

Names are imported on first use, so that the command starts at once.
"""

import importlib
from typing import Any

__version__ = "0.3.0"

_EXPORTS = {
    "ops.sliced": ("sliced_wasserstein",),
    "ops.sinkhorn": ("sinkhorn", "sinkhorn_divergence", "barycentric_map"),
    "ops.class_ot": ("class_regularized_ot",),
    "core.gaussians": ("GMM",),
    "ops.gmm": ("fit_gmm", "sample_gmm"),
    "ops.combine": ("fedavg",),
    "core.errors": ("InputError",),
    "core.config": ("load_config",),
    "core.setting": ("Setting",),
    "core.events": ("Event",),
    "core.notices": ("Notice",),
    "core.problem": ("Problem", "Source", "Target"),
    "nn.steps": ("descent_step", "supervised_step", "Step", "State", "Info"),
    "model.member": ("Member", "linear_member"),
    "model.ensemble": ("Ensemble",),
    "engine.loop": ("Trained",),
    "engine.pure": ("stack_sources", "Sources", "Fit"),
    "methods.smuda.pure": ("smuda",),
    "methods.cmda_ot.pure": ("cmda_ot",),
    "api.private_export": ("schema",),
    "api.comparison": ("compare",),
    "diagnostics.estimate": ("Estimate",),
    "storage.predictions": ("Predictions",),
    "storage.explanations": ("Explanation",),
    "api.results": ("Result",),
    "engine.lanes": ("Lane", "train_lanes"),
    "methods.protocol": ("Method", "Outcome"),
    "methods.registry": ("get_method",),
    "methods.smuda.alignment": ("align_step",),
    "methods.cmda_ot.averaging": ("fedavg_step",),
    "data.domain": ("Domain",),
    "data.options": ("ReadOptions",),
    "data.read": ("read_domain",),
    "api.runner": ("adapt",),
    "api.sweeps": ("sweep",),
    "api.exporting": ("export", "embed_images"),
    "api.model": ("Model", "load_model"),
    "api.estimator": ("MSDAClassifier", "MSDARegressor"),
    "api.contract": ("check_method",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
