"""The ablations of both papers. Titles give the number of the table or figure in SMUDA."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

import msda_jax
from common import Rows, Study, mean_accuracy, parser
from msda_jax import Domain
from smuda_pictures import draw_pictures

Variants = dict[str, dict[Any, dict[str, Any]]]
Sets = dict[str, list[Domain]]

SHARING = {
    "private": {},
    "SW": {"adapt.source_use": "reference", "adapt.source_loss": 0.0},
    "SS": {"adapt.source_use": "loss"},
    "SW+SS": {"adapt.source_use": "reference"},
}
TITLES = {
    "terms": "Loss terms (Table 2)",
    "sharing": "Source rows in the SWD (SW), in a supervised loss (SS), pooled (SC) (Table 3)",
    "weighting": "Weighting rules (Tables 5 and 6)",
    "gamma": "Entropy weight (Table 7)",
    "projections": "Projections (Fig. 2)",
    "steps": "Adaptation steps (Figs. 3 and 7)",
    "threshold": "Confidence threshold (Fig. 5)",
    "class_shares": "Class shares of the GMM",
    "keep": "CMDA-OT: when to keep transported rows",
    "client_weights": "CMDA-OT: client weights",
    "epsilon_eta": "CMDA-OT: epsilon and eta, with transported rows always kept",
}


def values(key: str, options: Sequence[Any]) -> dict[Any, dict[str, Any]]:
    return {value: {key: value} for value in options}


def smuda_variants(quick: bool) -> Variants:
    return {
        "terms": {
            "both": {},
            "SWD only": {"adapt.entropy": 0.0},
            "entropy only": {"adapt.discrepancy_weight": 0.0},
        },
        "sharing": {"private": {}} if quick else SHARING,
        "weighting": values("ensemble.weighting", ["confidence", "swd", "uniform", "agreement"]),
        "gamma": values("adapt.entropy", [1e-4, 1e-3, 0.01, 0.02, 0.04, 1.0][:: 3 if quick else 1]),
        "projections": values("adapt.projections", [16] if quick else [1, 10, 48, 200, 500]),
        "steps": values("adapt.steps", [10, 20] if quick else [10, 20, 40, 100, 200]),
        "threshold": values("ensemble.threshold", [0.1, 0.3, 0.5, 0.7, 0.9][:: 2 if quick else 1]),
        "class_shares": values("adapt.class_shares", ["estimated", "equal"]),
    }


def cmda_ot_variants(quick: bool) -> Variants:
    always = {"transport.keep": "always"}
    return {
        "keep": values("transport.keep", ["gated", "always", "never"]),
        "client_weights": values("federation.weighting", ["accuracy", "samples"]),
        "epsilon_eta": {
            f"{epsilon}, {eta}": always | {"transport.epsilon": epsilon, "transport.eta": eta}
            for epsilon in ([0.01] if quick else [0.01, 0.1])
            for eta in ([0, 0.1] if quick else [0, 0.1, 1])
        },
    }


def run_variants(study: Study, sets: Sets, method: str, variants: Variants) -> pd.DataFrame:
    """Runs all variants as one sweep, so that equal ones, and the source models, run once."""
    named = [(group, name) for group, own in variants.items() for name in own]
    rows = study.sweep(method, sets, methods=[method], grid=[variants[g][n] for g, n in named])
    place = rows.groupby(["set", "seed", "target"]).cumcount()
    rows["group"] = [named[i][0] for i in place]
    rows["variant"] = pd.Series([named[i][1] for i in place], dtype=object)
    return rows


def each_target(
    study: Study, sets: Sets, name: str, task: Any, most: int | None = None
) -> pd.DataFrame:
    def compute(domains: list[Domain], seed: int) -> Rows:
        return [
            row | {"accuracy": 100 * row["accuracy"]}
            for target in domains[:most]
            for row in task([d for d in domains if d is not target], target, study, seed)
        ]

    parts = [
        study.part(f"{name}-{data}-{seed}", functools.partial(compute, own, seed), own).assign(
            set=data
        )
        for data, own in sets.items()
        for seed in study.seeds
    ]
    return pd.concat(parts)


def pooled(sources: list[Domain], target: Domain, study: Study, seed: int) -> Rows:
    one = Domain("all", np.vstack([s.x for s in sources]), np.concatenate([s.y for s in sources]))
    names = ["private"] if study.quick else ["private", "SS", "SW+SS"]
    grid = [SHARING[name] for name in names]
    rows = msda_jax.sweep(
        [one], target, methods=["smuda"], seeds=[seed], grid=grid, config=study.config
    )
    return [
        {"variant": f"SC+{name}".removesuffix("+private"), "accuracy": row["accuracy"]}
        for name, row in zip(names, rows, strict=True)
    ]


def in_turn(sources: list[Domain], target: Domain, study: Study, seed: int) -> Rows:
    """Adds the sources to one run, which adapts only the new one each time."""
    run = study.out / "runs" / "in-turn"
    settings = {"method": "smuda", "config": study.config, "seed": seed, "out": run}
    rows = []
    for count in range(1, len(sources) + 1):
        summary = msda_jax.adapt(sources[:count], target, **settings).summary
        rows.append({"sources": count, "accuracy": summary["accuracy"]})
    return rows


def true_labels(sources: list[Domain], target: Domain, study: Study, seed: int) -> Rows:
    """Scores both kinds of validation label on the rows whose labels stayed hidden."""
    order = np.random.default_rng(seed).permutation(len(target.x))
    given, hidden = map(target.subset, np.split(order, [round(0.3 * len(order))]))
    settings = {"method": "cmda-ot", "config": study.config, "seed": seed}
    rows = []
    for name, validation in {"pseudo-labels": None, "true labels": given}.items():
        model = msda_jax.adapt(sources, target, validation=validation, **settings).model
        rows.append(
            {"variant": name, "accuracy": np.mean(model.predict(hidden).labels == hidden.y)}
        )
    return rows


def single_sources(study: Study, default: pd.DataFrame) -> None:
    alone = default.source_accuracy.map(lambda scores: 100 * np.array(list(scores.values())))
    columns = {"worst": alone.map(np.min), "mean": alone.map(np.mean), "best": alone.map(np.max)}
    table = pd.DataFrame(columns | {"ensemble": default.accuracy, "set": default.set})
    means = table.groupby("set", sort=False).mean().T.rename_axis("source")
    study.table("single_sources", "Single sources (Table 4)", means)
    pairs = default[["set", "target", "seed"]].assign(
        sources=default.source_accuracy.map(json.dumps)
    )
    pairs.to_csv(study.out / "source_pairs.csv", index=False)


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--domains", type=int, default=4, help="use a set's first N (default: 4)")
    study = Study(flags)
    study.cache_compilation()
    sets = study.data_sets(study.args.domains)
    rows = pd.concat(
        [
            run_variants(study, sets, "smuda", smuda_variants(study.quick)),
            each_target(study, sets, "pooled", pooled).assign(group="sharing"),
            run_variants(study, sets, "cmda-ot", cmda_ot_variants(study.quick)),
        ],
        ignore_index=True,
    )
    default = rows[(rows.group == "terms") & (rows.variant == "both")]
    unadapted = default.assign(variant="no adaptation", accuracy=default.unadapted_accuracy)
    rows = pd.concat([rows, unadapted])
    tables = {g: mean_accuracy(rows[rows.group == g], "variant") for g in TITLES}
    for group, table in tables.items():
        study.table(group, TITLES[group], table.rename(index=str))
    for group in ("gamma", "projections", "steps", "threshold"):
        table = tables[group].rename(index=float).rename_axis(group)
        panels = {data: table[[data]] for data in table}
        study.lines(group, panels, logx=group in ("gamma", "projections"), legend=False)
    grid = tables["epsilon_eta"].rename(index=lambda name: tuple(map(float, name.split(","))))
    grid.index = pd.MultiIndex.from_tuples(grid.index, names=["epsilon", "eta"])
    study.lines("epsilon_eta", {data: grid[data].unstack() for data in grid}, logx=True)

    single_sources(study, default)
    added = mean_accuracy(each_target(study, sets, "in-turn", in_turn, 1), "sources")
    study.table("in_turn", "Sources added in turn, first target (Table 8)", added)
    labels = mean_accuracy(each_target(study, sets, "labels", true_labels, 1), "variant")
    study.table("validation", "CMDA-OT: validation labels, on 70% of the first target", labels)
    draw_pictures(study, sets)


if __name__ == "__main__":
    main()
