"""Finds a method by its name."""

import importlib.metadata
from collections.abc import Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict

from msda_jax.core.config import ConfigLike, load_config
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
    offered = importlib.metadata.entry_points(group=ENTRY_POINTS)[method].load()
    if not isinstance(offered, Method):
        raise InputError(f"The entry point {method!r} must name a msda_jax.Method.")
    return offered


def config_for(
    methods: Iterable[str | Method], config: ConfigLike, overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Loads a config with the keys of these methods, and of any that are installed."""
    installed = method_names()[len(METHODS) :]
    others = [m for m in (*methods, *installed) if m not in METHODS]
    return load_config(config, overrides, methods=map(get_method, others))
