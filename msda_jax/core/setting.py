"""One key of the config: its type, its default and its constraint."""

import dataclasses
import math
import operator
import re
from typing import Any

import numpy as np

from msda_jax.core.errors import InputError

_BOUNDS = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}


@dataclasses.dataclass(frozen=True)
class Setting:
    """A key's `default`, whose type is the key's, and its `meaning`.

    The default is a bool, an int, a float, a str, or a tuple of one of those.

    Attributes:
        choices: The words that a str may be; with none, any text.
        above: A bound on numbers, as are `at_least`, `below` and `at_most`.
        empty: Whether a tuple may have no items.
    """

    default: Any
    meaning: str = ""
    _: dataclasses.KW_ONLY
    choices: tuple[str, ...] = ()
    above: float | None = None
    at_least: float | None = 0
    below: float | None = None
    at_most: float | None = None
    empty: bool = False

    @property
    def item_type(self) -> type:
        return type((*self.default, 1)[0] if isinstance(self.default, tuple) else self.default)

    @property
    def bounds(self) -> dict[str, float]:
        """The bounds that hold for a number, by name."""
        given = {name: getattr(self, name) for name in _BOUNDS}
        if self.above is not None:
            del given["at_least"]
        return {name: bound for name, bound in given.items() if bound is not None}

    def parse(self, key: str, value: Any) -> Any:
        """Returns a value, or its text, in this key's type."""
        if not isinstance(self.default, tuple):
            return self._item(key, value)
        if isinstance(value, str):
            value = value.strip("()[] ").replace(",", " ").split()
        items = value if isinstance(value, list | tuple | range | np.ndarray) else [value]
        if not len(items) and not self.empty:
            raise InputError(f"{key} needs at least one value.")
        return tuple(self._item(key, item) for item in items)

    def _item(self, key: str, value: Any) -> Any:
        if (kind := self.item_type) not in (bool, str):
            return kind(self._number(key, value))
        word = str(value).strip("'\" ")
        choices = self.choices if kind is str else ("true", "false")
        if choices and (word := re.sub("[_ ]", "-", word.lower())) not in choices:
            raise InputError(f"{key} must be one of {', '.join(choices)}, not {value!r}.")
        return word == "true" if kind is bool else word

    def _number(self, key: str, value: Any) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        rules = {
            "a number": math.isfinite(number),
            "a whole number": self.item_type is not int or number.is_integer(),
        }
        for name, bound in self.bounds.items():
            rules[f"{name.replace('_', ' ')} {bound or 'zero'}"] = _BOUNDS[name](number, bound)
        for rule, holds in rules.items():
            if not holds:
                raise InputError(f"{key} must be {rule}, not {value!r}.")
        return number
