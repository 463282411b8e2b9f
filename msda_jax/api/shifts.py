"""`msda shift` and `msda transform`: looking at the domains, with no training."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from msda_jax.api.assembly import expected_schema, prepare, table_schema
from msda_jax.api.inputs import PathLike, Sources, read_sources, take_target
from msda_jax.api.intake import taken_in
from msda_jax.core.arrays import sample_rows
from msda_jax.core.columns import CATEGORY, Schema, level_key
from msda_jax.core.config import load_config
from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING, natural_order, some
from msda_jax.core.notices import Cause, Notice, warn
from msda_jax.core.paths import located
from msda_jax.core.release import LEAST_ROWS, Release
from msda_jax.data.domain import Domain
from msda_jax.data.keys import group_keys
from msda_jax.data.options import ReadOptions
from msda_jax.data.views import Data, read_views
from msda_jax.diagnostics.shift import column_shifts
from msda_jax.engine.phases import Workspace
from msda_jax.model.columns import as_categories, check_names, column_places
from msda_jax.model.encoding import encoded
from msda_jax.model.scaling import fit_scaler
from msda_jax.storage.files import write_csv
from msda_jax.storage.guard import Output

_MOST_ROWS, _MOST_CELLS = 5000, 2**21


def shift_facts(
    schema: Schema,
    sources: Mapping[str, Domain],
    target: Domain,
    labels: np.ndarray | None,
    least: int,
) -> tuple[dict[str, Any], list[Notice]]:
    """Returns the ranked columns and, given the target's `labels`, each domain's class shares.

    The notices name the rare values that those facts only count.
    """

    def gate(domain: Domain) -> Release:
        return Release(least).over(group_keys(domain))

    def rows(domain: Domain) -> tuple[np.ndarray, Release]:
        most = max(500, min(_MOST_ROWS, _MOST_CELLS // schema.encoded_width))
        few = domain.subset(sample_rows(len(domain.x), most)) if len(domain.x) > most else domain
        return encoded(few, schema), gate(few)

    release = gate(target)
    known = {
        (name, level_key(level))
        for domain in sources.values()
        for name, own in _categories(domain, schema).items()
        for level in own
    }
    new, notices = {}, []
    for name, own in _categories(target, schema).items():
        new[name] = unseen = {v: n for v, n in own.items() if (name, level_key(v)) not in known}
        if rare := [level for level, count in unseen.items() if count < release.least]:
            private = f"They are {some(rare)}."
            notices.append(Cause.RARE_NEW_CATEGORIES(column=name, count=len(rare), private=private))
    each = {name: rows(domain) for name, domain in sources.items()}
    columns = column_shifts(schema, each, rows(target), new)
    shares = {name: _shares(domain.y, gate(domain)) for name, domain in sources.items()}
    classes = (
        {"sources": shares, "target": _shares(labels, release)} if any(shares.values()) else None
    )
    return {"columns": [dict(vars(column)) for column in columns], "class_shares": classes}, notices


def _categories(domain: Domain, schema: Schema) -> dict[str, dict[str, int]]:
    """Counts the rows of each level of each category."""
    if domain.sparse or schema.columns is None:
        return {}
    found, places = {}, column_places(domain.origin, domain.schema, schema)
    for name, column, at in zip(schema.names, schema.kinds, places, strict=True):
        if column.kind == CATEGORY and at >= 0:
            codes, levels = as_categories(domain.x[:, at], domain.schema.kinds[at])
            counts = zip(levels, np.bincount(codes[codes >= 0]).tolist(), strict=False)
            found[name] = {level: n for level, n in counts if n and level_key(level) != "na"}
    return found


def _shares(labels: np.ndarray | None, release: Release) -> dict[str, float] | None:
    counts = Counter(() if labels is None else labels[labels != MISSING].tolist())
    if not counts or len(counts) > 50:
        return None
    named = sorted((name for name in counts if counts[name] >= release.least), key=natural_order)
    return {name: counts[name] / counts.total() for name in named}


def _tables(
    sources: Sources, target: Data, options: ReadOptions
) -> tuple[dict[str, Domain], Domain]:
    entries = read_sources(sources, options)
    views = read_views(take_target(entries, target, options), [], options, expected_schema(entries))
    tables = {name: entry for name, entry in entries.items() if isinstance(entry, Domain)}
    if len(tables) < len(entries) or not isinstance(own := views.get(None), Domain):
        raise InputError(
            "This needs tables or arrays, with one target. For images, run msda embed first."
        )
    return tables, own


def measure_shift(sources: Sources, target: Data, options: ReadOptions) -> dict[str, Any]:
    tables, own = _tables(sources, target, options)
    schema = table_schema(tables, own, options, LEAST_ROWS)
    if not own.sparse:
        warn(check_names(own.origin, own.schema, schema, strict=True))
    facts, notices = shift_facts(schema, tables, own, own.y, LEAST_ROWS)
    warn(notices)
    return {"target": own.name} | facts


def write_harmonised(
    sources: Sources,
    target: Data,
    options: ReadOptions,
    out: PathLike,
    *,
    shared: bool,
    overwrite: bool,
) -> list[str]:
    """Writes each domain with its gaps filled and its columns scaled, by itself or all alike."""
    tables, own = _tables(sources, target, options)
    domains = tables | {own.name + "-target" * (own.name in tables): own}
    paths = [os.path.join(out, re.sub(r"[^\w. -]", "_", name) + ".csv") for name in domains]
    if len(set(paths)) < len(paths):
        raise InputError(f"{out}: two of its files would have one name. Rename a domain.")
    inputs = [*sources, target, *(domain.origin for domain in domains.values())]
    outputs = [
        Output(path, ("transform", located(domain.origin), domain.name), inputs, overwrite)
        for path, domain in zip(paths, domains.values(), strict=True)
    ]
    prepared = prepare(tables, [own], options, load_config(), 0, Workspace())
    reading = prepared.reading
    filled = [reading.encode(taken_in(d, reading.schema.intake)).target.x for d in domains.values()]
    common = fit_scaler(np.vstack(filled[:-1]), "robust")
    for output, domain, x in zip(outputs, domains.values(), filled, strict=True):
        if few := len(x) < 2 * LEAST_ROWS and not shared:
            warn([Cause.SCALED_AS_SOURCES(domain=domain.name, count=len(x))])
        z = (common if shared or few else fit_scaler(x, "robust"))(x)
        extra = domain.ids | (
            {} if domain.y is None else {options.label_column or "label": domain.y}
        )
        rows = (
            [*row.astype(float).round(6).tolist(), *more]
            for row, *more in zip(z, *extra.values(), strict=True)
        )
        with output.opened() as path:
            write_csv(path, [*prepared.reading.schema.encoded_names, *extra], rows)
    return paths
