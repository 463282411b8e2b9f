"""The finished classifier: predicts on new data, and is saved as one file."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.data.labels import natural_order
from msda_jax.data.options import ReadOptions
from msda_jax.errors import InputError
from msda_jax.models.ensemble import Ensemble
from msda_jax.models.member import positions
from msda_jax.phases import Workspace
from msda_jax.rows import Data, Reading, Rows, check_columns_found, read_views
from msda_jax.storage import container, run_folder
from msda_jax.storage.files import write_csv


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    """[n] `labels`, [n, C] `probabilities` over `classes`, and the rows' ids by column."""

    labels: np.ndarray
    probabilities: np.ndarray
    classes: tuple[str, ...]
    ids: dict[str, np.ndarray]

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(axis=1)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a CSV with the ids, `prediction` and `confidence`."""
        ours = {"prediction": self.labels, "confidence": self.confidence.astype(float).round(6)}
        columns = {
            f"input_{name}" if name in ours else name: v for name, v in self.ids.items()
        } | ours
        write_csv(
            Path(path), list(columns), zip(*(c.tolist() for c in columns.values()), strict=True)
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """Get one from `adapt` or `load_model`. `notes` is free JSON that is saved with it."""

    ensemble: Ensemble
    reading: Reading
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted(self.ensemble.classes, key=natural_order))

    def predict(
        self, data: Data, options: ReadOptions | None = None, *, progress: bool = False
    ) -> Predictions:
        """Classifies a path, a `Domain`, an array, a DataFrame or a single row."""
        return self.classify(self._rows(data, options, progress))

    def embeddings(self, data: Data) -> dict[str, np.ndarray]:
        """Returns the rows' embeddings in each source's encoder."""
        target = self._rows(data, None, False).target
        return {m.source: m.outputs(target.view(m.source))[0] for m in self.ensemble.members}

    def _rows(self, data: Data, options: ReadOptions | None, progress: bool) -> Rows:
        given = options or ReadOptions()
        options = given.over(self.reading.options)
        if options.domain_column and ":" not in str(data)[2:]:
            dropped = (*options.drop_columns, options.domain_column)
            options = dataclasses.replace(options, domain_column=None, drop_columns=dropped)
        sources = [member.source for member in self.ensemble.members]
        views = read_views(data, sources, options, self.reading.schema)
        check_columns_found(list(views.values()), given)
        return self.reading.rows(views, Workspace(show_progress=progress))

    def classify(self, rows: Rows) -> Predictions:
        p = self.ensemble.probabilities(rows.target)
        if not (finite := np.isfinite(p).all(axis=1)).all():
            raise InputError(
                f"{rows.domain.place(int(finite.argmin()))}: its values are too large."
            )
        labels = np.array(self.ensemble.classes, object)[p.argmax(axis=1)]
        p = p[:, positions(self.classes, self.ensemble.classes)]
        return Predictions(labels, p, self.classes, rows.domain.ids)

    def save(self, path: str | os.PathLike[str]) -> None:
        reading = vars(self.reading) | {"options": vars(self.reading.options)}
        container.write(Path(path), "model", vars(self) | {"reading": reading})


def load_model(path: str | os.PathLike[str]) -> Model:
    """Loads a run's model, or a model file."""
    path = Path(path)
    if path.is_dir():
        if not run_folder.is_run(path):
            raise InputError(f"{path}: not an msda run.")
        if not (path / run_folder.MODEL).exists():
            raise InputError(
                f"{path}: the run has no model yet. Run its command again to finish it."
            )
        path = path / run_folder.MODEL
    _, contents = container.read(path, "model")
    options = ReadOptions(**contents["reading"].pop("options"))
    return Model(
        contents["ensemble"], Reading(**contents["reading"], options=options), contents["notes"]
    )
