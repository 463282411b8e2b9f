"""This process among the hosts. Asking imports no JAX: without it there is only one host."""

import contextlib
import contextvars
import sys
from collections.abc import Iterator

import numpy as np

from msda_jax.core.arrays import bucket

_ALONE = contextvars.ContextVar("alone", default=False)


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Lets each host work on its own devices, and write its own checkpoints, as if the only one."""
    token = _ALONE.set(True)
    try:
        yield
    finally:
        _ALONE.reset(token)


def host_index() -> int:
    jax = sys.modules.get("jax")
    return jax.process_index() if jax else 0


def host_count() -> int:
    """How many hosts share the present work."""
    jax = sys.modules.get("jax")
    return jax.process_count() if jax and not _ALONE.get() else 1


def is_writer() -> bool:
    """Whether this process is the one that writes files and prints."""
    return host_count() == 1 or host_index() == 0


def from_host(host: int, data: bytes) -> bytes:
    """Returns one host's `data` on every host, so that hosts need no shared disk."""
    if host_count() == 1:
        return data
    from jax.experimental.multihost_utils import broadcast_one_to_all

    own = host_index() == host
    size = int(broadcast_one_to_all(np.int32(len(data)), own))
    words = np.zeros(bucket(size // 4 + 1), np.uint32)
    if own:
        words.view(np.uint8)[:size] = np.frombuffer(data, np.uint8)
    return np.asarray(broadcast_one_to_all(words, own)).tobytes()[:size]


def from_writer(data: bytes) -> bytes:
    return from_host(0, data)
