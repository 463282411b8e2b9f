"""Spares the wait for the compiler: programs are kept on disk, and may be compiled ahead."""

import contextlib
import glob
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from msda_jax.core.cache import cache_folder

Warmup = Callable[[], None]  # Compiles a program before its turn.
_DAMAGED = r"Error reading persistent compilation cache entry for '(.+?)'"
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
    folder = cache_folder("compiled")
    with contextlib.suppress(OSError):  # A cache that cannot be written is done without.
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        apply([str(folder), 0.05])
    try:
        with _mending(folder):
            yield
    finally:
        apply(before)


@contextlib.contextmanager
def _mending(folder: Path) -> Iterator[None]:
    """Removes a program's entries once JAX fails to read one. It would warn of that for ever."""
    show = warnings.showwarning

    def mend(message: Warning | str, *details: Any, **more: Any) -> None:
        if not (damaged := re.match(_DAMAGED, str(message))):
            return show(message, *details, **more)
        for entry in folder.glob(f"{glob.escape(damaged[1])}-*"):
            entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", _DAMAGED)
    warnings.showwarning = mend
    try:
        yield
    finally:
        warnings.showwarning = show


@contextlib.contextmanager
def meanwhile(tasks: Sequence[Warmup]) -> Iterator[None]:
    """Runs what only fills JAX's caches. What fails there fails again in its proper place."""
    with ThreadPoolExecutor(len(tasks) or 1) as pool:
        for task in tasks:
            pool.submit(task)
        yield
