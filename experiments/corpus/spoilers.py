"""Spoils real tasks as real data gets spoilt. Each function draws its own strength."""

import warnings

import numpy as np
import pandas as pd
from numpy.random import Generator
from sklearn.feature_selection import f_classif

Table = pd.DataFrame
Spoilt = tuple[list[Table], Table]
STRATUM = "stratum"  # A column with the class or, in regression, the label's quartile.
_RESERVED = ("label", STRATUM, "patient")


def _numbers(table: Table) -> list:
    return [name for name in table.select_dtypes("number") if name not in _RESERVED]


def _telling(tables: list[Table], share: float = 0.0) -> list:
    """Returns that `share` of the numeric columns which tells the label best, and at least one."""
    pooled = pd.concat(tables)
    cells = pooled[_numbers(pooled)].astype(float)
    if cells.empty:
        return []
    with warnings.catch_warnings(action="ignore"):
        scores = f_classif(cells.fillna(cells.mean()).fillna(0), pooled[STRATUM])[0]
    order = np.argsort(-np.nan_to_num(scores, posinf=0), kind="stable")
    return list(cells.columns[order[: max(1, round(share * len(order)))]])


def _changed(table: Table, cells: Table) -> Table:
    return pd.concat([table.drop(columns=cells.columns), cells], axis=1)[table.columns]


def _offset(table: Table, columns: list, steps: np.ndarray) -> Table:
    return _changed(table, table[columns] + steps)


def leak(sources: list[Table], target: Table, rng: Generator) -> Spoilt:
    """A new column gives the label away in the sources, and is shuffled in the target."""
    name = "leak" if isinstance(target.columns[0], str) else target.shape[1]

    def leaking(table: Table) -> Table:
        y = table[STRATUM].to_numpy() + 0.05 * rng.normal(size=len(table))
        cells = pd.Series(rng.permutation(y) if table is target else y, table.index, name=name)
        return pd.concat([table, cells], axis=1)

    return list(map(leaking, sources)), leaking(target)


def one_class(sources: list[Table], target: Table, rng: Generator) -> Spoilt:
    """The target keeps the stratum of a random row."""
    return sources, target[target[STRATUM] == rng.choice(target[STRATUM])]


def copied(sources: list[Table], target: Table, rng: Generator) -> Spoilt:
    """Four fifths of a source are given again under another name."""
    return [*sources, sources[0].sample(frac=0.8, random_state=rng)], target


def blanked(sources: list[Table], target: Table, rng: Generator) -> Spoilt:
    """The target's most telling column is empty in 95% of its rows."""
    cells = target[_telling([target])].astype(float)
    cells[rng.random(len(target)) < 0.95] = np.nan
    return sources, _changed(target, cells)


def subgroup(sources: list[Table], target: Table, rng: Generator) -> Spoilt:
    """The target keeps the highest third by its most telling column."""
    shuffled = target.sample(frac=1, random_state=rng)
    ordered = shuffled.sort_values(_telling([target]), ascending=False, kind="stable")
    return sources, ordered.head(len(target) // 3).sort_index()


def tiny(sources: list[Table], target: Table, rng: Generator) -> Spoilt:
    return sources, target.sample(12, random_state=rng)


def class_shares(sources: list[Table], target: Table, rng: Generator) -> Spoilt:
    """The target keeps all of one stratum, 5% to 30% of another, and shares between of the rest."""
    strata = np.unique(target[STRATUM], return_inverse=True)[1]
    kept = rng.permutation(rng.uniform(0.05, 0.3) ** np.linspace(0, 1, strata.max() + 1))
    return sources, target[rng.random(len(target)) < kept[strata]]


def offsets_and_shares(sources: list[Table], target: Table, rng: Generator) -> Spoilt:
    """Each site has its own offset in the telling columns, and the target other class shares."""
    columns = _telling(sources, rng.uniform(0, 0.5))
    spread = rng.uniform(0.5, 1.5) * pd.concat(sources)[columns].std().to_numpy()
    *sources, target = (
        _offset(table, columns, spread * rng.normal(size=len(columns)))
        for table in (*sources, target)
    )
    return class_shares(sources, target, rng)


def case_control(sources: list[Table], target: Table, rng: Generator) -> Spoilt:
    """Each source is sampled to even strata."""

    def even(table: Table) -> Table:
        counts = table[STRATUM].value_counts()
        shuffled = table.sample(frac=1, random_state=rng)
        return shuffled.groupby(STRATUM).head(max(counts.min(), 15))

    return list(map(even, sources)), target


def noise(sources: list[Table], target: Table, rng: Generator) -> Spoilt:
    """The target's telling columns have noise of one to three times their spread."""
    columns = _telling(sources, rng.uniform(0, 0.5))
    spread = rng.uniform(1, 3) * target[columns].std().to_numpy()
    steps = spread * rng.normal(size=(len(target), len(columns)))
    return sources, _offset(target, columns, steps)


def missing_code(sources: list[Table], target: Table, rng: Generator) -> Spoilt:
    """A code stands for missing in 10% to 40% of the target's most telling column."""
    cells = target[_telling(sources)].astype(float)
    cells[rng.random(len(target)) < rng.uniform(0.1, 0.4)] = rng.choice([0, -1, -99, 999])
    return sources, _changed(target, cells)


def mixed_sites(sources: list[Table], target: Table, rng: Generator) -> Spoilt:
    """The target's rows come from two sites, with opposite offsets in the telling columns."""
    columns = _telling(sources, rng.uniform(0, 0.5))
    offset = rng.uniform(1, 2) * target[columns].std().to_numpy() * rng.normal(size=len(columns))
    return sources, _offset(target, columns, rng.choice([-1, 1], (len(target), 1)) * offset)


SPOILERS = (
    *(leak, one_class, copied, blanked, subgroup, tiny),
    *(class_shares, offsets_and_shares, case_control, noise, missing_code, mixed_sites),
)
