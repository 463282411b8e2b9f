"""Refuses bad arguments while their values are known. Under `jit`, kernels flag them instead."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from msda_jax.core.errors import InputError

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
Rule = tuple[Callable[[np.ndarray], Any], str]

POSITIVE: Rule = (lambda v: v > 0 and np.isfinite(v), "a number above zero")
TAU: Rule = (lambda v: 0 < v <= 1, "above 0 and at most 1")
SCORES: Rule = (lambda v: np.isfinite(v).all() and v.min() >= 0, "finite, and zero or more")
WEIGHTS: Rule = (lambda v: SCORES[0](v) and v.any(), "finite, zero or more, and not all zero")


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def require(name: str, value: Any, rule: Rule) -> None:
    known = not (value is None or is_traced(value)) and getattr(value, "is_fully_addressable", True)
    if known and not rule[0](np.asarray(value, float)):
        raise InputError(f"{name} must be {rule[1]}.")


def refusing(**rules: Rule) -> Callable[[Kernel], Kernel]:
    """Checks a jitted kernel's keyword arguments before they are traced."""

    def guard(kernel: Kernel) -> Any:
        @functools.wraps(kernel)
        def guarded(*arguments: Any, **options: Any) -> Any:
            for name, rule in rules.items():
                require(name, options.get(name), rule)
            return kernel(*arguments, **options)

        guarded.lower = kernel.lower  # type: ignore[attr-defined]
        return guarded

    return guard
