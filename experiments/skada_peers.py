"""SKADA's adapters on the pooled sources, each followed by logistic regression."""

import warnings
from collections.abc import Sequence

import numpy as np
import skada
import sklearn
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from common import Rows
from msda_jax import Domain

_MOST_FEATURES = 256  # The adapters need covariances, which few rows cannot give in more.


@sklearn.config_context(enable_metadata_routing=True)
def skada_rows(domains: Sequence[Domain]) -> Rows:
    x = StandardScaler().fit_transform(np.vstack([d.x for d in domains]).astype(float))
    if min(x.shape) > _MOST_FEATURES:
        x = PCA(_MOST_FEATURES, random_state=0).fit_transform(x)
    y = np.unique(np.concatenate([d.y for d in domains]), return_inverse=True)[1]
    origin = np.repeat(np.arange(len(domains)) + 1, [len(d.x) for d in domains])
    rows = []
    for number, target in enumerate(domains, start=1):
        held = origin == number
        ids = np.where(held, -origin, origin)
        adapters = {
            "pooled, unadapted": [],
            "skada CORAL": [skada.CORALAdapter()],
            "skada linear OT": [skada.LinearOTMappingAdapter()],
            "skada subspace": [skada.SubspaceAlignmentAdapter(min(64, x.shape[1] // 2))],
        }
        for name, steps in adapters.items():
            model = skada.make_da_pipeline(*steps, LogisticRegression(C=0.1, max_iter=300))
            with warnings.catch_warnings(action="ignore"):
                model.fit(x, np.where(held, -1, y), sample_domain=ids)
                accuracy = np.mean(model.predict(x[held], sample_domain=ids[held]) == y[held])
            rows.append({"method": name, "target": target.name, "accuracy": 100 * accuracy})
    return rows
