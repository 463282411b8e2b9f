"""Keeps factorisations from being batched on a CPU."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import sequential_vmap


def one_by_one(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `vmap` a loop on a CPU, for a function of arrays that calls LAPACK.

    jaxlib 0.10 hands a batch to its thread pool and waits. Under `pmap`, every thread of the pool
    can be the one that waits, and the program then hangs.
    """

    @jax.custom_jvp
    def wrapped(*arrays: Any) -> Any:
        if jax.default_backend() != "cpu":
            return function(*arrays)
        return sequential_vmap(lambda inputs: function(*inputs))(
            arrays
        )  # It would trace the defaults.

    wrapped.defjvp(lambda primals, tangents: jax.jvp(function, primals, tangents))
    return wrapped
