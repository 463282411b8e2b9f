"""Keeps the sources' front-end features as a phase, so that an update reads no recording again."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.fingerprints import fingerprint
from msda_jax.data.domain import Domain
from msda_jax.files.guard import digest_of
from msda_jax.prepare.intake import Taken

_FIELDS = ("x", "y", "features", "origin", "notes", "groups", "weights", "times")


def are_features(taken: Taken) -> bool:
    intake = taken.intake
    tables = all(isinstance(entry, Domain) for entry in taken.entries.values())
    return bool(tables and intake and intake.front and not intake.raster)


def folders_digest(paths: Sequence[str]) -> str | None:
    """A file's labels may lie anywhere beside it, so only a folder's bytes vouch for a source."""
    if not paths or not all(Path(path).is_dir() for path in paths):
        return None
    files = [file for path in paths for file in sorted(Path(path).rglob("*")) if file.is_file()]
    return fingerprint([(str(file), digest_of(file)) for file in files])


def packed(taken: Taken) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.ndarray) and value.dtype == object else value

    entries = {
        name: {field: plain(getattr(domain, field)) for field in _FIELDS}
        for name, domain in taken.entries.items()
    }
    return taken._replace(entries=entries)._asdict()


def unpacked(stored: Mapping[str, Any]) -> Taken:
    entries = {name: Domain(name, **fields) for name, fields in stored["entries"].items()}
    return Taken(**stored)._replace(entries=entries)
