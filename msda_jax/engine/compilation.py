"""Keeps compiled programs on disk, so that only the first run waits for them."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from msda_jax.core.cache import cache_folder

_SETTINGS = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")


@contextlib.contextmanager
def compilation_cache() -> Iterator[None]:
    """Switches JAX's cache on for a while, unless the caller has one or has not imported JAX."""
    jax = sys.modules.get("jax")
    if jax is None or jax.config.values[_SETTINGS[0]]:
        yield
        return
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    def apply(values: Sequence[Any]) -> None:
        for name, value in zip(_SETTINGS, values, strict=True):
            jax.config.update(name, value)
        reset_cache()  # JAX reads these settings only once.

    before = [jax.config.values[name] for name in _SETTINGS]
    apply([str(cache_folder("compiled")), 0.05])
    try:
        yield
    finally:
        apply(before)
