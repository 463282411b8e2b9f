"""Accuracy from private bundles against epsilon, beside ordinary bundles and two logistic peers.

Each set's first, middle and last domains are the targets. The schema comes from the first of them.
The private peer runs DP-GD at each site, with the same budget, and the sites' weights are averaged.
Both peers standardise by the target's centre and spread.
"""

import functools
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import msda_jax
from common import Rows, Study, parser
from msda_jax import Domain
from msda_jax.apps.benchmark.run import three_targets
from msda_jax.model.encoding import encoded
from msda_jax.prepare.layout import table_schema
from msda_jax.sites.private.noise import multiplier_for

DELTA, PEER_STEPS = 1e-5, 40


def split(domains: list[Domain]) -> list[Domain]:
    return [d for d in domains if d.name in three_targets([d.name for d in domains])]


def ours(study: Study, domains: list[Domain], epsilon: float | None) -> Rows:
    classes = sorted({label for domain in domains for label in domain.y} - {""})
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        os.environ["MSDA_LEDGER"] = os.path.join(folder, "ledger.jsonl")
        msda_jax.schema(domains[0], classes, public := Path(folder, "schema.json"))
        how = (
            {"epsilon": epsilon, "schema": public}
            if epsilon
            else {"moments": True, "small": "keep"}
        )
        bundles = [Path(folder, f"{domain.name}.msda") for domain in domains]
        for domain, bundle in zip(domains, bundles, strict=True):
            msda_jax.export(domain, bundle, config=study.config, **how)
        runs = (
            msda_jax.adapt([b for b in bundles if b.stem != t.name], t, config=study.config)
            for t in split(domains)
        )
        return [
            {
                "accuracy": 100 * r.summary["accuracy"],
                "estimate": 100 * (r.summary["estimate"] or {"value": np.nan})["value"],
            }
            for r in runs
        ]


def private_logistic(x: np.ndarray, y: np.ndarray, classes: int, epsilon: float) -> np.ndarray:
    noise, weights = (
        multiplier_for(epsilon, DELTA) * PEER_STEPS**0.5,
        np.zeros((x.shape[1], classes)),
    )
    for _ in range(PEER_STEPS):
        misses = softmax(x @ weights, axis=1) - np.eye(classes)[y]
        sizes = np.linalg.norm(misses, axis=1) * np.linalg.norm(x, axis=1)
        total = x.T @ (misses / np.maximum(sizes, 1)[:, None])
        weights -= (total + np.random.default_rng().normal(0, noise, total.shape)) / len(x)
    return weights


def peer(domains: list[Domain], epsilon: float | None) -> Rows:
    domains = [d.subset(np.flatnonzero(d.y != "")) for d in domains]
    schema = table_schema({d.name: d for d in domains}, domains[0], msda_jax.ReadOptions(), 5)
    classes, rows = sorted({label for domain in domains for label in domain.y}), []
    for target in split(domains):
        with warnings.catch_warnings(action="ignore"):
            own = encoded(target, schema).astype(float)
            centre, spread = np.nanmean(own, axis=0), np.nanstd(own, axis=0)
            each = [
                np.c_[
                    np.nan_to_num((encoded(d, schema) - centre) / spread, posinf=0, neginf=0),
                    np.ones(len(d.x)),
                ]
                for d in domains
            ]
            x = each.pop(domains.index(target))
            y = [np.searchsorted(classes, d.y) for d in domains if d is not target]
            if epsilon:
                fits = [
                    private_logistic(*pair, len(classes), epsilon)
                    for pair in zip(each, y, strict=True)
                ]
                found = (x @ np.average(fits, axis=0, weights=list(map(len, y)))).argmax(axis=1)
            else:
                found = (
                    LogisticRegression(max_iter=300)
                    .fit(np.vstack(each), np.concatenate(y))
                    .predict(x)
                )
        rows.append({"accuracy": 100 * np.mean(np.array(classes)[found] == target.y)})
    return rows


def main() -> None:
    flags = parser(__doc__, seeds=3)
    flags.add_argument("--epsilons", nargs="*", type=float, default=[1, 3, 8])
    flags.add_argument(
        "--ordinary", action="store_true", help="also export ordinary bundles, which is slow"
    )
    study, parts = Study(flags), []
    for data, domains in study.data_sets().items():
        entries = [("pooled logistic", None, 0, functools.partial(peer, domains))]
        entries += [
            ("ordinary bundles", None, 0, functools.partial(ours, study, domains))
        ] * study.args.ordinary
        for draw in study.seeds:
            for epsilon in study.args.epsilons:
                entries += [
                    ("private bundles", epsilon, draw, functools.partial(ours, study, domains))
                ]
                entries += [("private logistic", epsilon, draw, functools.partial(peer, domains))]
        for name, epsilon, draw, run in entries:
            rows = study.part(
                f"{data}-{name}-{epsilon}-{draw}", functools.partial(run, epsilon), domains
            )
            parts.append(rows.assign(set=data, model=name, epsilon=epsilon or np.inf))
    rows = pd.concat(parts)
    table = rows.pivot_table("accuracy", "set", ["model", "epsilon"])
    curve = table.mean().unstack(0).bfill().drop(np.inf)
    table.columns = [
        f"{name}, {epsilon:g}".removesuffix(", inf") for name, epsilon in table.columns
    ]
    table.loc["mean"] = table.mean()
    study.table("private", f"Accuracy, with delta {DELTA:g}", table)
    study.lines(
        "private", {"Mean accuracy": curve}, xticks=curve.index, ylim=(curve.min().min() - 8, None)
    )


if __name__ == "__main__":
    main()
