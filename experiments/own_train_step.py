"""The kernels inside your own train step: eight alignments, vmapped in one jitted update.

Each lane learns the offset that moves its points onto a GMM fitted to labelled source rows.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array

import msda_jax

LANES, ROWS, CLASSES = 8, 256, 4


def main() -> None:
    keys = jax.random.split(jax.random.key(0), 4)
    labels = jnp.arange(ROWS) % CLASSES
    centres = 3 * jax.random.normal(keys[0], (CLASSES, 2))
    source = centres[labels] + jax.random.normal(keys[1], (ROWS, 2))
    shifts = 2 * jax.random.normal(keys[2], (LANES, 2))
    targets = centres[labels] + jax.random.normal(keys[3], (LANES, ROWS, 2)) + shifts[:, None]
    gmm, optimizer = msda_jax.fit_gmm(source, labels, num_classes=CLASSES), optax.sgd(0.1)

    def loss(offset: Array, target: Array, key: Array) -> Array:
        sample_key, direction_key = jax.random.split(key)
        samples, _ = msda_jax.sample_gmm(sample_key, gmm, ROWS)
        return msda_jax.sliced_wasserstein(
            direction_key, target - offset, samples, num_projections=16
        )

    @jax.jit
    def step(offsets: Array, state: optax.OptState, key: Array) -> tuple[Array, optax.OptState]:
        grads = jax.vmap(jax.grad(loss))(offsets, targets, jax.random.split(key, LANES))
        updates, state = optimizer.update(grads, state)
        return optax.apply_updates(offsets, updates), state

    offsets = jnp.zeros_like(shifts)
    state = optimizer.init(offsets)
    for key in jax.random.split(jax.random.key(1), 100):
        offsets, state = step(offsets, state, key)
    before, after = jnp.abs(shifts).mean(), jnp.abs(shifts - offsets).mean()
    print(f"Mean error of the offsets: {before:.2f} before, {after:.2f} after")


if __name__ == "__main__":
    main()
