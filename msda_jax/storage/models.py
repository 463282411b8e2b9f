"""The model file: an ensemble, how its rows are read, and free notes."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.columns import Schema
from msda_jax.core.errors import InputError
from msda_jax.data.gaps import Imputer, constant_imputer
from msda_jax.data.options import ReadOptions
from msda_jax.data.rows import Reading
from msda_jax.diagnostics.calibration import Calibration
from msda_jax.nn.ensemble import Ensemble
from msda_jax.nn.member import Member
from msda_jax.storage import container, run_folder
from msda_jax.storage.soundness import check_reading

# The stored names of ReadOptions' fields, in their order.
_OPTIONS = (
    *("label_column", "id_column", "drop_columns", "domain_column"),
    *("decimal", "sheet", "backbone", "image_root"),
)


def write_model(
    path: Path,
    ensemble: Ensemble,
    reading: Reading,
    notes: Mapping[str, Any],
    calibration: Calibration | None,
) -> None:
    stored_reading: dict[str, Any] = {
        "schema": reading.schema,
        "extractors": reading.extractors,
        "options": dict(zip(_OPTIONS, dataclasses.astuple(reading.options), strict=False)),
        "per_source": reading.per_source,
    }
    if reading.imputer is not None:
        stored_reading["imputer"] = reading.imputer
    contents = {"ensemble": ensemble, "reading": stored_reading, "notes": notes}
    container.write(path, "model", contents | ({"calibration": calibration} if calibration else {}))


def read_model(path: Path) -> tuple[Ensemble, Reading, dict[str, Any], Calibration | None]:
    """Reads a model file, or the one in a run's folder."""
    if path.is_dir():
        if not run_folder.is_run(path):
            raise InputError(f"{path}: not an msda run.")
        if not (path / run_folder.MODEL).exists():
            raise InputError(
                f"{path}: the run has no model yet. Run its command again to finish it."
            )
        path = path / run_folder.MODEL
    contents = container.read(path, "model").contents
    with container.intact(path):
        return _parts(contents)


def _parts(contents: Any) -> tuple[Ensemble, Reading, dict[str, Any], Calibration | None]:
    found = contents["reading"]
    options = ReadOptions(*(found["options"][name] for name in _OPTIONS))
    reading = Reading(found["schema"], found["extractors"], options, found["per_source"])
    check_reading(reading.schema, reading.extractors.values())
    words = [*contents["ensemble"].classes, *options.drop_columns]
    words += [getattr(options, name) or "" for name in _OPTIONS if name != "drop_columns"]
    if not (all(isinstance(word, str) for word in words) and isinstance(contents["notes"], dict)):
        raise ValueError("a name is not text")
    imputer = found.get("imputer") or _imputer_from(contents["ensemble"], reading.schema)
    reading = dataclasses.replace(reading, imputer=imputer)
    return contents["ensemble"], reading, contents["notes"], contents.get("calibration")


def _imputer_from(ensemble: Ensemble, schema: Schema) -> Imputer:
    """Version 1 stored none, so a gap takes the value on which a member centres its column."""
    centres = [
        m.scaler.centre
        for m in ensemble.members
        if isinstance(m, Member) and m.scaler.columns is None
    ]
    fitting = [centre for centre in centres if len(centre) == schema.encoded_width]
    return constant_imputer(fitting[0] if fitting else np.zeros(schema.encoded_width))
