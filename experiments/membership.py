"""What can be learnt about a site's rows from its bundle, and what bundles cost in accuracy.

Membership: a random half of each set's first domain is exported, and a row is guessed to be in that
half if the bundle gives its true class a high probability. A private bundle also faces a tracing
attack, which knows the whole domain and asks if a row lies the way that its class's sum is off.
Read-back: one row of a made-up site has a rare value, and the first layer's batch statistics are
solved for that row's other cells.
"""

import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.metrics import auc, roc_auc_score, roc_curve

import msda_jax
from common import Rows, Study, parser
from msda_jax.apps.benchmark.run import three_targets
from msda_jax.core.arrays import positions
from msda_jax.sites.private.discriminants import discriminant
from msda_jax.sites.private.reading import axes_of, belief_of
from msda_jax.sites.private.statistics import features
from msda_jax.storage.bundle import load_bundle


def bundle_model(study: Study, domain: msda_jax.Domain) -> msda_jax.Model:
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "site.msda")
        msda_jax.export(domain, bundle, config=study.config, small="keep")
        return msda_jax.adapt([bundle], domain, method="source-only").unadapted


def membership_rows(study: Study, domain: msda_jax.Domain) -> Rows:
    member = np.random.default_rng(0).permutation(len(domain.x)) % 2 == 0
    found = bundle_model(study, domain.subset(np.flatnonzero(member))).predict(domain)
    truth = domain.y[:, None] == np.array(found.classes)
    false, true, _ = roc_curve(member, np.sum(found.probabilities * truth, axis=1))
    facts = {"domain": domain.name, "rows": len(domain.x), "columns": domain.x.shape[1]}
    return [
        facts | {"AUC": auc(false, true), "found at 1% false alarms": true[false <= 0.01].max()}
    ]


def private_rows(domain: msda_jax.Domain, epsilon: float = 3) -> Rows:
    member = np.random.default_rng(0).permutation(len(domain.x)) % 2 == 0
    with tempfile.TemporaryDirectory() as folder:
        bundle, public = Path(folder, "site.msda"), Path(folder, "schema.json")
        msda_jax.schema(domain, sorted(set(domain.y)), public)
        with mock.patch.dict(os.environ, MSDA_LEDGER=os.path.join(folder, "ledger")):
            half = domain.subset(np.flatnonzero(member))
            msda_jax.export(half, bundle, epsilon=epsilon, schema=public)
        site, adapted = load_bundle(bundle).site, msda_jax.adapt([bundle], domain).predictions
    z, y = features(domain.x.astype(float), site.plan), positions(domain.y, site.classes)
    axes = axes_of(z)
    confidence = discriminant(belief_of([site], site.classes, axes), axes)(z)[np.arange(len(y)), y]
    means = pd.DataFrame(z).groupby(y).mean().to_numpy()
    off = site.sums[:, :-1] - np.bincount(y[member])[:, None] * means
    traced = np.sum((z - means[y]) * off[y], axis=1)
    attacks = {
        "adapted model": adapted.probabilities[domain.y[:, None] == np.array(adapted.classes)],
        "discriminant": confidence,
        "tracing": traced,
    }
    return [{name: roc_auc_score(member, own) for name, own in attacks.items()}]


def read_back(member: msda_jax.Member, column: int, rows: int) -> np.ndarray:
    """Returns the scaled cells of the one row that has a value in `column`.

    Each unit's variance is linear in the columns' covariance, whose row for such a column is
    proportional to that one row.
    """
    kernel = member.variables["params"]["dense0"]["kernel"].astype(float)
    i, j = np.triu_indices(len(kernel))
    equations = (kernel[i] * kernel[j] * np.where(i == j, 1, 2)[:, None]).T
    covariance = np.zeros((len(kernel),) * 2)
    variances = member.variables["batch_stats"]["norm0"]["var"]
    covariance[i, j] = covariance[j, i] = np.linalg.lstsq(equations, variances)[0]
    return covariance[column] * np.sqrt((rows - 1) / max(covariance[column, column], 1e-9))


def read_back_rows(study: Study) -> Rows:
    rng, y = np.random.default_rng(0), np.arange(151) % 2
    x = rng.normal(size=(151, 6)) + 0.5 * y[:, None]
    rare = np.arange(151) == 7
    sites = {
        "a value that one row has": np.c_[x, 37.25 * rare],
        "a total that is off in one row": np.c_[x, x[:, 0] + x[:, 1] + 5 * rare],
    }
    rows = []
    for name, cells in sites.items():
        (member,) = bundle_model(study, msda_jax.Domain("site", cells, y)).ensemble.members
        guess, truth = read_back(member, 6, 151), member.scaler(cells)[7]
        rows.append({"site": name, "cells read, of 4": int(np.sum(abs(guess - truth)[2:6] < 0.01))})
    return rows


def accuracy_rows(study: Study, domains: list[msda_jax.Domain]) -> Rows:
    targets = [d for d in domains if d.name in three_targets([d.name for d in domains])]
    with tempfile.TemporaryDirectory() as folder:
        bundles = [Path(folder, f"{domain.name}.msda") for domain in domains]
        for domain, path in zip(domains, bundles, strict=True):
            msda_jax.export(domain, path, config=study.config, small="keep", moments=True)
        run = functools.partial(msda_jax.sweep, methods=["smuda", "auto"], config=study.config)
        apart = msda_jax.load_config(study.config, {"auto.pooling": False})
        found = {"bundles": run(bundles, targets), "rows": run(domains, targets, config=apart)}
    return [
        {"from": f"{row['method']}, {origin}", "accuracy": 100 * row["accuracy"]}
        for origin, rows in found.items()
        for row in rows
    ]


def main() -> None:
    flags = parser(__doc__, seeds=5)
    flags.add_argument(
        "--accuracy", action="store_true", help="also adapt from bundles and from rows"
    )
    study = Study(flags)
    study.cache_compilation()
    sets = study.data_sets()

    def each(name: str, work: Callable[..., Rows], part: Any) -> pd.DataFrame:
        return pd.concat(
            study.part(f"{name}-{data}", functools.partial(work, study, own[part]), own).assign(
                set=data
            )
            for data, own in sets.items()
        )

    study.table(
        "membership", "Membership", each("members", membership_rows, 0).set_index("set"), ".3g"
    )
    private = {
        data: pd.DataFrame([private_rows(own[0])[0] for _ in study.seeds]).mean()
        for data, own in sets.items()
    }
    study.table("private", "Epsilon 3", pd.DataFrame(private).T.rename_axis("set"), ".3g")
    study.table(
        "read_back", "Read-back", pd.DataFrame(read_back_rows(study)).set_index("site"), "g"
    )
    if study.args.accuracy:
        table = each("accuracy", accuracy_rows, slice(None)).pivot_table("accuracy", "set", "from")
        table.loc["mean"] = table.mean()
        study.table("accuracy", "Accuracy from bundles, and from rows kept apart", table)


if __name__ == "__main__":
    main()
