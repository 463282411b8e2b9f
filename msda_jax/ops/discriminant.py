"""A linear discriminant that EM fits to unlabelled rows. It takes NumPy's arrays or JAX's."""

from typing import Any

from msda_jax.core.arrays import namespace
from msda_jax.ops.probabilities import probabilities_of

FLOOR = 1e-3  # Added to a probability before its logarithm is taken.
_ROUNDS = 6
_SHRINKAGE = 0.1
_TEMPERATURE = 3.0  # Real classes are not Gaussian, so their discriminant is too sure.


def bias_towards(logits: Any, shares: Any, steps: int, weights: Any) -> Any:
    """Sinkhorn's scaling: transports the rows onto the classes, in the given shares."""
    odds = probabilities_of(logits) + 1e-30
    scale = 0 * shares + 1
    for _ in range(steps):
        reached = scale * (odds.T @ (weights / (odds @ scale))) / weights.sum()
        scale = scale * (shares + 1e-6) / (reached + 1e-6)
    return namespace(logits).log(scale)


def shrunk(covariance: Any, rows: Any) -> Any:
    """Moves a covariance towards a sphere, the more so the fewer `rows` it rests on."""
    xp = namespace(covariance)
    width = len(covariance)
    shrinkage = xp.minimum(0.9, _SHRINKAGE + width / rows / 2)
    sphere = (shrinkage * xp.trace(covariance) / width + 1e-9) * xp.eye(width)
    return (1 - shrinkage) * covariance + sphere


def em_discriminant(z: Any, p: Any, shares: Any, weights: Any) -> tuple[Any, Any]:
    """Returns the kernel and bias to add to log `p`. It takes NumPy's arrays or JAX's.

    Args:
        z: [n, d] centred rows.
        shares: [C] the class shares to keep to, or None.
        weights: [n] 1, or 0 on padding.
    """
    xp = namespace(z)
    count = weights.sum()
    start = xp.log(p + FLOOR)
    total = z.T * weights @ z
    if shares is not None:
        p = probabilities_of(start + bias_towards(start, shares, 20, weights))
    p = p**2 / (p**2).sum(axis=1, keepdims=True)
    for _ in range(_ROUNDS):
        sizes = (weights @ p)[:, None]
        sums = p.T * weights @ z
        means = sums / (sizes + 1)
        within = (total - means.T @ sums - sums.T @ means + means.T @ (sizes * means)) / count
        kernel = xp.linalg.solve(shrunk(within, count), means.T) / _TEMPERATURE
        bias = -0.5 * (kernel * means.T).sum(axis=0)
        logits = z @ kernel + start
        if shares is not None:
            bias = bias + bias_towards(logits + bias, shares, 10, weights)
        p = probabilities_of(logits + bias)
    return kernel, bias
