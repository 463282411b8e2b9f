"""Builds a locked, checked ConfigDict from a preset or a file, and overrides."""

import difflib
import math
import operator
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from ml_collections import ConfigDict

from msda_jax.core.errors import InputError
from msda_jax.core.presets import CHOICES, DEFAULT, PRESETS

ConfigLike: TypeAlias = str | os.PathLike[str] | ConfigDict | Mapping[str, Any] | None

# Limits on numbers, by full key or by last part. Every other number must be zero or more.
_POSITIVE = {
    *("widths", "learning_rate", "samples", "projections", "rounds", "epsilon", "share"),
    *("sinkhorn_epsilon", "sinkhorn_iterations", "max_iterations", "checkpoint_every", "min_rows"),
    *("temperature", "trees", "folds"),
    *("source.steps", "adapt.steps", "client.steps", "decision.steps", "transport.memory_mb"),
}
_BELOW_ONE = {"dropout", "label_smoothing", "holdout", "threshold"}
_AT_MOST_ONE = {"shrinkage", "estimate_prior", "share"}


def load_config(
    config: ConfigLike = None, overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Returns a new locked config.

    Args:
        config: A preset's name, a TOML file that starts from a preset, a config to copy, or a
            dict with nested or dotted keys, which like a file may name its `preset`.
        overrides: Values by dotted key. A string is parsed as the key's type.
    """
    if isinstance(config, ConfigDict):
        changes = dict(flatten(config.to_dict()))
    elif isinstance(config, Mapping):
        changes = _on_preset(dict(config), "config")
    elif not isinstance(config, str | os.PathLike | None):
        raise InputError(f"config takes a name, a path or a dict, not {config!r}.")
    elif config is None or config in PRESETS:
        changes = PRESETS[str(config or "default")]
    else:
        changes = _read_file(Path(config))
    defaults = dict(flatten(DEFAULT))
    result = ConfigDict(DEFAULT)
    for key, value in {**changes, **dict(flatten(overrides or {}))}.items():
        if key not in defaults:
            close = difflib.get_close_matches(key, defaults, n=1)
            hint = (
                f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(defaults)}."
            )
            raise InputError(f"There is no setting {key!r}. {hint}")
        result.update_from_flattened_dict({key: _checked(key, value, defaults[key])})
    return result.lock()


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _read_file(path: Path) -> dict[str, Any]:
    if not os.path.isfile(path):
        raise InputError(f"{path}: neither a config file nor a preset ({', '.join(PRESETS)}).")
    try:
        tree = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a TOML config: {error}") from error
    return _on_preset(tree, path)


def _on_preset(tree: dict[str, Any], origin: object) -> dict[str, Any]:
    preset = str(tree.pop("preset", "default"))
    if preset not in PRESETS:
        raise InputError(f"{origin}: no preset {preset!r}. Choose from {', '.join(PRESETS)}.")
    return PRESETS[preset] | dict(flatten(tree))


def _checked(key: str, value: Any, default: Any) -> Any:
    if isinstance(default, tuple):
        if isinstance(value, str):
            value = value.strip("()[] ").replace(",", " ").split()
        items = value if isinstance(value, list | tuple | range | np.ndarray) else [value]
        if default and not len(items) and key not in CHOICES:
            raise InputError(f"{key} needs at least one value.")
        return tuple(_checked(key, item, default[0] if default else 1) for item in items)
    if isinstance(default, bool | str):
        choices = CHOICES.get(key, ("true", "false"))
        word = str(value).strip("'\" ").lower().replace("_", "-").replace(" ", "-")
        if word not in choices:
            raise InputError(f"{key} must be one of {', '.join(choices)}, not {value!r}.")
        return word == "true" if isinstance(default, bool) else word
    return type(default)(_number(key, value, whole=isinstance(default, int)))


def _number(key: str, value: Any, *, whole: bool) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    names = {key, key.rpartition(".")[2]}
    rules = {
        "a number": math.isfinite(number),
        "a whole number": not whole or number.is_integer(),
        "zero or more": number >= 0,
        "above zero": number > 0 or not names & _POSITIVE,
        "at least 2": number >= 2 or "batch" not in names,
        "below 1": number < 1 or not names & _BELOW_ONE,
        "at most 1": number <= 1 or not names & _AT_MOST_ONE,
    }
    for rule, holds in rules.items():
        if not holds:
            raise InputError(f"{key} must be {rule}, not {value!r}.")
    return number


def whole_number(name: str, value: Any) -> int:
    """Returns a Python or NumPy integer as an int, which JSON and fingerprints need."""
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}.") from None


def check_coverage(coverage: Any) -> float:
    if isinstance(coverage, str) or not 0 < coverage < 1:
        raise InputError(f"The coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")
    return float(coverage)
