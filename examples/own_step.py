"""SMUDA's step inside your own JAX program: many alignments under pmap(vmap(...)).

Each lane has its own shifted target, and learns the offset that undoes the shift.
"""

import jax
import jax.numpy as jnp
import optax

import msda_jax

lanes, rows, classes = (jax.local_device_count(), 4), 256, 4
keys = jax.random.split(jax.random.key(0), 5)
labels = jnp.arange(rows) % classes
centres = 3 * jax.random.normal(keys[0], (classes, 2))
source = centres[labels] + jax.random.normal(keys[1], (rows, 2))
shifts = 2 * jax.random.normal(keys[2], (*lanes, 1, 2))
targets = centres[labels] + jax.random.normal(keys[3], (*lanes, rows, 2)) + shifts
gmm = msda_jax.fit_gmm(source, labels, num_classes=classes)


def apply(offset, x):
    z = x - offset
    return z, z @ gmm.mean.T - (gmm.mean**2).sum(axis=1) / 2  # The head is frozen.


step = msda_jax.align_step(apply, optax.sgd(0.1), entropy=0.02)
update = jax.pmap(jax.vmap(lambda state, key, x: step.update(state, key, x, gmm)))
state = jax.pmap(jax.vmap(step.init))(jnp.zeros_like(shifts))
for key in jax.random.split(keys[4], 100):
    state, info = update(state, jax.random.split(key, lanes), targets)

print(f"Mean shift: {abs(shifts).mean():.2f}. Left over: {abs(shifts - state.params).mean():.2f}")
