"""Brings the sources, as read, to one set of columns and classes."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from msda_jax.core.columns import Extractor, Schema
from msda_jax.core.labels import shared_spellings
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import REGRESSION, Source
from msda_jax.core.release import Release, strictest
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.keys import recurrence, row_keys
from msda_jax.data.limits import check_limit
from msda_jax.data.options import ReadOptions
from msda_jax.data.signals.clocks import clock_columns
from msda_jax.engine.phases import Workspace
from msda_jax.model.encoding import encoded, slots_of
from msda_jax.model.reading import Reading
from msda_jax.prepare.extractors import Entry, choose_extractors
from msda_jax.prepare.gaps import Filled, fill_absent_columns, filled_rows, pooled_reach, unfilled
from msda_jax.prepare.intake import Taken, take_in_sources
from msda_jax.prepare.large_arrays import with_every_row
from msda_jax.prepare.layout import (
    agreed_schema,
    check_entries,
    voted_layout,
)
from msda_jax.prepare.schema import Typed, repeating_ids, typed_tables
from msda_jax.prepare.tasks import (
    as_source,
    choose_task,
    classes_of,
    far_labels_are_real,
    labelled_rows,
    without_label_codes,
)
from msda_jax.sites.private.statistics import PrivateSite
from msda_jax.sites.site import Bundle, Site


@dataclasses.dataclass(frozen=True)
class Prepared:
    """Sources sorted by name, how to read rows for them, and an account of the reading.

    Attributes:
        filled: For each column with gaps, how many of the sources' cells were filled.
        unlabelled: For each source with rows that have no label, how many were left out.
        between: In recordings, the share of the sources' windows that have no label.
    """

    sources: tuple[Source | Site, ...]
    reading: Reading
    notices: list[Notice] = dataclasses.field(default_factory=list)
    filled: Counter[str] = dataclasses.field(default_factory=Counter)
    unlabelled: dict[str, int] = dataclasses.field(default_factory=dict)
    between: float = 0.0

    def without(self, name: str) -> "Prepared":
        """Leaves out a source that is to be the target, and its say in what others lack."""
        sources = tuple(source for source in self.sources if source.name != name)
        if len(sources) == len(self.sources):
            return self
        # A backbone that was tuned on a domain's labels must not see it as the target.
        extractors = {n: extractor for n, extractor in self.reading.extractors.items() if n != name}
        if (typical := self.reading.typical) is not None:
            sources = tuple(unfilled(source, typical) for source in sources)
            typical = fill_absent_columns(sources, len(typical))
        reading = dataclasses.replace(self.reading, extractors=extractors, typical=typical)
        return dataclasses.replace(self, sources=sources, reading=reading)


def prepare(
    entries: Mapping[str, Entry],
    targets: Sequence[Domain | Images],
    options: ReadOptions,
    config: ConfigDict,
    seed: int,
    workspace: Workspace,
    task: str | None = None,
    *,
    leaving: bool = False,
    taken: Taken | None = None,
) -> Prepared:
    """Embeds images, and aligns columns and classes. `targets` have a say in the columns' order.

    Sources that are `leaving` their site lose their rare values before anything is filled.
    `taken` has the sources as columns, if they are at hand so.
    """
    if taken is None:
        check_entries(entries, targets, options)
        taken = take_in_sources(entries, options, targets, config.signals)
    entries = taken.entries
    intake = taken.intake
    targets = [] if intake else targets
    extractors = choose_extractors(entries, targets, options, config, seed, workspace)
    given = {
        name: _embedded(entry, extractors[name], workspace) if isinstance(entry, Images) else entry
        for name, entry in entries.items()
    }
    bundles = {name: e for name, e in given.items() if isinstance(e, Bundle)}
    whole = {name: e for name, e in given.items() if isinstance(e, Domain)}
    tables = {name: labelled_rows(domain) for name, domain in whole.items()}
    unlabelled = {n: len(whole[n].x) - len(d.x) for n, d in tables.items() if d is not whole[n]}
    least = config.gmm.min_rows
    tables, spelling, notices = _with_task(task, tables, bundles, list(given), leaving * least)
    notices += taken.notices
    notices += [note for domain in tables.values() for note in domain.notes]
    notices += [Cause.UNLABELLED_ROWS(source=name, count=n) for name, n in unlabelled.items()]

    typed = typed_tables(tables, bundles, options, least)
    schemas = {n: bundles[n].schema if n in bundles else typed[n].schema for n in given}
    # Sources with backbones of their own share no columns, and each sees its own view.
    apart = len({extractor.backbone for extractor in extractors.values()}) > 1
    layout = voted_layout(given, targets)
    schema = layout if apart else agreed_schema(layout, schemas, given, notices)
    wanted = schemas if apart else dict.fromkeys(given, schema)
    clocks = [name for table in tables.values() for name in clock_columns(table)]
    notices += [Cause.CLOCK(column=name) for name in clocks[:1]]
    if not options.group_column:
        notices += [Cause.REPEATING_IDS(column=name) for name in repeating_ids(tables.values())[:1]]

    sources: dict[str, Source | Site] = {
        name: _as_site(name, bundle, wanted[name], spelling) for name, bundle in bundles.items()
    }
    rows = {name: encoded(table, wanted[name], schemas[name]) for name, table in tables.items()}
    reach: np.ndarray | float = np.inf
    if not extractors and not (intake and intake.raster):
        release = strictest([Release(least), *(table.release for table in typed.values())])
        reach = pooled_reach(list(rows.values()), release, leaving)
    filled: Counter[str] = Counter()
    for name, table in typed.items():
        clean = filled_rows(table, rows.pop(name), wanted[name], reach, leaving)
        source = _as_source(name, table, clean, spelling)
        every = taken.every.get(name)
        sources[name] = with_every_row(source, every, spelling) if every else source
        notices += clean.notices
        filled += clean.counts

    ordered = tuple(sources[name] for name in given)
    typical = None if apart else fill_absent_columns(ordered, schema.encoded_width)
    schema = dataclasses.replace(schema, intake=intake)
    reading = Reading(schema, extractors, options, typical=typical, reach=reach)
    return Prepared(ordered, reading, notices, filled, unlabelled, taken.between)


def _with_task(
    task: str | None,
    tables: dict[str, Domain],
    bundles: Mapping[str, Bundle],
    order: Sequence[str],
    least_codes: int,
) -> tuple[dict[str, Domain], dict[str, str] | None, list[Notice]]:
    """Returns the rows with usable labels, and each class's shared spelling; None in regression."""
    task, notices = choose_task(task, list(tables.values()), bundles)
    if task == REGRESSION:
        real = far_labels_are_real(list(tables.values()))
        kept = {n: without_label_codes(d, notices, least_codes, real) for n, d in tables.items()}
        return kept, None, notices
    lists = [bundles[n].site.classes if n in bundles else classes_of(tables[n]) for n in order]
    spelling = shared_spellings(lists)
    check_limit("The sources", "classes", len(set(spelling.values())))
    return tables, spelling, notices


