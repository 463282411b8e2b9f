"""What is predicted, expected and scored within each level of a column."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msda_jax.core.columns import plain_name
from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING, label_name, natural_order
from msda_jax.core.problem import Target
from msda_jax.data.domain import Domain
from msda_jax.data.keys import row_keys
from msda_jax.evaluate.detection import Detection, fit_detection
from msda_jax.evaluate.estimate import Estimator, fit_estimator
from msda_jax.evaluate.metrics import Scored
from msda_jax.evaluate.rehearsal import Rehearsal
from msda_jax.evaluate.scores import batch_scores, class_facts
from msda_jax.model.columns import as_categories
from msda_jax.model.reading import Encoded
from msda_jax.model.refinement import Temperature

_MOST_LEVELS = 30
_LEAST_FOLD_ROWS = 10
_SCORES = ("labelled_rows", "accuracy", "auc", "recall", "precision", "rmse", "mae")


def levels_of(domain: Domain, name: str) -> np.ndarray:
    """Returns each row's level in the column `name`."""
    cells = {plain_name(key): column for key, column in domain.ids.items()}.get(plain_name(name))
    names = list(map(plain_name, domain.schema.names))
    if cells is None and plain_name(name) in names:
        j = names.index(plain_name(name))
        codes, levels = as_categories(domain.x[:, j], domain.schema.kinds[j])
        cells = np.array([*levels, MISSING], object)[codes]
    if cells is None:
        raise InputError(f"{domain.origin}: no column {name!r} to form subgroups by.")
    spelling: dict[str, str] = {}
    cells = np.array(
        [spelling.setdefault(label_name(cell).casefold(), label_name(cell)) for cell in cells],
        object,
    )
    if len(spelling) > _MOST_LEVELS:
        raise InputError(f"{name!r} has over {_MOST_LEVELS} values. Add a column of its bands.")
    return cells


def _fold_levels(rehearsal: Rehearsal, tables: Mapping[str, Domain], name: str) -> list[np.ndarray]:
    """Returns each fold's rows' levels in lower case, or None for a row whose level is unknown."""
    known: dict[int, str] = {}
    for table in tables.values():
        with contextlib.suppress(InputError):  # A source need not have the column.
            known.update(zip(row_keys(table).tolist(), levels_of(table, name), strict=True))
    keys = (np.zeros(len(f.truth), int) if f.keys is None else f.keys for f in rehearsal.folds)
    folded = {key: level.casefold() for key, level in known.items()}
    return [np.array([folded.get(key) for key in fold_keys.tolist()], object) for fold_keys in keys]


def _within(
    model: Any, folds: Sequence[Scored], chosen: Sequence[np.ndarray], p: np.ndarray
) -> Any:
    """Returns the model with the estimator of one level, whose rows in the folds are `chosen`."""
    if not model.estimator or not folds:
        return model
    for part in model.predictor.parts:
        folds = (
            [(part(fold_p), y) for fold_p, y in folds] if isinstance(part, Temperature) else folds
        )
    each = zip(folds, chosen, strict=True)
    level = [
        (fold_p[rows], y[rows]) for (fold_p, y), rows in each if rows.sum() >= _LEAST_FOLD_ROWS
    ]
    return dataclasses.replace(model, estimator=_moved(model.estimator, folds, level, p))


def _moved(
    overall: Estimator, folds: Sequence[Scored], level: Sequence[Scored], p: np.ndarray
) -> Estimator | None:
    """Moves an estimator as far as one level's rows differ from all rows in the folds."""
    usual = fit_estimator(folds, p)
    within = fit_estimator(level, p)
    if usual is None or within is None:
        return None
    detection = overall.detection
    if detection:
        before, after = (fit_detection(rows, p, detection.positive) for rows in (folds, level))
        change = after.mean - before.mean
        covariance = after.covariance + np.outer(change, change) / (len(level) + 1)
        detection = Detection(after.positive, after.pivot, detection.mean + change, covariance)
    return dataclasses.replace(
        overall,
        offset=overall.offset + (within.offset - usual.offset) * bool(level),
        spread=max(overall.spread, within.spread),
        levels=within.levels,
        detection=detection,
    )


def _levels(cells: np.ndarray, target: Target) -> dict[str, np.ndarray]:
    """Marks each level's rows. A few rows of rare levels join the smallest other one."""

    def units(rows: np.ndarray) -> int:
        return len(np.unique(target.units[rows]))

    levels = {name or "(empty)": cells == name for name in sorted(set(cells), key=natural_order)}
    levels = {name: rows for name, rows in levels.items() if units(rows) >= target.release.k}
    rare = ~np.any([np.zeros(len(cells), bool), *levels.values()], axis=0)
    if levels and 0 < units(rare) < target.release.k:
        smallest = min(levels, key=lambda name: levels[name].sum())
        levels[f"{smallest} and rarer"] = levels.pop(smallest) | rare
    counted = True if target.weights is None else target.weights > 0
    return {name: rows for name, rows in levels.items() if np.any(rows & counted)}


def subgroup_facts(
    model: Any,
    rows: Encoded,
    p: np.ndarray,
    labels: np.ndarray | None,
    names: Sequence[str],
    rehearsal: Rehearsal | None,
    tables: Mapping[str, Domain],
) -> dict[str, list[dict[str, Any]]]:
    """Describes the levels of the columns `names`, but none that would show a few rows."""
    target = rows.target
    folds = rehearsal.scored() if rehearsal else []
    cells = {name: levels_of(rows.domain, name) for name in names}
    levels = [
        (n, *level) for n, column in cells.items() for level in _levels(column, target).items()
    ]
    if not levels:
        return {name: [] for name in names}

    def disclosable(among: np.ndarray) -> list[bool]:
        sets = [marks[among] for *_, marks in levels]
        return target.release.disclosable(sets, target.units[among])

    counted = np.ones(len(p), bool) if target.weights is None else target.weights > 0
    labelled = counted & (False if labels is None else labels != MISSING)
    scored = disclosable(labelled) if labelled.any() else [False] * len(levels)
    fold_levels = {n: _fold_levels(rehearsal, tables, n) if rehearsal else [] for n in names}
    described: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
    for (name, level, marks), shown, with_scores in zip(
        levels, disclosable(counted), scored, strict=True
    ):
        if shown:
            members = np.flatnonzero(marks)
            keys = {cell.casefold() for cell in cells[name][marks]}
            chosen = [np.array([key in keys for key in fold], bool) for fold in fold_levels[name]]
            truth = labels[members] if labels is not None and with_scores else None
            facts = _level_facts(
                _within(model, folds, chosen, p[members]), rows, members, p[members], truth
            )
            described[name].append({"level": level, **facts})
    return described


def _level_facts(
    model: Any, rows: Encoded, members: np.ndarray, p: np.ndarray, labels: np.ndarray | None
) -> dict[str, Any]:
    part = rows.target.subset(members)
    predicted = model.decided(Encoded(part, rows.domain.subset(members)), p, model.decision)
    facts = class_facts(predicted)
    scores = batch_scores(predicted, labels)
    return {
        "rows": len(members),
        "predicted_shares": facts["predicted_shares"],
        "mean": facts["positive_share"] if model.classes else float(predicted.labels.mean()),
        "estimates": {key: dataclasses.asdict(e) for key, e in predicted.estimates.items()},
        "scores": scores and {key: scores[key] for key in _SCORES if key in scores},
    }
