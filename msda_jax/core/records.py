"""The stored form of each record, apart from its Python form.

Files and fingerprints know a record by the names that `stored` gives it, so classes and their
fields can be renamed freely. A stored name never changes.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

Record = TypeVar("Record", bound=type)


class Form(NamedTuple):
    """`fields` maps stored names to attributes; `added` holds those of later versions."""

    kind: type
    name: str
    version: int
    fields: dict[str, str]
    added: Mapping[str, int]


FORMS: dict[str, Form] = {}
_BY_TYPE: dict[type, Form] = {}


def stored(
    name: str, fields: str, *, version: int = 1, added: Mapping[str, int] | None = None
) -> Callable[[Record], Record]:
    """Declares a dataclass or a named tuple storable.

    Args:
        fields: The stored names of its leading attributes, in their order.
        version: The format version that brought the record.
        added: The version that brought each later field. Such a field is left out while it is
            None, so that older files and fingerprints stay as they were.
    """

    def declare(kind: Record) -> Record:
        attributes = getattr(kind, "_fields", None) or [f.name for f in dataclasses.fields(kind)]
        names = [*fields.split(), *(added or {})]
        pairs = dict(zip(names, attributes[: len(names)], strict=True))
        FORMS[name] = _BY_TYPE[kind] = Form(kind, name, version, pairs, added or {})
        return kind

    return declare


def form_of(value: Any) -> Form | None:
    return _BY_TYPE.get(type(value))


def fields_of(value: Any) -> dict[str, Any] | None:
    """Returns a record's values by their stored names, or None for anything else."""
    if (form := form_of(value)) is None:
        return None
    values = {name: getattr(value, attribute) for name, attribute in form.fields.items()}
    return {name: v for name, v in values.items() if v is not None or name not in form.added}


def rebuilt(name: str, fields: Mapping[str, Any]) -> Any:
    form = FORMS[name]
    return form.kind(**{form.fields[field]: value for field, value in fields.items()})
