"""The record of a Gaussian mixture, apart from its kernels so that files open without JAX."""

from typing import Any, NamedTuple

from msda_jax.core.records import stored


@stored("GMM", "prior mean chol")
class GMM(NamedTuple):
    """[C] class shares, [C, d] means and [C, d, d] Cholesky factors of the covariances."""

    prior: Any
    mean: Any
    chol: Any
