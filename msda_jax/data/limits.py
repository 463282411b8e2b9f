"""The largest inputs that are accepted. docs/data.md states them."""

from msda_jax.core.errors import InputError

LIMITS = {
    "rows": 2_000_000,
    "columns": 65_536,
    "cells": 4_200_000_000,
    "bytes": 16_000_000_000,
    "classes": 2_000,
    "domains": 1_000,
    "pixels": 80_000_000,
    "samples": 500_000_000,
    "samples in a window": 2_000_000,
    "seconds in a clip": 120,
    "windows": 500_000,
    "channels": 1_024,
}


def check_limit(origin: object, what: str, count: int, hint: str = "") -> None:
    if count > LIMITS[what]:
        raise InputError(f"{origin}: {count:,} {what} is over the limit of {LIMITS[what]:,}.{hint}")


def check_shape(origin: object, rows: int, columns: int) -> None:
    check_limit(origin, "rows", rows)
    check_limit(origin, "columns", columns)
    check_limit(origin, "cells", rows * columns)
