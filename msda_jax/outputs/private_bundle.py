"""Writes a bundle with differential privacy."""

import dataclasses

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.labels import class_indices
from msda_jax.core.paths import PathLike, located
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.keys import group_keys, row_keys
from msda_jax.data.options import ReadOptions
from msda_jax.data.views import Data, check_columns_found, read_views
from msda_jax.engine.phases import Workspace
from msda_jax.files.guard import Output
from msda_jax.model.encoding import encoded
from msda_jax.prepare.intake import taken_in
from msda_jax.prepare.private_rows import usable_rows
from msda_jax.prepare.public_schema import read_schema
from msda_jax.sites.private import ledger
from msda_jax.sites.private.noise import check_budget, multiplier_for, noisy
from msda_jax.sites.private.statistics import PrivateSite, plan_for, statistics
from msda_jax.sites.site import Bundle
from msda_jax.storage.bundle import save_bundle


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
    public, classes, extractor = read_schema(place)
    domain, *_ = read_views(source, [], options, dataclasses.replace(public, public=True)).values()
    check_columns_found([domain], options)
    if isinstance(domain, Images):
        from msda_jax.prepare.pictures import embedded  # Tables need no JAX.

        if extractor is None:
            raise InputError(f"{domain.origin}: these are images, and the schema is of a table.")
        domain = embedded(domain, extractor, workspace)
    domain = usable_rows(taken_in(domain, public.intake, options), public, classes)
    rows = Domain(domain.name, encoded(domain, public), features=public.encoded_names)
    y = class_indices(domain.y, classes)
    plan = plan_for(public)
    groups = group_keys(domain)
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
