"""Brings the sources, as read, to one set of columns and classes."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from msda_jax.core.columns import Extractor, Schema
from msda_jax.core.errors import InputError
from msda_jax.core.labels import shared_spellings
from msda_jax.core.problem import Source
from msda_jax.data import align
from msda_jax.data.domain import Domain
from msda_jax.data.finetune import fine_tuned
from msda_jax.data.header import plain_name
from msda_jax.data.images import Images
from msda_jax.data.limits import check_limit
from msda_jax.data.options import ReadOptions
from msda_jax.data.rows import Reading, check_columns_found, embedded
from msda_jax.engine.phases import Workspace
from msda_jax.methods.sites.site import Bundle, Site
from msda_jax.nn.backbones.backbone import DEFAULT_BACKBONE, full_name

Entry = Domain | Images | Bundle


@dataclasses.dataclass(frozen=True)
class Prepared:
    """Sources sorted by name, how to read rows for them, and warnings from reading."""

    sources: tuple[Source | Site, ...]
    reading: Reading
    notes: list[str]


def expected_schema(entries: Mapping[str, Entry], *others: Domain | Images) -> Schema:
    """Returns the columns that most inputs have; images have none until they are embedded."""
    tables = [e for e in (*entries.values(), *others) if isinstance(e, Domain)]
    dense = [e.schema for e in entries.values() if isinstance(e, Bundle)]
    dense += [align.schema_of(d) for d in tables if not d.sparse]
    sparse = [align.schema_of(d) for d in tables if d.sparse]
    return align.common_schema(dense, sparse) if dense or sparse else Schema(0)


def prepare(
    entries: Mapping[str, Entry],
    targets: Sequence[Domain | Images],
    options: ReadOptions,
    config: ConfigDict,
    seed: int,
    workspace: Workspace,
) -> Prepared:
    """Embeds images, and aligns columns and classes. `targets` have a say in the columns' order."""
    _check_flags_apply(entries, targets, options)
    for entry in entries.values():
        if isinstance(entry, Images) and not all(entry.labels or [""]):
            path = entry.paths[list(entry.labels or [""]).index("")]
            raise InputError(
                f"{path}: a source's image needs a class folder, or a label in a list."
            )
    extractors = _extractors(entries, targets, options, config, seed, workspace)
    ready = {
        name: embedded(entry, extractors[name], workspace) if isinstance(entry, Images) else entry
        for name, entry in entries.items()
    }
    schema = expected_schema(ready)
    like = set(map(plain_name, schema.features or ()))
    voters = [t for t in targets if isinstance(t, Domain) and like and not t.sparse]
    schema = expected_schema(
        ready, *(t for t in voters if like == set(map(plain_name, t.features or ())))
    )

    lists = [
        e.site.classes if isinstance(e, Bundle) else align.classes_of(e) for e in ready.values()
    ]
    spelling = shared_spellings(lists)
    check_limit("The sources", "classes", len(set(spelling.values())))
    own_backbones = len({extractor.backbone for extractor in extractors.values()}) > 1
    sources: list[Source | Site] = []
    for name, item in ready.items():
        own = item.schema if isinstance(item, Bundle) else align.schema_of(item)
        wanted = own if own_backbones else schema
        if isinstance(item, Bundle):
            sources.append(_as_site(name, item, wanted, spelling))
        else:
            sources.append(dataclasses.replace(align.as_source(item, wanted, spelling), name=name))
    notes = [note for item in ready.values() if isinstance(item, Domain) for note in item.notes]
    return Prepared(tuple(sources), Reading(schema, extractors, options), notes)


def _check_flags_apply(
    entries: Mapping[str, Entry], targets: Sequence[Domain | Images], options: ReadOptions
) -> None:
    tables = [entry for entry in entries.values() if isinstance(entry, Domain)]
    if options.domain_column and tables and all(Path(d.origin).stem == d.name for d in tables):
        raise InputError(f"{tables[0].origin}: no column {options.domain_column!r} to split it by.")
    check_columns_found([*tables, *targets], options)


def _extractors(
    entries: Mapping[str, Entry],
    targets: Sequence[Domain | Images],
    options: ReadOptions,
    config: ConfigDict,
    seed: int,
    workspace: Workspace,
) -> dict[str, Extractor]:
    """Returns how each source sees images, or nothing if the sources are not made of images."""
    pictured = {name: e for name, e in entries.items() if isinstance(e, Images)}
    if (
        config.finetune.steps
        and not pictured
        and not any(isinstance(e, Bundle) for e in entries.values())
    ):
        raise InputError("finetune.steps needs sources made of images.")
    known = {n: e.extractor for n, e in entries.items() if isinstance(e, Bundle) and e.extractor}
    known |= {
        n: Extractor(e.backbone) for n, e in entries.items() if isinstance(e, Domain) and e.backbone
    }
    hints = [options.backbone, *(extractor.backbone for extractor in known.values())]
    hints += [target.backbone for target in targets if isinstance(target, Domain)]
    if not (any(hints) or pictured or any(isinstance(target, Images) for target in targets)):
        return {}
    shared = Extractor(full_name(next(filter(None, hints), DEFAULT_BACKBONE)))
    if config.finetune.steps and pictured:
        tuned = fine_tuned(
            list(pictured.values()), shared.backbone, config.finetune, seed, workspace
        )
        known |= dict(zip(pictured, tuned, strict=True))
    return {name: known.get(name, shared) for name in entries}


def _as_site(name: str, bundle: Bundle, schema: Schema, spelling: Mapping[str, str]) -> Site:
    member = bundle.site.member
    order: np.ndarray | None = align.column_order(f"{name}.msda", bundle.schema, schema)
    member = member if order is None else member.reordered(order)
    classes = tuple(spelling[label] for label in member.classes)
    member = dataclasses.replace(member, source=name, classes=classes)
    return dataclasses.replace(bundle.site, member=member)
