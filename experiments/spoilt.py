"""Spoils real tasks as real data gets spoilt, and checks that the stated range stays honest.

A task misleads if its truth is over 10 points worse than the worse end of its range. In regression
a point is 1% of the error. Each set gives one task of each kind, and its domains take turns as the
target.
"""

import dataclasses
import functools
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_selection import f_classif, f_regression

import msda_jax
from common import Rows, Study, parser
from msda_jax import Domain

Task = tuple[list[Domain], Domain]
_TINY_ROWS = 12


def labels(domain: Domain, classes: list[str]) -> np.ndarray:
    return np.searchsorted(classes, domain.y) if classes else domain.y.astype(float)


def best_column(domain: Domain, classes: list[str]) -> int:
    x = np.nan_to_num(domain.x.astype(float) - np.nanmean(domain.x, axis=0))
    scores = (f_classif if classes else f_regression)(x, labels(domain, classes))[0]
    return int(np.nan_to_num(scores, posinf=0).argmax())


def leak(sources: list[Domain], target: Domain, classes: list[str], rng: Any) -> Task:
    """A new column gives the label away in the sources, and is shuffled in the target."""

    def leaking(domain: Domain) -> Domain:
        y = labels(domain, classes)
        y = y + 0.05 * (1 if classes else y.std()) * rng.normal(size=len(y))
        return dataclasses.replace(
            domain,
            x=np.c_[domain.x, rng.permutation(y) if domain is target else y],
            features=domain.features and (*domain.features, "leak"),
            columns=domain.columns and (*domain.columns, type(domain.columns[0])()),
        )

    return list(map(leaking, sources)), leaking(target)


def blanked(sources: list[Domain], target: Domain, classes: list[str], rng: Any) -> Task:
    """The target's most telling column is empty in 95% of its rows."""
    x = target.x.astype(float)
    x[rng.random(len(x)) < 0.95, best_column(target, classes)] = np.nan
    return sources, dataclasses.replace(target, x=x)


def one_class(sources: list[Domain], target: Domain, classes: list[str], rng: Any) -> Task:
    """The target keeps the class of a random row, or its highest quarter of labels."""
    y = labels(target, classes)
    kept = y == rng.choice(y) if classes else y >= np.quantile(y, 0.75)
    return sources, target.subset(np.flatnonzero(kept))


def subgroup(sources: list[Domain], target: Domain, classes: list[str], rng: Any) -> Task:
    """The target keeps the highest third by its most telling column."""
    column = np.nan_to_num(target.x[:, best_column(target, classes)], nan=-np.inf)
    order = np.lexsort((rng.random(len(column)), -column))
    return sources, target.subset(np.sort(order[: len(order) // 3]))


def copied(sources: list[Domain], target: Domain, classes: list[str], rng: Any) -> Task:
    """Four fifths of a source are given again under another name."""
    rows = np.flatnonzero(rng.random(len(sources[0].x)) < 0.8)
    return [*sources, sources[0].subset(rows, "copy")], target


def tiny(sources: list[Domain], target: Domain, classes: list[str], rng: Any) -> Task:
    return sources, target.subset(rng.permutation(len(target.x))[:_TINY_ROWS])


KINDS = {kind.__name__: kind for kind in (leak, one_class, copied, blanked, subgroup, tiny)}


def task_rows(study: Study, domains: list[Domain], kind: str) -> Rows:
    domains = [d.subset(np.flatnonzero(d.y != "")) for d in domains]
    names = sorted({label for domain in domains for label in domain.y})
    classes, number = names * (study.args.task == "classification"), list(KINDS).index(kind)
    target = domains[number % len(domains)]
    with warnings.catch_warnings(action="ignore"):
        others = [domain for domain in domains if domain is not target]
        task = KINDS[kind](others, target, classes, np.random.default_rng(number))
        summary = msda_jax.adapt(*task, config=study.config, task=study.args.task).summary
    score, estimate = "accuracy" if classes else "rmse", summary["estimate"] or {}
    row = {"kind": kind, "truth": summary[score], "unadapted": summary[f"unadapted_{score}"]}
    row |= {name: estimate.get(name) for name in ("value", "low", "high")}
    if estimate:
        below = estimate["low"] - row["truth"] if classes else row["truth"] / estimate["high"] - 1
        row["misled"] = below > 0.1
    return [
        {"misled": False, "withheld": not estimate, "verdict": summary["verdict"]["outcome"]} | row
    ]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    flags.add_argument("--task", choices=("classification", "regression"), default="classification")
    study = Study(flags)
    study.cache_compilation()
    tasks = pd.concat(
        study.part(f"{data}-{kind}", functools.partial(task_rows, study, own, kind), own).assign(
            set=data
        )
        for data, own in study.data_sets().items()
        for kind in study.args.kinds
    )
    tasks.to_csv(study.out / "tasks.csv", index=False)
    table = tasks.assign(tasks=1).groupby("kind", sort=False)[["tasks", "misled", "withheld"]].sum()
    table.loc["all"] = table.sum()
    study.table("spoilt", "Spoilt tasks", table, "g")


if __name__ == "__main__":
    main()
