"""Builds a locked, checked ConfigDict from a preset or a file, and overrides."""

import difflib
import math
import operator
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from msda_jax.core.errors import InputError
from msda_jax.core.presets import PRESETS
from msda_jax.core.settings import SETTINGS

ConfigLike: TypeAlias = str | os.PathLike[str] | ConfigDict | Mapping[str, Any] | None


def load_config(
    config: ConfigLike = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    methods: Iterable[Any] = (),
) -> ConfigDict:
    """Returns a new locked config.

    Args:
        config: A preset's name, a TOML file that starts from a preset, a config to copy, or a
            dict with nested or dotted keys, which like a file may name its `preset`.
        overrides: Values by dotted key. A string is parsed as the key's type.
        methods: `Method`s whose own `settings` it should hold, each under the method's name.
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
    settings = SETTINGS | {
        f"{m.name}.{k}": setting for m in methods for k, setting in m.settings.items()
    }
    values = {key: setting.default for key, setting in settings.items()}
    for key, value in {**changes, **dict(flatten(overrides or {}))}.items():
        if key not in settings:
            close = difflib.get_close_matches(key, settings, n=1)
            hint = (
                f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(settings)}."
            )
            raise InputError(f"There is no setting {key!r}. {hint}")
        values[key] = settings[key].parse(key, value)
    tree: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    return ConfigDict(tree).lock()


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


def check_operating_point(recall: Any, cost: Any, prevalence: Any) -> None:
    if recall is not None and cost is not None:
        raise InputError("Give --recall or --cost, not both.")
    for name, value, most in (
        ("recall", recall, 1),
        ("cost", cost, math.inf),
        ("prevalence", prevalence, 1),
    ):
        if value is not None and (isinstance(value, str) or not 0 < value < most):
            span = "between 0 and 1, such as 0.2" if most == 1 else "above 0"
            raise InputError(f"The {name} must lie {span}, not {value!r}.")
