"""The finished model: predicts on new data, and is saved as one file."""

import dataclasses
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.api.inputs import PathLike
from msda_jax.core.arrays import positions
from msda_jax.core.config import check_coverage
from msda_jax.core.errors import InputError
from msda_jax.core.labels import natural_order
from msda_jax.core.paths import fetched, is_remote
from msda_jax.core.problem import Target
from msda_jax.data.domain import Domain
from msda_jax.data.options import ReadOptions
from msda_jax.data.rows import Data, Reading, Rows, check_columns_found, is_path, read_views
from msda_jax.diagnostics.calibration import Calibration
from msda_jax.diagnostics.conformal import strangeness
from msda_jax.engine.phases import Workspace
from msda_jax.nn.ensemble import Ensemble
from msda_jax.nn.pooled import Pooled
from msda_jax.storage.container import intact
from msda_jax.storage.models import read_model, write_model
from msda_jax.storage.predictions import Predictions
from msda_jax.storage.remote import uploaded
from msda_jax.storage.run_folder import MODEL

_TRIAL_ROWS = 7


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """Get one from `adapt` or `load_model`. `notes` is free JSON that is saved with it."""

    ensemble: Ensemble
    reading: Reading
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    calibration: Calibration | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted(self.ensemble.classes, key=natural_order))

    def predict(
        self,
        data: Data,
        options: ReadOptions | None = None,
        *,
        progress: bool = False,
        coverage: float | None = None,
    ) -> Predictions:
        """Predicts for a path, a `Domain`, an array, a DataFrame or a single row.

        It warns if the rows have drifted from the target. `coverage` replaces the run's own.
        """
        coverage = None if coverage is None else check_coverage(coverage)
        rows = self._rows(data, options, progress)
        names, x = self.reading.schema.encoded_names, rows.target.x
        profile = self.calibration and len(names) == x.shape[1] and self.calibration.profile
        for note in [*rows.notes, *(profile.warnings(x, names) if profile else ())]:
            warnings.warn(note, stacklevel=2)
        return self.finished(rows, self.outputs(rows), coverage)

    def embeddings(self, data: Data) -> dict[str, np.ndarray]:
        """Returns the rows' embeddings in each member.

        A source's last encoder has the source's name, and its earlier ones `name/1` and so on. A
        pooled member is `pooled/` and its frame; the weightiest one also stands in for each source
        that has no encoder.
        """
        target, members = self._rows(data, None, False).target, self.ensemble.members
        found, seen, total = (
            {},
            Counter[str](),
            Counter(m.source for m in members if not isinstance(m, Pooled)),
        )
        for member in members:
            if isinstance(member, Pooled):
                name = f"pooled/{member.name}"
            else:
                seen[member.source] += 1
                last = seen[member.source] == total[member.source]
                name = member.source if last else f"{member.source}/{seen[member.source]}"
            found[name] = member.embeddings(target.view(member.source))
        pooled = [
            (w, m.name)
            for w, m in zip(self.ensemble.weights, members, strict=True)
            if isinstance(m, Pooled)
        ]
        stand_ins = {
            n: found[f"pooled/{max(pooled)[1]}"] for n in self.notes.get("weights", ()) if pooled
        }
        return stand_ins | found

    def _rows(self, data: Data, options: ReadOptions | None, progress: bool) -> Rows:
        given = options or ReadOptions()
        options = given.over(self.reading.options)
        if options.domain_column and not (is_path(data) and ":" in str(data)[2:]):
            dropped = (*options.drop_columns, options.domain_column)
            options = dataclasses.replace(options, domain_column=None, drop_columns=dropped)
        sources = [member.source for member in self.ensemble.members]
        views = read_views(data, sources, options, self.reading.schema)
        check_columns_found(list(views.values()), given)
        return self.reading.rows(views, Workspace(show_progress=progress))

    def outputs(self, rows: Rows) -> np.ndarray:
        """Returns the ensemble's uncalibrated outputs, in its own order of classes."""
        p = self.ensemble.probabilities(rows.target)
        if not (finite := np.isfinite(p).all(axis=1)).all():
            raise InputError(
                f"{rows.domain.place(int(finite.argmin()))}: its values are too large."
            )
        return p

    def finished(self, rows: Rows, p: np.ndarray, coverage: float | None = None) -> Predictions:
        """Calibrates `outputs`, and adds what says how far to trust them."""
        ids, estimate, cutoff = rows.domain.ids, None, None
        if calibration := self.calibration:
            p, cutoff = calibration(rows.target.x, p), calibration.cutoff(coverage)
            estimate = calibration.estimator(p) if calibration.estimator else None
        if not self.classes:
            intervals = None if cutoff is None else p + np.array([-cutoff, cutoff])
            return Predictions(p[:, 0], p[:, :0], (), ids, None, intervals, estimate)
        labels = np.array(self.ensemble.classes, object)[p.argmax(axis=1)]
        p = p[:, positions(self.classes, self.ensemble.classes)]
        sets = None if cutoff is None else strangeness(p) <= cutoff
        return Predictions(labels, p, self.classes, ids, sets, None, estimate)

    def save(self, path: PathLike) -> None:
        """Writes one file of arrays and JSON, which `load_model` and `msda predict` read."""
        with uploaded(path) as local:
            write_model(local, self.ensemble, self.reading, self.notes, self.calibration)


def load_model(path: PathLike, *, encoder: Any = None) -> Model:
    """Loads a run's model, or a model file.

    Args:
        path: The run's folder, or the file.
        encoder: The linen module that it was made with, if any: files hold arrays, never code.
    """
    if is_remote(path) and not str(path).lower().endswith(".msda"):
        path = f"{str(path).rstrip('/')}/{MODEL}"
    ensemble, reading, notes, calibration = read_model(Path(fetched(path)))
    with intact(path):
        model = Model(ensemble.bound(encoder, path), reading, notes, calibration)
        _try_out(model)
    return model


def _try_out(model: Model) -> None:
    """Predicts typical rows, which shows whether a file's parts fit together."""
    reading = model.reading
    if reading.imputer is None or len({e.backbone for e in reading.extractors.values()}) > 1:
        return
    x = reading.imputer(np.full((_TRIAL_ROWS, reading.schema.encoded_width), np.nan))
    rows = Rows(Target("", x), Domain("", x))
    found = model.finished(rows, model.ensemble.probabilities(rows.target))
    if found.probabilities.shape != (_TRIAL_ROWS, len(model.classes)) or found.labels.ndim != 1:
        raise ValueError("its outputs have the wrong shape")
    if not np.isfinite(found.probabilities if model.classes else found.labels).all():
        raise ValueError("it predicts no number")
    if model.calibration:
        model.calibration.profile.warnings(x, reading.schema.encoded_names)
