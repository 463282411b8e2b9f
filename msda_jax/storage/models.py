"""The model file."""

import dataclasses
from pathlib import Path
from typing import Any

from msda_jax.core.errors import InputError
from msda_jax.files.writing import MODEL
from msda_jax.storage import container, run_folder
from msda_jax.storage.soundness import check_reading


def read_model(path: Path) -> dict[str, Any]:
    """Reads the fields of a `Model` from its file, or from a run's folder."""
    if path.is_dir():
        if not run_folder.is_run(path):
            raise InputError(f"{path}: not an msda run.")
        if not (path / MODEL).exists():
            raise InputError(
                f"{path}: the run has no model yet. Run its command again to finish it."
            )
        run_folder.check_whole(path)
        path = path / MODEL
    contents = container.read(path, "model").contents
    with container.intact(path):
        reading = contents["reading"]
        check_reading(reading.schema, reading.extractors.values())
        words = list(contents["predictor"].classes)
        texts = dataclasses.replace(reading.options, window=None, step=None, rate=None)
        for value in vars(texts).values():
            words += value if isinstance(value, tuple) else [value or ""]
        if not all(isinstance(word, str) for word in words) or type(contents["notes"]) is not dict:
            raise ValueError("a name is not text")
    return contents
