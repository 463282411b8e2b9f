"""The public schema, and the export that takes every name from it."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.api.assembly import prepare
from msda_jax.api.inputs import PathLike
from msda_jax.api.intake import taken_in
from msda_jax.core.columns import Column, Extractor, Intake, Schema, if_typed, level_key
from msda_jax.core.config import load_config
from msda_jax.core.errors import InputError, readable
from msda_jax.core.labels import MISSING, class_indices, folded, label_name, label_values, some
from msda_jax.core.notices import Cause, Notice, warn
from msda_jax.core.paths import fetched, located
from msda_jax.core.release import LEAST_ROWS
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.keys import check_groups_filled, group_keys, row_keys
from msda_jax.data.options import ReadOptions
from msda_jax.data.views import Data, check_columns_found, read_views
from msda_jax.engine.phases import Workspace
from msda_jax.model.columns import as_categories, check_names, column_places
from msda_jax.model.encoding import encoded
from msda_jax.sites.private import ledger
from msda_jax.sites.private.noise import check_budget, multiplier_for, noisy
from msda_jax.sites.private.statistics import PrivateSite, plan_for, statistics
from msda_jax.sites.site import Bundle
from msda_jax.storage.bundle import save_bundle
from msda_jax.storage.files import write_json
from msda_jax.storage.guard import Output
from msda_jax.storage.soundness import check_reading

_NOTE = "This file holds names alone, and no statistic of any rows."


def schema(
    data: Data,
    classes: Sequence[Any],
    out: PathLike,
    *,
    options: ReadOptions | None = None,
    overwrite: bool = False,
) -> None:
    """Writes the columns, categories and classes that all sites agree on, as JSON.

    Args:
        data: Rows whose names may be made public: typically the target. No label is read.
        classes: Every class. A site's rows of any other are left out.
    """
    options, names = options or ReadOptions(), _checked_classes(classes)
    output, (rows, *_) = (
        Output(out, ("schema", located(getattr(data, "origin", data))), [data], overwrite),
        read_views(data, [], options, Schema(0)).values(),
    )
    turns = [
        names[i % len(names)]
        for i in range(len(rows.paths if isinstance(rows, Images) else rows.x))
    ]
    rows = (
        dataclasses.replace(rows, labels=turns)
        if isinstance(rows, Images)
        else dataclasses.replace(rows, y=turns)
    )
    reading = prepare(
        {rows.name: rows},
        [],
        options,
        load_config({"backbone.follow": 0}),
        0,
        Workspace(),
        "classification",
    ).reading
    found, extractor = reading.schema, reading.extractors.get(rows.name)
    if found.intake and found.intake.raster:
        raise InputError(
            "A private export takes tables, text, or photos through a frozen backbone."
        )
    columns = [
        # Whether NA is a gap depends on a file's other rows, so it may name no category.
        {
            "name": name,
            "kind": own.kind,
            "categories": [v for v in own.levels if level_key(v) != "na"],
            "ticked": bool(own.ticked),
        }
        for name, own in zip(found.names, found.kinds, strict=True)
    ]
    contents = {
        "format": "msda-schema",
        "version": 1,
        "note": _NOTE,
        "classes": names,
        "named": bool(found.features),
    }
    contents["backbone"] = extractor and {
        "backbone": extractor.backbone,
        "framed": extractor.framed,
    }
    contents["text"] = found.intake and {
        "columns": found.intake.texts,
        "model": found.intake.text_model,
        "digest": found.intake.text_digest,
    }
    with output.opened() as path:
        write_json(path, contents | {"columns": columns})


def _checked_classes(classes: Sequence[Any]) -> tuple[str, ...]:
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


def _read_schema(place: PathLike) -> tuple[Schema, tuple[str, ...], Extractor | None]:
    with readable(path := Path(fetched(place))):
        given = json.loads(path.read_bytes())
        if not isinstance(given, dict) or (given.get("format"), given.get("version")) != (
            "msda-schema",
            1,
        ):
            raise InputError(f"{place}: not a schema that this release wrote. Use msda schema.")
        names = tuple(own["name"] for own in given["columns"])
        kinds = [
            Column(own["kind"], tuple(own["categories"]), own["ticked"] or None)
            for own in given["columns"]
        ]
        kinds = [
            Column("unused") if own.kind == "category" and not own.levels else own for own in kinds
        ]
        intake = given["text"] and Intake(
            texts=tuple(given["text"]["columns"]),
            text_model=given["text"]["model"],
            text_digest=given["text"].get("digest"),
        )
        found = Schema(
            len(names), names if given["named"] else None, if_typed(kinds), intake=intake
        )
        extractor = given["backbone"] and Extractor(
            given["backbone"]["backbone"], framed=given["backbone"]["framed"]
        )
        check_reading(found, [extractor] if extractor else [])
        return found, _checked_classes(given["classes"]), extractor


def export_privately(
    source: Data,
    output: Output,
    epsilon: float,
    delta: float,
    place: PathLike | None,
    options: ReadOptions,
    workspace: Workspace,
) -> ledger.Spent:
    check_budget(epsilon, delta)
    if place is None:
        raise InputError(
            "A private export needs --schema: names taken from its rows would reveal them."
        )
    public, classes, extractor = _read_schema(place)
    domain, *_ = read_views(source, [], options, dataclasses.replace(public, public=True)).values()
    check_columns_found([domain], options)
    if isinstance(domain, Images):
        from msda_jax.engine.features import embedded  # Tables need no JAX.

        if extractor is None:
            raise InputError(f"{domain.origin}: these are images, and the schema is of a table.")
        domain = embedded(domain, extractor, workspace)
    domain = _usable(taken_in(domain, public.intake), public, classes)
    rows = Domain(domain.name, encoded(domain, public), features=public.encoded_names)
    y, plan, groups = class_indices(domain.y, classes), plan_for(public), group_keys(domain)
    exact = statistics(
        rows.x,
        y,
        np.arange(len(y)) if groups is None else groups,
        len(classes),
        plan,
    )
    scale = plan.sensitivity * multiplier_for(float(epsilon), float(delta))
    site = PrivateSite(
        domain.name,
        classes,
        noisy(exact, scale),
        scale,
        float(epsilon),
        float(delta),
        "row" if groups is None else "group",
    )
    with output.opened() as path:
        spent = ledger.record(site, located(domain.origin), row_keys(rows))
        save_bundle(Bundle(site, public, extractor), path)
    return spent


def _usable(domain: Domain, public: Schema, classes: Sequence[str]) -> Domain:
    """A row whose class is not in the schema counts as absent."""
    if domain.weights is not None:
        raise InputError("A private export gives every row, or group, the same weight.")
    if domain.y is None or not ((places := class_indices(domain.y, classes)) >= 0).any():
        raise InputError(f"{domain.origin}: no row has one of the schema's classes.")
    check_groups_filled(domain, every_row=True)
    _check_classes(domain, classes, places)
    warn(_unlisted_categories(domain, public))
    warn([] if domain.sparse else check_names(domain.origin, domain.schema, public, strict=True))
    return domain.subset(np.flatnonzero(places >= 0))


def _check_classes(domain: Domain, classes: Sequence[str], places: np.ndarray) -> None:
    if not (unlisted := Counter(domain.y[(places < 0) & (domain.y != MISSING)])):
        return
    names = some(name for name, _ in unlisted.most_common())
    absent = [name for i, name in enumerate(classes) if i not in places]
    if absent and max(unlisted.values()) >= LEAST_ROWS:
        raise InputError(
            f"{domain.origin}: has the label {names}, which the schema lacks, and no row of "
            f"{some(absent)}. Spell them as the schema does, or take those rows out. Nothing was "
            "spent."
        )
    facts = {"count": unlisted.total(), "what": "label", "fate": "are left out"}
    warn([Cause.UNLISTED(origin=domain.origin, private=f"They are {names}.", **facts)])


def _unlisted_categories(domain: Domain, public: Schema) -> Iterator[Notice]:
    places: Any = [] if domain.sparse else column_places(domain.origin, domain.schema, public)
    for name, column, at in zip(public.names, public.kinds, places, strict=False):
        if at >= 0 and column.levels and not column.ticked:
            codes, levels = as_categories(domain.x[:, at], domain.schema.kinds[at])
            unlisted = np.flatnonzero(np.array(column.places(levels)) < 0)
            if (count := int(np.isin(codes, unlisted).sum())) >= LEAST_ROWS:
                named = f"They are {some(levels[i] for i in unlisted.tolist())}."
                facts = {"count": count, "what": f"value of {name!r}", "fate": "count as empty"}
                yield Cause.UNLISTED(origin=domain.origin, private=named, **facts)
