"""Every domain as the target: each method beside SKADA's adapters and the published figures."""

import functools

import pandas as pd

import published
import ranks
from common import Study, parser
from skada_peers import skada_rows

METHODS = ("source-only", "smuda", "cmda-ot", "decision", "auto")


def by_target(rows: pd.DataFrame, data: str) -> pd.DataFrame:
    table = rows.pivot_table("accuracy", "method", "target", sort=False)
    seed_means = rows.pivot_table("accuracy", "method", "seed", sort=False)
    return table.assign(
        mean=seed_means.mean(axis=1),
        spread=seed_means.std(axis=1),
        published=pd.Series(published.MEANS.get(data, {}), dtype=float),
    )


def main() -> None:
    flags = parser(__doc__, seeds=3)
    flags.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    study = Study(flags)
    study.cache_compilation()
    sets = study.data_sets()
    ours = study.sweep("methods", sets, methods=list(study.args.methods))
    peers = [
        study.part(f"skada-{data}", functools.partial(skada_rows, own), own).assign(
            set=data, seed=0
        )
        for data, own in sets.items()
    ]
    rows = pd.concat([ours, *peers])[["set", "method", "target", "seed", "accuracy"]]
    rows.to_csv(study.out / "runs.csv", index=False)
    for data, own in rows.groupby("set", sort=False):
        title = f"{data}: accuracy, and the standard deviation of its mean over seeds"
        study.table(data, title, by_target(own, data), ".2f")

    tasks = rows.pivot_table("accuracy", ["set", "target"], "method", sort=False)
    if len(tasks) >= 5:  # Autorank needs five.
        ranks.report(study, "ranks", f"Ranks over {len(tasks)} targets", tasks)
    for name, scores in published.CMDA_OT_TABLES.items():
        ranks.report(study, f"published-{name}", f"CMDA-OT's own table of {name}", scores)


if __name__ == "__main__":
    main()