def _as_source(
    name: str, table: Typed, filled: Filled, spelling: Mapping[str, str] | None
) -> Source:
    keys = row_keys(table.domain)
    return dataclasses.replace(
        as_source(name, table.domain, filled.x, spelling),
        columns=filled.columns,
        release=table.release,
        keys=keys,
        recurrence=recurrence(table.domain, keys),
        missing=filled.missing,
        groups=table.groups,
        weights=table.domain.weights,
        times=table.domain.times,
    )


def _embedded(images: Images, extractor: Extractor, workspace: Workspace) -> Domain:
    from msda_jax.prepare.pictures import embedded  # Tables need no JAX.

    return embedded(images, extractor, workspace)


def _as_site(name: str, bundle: Bundle, schema: Schema, spelling: Mapping[str, str] | None) -> Any:
    slots = slots_of(f"{name}.msda", bundle.schema, schema)
    if isinstance(bundle.site, PrivateSite):
        named = tuple((spelling or {})[label] for label in bundle.site.classes)
        return dataclasses.replace(bundle.site, name=name, classes=named, slots=slots)
    member = bundle.site.member.reading(slots, schema.encoded_width)
    classes = tuple(spelling[label] for label in member.classes) if spelling else ()
    member = dataclasses.replace(member, source=name, classes=classes)
    moments = bundle.site.moments and dataclasses.replace(bundle.site.moments, slots=slots)
    return dataclasses.replace(bundle.site, member=member, moments=moments)
