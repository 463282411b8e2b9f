"""Loads a finished model."""

from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.paths import PathLike, fetched, is_remote, located
from msda_jax.core.problem import Target
from msda_jax.data.domain import Domain
from msda_jax.files.writing import MODEL
from msda_jax.model.reading import Encoded
from msda_jax.outputs.model import Model
from msda_jax.storage.container import intact
from msda_jax.storage.models import read_model

_TRIAL_ROWS = 7


def load_model(path: PathLike, *, encoder: Any = None) -> Model:
    """Loads a run's model, or a model file.

    Args:
        path: The run's folder, or the file.
        encoder: The linen module that it was made with, if any: files hold arrays, never code.
    """
    if is_remote(located(path)) and not str(path).lower().endswith(".msda"):
        path = f"{str(path).rstrip('/')}/{MODEL}"
    fields = read_model(Path(fetched(path)))
    with intact(path):
        model = Model(**fields | {"predictor": fields["predictor"].bound(encoder, path)})
        _try_out(model)
    return model


def _try_out(model: Model) -> None:
    """Predicts typical rows, which shows whether a file's parts fit together."""
    reading = model.reading
    if reading.imputer is None or len({e.backbone for e in reading.extractors.values()}) > 1:
        return
    x = reading.imputer(np.full((_TRIAL_ROWS, reading.schema.encoded_width), np.nan))
    rows = Encoded(Target("", x), Domain("", x))
    predictions = model.decided(rows, model.predictor(x), model.decision)
    if (
        predictions.probabilities.shape != (_TRIAL_ROWS, len(model.classes))
        or predictions.labels.ndim != 1
    ):
        raise ValueError("its outputs have the wrong shape")
    if not np.isfinite(predictions.probabilities if model.classes else predictions.labels).all():
        raise ValueError("it predicts no number")
    model.judged(rows)
