"""Shortens the wait for the compiler: on a CPU, small programs compile slower than they run."""

import functools
from collections.abc import Callable
from typing import Any

import jax

_BRIEF = 2**31  # Steps times bytes: about a second of a core.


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


def is_brief(steps: int, working_bytes: int) -> bool:
    """Says if a training is over so soon that optimising its program would not pay."""
    return steps * working_bytes < _BRIEF and jax.default_backend() == "cpu"
