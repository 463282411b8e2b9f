"""Brings the sources, as read, to one set of columns and classes."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from msda_jax.core.arrays import sample_rows
from msda_jax.core.columns import Extractor, Schema
from msda_jax.core.errors import InputError
from msda_jax.core.labels import shared_spellings
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import CLASSIFICATION, REGRESSION, SAMPLE_ROWS, Source
from msda_jax.core.release import Release, strictest
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.keys import group_keys, recurrence, row_keys
from msda_jax.data.limits import check_limit
from msda_jax.data.options import ReadOptions
from msda_jax.engine.phases import Workspace
from msda_jax.model.encoding import encoded, slots_of, without_rare_levels
from msda_jax.model.filling import fit_imputer, missing_counts, outlier_notices
from msda_jax.model.outliers import outlier_limits
from msda_jax.model.reading import Reading
from msda_jax.prepare.extractors import Entry, choose_extractors
from msda_jax.prepare.intake import take_in_sources
from msda_jax.prepare.layout import (
    agreed_schema,
    check_entries,
    voted_layout,
)
from msda_jax.prepare.schema import coded_columns, own_schema, repeating_ids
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

_POOLED_CELLS = 2**22


@dataclasses.dataclass(frozen=True)
class Prepared:
    """Sources sorted by name, how to read rows for them, and an account of the reading.

    Attributes:
        filled: For each column with gaps, how many of the sources' cells were filled.
        unlabelled: For each source with rows that have no label, how many were left out.
    """

    sources: tuple[Source | Site, ...]
    reading: Reading
    notices: list[Notice] = dataclasses.field(default_factory=list)
    filled: Counter[str] = dataclasses.field(default_factory=Counter)
    unlabelled: dict[str, int] = dataclasses.field(default_factory=dict)

    def without(self, name: str) -> "Prepared":
        """Leaves out a source that is to be the target, and its say in what others lack."""
        sources = tuple(source for source in self.sources if source.name != name)
        if len(sources) == len(self.sources):
            return self
        # A backbone that was tuned on a domain's labels must not see it as the target.
        extractors = {n: own for n, own in self.reading.extractors.items() if n != name}
        if (typical := self.reading.typical) is not None:
            sources = tuple(_unfilled(source, typical) for source in sources)
            typical = _fill_absent_columns(sources, len(typical))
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
) -> Prepared:
    """Embeds images, and aligns columns and classes. `targets` have a say in the columns' order.

    Sources that are `leaving` their site lose their rare values before anything is filled.
    """
    check_entries(entries, targets, options)
    entries, intake, taken = take_in_sources(entries, options)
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
    task, notices = choose_task(task, list(tables.values()), bundles)
    if task == REGRESSION:
        least, real = leaving * config.gmm.min_rows, far_labels_are_real(list(tables.values()))
        tables = {n: without_label_codes(d, notices, least, real) for n, d in tables.items()}
    notices += taken
    notices += [note for domain in tables.values() for note in domain.notes]
    notices += [Cause.UNLABELLED_ROWS(source=name, count=n) for name, n in unlabelled.items()]
    spelling = None
    if task == CLASSIFICATION:
        lists = [bundles[n].site.classes if n in bundles else classes_of(tables[n]) for n in given]
        spelling = shared_spellings(lists)
        check_limit("The sources", "classes", len(set(spelling.values())))

    coded = coded_columns(list(tables.values()), (b.schema for b in bundles.values()))
    coded |= set(options.categorical)
    groups = {name: group_keys(domain) for name, domain in tables.items()}
    gates = {name: Release(config.gmm.min_rows).over(own) for name, own in groups.items()}
    schemas = {
        n: bundles[n].schema if n in bundles else own_schema(tables[n], coded, gates[n].least)
        for n in given
    }
    # Sources with backbones of their own share no columns, and each sees its own view.
    apart = len({extractor.backbone for extractor in extractors.values()}) > 1
    layout = voted_layout(given, targets)
    schema = layout if apart else agreed_schema(layout, schemas, given, notices)

    notices += [
        Cause.REPEATING_IDS(column=name)
        for name in repeating_ids(tables.values())[:1]
        if not options.group_column
    ]
    sources: dict[str, Source | Site] = {}
    filled: Counter[str] = Counter()
    release = strictest([Release(config.gmm.min_rows), *gates.values()])
    for name, bundle in bundles.items():
        sources[name] = _as_site(name, bundle, bundle.schema if apart else schema, spelling)
    wanted = {name: schemas[name] if apart else schema for name in tables}
    rows = {name: encoded(domain, wanted[name], schemas[name]) for name, domain in tables.items()}
    reach = (
        np.inf
        if extractors or (intake and intake.raster)
        else _reach(list(rows.values()), release, leaving)
    )
    for name, domain in tables.items():
        x, own = rows.pop(name), _own_slots(domain, schemas[name], wanted[name])
        release = gates[name]
        x = without_rare_levels(wanted[name], x, release) if leaving else x
        slots = np.arange(x.shape[1]) if own is None else own
        home = x if own is None else np.take(x, own, axis=1)
        safe = release.rows(home, groups=groups[name]) if leaving else home
        limit = reach[slots] if isinstance(reach, np.ndarray) else reach
        imputer = fit_imputer(safe, np.zeros(len(slots)), release, limit)
        notices += outlier_notices(domain, wanted[name], home, imputer, slots)
        filled += missing_counts(wanted[name], home, slots)
        missing = np.isnan(x[sample_rows(len(x), SAMPLE_ROWS)]).mean(axis=0)
        if own is None:
            x = imputer(safe)
        else:
            x = x.copy() if np.may_share_memory(x, domain.x) else x  # That is the caller's array.
            x[:, own] = imputer(safe)
        source = as_source(name, domain, x, spelling)
        sources[name] = dataclasses.replace(
            source,
            columns=own,
            release=release,
            keys=(keys := row_keys(domain)),
            recurrence=recurrence(domain, keys),
            missing=missing,
            groups=groups[name],
            weights=domain.weights,
        )
    ordered = tuple(sources[name] for name in given)
    typical = None if apart else _fill_absent_columns(ordered, schema.encoded_width)
    schema = dataclasses.replace(schema, intake=intake)
    reading = Reading(schema, extractors, options, typical=typical, reach=reach)
    return Prepared(ordered, reading, notices, filled, unlabelled)


def _embedded(images: Images, extractor: Extractor, workspace: Workspace) -> Domain:
    from msda_jax.prepare.pictures import embedded  # Tables need no JAX.

    return embedded(images, extractor, workspace)


def _own_slots(domain: Domain, own: Schema, schema: Schema) -> np.ndarray | None:
    """Returns the encoded columns that a source has data for, unless that is all of them."""
    if domain.sparse:
        return None
    if not len(slots := np.sort(slots_of(domain.origin, own, schema))):
        raise InputError(f"{domain.origin}: every column is empty, ids or free text.")
    return None if len(slots) == schema.encoded_width else slots


def _reach(sources: Sequence[np.ndarray], release: Release, alone: bool) -> np.ndarray | float:
    """Large values that are rare in each source may be ordinary in all of them together."""
    if alone or not sources:
        return 0.0
    most = _POOLED_CELLS // (len(sources) * sources[0].shape[1] or 1) + 1
    limits = outlier_limits(np.vstack([x[sample_rows(len(x), most)] for x in sources]), release)
    return np.where(np.isfinite(limits), limits, 0.0)


def _fill_absent_columns(sources: Sequence[Source | Site], width: int) -> np.ndarray:
    """Returns each column's typical value, and puts it where a source has none of its own."""
    total, count = np.zeros(width), np.zeros(width)
    for source in sources:
        if isinstance(source, PrivateSite):
            continue
        if isinstance(source, Source):
            columns, centre = source.columns, _typical(source.own)
        else:
            columns, centre = source.member.scaler.columns, source.member.scaler.centre
        own = slice(None) if columns is None else columns
        total[own] += centre
        count[own] += 1
    typical = total / np.maximum(count, 1)
    for source in sources:
        if isinstance(source, Source) and source.columns is not None:
            np.copyto(source.x, typical, where=np.isnan(source.x))
    return typical


def _unfilled(source: Source | Site, typical: np.ndarray) -> Source | Site:
    if not isinstance(source, Source) or source.columns is None:
        return source
    filled = source.x == typical.astype(source.x.dtype)
    filled[:, source.columns] = False
    return dataclasses.replace(source, x=np.where(filled, np.nan, source.x))


def _typical(source: Source) -> np.ndarray:
    sample = source.x[source.release.picks(len(source.x), SAMPLE_ROWS)]
    return np.nan_to_num(source.release.censored(sample)).mean(axis=0, dtype=float)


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
