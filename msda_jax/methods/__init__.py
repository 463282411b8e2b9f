"""The methods by name. Each has a folder, or a file, that defines its `METHOD`."""

import importlib.metadata

METHODS = ("auto", "smuda", "cmda-ot", "decision", "source-only")
DEFAULT_METHOD = "auto"
ENTRY_POINTS = "msda_jax.methods"


def method_names() -> list[str]:
    """Returns our own methods, and then those that installed packages offer."""
    offered = importlib.metadata.entry_points(group=ENTRY_POINTS).names
    return [*METHODS, *sorted(offered - set(METHODS))]
