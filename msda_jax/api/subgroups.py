"""What is predicted, expected and scored within each level of a column."""

import dataclasses
from typing import Any

import numpy as np

from msda_jax.api.scores import batch_scores
from msda_jax.core.arrays import group
from msda_jax.core.columns import plain_name
from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING, label_name, natural_order
from msda_jax.data.domain import Domain
from msda_jax.model.columns import as_categories
from msda_jax.model.reading import Encoded
from msda_jax.storage.report.words import class_facts

_MOST_LEVELS = 30
_SCORES = ("labelled_rows", "accuracy", "auc", "recall", "precision", "rmse", "mae")


def levels_of(domain: Domain, name: str) -> np.ndarray:
    """Returns each row's level in the column `name`."""
    cells = {plain_name(key): own for key, own in domain.ids.items()}.get(plain_name(name))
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


def subgroup_facts(
    model: Any, rows: Encoded, p: np.ndarray, labels: np.ndarray | None, name: str
) -> list[dict[str, Any]]:
    """A level of too few rows, or of too few groups, is left out."""
    cells, target, found = levels_of(rows.domain, name), rows.target, []
    for own in sorted(
        map(np.array, group(cells.tolist())), key=lambda own: natural_order(cells[own[0]])
    ):
        if len(own) < target.release.least:
            continue
        weights = None if target.weights is None else target.weights[own]
        if weights is not None and not weights.any():
            continue
        part = dataclasses.replace(
            target, x=target.x[own], groups=target.units[own], weights=weights
        )
        predicted = model.decided(Encoded(part, rows.domain.subset(own)), p[own], model.decision)
        facts, scores = (
            class_facts(predicted),
            batch_scores(predicted, None if labels is None else labels[own]),
        )
        found.append(
            {
                "level": cells[own[0]] or "(empty)",
                "rows": len(own),
                "predicted_shares": facts["predicted_shares"],
                "mean": facts["positive_share"]
                if model.classes
                else float(predicted.labels.mean()),
                "estimates": {key: dataclasses.asdict(e) for key, e in predicted.estimates.items()},
                "scores": scores and {key: scores[key] for key in _SCORES if key in scores},
            }
        )
    return found
