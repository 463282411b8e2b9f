"""Why a model predicts what it does, in the user's own columns."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.columns import Intake, Schema
from msda_jax.core.errors import InputError
from msda_jax.core.problem import SAMPLE_ROWS, Target
from msda_jax.evaluate.contributions import contributions
from msda_jax.files.writing import write_csv
from msda_jax.model.reading import Encoded, Reading


@dataclasses.dataclass(frozen=True, eq=False)
class Explanation:
    """For each row, `base` plus the sum of its `contributions` is its `value`.

    Attributes:
        columns: The user's columns.
        contributions: [n, columns].
        base: [n] what the model gives the target's average row.
        value: [n] the probability of the row's entry in `classes`; in regression, the prediction.
        classes: [n] the class to detect if there is one, and otherwise the likeliest.
    """

    columns: tuple[str, ...]
    contributions: np.ndarray
    base: np.ndarray
    value: np.ndarray
    classes: np.ndarray | None
    ids: dict[str, np.ndarray]
    rows: np.ndarray

    def write(self, path: Path) -> None:
        ours = {
            "row": self.rows,
            "class": self.classes,
            "prediction": self.value,
            "base": self.base,
        }
        given = [*self.ids.items(), *zip(self.columns, self.contributions.T, strict=True)]
        given = [(f"input_{name}" if name in ours else name, cells) for name, cells in given]
        known = [(name, cells) for name, cells in ours.items() if cells is not None]
        names, columns = zip(*given[: len(self.ids)], *known, *given[len(self.ids) :], strict=True)
        write_csv(path, names, zip(*(cells.tolist() for cells in columns), strict=True))


_RANKING_PASSES = 1500
_LEAST_ROWS = 16
_MOST_RANKED = 128
_SHIFTED = 0.5


def has_columns(reading: Reading) -> bool:
    intake = reading.schema.intake
    return not (reading.extractors or reading.per_source or (intake and intake.raster))


def average_row(target: Target) -> np.ndarray | None:
    return None if target.too_few else target.sample(SAMPLE_ROWS).x.mean(axis=0, dtype=float)


def _owners(schema: Schema) -> tuple[tuple[str, ...], np.ndarray]:
    """Returns the user's columns, and which of them each encoded column comes from."""
    intake = schema.intake or Intake()
    stems = [re.sub(r"\[\d+\]$", "", name) for name in schema.names]
    names = [
        stem.strip() if intake.front else stem if stem in intake.texts else name
        for stem, name in zip(stems, schema.names, strict=True)
    ]
    place = {name: i for i, name in enumerate(dict.fromkeys(names))}
    return tuple(place), np.repeat([place[name] for name in names], np.diff(schema.starts))


def explanation(model: Any, rows: Encoded, picked: Any = slice(None)) -> Explanation:
    reading = model.reading
    point = model.decision.point
    x = rows.target.x[picked]
    if not has_columns(reading):
        raise InputError("Pictures, and signals that a network reads, have no columns to explain.")
    baseline = (
        reading.imputer(np.full((1, x.shape[1]), np.nan))[0]
        if model.baseline is None
        else model.baseline
    )

    def outputs(x: np.ndarray) -> np.ndarray:
        p = model.predictor(x).astype(float)
        return point.adjusted(p) if point else p

    p = outputs(x)
    (names, owners) = _owners(reading.schema)
    chosen = np.full(len(x), point.positive) if point else p.argmax(axis=1)
    used, owners = np.unique(owners, return_inverse=True)
    effects = np.zeros((len(x), len(names)))
    effects[:, used] = contributions(
        lambda z, at: outputs(z)[np.arange(len(z)), chosen[at]], x, baseline, owners
    )
    classes = np.array(model.predictor.classes, object)[chosen] if model.classes else None
    ids = {name: cells[picked] for name, cells in rows.domain.ids.items()}
    base = outputs(baseline[None])[0, chosen]
    value = p[np.arange(len(p)), chosen]
    return Explanation(names, effects, base, value, classes, ids, rows.domain.row_numbers[picked])


def importance(model: Any, rows: Encoded, shift: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    """Ranks the columns by their mean absolute contribution, on a sample of the target."""
    count = len(_owners(model.reading.schema)[0]) if has_columns(model.reading) else 0
    intake = model.reading.schema.intake
    most = _MOST_RANKED * (4 if intake and intake.front else 1)  # Each channel has twenty.
    if not 0 < count <= most or rows.target.too_few:
        return []
    explained = explanation(
        model,
        rows,
        sample_rows(len(rows.target.x), max(_RANKING_PASSES // (2 * count), _LEAST_ROWS)),
    )
    moved = {
        c["name"] for c in (shift or {}).get("columns", ()) if c["score"] > _SHIFTED or c["notes"]
    }
    scores = abs(explained.contributions).mean(axis=0)
    return [
        {
            "name": explained.columns[j],
            "score": float(f"{scores[j]:.3g}"),
            "shifted": explained.columns[j] in moved,
        }
        for j in np.argsort(-scores, kind="stable")
    ]
