"""Hides who was in a source, where its network would otherwise learn their labels by heart.

Teachers that each lack a fold of the rows relabel that fold. A network trained on those labels is
no surer of a member than of a stranger (as in SELENA, Tang et al. 2022).
"""

import dataclasses

import numpy as np

from msda_jax.core.arrays import shuffled
from msda_jax.core.config import load_config
from msda_jax.core.fingerprints import key_for
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.metrics import auc
from msda_jax.model.scaling import label_scale
from msda_jax.sites.training import SiteRequest, train_networks

_FOLDS = 8
_TOLERATED_AUC = 0.6


def hiding_members(request: SiteRequest, workspace: Workspace) -> SiteRequest:
    """Returns the request with soft labels, unless its teachers show that it needs none."""
    source = request.source
    if len(source.x) < 2 * _FOLDS:
        return request
    order = shuffled(key_for(request.seed, source.name, "teachers"), len(source.x))
    folds = np.empty(len(order), int)
    folds[order[np.argsort(source.y[order], kind="stable")]] = np.arange(len(order)) % _FOLDS
    _, first, codes = np.unique(source.units, return_index=True, return_inverse=True)
    folds = folds[first][codes]  # A group follows its first row.
    teachers = [
        dataclasses.replace(request, source=source.subset(folds != f)) for f in range(_FOLDS)
    ]
    quiet = dataclasses.replace(workspace, callback=None)
    p = np.stack([teacher["member"](source.x) for teacher in train_networks(teachers, quiet)])
    rows = np.arange(len(source.x))
    unseen = p[folds, rows]
    seen = p[(folds + 1) % _FOLDS, rows]
    fit = [
        outputs[rows, source.y] if source.values is None else -abs(outputs[:, 0] - source.values)
        for outputs in (seen, unseen)
    ]
    if auc(np.concatenate(fit), np.arange(2 * len(rows)) < len(rows)) <= _TOLERATED_AUC:
        return request
    if source.values is not None:
        centre, spread = label_scale(source.values)
        unseen = (unseen[:, 0] - centre) / spread
    # The closer a row's prediction stays to its teacher's, the less its neighbours tell on it.
    config = load_config(request.config, {"source.dropout": 0, "source.label_smoothing": 0})
    return dataclasses.replace(request, config=config, soft_labels=unseen)
