"""Discrepancies as the user lists them: ours by name, and the user's own by import or as given."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from msda_jax.core.errors import InputError
from msda_jax.core.problem import Discrepancy

OURS = ("swd", "sinkhorn")


def named_losses(given: Any) -> dict[str, Discrepancy | None]:
    """Takes one, a list, or a dict by name. None stands for ours of that name."""
    if isinstance(given, Mapping):
        pairs = [(str(name), loss) for name, loss in given.items()]
    else:
        listed = [given] if isinstance(given, str) or callable(given) else given
        pairs = [(_name_of(loss), loss) for loss in listed]
    losses: dict[str, Discrepancy | None] = {}
    for name, loss in pairs:
        ours = isinstance(loss, str) and loss.casefold() == name and name in OURS
        if name in losses or (name in OURS and not ours):
            raise InputError(f"Two discrepancies are named {name!r}. A dict can name them.")
        losses[name] = None if ours else _named(name, _function(loss))
    if not losses:
        raise InputError("At least one discrepancy is needed.")
    return losses


def _name_of(loss: Any) -> str:
    if isinstance(loss, str):
        return loss.casefold() if loss.casefold() in OURS else loss
    return getattr(loss, "__name__", "own")


def _function(loss: Any) -> Discrepancy:
    usage = "A discrepancy is swd, sinkhorn or PACKAGE.MODULE:FUNCTION"
    try:
        function = pkgutil.resolve_name(loss) if isinstance(loss, str) and ":" in loss else loss
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"{loss}: {error}. {usage}.") from error
    if not callable(function):
        raise InputError(f"{usage}, not {loss!r}.")
    return function


def _named(name: str, function: Discrepancy) -> Discrepancy:
    def loss(key: Any, x: Any, y: Any) -> Any:
        return function(key, x, y)

    loss.__name__ = name
    return loss
