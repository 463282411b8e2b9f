"""The stored form of each record, apart from its Python form.

Files and fingerprints know a record by the names that `stored` gives it, so classes and their
fields can be renamed freely. A change of stored name needs a step in `storage.migrate`.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeVar

Storable = TypeVar("Storable", bound=type)


class Form(NamedTuple):
    """`fields` maps stored names to attributes."""

    kind: type
    name: str
    fields: dict[str, str]
    optional: Collection[str]


FORMS: dict[str, Form] = {}
_BY_TYPE: dict[type, Form] = {}


def stored(name: str, fields: str, optional: str = "") -> Callable[[Storable], Storable]:
    """Declares a dataclass or a named tuple storable.

    Args:
        fields: The stored names of its leading attributes, in their order.
        optional: Those of the next attributes. One that is None is left out, so that adding it
            changes no fingerprint.
    """

    def declare(kind: Storable) -> Storable:
        attributes = getattr(kind, "_fields", None) or [f.name for f in dataclasses.fields(kind)]
        names = [*fields.split(), *optional.split()]
        pairs = dict(zip(names, attributes[: len(names)], strict=True))
        FORMS[name] = _BY_TYPE[kind] = Form(kind, name, pairs, optional.split())
        return kind

    return declare


def form_of(value: Any) -> Form | None:
    return _BY_TYPE.get(type(value))


def fields_of(value: Any) -> dict[str, Any] | None:
    """Returns a record's values by their stored names, or None for anything else."""
    if (form := form_of(value)) is None:
        return None
    values = {name: getattr(value, attribute) for name, attribute in form.fields.items()}
    return {name: v for name, v in values.items() if v is not None or name not in form.optional}


def rebuilt(name: str, fields: Mapping[str, Any]) -> Any:
    form = FORMS[name]
    return form.kind(**{form.fields[field]: value for field, value in fields.items()})
