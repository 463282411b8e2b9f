"""Sets up a process of the command: its compilation cache and its link to other hosts.

The library itself changes no global setting; a program that calls it does this on its own.
"""

import argparse
import os
import sys
from types import TracebackType

import jax

from msda_jax.core.cache import cache_folder
from msda_jax.core.errors import InputError

_HEARTBEAT_SECONDS = 10


def start(args: argparse.Namespace) -> None:
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    explicit = [getattr(args, name, None) for name in ("coordinator", "num_hosts", "host_id")]
    if not getattr(args, "distributed", False) and explicit == [None] * 3:
        return
    # Otherwise SIGTERM is swallowed, and a pre-empted host lingers.
    jax.config.update("jax_enable_preemption_service", False)
    sys.excepthook = _exit_at_once
    address, count, index = explicit
    if explicit == [None] * 3:
        try:
            jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
        except ValueError as error:
            raise InputError(
                "--distributed found no TPU pod or Slurm job. Pass --coordinator."
            ) from error
    elif address is None or count is None or index is None or not 0 <= index < count:
        raise InputError(
            "Pass --coordinator HOST:PORT, --num-hosts N and --host-id 0 to N-1 together."
        )
    else:
        jax.distributed.initialize(
            address,
            count,
            index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )


def leave(status: int) -> int:
    """A failed host must not wait at JAX's exit barrier, or the others would wait for it."""
    if status and jax.distributed.is_initialized():
        sys.stderr.flush()
        os._exit(status)
    return status


def _exit_at_once(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    sys.__excepthook__(kind, error, trace)
    print(
        "msda: this or another host failed. Run the same command again to resume.", file=sys.stderr
    )
    leave(1)
