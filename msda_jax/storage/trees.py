"""Splits nested results into JSON and arrays. Only `stored` records can be rebuilt."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.columns import Extractor, Schema
from msda_jax.core.records import fields_of, form_of, rebuilt
from msda_jax.data.gaps import Imputer
from msda_jax.diagnostics.calibration import Calibration
from msda_jax.methods.sites.site import Site
from msda_jax.nn.ensemble import Ensemble
from msda_jax.nn.pooled import Pooled

# Importing a record is what declares its stored form.
RECORDS = (Calibration, Ensemble, Extractor, Imputer, Pooled, Schema, Site)


class Parts(NamedTuple):
    """`version` is the oldest format that holds the tree, so older releases read what they can."""

    outline: Any
    arrays: dict[str, np.ndarray]
    version: int


def split(tree: Any) -> Parts:
    arrays: dict[str, np.ndarray] = {}
    versions = [1]

    def outline(value: Any) -> Any:
        if (form := form_of(value)) and (fields := fields_of(value)) is not None:
            versions.extend(form.added.get(name, form.version) for name in fields)
            return {"record": form.name, "fields": outline(fields)}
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

    return Parts(outline(tree), arrays, max(versions))


def join(outline: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match outline:
        case {"record": name, "fields": fields}:
            return rebuilt(name, join(fields, arrays))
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
