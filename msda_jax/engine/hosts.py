"""Links a process of the command to the other hosts. A Python program does this on its own."""

import argparse
import os
import re
import sys
from collections.abc import Mapping
from types import TracebackType
from typing import Any

from msda_jax.core.errors import InputError

_HEARTBEAT_SECONDS = 10


def start(args: argparse.Namespace) -> None:
    explicit = [getattr(args, name, None) for name in ("coordinator", "num_hosts", "host_id")]
    if not getattr(args, "distributed", False) and explicit == [None] * 3:
        return
    address, count, index = explicit
    options: dict[str, Any] = {"heartbeat_timeout_seconds": _HEARTBEAT_SECONDS}
    if explicit == [None] * 3:
        options |= slurm_devices(os.environ)
    elif address is None or count is None or index is None or not 0 <= index < count:
        raise InputError(
            "Pass --coordinator HOST:PORT, --num-hosts N and --host-id 0 to N-1 together."
        )
    else:
        options |= {"coordinator_address": address, "num_processes": count, "process_id": index}
        options["cluster_detection_method"] = "deactivate"
        options["coordinator_bind_address"] = bind_address(address, args.bind)
    import jax

    # Otherwise SIGTERM is swallowed, and a pre-empted host lingers.
    jax.config.update("jax_enable_preemption_service", False)
    sys.excepthook = _exit_at_once
    try:
        jax.distributed.initialize(**options)
    except ValueError as error:
        raise InputError(f"Found no other hosts ({error}). Pass --coordinator.") from error


def bind_address(coordinator: str, interface: str | None) -> str:
    """A host's own name often resolves to loopback, so a name listens on every interface."""
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdigit():
        raise InputError(f"--coordinator takes HOST:PORT, not {coordinator!r}.")
    literal = host == "localhost" or re.fullmatch(r"[\d.]+|\[.*\]", host)
    return f"{interface or (host if literal else '[::]')}:{port}"


def slurm_devices(environment: Mapping[str, str]) -> dict[str, list[int]]:
    """JAX gives each Slurm task one GPU, which idles the rest where a node has only one task."""
    tasks, nodes = (environment.get(name) for name in ("SLURM_NTASKS", "SLURM_STEP_NUM_NODES"))
    alone = tasks and tasks == (nodes or environment.get("SLURM_NNODES"))
    visible = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    count = len(visible.split(",")) if visible else int(environment.get("SLURM_GPUS_ON_NODE", 0))
    chosen = "JAX_LOCAL_DEVICE_IDS" in environment
    return {"local_device_ids": list(range(count))} if alone and count and not chosen else {}


def leave(status: int) -> int:
    """A failed host must not wait at JAX's exit barrier, or the others would wait for it."""
    if status and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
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
