"""Multi-source unsupervised domain adaptation in JAX.

Names are imported on first use, so that the command starts at once.
"""

import importlib
from typing import Any

__version__ = "0.3.0"

_EXPORTS = {
    "api.adapt": ("adapt",),
    "api.compare": ("compare",),
    "api.contract": ("check_method",),
    "api.estimator": ("MSDAClassifier", "MSDARegressor"),
    "api.export": ("export", "schema", "embed_images"),
    "api.load": ("load_model",),
    "api.sweep": ("sweep",),
    "api.update": ("update",),
    "core.config": ("load_config",),
    "core.errors": ("InputError",),
    "core.events": ("Event",),
    "core.gaussians": ("GMM",),
    "core.notices": ("Notice",),
    "core.problem": ("Problem", "Source", "Target"),
    "core.setting": ("Setting",),
    "data.domain": ("Domain",),
    "data.options": ("ReadOptions",),
    "data.read": ("read_domain",),
    "engine.lanes": ("Lane", "train_lanes"),
    "engine.pure": ("stack_sources", "Sources", "Fit"),
    "engine.tasks": ("Trained",),
    "evaluate.explanations": ("Explanation",),
    "evaluate.outcome": ("Outcome",),
    "methods.cmda_ot.averaging": ("fedavg_step",),
    "methods.cmda_ot.pure": ("cmda_ot",),
    "methods.protocol": ("Method",),
    "methods.registry": ("get_method",),
    "methods.smuda.alignment": ("align_step",),
    "methods.smuda.pure": ("smuda",),
    "model.ensemble": ("Ensemble",),
    "model.member": ("Member", "linear_member"),
    "model.predictions": ("Predictions", "Estimate"),
    "nn.steps": ("supervised_step", "descent_step", "Step", "State", "Info"),
    "ops.class_map": ("class_regularized_map",),
    "ops.class_ot": ("class_regularized_ot",),
    "ops.combine": ("fedavg",),
    "ops.divergence": ("sinkhorn_divergence", "warm_divergence"),
    "ops.gmm": ("fit_gmm", "sample_gmm"),
    "ops.sinkhorn": ("sinkhorn", "sinkhorn_map", "barycentric_map"),
    "ops.sliced": ("sliced_wasserstein",),
    "outputs.model": ("Model",),
    "outputs.result": ("Result", "Results"),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
