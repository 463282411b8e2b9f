"""`msda shift` and `msda transform`: looking at the domains, with no training."""

import os
import re
from typing import Any

import numpy as np

from msda_jax.core.config import load_config
from msda_jax.core.errors import InputError
from msda_jax.core.notices import Cause, warn
from msda_jax.core.paths import PathLike, located
from msda_jax.core.release import LEAST_ROWS
from msda_jax.data.domain import Domain
from msda_jax.data.options import ReadOptions
from msda_jax.data.views import Data, read_views
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.shift_facts import shift_facts
from msda_jax.files.guard import Output
from msda_jax.files.writing import write_csv
from msda_jax.model.columns import check_names
from msda_jax.model.scaling import fit_scaler
from msda_jax.prepare.inputs import Sources, read_sources, take_target
from msda_jax.prepare.intake import taken_in
from msda_jax.prepare.layout import expected_schema, table_schema
from msda_jax.prepare.sources import prepare


def _tables(
    sources: Sources, target: Data, options: ReadOptions
) -> tuple[dict[str, Domain], Domain]:
    entries = read_sources(sources, options)
    views = read_views(take_target(entries, target, options), [], options, expected_schema(entries))
    tables = {name: entry for name, entry in entries.items() if isinstance(entry, Domain)}
    if len(tables) < len(entries) or not isinstance(table := views.get(None), Domain):
        raise InputError(
            "This needs tables or arrays, with one target. For images, run msda embed first."
        )
    if table.signals:
        raise InputError("This needs tables or arrays. For recordings, see a run's report.")
    return tables, table


def measure_shift(sources: Sources, target: Data, options: ReadOptions) -> dict[str, Any]:
    tables, target_table = _tables(sources, target, options)
    schema = table_schema(tables, target_table, options, LEAST_ROWS)
    if not target_table.sparse:
        warn(check_names(target_table.origin, target_table.schema, schema, strict=True))
    facts, notices = shift_facts(schema, tables, target_table, target_table.y, LEAST_ROWS)
    warn(notices)
    return {"target": target_table.name} | facts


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
    tables, target_table = _tables(sources, target, options)
    domains = tables | {target_table.name + "-target" * (target_table.name in tables): target_table}
    paths = [os.path.join(out, re.sub(r"[^\w. -]", "_", name) + ".csv") for name in domains]
    if len(set(paths)) < len(paths):
        raise InputError(f"{out}: two of its files would have one name. Rename a domain.")
    inputs = [*sources, target, *(domain.origin for domain in domains.values())]
    outputs = [
        Output(path, ("transform", located(domain.origin), domain.name), inputs, overwrite)
        for path, domain in zip(paths, domains.values(), strict=True)
    ]
    prepared = prepare(tables, [target_table], options, load_config(), 0, Workspace())
    reading = prepared.reading
    filled = [
        reading.encode(taken_in(d, reading.schema.intake, options)).target.x
        for d in domains.values()
    ]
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
