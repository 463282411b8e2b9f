"""Splits nested results into JSON and arrays. Only the types listed here can be rebuilt."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from msda_jax.models.ensemble import Ensemble
from msda_jax.models.member import Member
from msda_jax.models.neighbourhood import Neighbourhood, Smoother
from msda_jax.models.network import Architecture
from msda_jax.models.scaler import Scaler
from msda_jax.models.schema import Extractor, Schema
from msda_jax.ops.gmm import GMM
from msda_jax.trials import Site

# These names, and the names of their fields, are part of every stored format.
_RECORDS = {
    record.__name__: record
    for record in (
        *(Architecture, Ensemble, Extractor, GMM, Member),
        *(Neighbourhood, Scaler, Schema, Site, Smoother),
    )
}


def fields_of(value: Any) -> dict[str, Any] | None:
    if type(value) not in _RECORDS.values():
        return None
    names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
    return {name: getattr(value, name) for name in names}


def split(tree: Any) -> tuple[Any, dict[str, np.ndarray]]:
    arrays: dict[str, np.ndarray] = {}

    def outline(value: Any) -> Any:
        if (fields := fields_of(value)) is not None:
            return {"record": type(value).__name__, "fields": outline(fields)}
        if isinstance(value, np.ndarray | jax.Array):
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

    return outline(tree), arrays


def join(outline: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match outline:
        case {"record": name, "fields": fields}:
            return _RECORDS[name](**join(fields, arrays))
        case {"empty": shape, "dtype": dtype}:
            return np.zeros(0, dtype).reshape(shape)
        case {"array": name}:
            return np.asarray(arrays[name])
        case {"dict": items}:
            return {key: join(item, arrays) for key, item in items}
        case {"tuple": items}:
            return tuple(join(items, arrays))
        case list():
            return [join(item, arrays) for item in outline]
    return outline
