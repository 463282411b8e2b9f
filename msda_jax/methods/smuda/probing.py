"""What one gradient of a discrepancy costs on real embeddings, and how noisy it is."""

import time
from typing import Any

import jax
import numpy as np
from jax import Array

from msda_jax.core.problem import SAMPLE_ROWS, Problem
from msda_jax.methods.smuda.discrepancies import chosen_discrepancy
from msda_jax.model.member import rescaled
from msda_jax.ops.gmm import sample_gmm
from msda_jax.sites.site import Site

_DRAWS = 12


def probe_gradient(problem: Problem, site: Site) -> dict[str, float]:
    """The noise comes from the directions and from the GMM's samples, as it does in training."""
    settings = problem.config.adapt
    target = problem.target
    z = (
        rescaled(site.member, target)
        .calibrated_to(target)
        .embeddings(target.sample(SAMPLE_ROWS).view(site.name))
    )
    z = jax.device_put(z[np.resize(np.random.default_rng(0).permutation(len(z)), settings.batch)])
    loss = chosen_discrepancy(settings, None, z.shape[1]).loss(settings)

    def value(z: Array, key: Array, goal: Array) -> Any:
        return jax.tree.leaves(loss(key, z, goal))[0]

    keys = jax.random.split(jax.random.key(problem.seed), (_DRAWS, 2))
    draws = jax.block_until_ready(
        [(loss_key, sample_gmm(other, site.gmm, len(z))[0]) for loss_key, other in keys]
    )
    program = jax.jit(jax.grad(value)).lower(z, *draws[0]).compile()
    gradients = []
    seconds = []
    for draw in draws:
        start = time.perf_counter()
        gradients.append(np.asarray(program(z, *draw)))
        seconds.append(time.perf_counter() - start)
    variance = np.var(gradients, axis=0, ddof=1).sum()
    signal = np.sum(np.mean(gradients, axis=0) ** 2) - variance / _DRAWS
    memory: Any = program.memory_analysis()
    return {
        "gradient_ms": 1e3 * float(np.median(seconds)),
        "working_mb": memory.temp_size_in_bytes / 2**20,
        "noise_to_signal": float(np.sqrt(variance / max(signal, 1e-30))),
    }
