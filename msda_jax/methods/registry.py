"""Finds a method by its name."""

import importlib.metadata

from msda_jax.core.errors import InputError
from msda_jax.methods import ENTRY_POINTS, METHODS, method_names
from msda_jax.methods.protocol import Method


def get_method(method: str | Method) -> Method:
    """Returns one of our methods, or one that an installed package offers, by name."""
    if isinstance(method, Method):
        return method
    if method in METHODS:
        return importlib.import_module(f"msda_jax.methods.{method.replace('-', '_')}").METHOD
    if method not in (names := method_names()):
        raise InputError(
            f"There is no method {method!r}. Choose from {', '.join(names)}, or pass a Method."
        )
    found = importlib.metadata.entry_points(group=ENTRY_POINTS)[method].load()
    if not isinstance(found, Method):
        raise InputError(f"The entry point {method!r} must name a msda_jax.Method.")
    return found
