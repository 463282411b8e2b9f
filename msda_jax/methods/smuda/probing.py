"""What one gradient of a discrepancy costs on real embeddings, and how noisy it is."""

import math
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from msda_jax.core.problem import SAMPLE_ROWS, Problem
from msda_jax.methods.smuda.discrepancies import chosen_discrepancy
from msda_jax.model.member import rescaled
from msda_jax.ops.gmm import sample_gmm
from msda_jax.sites.site import Site

_DRAWS = 12
_BATCHES = (128, 512, 2048, 8192, 32768, 131072)
_MOST_MB = 2048


def _program(problem: Problem, site: Site, batch: int, draws: int) -> tuple[Any, list[Any], float]:
    """Returns the compiled gradient, some arguments for it, and its working memory in MB."""
    settings = problem.config.adapt
    target = problem.target
    z = (
        rescaled(site.member, target)
        .calibrated_to(target)
        .embeddings(target.sample(SAMPLE_ROWS).view(site.name))
    )
    z = jax.device_put(z[np.resize(np.random.default_rng(0).permutation(len(z)), batch)])
    loss = chosen_discrepancy(settings, problem.discrepancy, z.shape[1]).loss(settings)

    def value(z: Array, key: Array, goal: Array) -> Any:
        return jax.tree.leaves(loss(key, z, goal))[0]

    keys = jax.random.split(jax.random.key(problem.seed), (_DRAWS, 2))
    # A large batch repeats its points, as it does the target's.
    goals = (sample_gmm(key, site.gmm, min(batch, SAMPLE_ROWS))[0] for key in keys[:draws, 1])
    arguments = [(z, keys[i, 0], jnp.resize(goal, z.shape)) for i, goal in enumerate(goals)]
    program = jax.jit(jax.grad(value)).lower(z, keys[0, 0], z).compile()
    memory: Any = program.memory_analysis()
    return program, jax.block_until_ready(arguments), memory.temp_size_in_bytes / 2**20


def _timed(program: Any, draws: list[Any]) -> tuple[list[np.ndarray], float]:
    gradients = []
    seconds = []
    for draw in draws:
        start = time.perf_counter()
        gradients.append(np.asarray(program(*draw)))
        seconds.append(time.perf_counter() - start)
    return gradients, 1e3 * float(np.median(seconds))


def probe_batches(problem: Problem, site: Site) -> Iterator[dict[str, Any]]:
    """Yields a gradient's memory at each batch size, and its time while that stays affordable."""
    settings = problem.config.compare
    expected = 0.0
    for batch in (size for size in _BATCHES if size <= settings.largest_batch):
        draws = 3 if expected < 1 else int(expected <= settings.seconds)
        program, arguments, working_mb = _program(problem, site, batch, draws)
        ms = _timed(program, arguments)[1] if draws and working_mb <= _MOST_MB else None
        expected = math.inf if ms is None else 16 * ms / 1e3  # At worst it grows with the square.
        yield {"batch": batch, "gradient_ms": ms, "working_mb": working_mb}


def probe_gradient(problem: Problem, site: Site) -> dict[str, float]:
    """The noise comes from the directions and from the GMM's samples, as it does in training."""
    program, draws, working_mb = _program(problem, site, problem.config.adapt.batch, _DRAWS)
    gradients, ms = _timed(program, draws)
    variance = np.var(gradients, axis=0, ddof=1).sum()
    signal = np.sum(np.mean(gradients, axis=0) ** 2) - variance / _DRAWS
    return {
        "gradient_ms": ms,
        "working_mb": working_mb,
        "noise_to_signal": float(np.sqrt(variance / max(signal, 1e-30))),
    }
