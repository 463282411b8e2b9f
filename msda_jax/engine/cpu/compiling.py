"""Compiles small programs in haste: on a CPU, compiling them takes longer than running them."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax


@functools.cache
def fast_jit(function: Callable[..., Any], **options: Any) -> Any:
    """Is `jax.jit` for calls from the host: options for the compiler cannot be nested."""
    flags: dict[str, Any] = {}
    if jax.default_backend() == "cpu":
        flags = {
            "xla_backend_optimization_level": 2,
            "xla_cpu_parallel_codegen_split_count": 1,
            "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # Too little work to share.
        }
        if jax.__version_info__ < (0, 11):  # JAX 0.12 no longer has this option.
            flags["xla_cpu_use_fusion_emitters"] = False
    return jax.jit(function, compiler_options=flags, **options)


Warmup = Callable[[], None]


@contextlib.contextmanager
def meanwhile(tasks: Sequence[Warmup]) -> Iterator[None]:
    """Runs tasks that only fill JAX's caches. What fails there fails again in its proper place."""
    with ThreadPoolExecutor(len(tasks) or 1) as pool:
        for task in tasks:
            pool.submit(task)
        yield
