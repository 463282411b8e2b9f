"""The public schema: the names from which a private export takes all of its own."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.columns import Column, Extractor, Intake, Schema, if_typed
from msda_jax.core.errors import InputError, readable
from msda_jax.core.labels import MISSING, folded, label_name, label_values
from msda_jax.core.paths import PathLike, fetched
from msda_jax.storage.soundness import check_reading

NOTE = "This file holds names alone, and no statistic of any rows."


def checked_classes(classes: Sequence[Any]) -> tuple[str, ...]:
    names = tuple(map(label_name, classes))
    if (
        isinstance(classes, str)
        or MISSING in names
        or not 1 < len(names) == len(set(map(folded, names)))
    ):
        raise InputError("A schema needs two classes or more, each named once.")
    if "NA" in names and not np.isnan(label_values(np.array(names))).all():
        raise InputError("Beside numbers, NA means no label. Give that class another name.")
    return names


def read_schema(place: PathLike) -> tuple[Schema, tuple[str, ...], Extractor | None]:
    with readable(path := Path(fetched(place))):
        given = json.loads(path.read_bytes())
        if not isinstance(given, dict) or (given.get("format"), given.get("version")) != (
            "msda-schema",
            1,
        ):
            raise InputError(f"{place}: not a schema that this release wrote. Use msda schema.")
        names = tuple(column["name"] for column in given["columns"])
        kinds = [
            Column(column["kind"], tuple(column["categories"]), column["ticked"] or None)
            for column in given["columns"]
        ]
        kinds = [
            Column("unused") if column.kind == "category" and not column.levels else column
            for column in kinds
        ]
        intake = given["text"] and Intake(
            texts=tuple(given["text"]["columns"]),
            text_model=given["text"]["model"],
            text_digest=given["text"].get("digest"),
        )
        public = Schema(
            len(names), names if given["named"] else None, if_typed(kinds), intake=intake
        )
        extractor = given["backbone"] and Extractor(
            given["backbone"]["backbone"], framed=given["backbone"]["framed"]
        )
        check_reading(public, [extractor] if extractor else [])
        return public, checked_classes(given["classes"]), extractor
