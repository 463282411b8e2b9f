"""Turns arrays of pictures, signals and free text into columns."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.columns import (
    DEFAULT_TEXT_MODEL,
    HASHED,
    IMAGE,
    SIGNAL,
    Column,
    Intake,
    Schema,
    full_name,
    if_typed,
    plain_name,
)
from msda_jax.core.errors import InputError
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.rows import EveryRow
from msda_jax.data.domain import Domain
from msda_jax.data.options import ReadOptions
from msda_jax.data.rasters import PICTURE, are_photos, as_images, kind_of, resized
from msda_jax.prepare.front_ends import choose_intake
from msda_jax.prepare.large_arrays import can_stream, every_row, with_every_class
from msda_jax.prepare.signals import apart_and_labelled, share_between_labels, through_front_end
from msda_jax.sites.site import Bundle

_SOURCE_CELLS = 2**26  # Of all sources' pictures or signals, in memory.


class Taken(NamedTuple):
    """Sources that have become columns, and how. `between` is as in `Novelty`.

    `every` has all the rows of those whose entries are only a sample.
    """

    entries: dict[str, Any]
    intake: Intake | None
    notices: list[Notice]
    between: float = 0.0
    every: Mapping[str, EveryRow] = {}


def take_in_sources(
    entries: Mapping[str, Any],
    options: ReadOptions,
    targets: Sequence[Any] = (),
    signal_settings: Any = None,
) -> Taken:
    tables = {name: apart_and_labelled(e) for name, e in entries.items() if isinstance(e, Domain)}
    if tables and all(are_photos(domain, options) for domain in tables.values()):
        return Taken(
            {**entries, **{name: as_images(domain) for name, domain in tables.items()}}, None, []
        )
    intake, notices = _chosen(entries, tables, options, targets, signal_settings)
    taken = dict(entries)
    every = {}
    for name, domain in tables.items() if intake else ():
        assert intake
        if not intake.raster:
            taken[name] = taken_in(domain, intake, options)
            continue
        most = max(_SOURCE_CELLS // (len(tables) * math.prod(intake.raster.shape)), 1000)
        rows = sample_rows(len(domain.x), most)
        if most < len(domain.x) and can_stream(domain, intake):
            rows = with_every_class(domain, most)
            every[name] = every_row(domain, intake)
        elif most < len(domain.x):
            notices.append(Cause.SAMPLED_ROWS(source=name, count=most))
        if intake.front:
            sampled = domain.subset(rows) if most < len(domain.x) else domain
            taken[name] = taken_in(sampled, intake, options)
        else:
            taken[name] = resized(domain, intake.raster, rows, intake.span)
    return Taken(taken, intake, notices, share_between_labels(entries.values()), every)


def common_intake(intakes: Collection[Intake | None]) -> Intake | None:
    """A bundle that records no span or digest goes with those that do."""
    bare = {
        intake and dataclasses.replace(intake, span=None, text_digest=None) for intake in intakes
    }
    recorded = set(intakes) - bare
    if len(bare) > 1 or len(recorded) > 1:
        raise InputError(
            "The sites took in their text or arrays in different ways. Export them alike; "
            "signals.rate sets one rate for all."
        )
    return (recorded or bare).pop()


def _chosen(
    entries: Mapping[str, Any],
    tables: Mapping[str, Domain],
    options: ReadOptions,
    targets: Sequence[Any],
    signal_settings: Any,
) -> tuple[Intake | None, list[Notice]]:
    if agreed := {e.schema.intake for e in entries.values() if isinstance(e, Bundle)}:
        return common_intake(agreed), []
    if len(kinds := {kind_of(d, options) for d in tables.values()}) > 1:
        raise InputError(
            f"The sources are a mix of {' and '.join(sorted(kinds))} input. Pass --input."
        )
    if kinds == {SIGNAL}:
        return choose_intake(tables, targets, options, signal_settings), []
    if kinds == {IMAGE}:
        return Intake(PICTURE, span=()), []
    texts = {plain_name(name): name for domain in tables.values() for name in domain.texts}
    if lacking := [name for name in options.text_columns if plain_name(name) not in texts]:
        raise InputError(f"The sources have no column {lacking[0]!r}. Check its spelling.")
    if not texts:
        return None, []
    model = full_name(options.text_model or DEFAULT_TEXT_MODEL)
    notices = []
    from msda_jax.prepare.sentences import digest_of, embed_texts  # Tables need no JAX.

    try:
        embed_texts([""], model)
    except InputError as error:
        if options.text_model:
            raise
        model = HASHED
        notices = [Cause.HASHED_TEXT(private=str(error))]
    return Intake(
        texts=tuple(texts.values()), text_model=model, text_digest=digest_of(model)
    ), notices


def taken_in(domain: Domain, intake: Intake | None, options: ReadOptions) -> Domain:
    if intake and intake.front:
        return through_front_end(domain, intake, options)
    if domain.signals:
        raise InputError(f"{domain.origin}: these are recordings, and the model is not for those.")
    if intake is None:
        return domain
    if intake.raster:
        return resized(domain, intake.raster, span=intake.span)
    texts = {plain_name(name): cells for name, cells in domain.texts.items()}
    schema = domain.schema
    kept = [j for j, name in enumerate(schema.names) if name not in domain.texts]
    names = [schema.names[j] for j in kept]
    parts = [domain.x[:, kept]]
    for name in intake.texts:
        if plain_name(name) not in texts:
            raise InputError(f"{domain.origin}: has no column of text named {name!r}.")
        parts.append(_embedded(texts[plain_name(name)], intake))
        names += [f"{name}[{i}]" for i in range(parts[-1].shape[1])]
    kinds = [schema.kinds[j] for j in kept] + [Column()] * (len(names) - len(kept))
    return dataclasses.replace(
        domain, x=np.hstack(parts), features=names, columns=if_typed(kinds), texts={}
    )


def _embedded(texts: np.ndarray, intake: Intake) -> np.ndarray:
    from msda_jax.prepare.sentences import embed_texts  # Tables need no JAX.

    return embed_texts(texts.tolist(), intake.text_model, intake.text_digest)


def input_line(schema: Schema) -> str | None:
    """Says what the input was taken to be."""
    if (intake := schema.intake) is None:
        return None
    if (front := intake.front) and not intake.raster:
        rate = f" at {front.rate:g} Hz" if front.rate else ""
        return f"signals of {len(front.channels)} channel(s){rate}, as {' and '.join(front.kinds)}"
    if intake.raster:
        return f"{intake.raster.kind}s, as {' x '.join(map(str, intake.raster.shape))}"
    how = "hashed TF-IDF" if intake.text_model == HASHED else intake.text_model
    return f"free text in {', '.join(map(repr, intake.texts))}, through {how}"
