"""Spreads one lane's batch over devices, where the engine has set a mesh for that.

The compiler sums batch statistics and gradients over the shards, and embeddings are gathered
before any loss. So the result is that of one device.
"""

import jax
from jax import Array

BATCH_AXIS = "batch"


def spread(x: Array) -> Array:
    return _placed(x, jax.P(BATCH_AXIS))


def gathered(z: Array) -> Array:
    return _placed(z, jax.P())


def _placed(x: Array, places: jax.P) -> Array:
    if BATCH_AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return x
    return jax.lax.with_sharding_constraint(x, places)
