"""This process among the hosts. Asking imports no JAX: without it there is only one host."""

import sys

import numpy as np

from msda_jax.core.arrays import bucket


def host_count() -> int:
    jax = sys.modules.get("jax")
    return jax.process_count() if jax else 1


def is_writer() -> bool:
    """Whether this process is the one that writes files and prints."""
    return host_count() == 1 or sys.modules["jax"].process_index() == 0


def from_writer(data: bytes) -> bytes:
    """Returns the writer's `data` on every host, so that hosts need no shared disk."""
    if host_count() == 1:
        return data
    from jax.experimental import multihost_utils

    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(data))))
    words = np.zeros(bucket(size // 4 + 1), np.uint32)
    if is_writer():
        words.view(np.uint8)[:size] = np.frombuffer(data, np.uint8)
    return np.asarray(multihost_utils.broadcast_one_to_all(words)).tobytes()[:size]
