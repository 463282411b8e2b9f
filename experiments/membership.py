"""How well a confidence threshold tells the rows that a bundle was trained on from other rows."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import auc, roc_curve

import msda_jax
from common import Rows, Study, parser


def membership_rows(study: Study, domains: list[msda_jax.Domain]) -> Rows:
    rows = []
    for domain in domains:
        halves = np.array_split(np.random.default_rng(0).permutation(len(domain.x)), 2)
        with tempfile.TemporaryDirectory() as folder:
            bundle = Path(folder, "site.msda")
            msda_jax.export(domain.subset(halves[0]), bundle, config=study.config, small="keep")
            confidence = msda_jax.adapt(
                [bundle], domain.x, method="source-only"
            ).predictions.confidence
        false, true, _ = roc_curve(np.isin(np.arange(len(domain.x)), halves[0]), confidence)
        scores = {
            "AUC": auc(false, true),
            "best balanced accuracy": np.max(1 + true - false) / 2,
            "members found at 1% false alarms": true[false <= 0.01].max(),
        }
        rows.append({"domain": domain.name, **scores})
    return rows


def main() -> None:
    study = Study(parser(__doc__))
    study.cache_compilation()
    for data, domains in study.data_sets().items():
        rows = study.part(data, functools.partial(membership_rows, study, domains), domains)
        table = rows.set_index("domain")
        table = pd.concat([table, table.mean().to_frame("mean").T]).rename_axis("domain")
        study.table(data, f"{data}: half of each domain is exported", table, ".3f")


if __name__ == "__main__":
    main()
