"""Names for content, and random keys from names."""

import hashlib
import json
from typing import Any

import numpy as np

from msda_jax.core.records import fields_of
from msda_jax.core.rows import blocks


def fingerprint(*parts: Any) -> str:
    """Hashes JSON values, arrays, stored records and ConfigDicts by content."""

    def plain(value: Any) -> Any:
        if (fields := fields_of(value)) is not None:
            return fields
        if hasattr(value, "to_dict"):
            return value.to_dict()
        rows = value if np.ndim(value) else np.atleast_1d(value)
        digest = hashlib.sha256()
        for block in blocks(rows):
            digest.update(np.ascontiguousarray(block).data)
        return [rows.dtype.str, rows.shape, digest.hexdigest()]

    text = json.dumps(parts, default=plain, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def key_for(seed: int, *names: str | int) -> np.ndarray:
    """Derives a PRNG key from names, so that no result depends on a position in a list."""
    return np.frombuffer(bytes.fromhex(fingerprint(int(seed), *names)), "<u4")
