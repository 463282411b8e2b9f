"""Passes bytes from one host to all, so that hosts need no shared disk."""

import numpy as np

from msda_jax.core.arrays import bucket
from msda_jax.core.processes import host_count, host_index


def from_host(host: int, data: bytes) -> bytes:
    """Returns one host's `data` on every host, so that hosts need no shared disk."""
    if host_count() == 1:
        return data
    from jax.experimental.multihost_utils import broadcast_one_to_all

    sends = host_index() == host
    size = int(broadcast_one_to_all(np.int32(len(data)), sends))
    words = np.zeros(bucket(size // 4 + 1), np.uint32)
    if sends:
        words.view(np.uint8)[:size] = np.frombuffer(data, np.uint8)
    return np.asarray(broadcast_one_to_all(words, sends)).tobytes()[:size]


def from_writer(data: bytes) -> bytes:
    return from_host(0, data)
