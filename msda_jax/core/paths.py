"""Finds a mistyped path before anything heavy is imported."""

import os
from pathlib import Path

from msda_jax.core.errors import InputError

TFDS_PREFIX = "tfds:"
VIEW = "{source}"


def check_exists(spec: str) -> None:
    """Takes a file, a folder, `PATH:PART`, a TFDS name, or a path for each source."""
    if spec.startswith(TFDS_PREFIX) or VIEW in spec or "://" in spec:
        return
    whole, before = Path(spec).expanduser(), spec.rpartition(":")[0]
    if not os.path.exists(whole) and not os.path.exists(before):
        raise InputError(f"{spec}: no such file or folder.")
