"""What bundles and models both must satisfy. A checksum shows only that a file arrived whole."""

from collections.abc import Iterable

from msda_jax.core.columns import (
    BOOLEAN,
    CATEGORY,
    DATE,
    DURATION,
    NUMBER,
    UNUSED,
    Extractor,
    Schema,
)
from msda_jax.data.limits import LIMITS


def check_reading(schema: Schema, extractors: Iterable[Extractor]) -> None:
    """Raises ValueError, or any other error, on a description that reading would trip over."""
    if type(schema.width) is not int or not 0 < schema.width <= LIMITS["columns"]:
        raise ValueError("its count of columns is out of range")
    names = [*schema.names, *(level for column in schema.kinds for level in column.levels)]
    sound = (
        schema.width == len(set(schema.names)) == len(schema.names) == len(schema.kinds)
        and all(
            part is None or (isinstance(part, tuple) and part)
            for part in (schema.features, schema.columns)
        )
        and all(isinstance(column.levels, tuple) for column in schema.kinds)
        and all(isinstance(name, str) for name in [*names, *(e.backbone for e in extractors)])
        and all(c.kind in (NUMBER, BOOLEAN, DATE, DURATION, CATEGORY, UNUSED) for c in schema.kinds)
        and all(bool(column.levels) == (column.kind == CATEGORY) for column in schema.kinds)
    )
    if not sound:
        raise ValueError("its columns do not fit together")
