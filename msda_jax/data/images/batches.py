"""Decodes images in batches, ahead of their use."""

import collections
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from msda_jax.data.images.sets import Images

_MOST_DECODERS = 16


def decoded_batches(
    images: Images, indices: Sequence[int], size: int
) -> Iterator[tuple[Sequence[int], np.ndarray]]:
    """Decodes in threads, at most two batches ahead."""
    ahead: collections.deque[tuple[Sequence[int], list[Future[np.ndarray]]]] = collections.deque()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_DECODERS)) as pool:
        for start in range(0, len(indices), size):
            batch = indices[start : start + size]
            ahead.append((batch, [pool.submit(images.pixels, i) for i in batch]))
            while ahead and (len(ahead) > 2 or start + size >= len(indices)):
                batch, futures = ahead.popleft()
                yield batch, np.stack([future.result() for future in futures])
