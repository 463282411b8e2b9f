"""How often `msda shift` ranks first a target column that was multiplied by 2.2."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from common import Rows, Study, parser
from msda_jax import Domain, ReadOptions
from msda_jax.api.shift import measure_shift
from msda_jax.apps.benchmark.run import three_targets
from msda_jax.core.columns import NUMBER

FACTOR, COLUMNS, LEAST_VALUES = 2.2, 4, 4


def trials(domains: list[Domain]) -> Rows:
    """Tries random numeric columns of the first, middle and last domain."""
    rng, rows = np.random.default_rng(0), []
    by_name = {domain.name: domain for domain in domains}
    for name in three_targets(list(by_name)):
        target = by_name[name]
        sources, schema = [d for d in domains if d is not target], target.schema
        numeric = [
            j
            for j, column in enumerate(schema.kinds)
            if column.kind == NUMBER and len(np.unique(target.x[:, j])) >= LEAST_VALUES
        ]
        for j in rng.permutation(numeric)[:COLUMNS]:
            x = target.x.astype(float)
            x[:, j] *= FACTOR
            found = measure_shift(sources, dataclasses.replace(target, x=x), ReadOptions())
            rank = [column["name"] for column in found["columns"]].index(schema.names[j])
            rows.append({"trials": 1, "first": rank == 0, "in the first three": rank < 3})
    return rows


def main() -> None:
    study = Study(parser(__doc__))
    found = {
        name: study.part(name, functools.partial(trials, domains), domains).sum()
        for name, domains in study.data_sets().items()
    }
    table = pd.DataFrame(found).T.fillna(0).rename_axis("set")
    table.loc["all"] = table.sum()
    study.table("mixups", f"A column times {FACTOR}", table, ".0f")


if __name__ == "__main__":
    main()
