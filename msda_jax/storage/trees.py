"""Splits nested results into JSON and arrays. Only `stored` records can be rebuilt."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.notices import Notice
from msda_jax.core.records import fields_of, form_of, rebuilt
from msda_jax.evaluate.class_mix import Residuals
from msda_jax.evaluate.drift import Profile
from msda_jax.evaluate.estimate import Estimator
from msda_jax.model.correction import Correction
from msda_jax.model.decision import Decision
from msda_jax.model.ensemble import Ensemble
from msda_jax.model.novelty import Novelty
from msda_jax.model.parts import Part
from msda_jax.model.reading import Reading
from msda_jax.model.refinement import Refinement
from msda_jax.model.smoothing import Smoother
from msda_jax.sites.site import Site

# Importing a record is what declares its stored form.
RECORDS = (
    *(Correction, Decision, Ensemble, Estimator, Notice, Profile, Reading, Refinement, Site),
    *(Novelty, Residuals, Smoother),
)

Builder = Callable[[str, Mapping[str, Any]], Any]


class Split(NamedTuple):
    outline: Any
    arrays: dict[str, np.ndarray]


def split(tree: Any) -> Split:
    """A part that occurs twice is stored once, and so is still applied once when it is loaded."""
    arrays: dict[str, np.ndarray] = {}
    parts: dict[Part, int] = {}

    def outline(value: Any) -> Any:
        if isinstance(value, Part) and value in parts:
            return {"same": parts[value]}
        if (form := form_of(value)) is not None:
            record = {"record": form.name, "fields": outline(fields_of(value))}
            if isinstance(value, Part):
                parts[value] = len(parts)
            return record
        if hasattr(value, "shape") and not isinstance(value, np.generic):
            if not value.size:  # Orbax refuses empty arrays.
                return {"empty": value.shape, "dtype": value.dtype.name}
            arrays[name := f"array{len(arrays)}"] = np.asarray(value, order="C")
            return {"array": name}
        if isinstance(value, Mapping):
            return {"dict": [[key, outline(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": [outline(item) for item in value]}
        if isinstance(value, list):
            return [outline(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    return Split(outline(tree), arrays)


def join(whole: Any, arrays: Mapping[str, np.ndarray], build: Builder = rebuilt) -> Any:
    parts: list[Part] = []

    def value(outline: Any) -> Any:
        match outline:
            case {"record": name, "fields": fields}:
                if isinstance(record := build(name, value(fields)), Part):
                    parts.append(record)
                return record
            case {"same": index}:
                return parts[index]
            case {"empty": shape, "dtype": dtype}:
                return np.zeros(0, dtype).reshape(shape)
            case {"array": name}:
                return np.asarray(arrays[name])
            case {"dict": items}:
                return {key: value(item) for key, item in items}
            case {"tuple": items}:
                return tuple(value(items))
            case list():
                return list(map(value, outline))
        return outline

    return value(whole)
