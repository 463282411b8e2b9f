"""This process among the hosts. Asking imports no JAX: without it there is only one host."""

import contextlib
import contextvars
import sys
from collections.abc import Iterator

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
