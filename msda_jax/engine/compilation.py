"""Spares the wait for the compiler: programs are kept on disk, and may be compiled ahead."""

import contextlib
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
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
    with contextlib.suppress(OSError):  # A cache that cannot be written is done without.
        apply([str(_mended(cache_folder("compiled"))), 0.05])
    try:
        yield
    finally:
        apply(before)


def _mended(folder: Path) -> Path:
    """Removes damaged entries, which JAX would warn of for ever. Each is checked once."""
    from jax._src.compilation_cache import decompress_executable

    folder.mkdir(parents=True, exist_ok=True)
    stamp = folder / "checked"
    since = stamp.stat().st_mtime if stamp.exists() else 0
    with tempfile.TemporaryFile(dir=folder):
        stamp.touch()
    for entry in folder.glob("*-cache"):
        try:
            if entry.stat().st_mtime >= since and not decompress_executable(entry.read_bytes()):
                entry.unlink()
        except Exception:  # Each compressor has its own error.
            entry.unlink(missing_ok=True)
    return folder


Warmup = Callable[[], None]


@contextlib.contextmanager
def meanwhile(tasks: Sequence[Warmup]) -> Iterator[None]:
    """Runs tasks that only fill JAX's caches. What fails there fails again in its proper place."""
    with ThreadPoolExecutor(len(tasks) or 1) as pool:
        for task in tasks:
            pool.submit(task)
        yield
