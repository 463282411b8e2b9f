"""Rows to predict, whether the target's or new ones, in the form that a model expects."""

import dataclasses
from typing import Any

from msda_jax.core.errors import InputError
from msda_jax.core.notices import Cause, warn
from msda_jax.core.paths import VIEW
from msda_jax.core.problem import Target
from msda_jax.core.release import Release
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.rasters import as_images
from msda_jax.data.views import Views
from msda_jax.engine.phases import Workspace
from msda_jax.model.reading import Encoded, Reading
from msda_jax.prepare.intake import taken_in


def encode_views(
    reading: Reading, views: Views, workspace: Workspace, release: Release = Release()
) -> Encoded:
    first = next(iter(views.values()))
    intake = reading.schema.intake
    if isinstance(first, Domain) and (intake or first.signals):
        return reading.encode(taken_in(first, intake, reading.options), release)
    if isinstance(first, Domain) and first.shape and reading.extractors:
        first = as_images(first)
    if isinstance(first, Images):
        seen = _features(reading, first, workspace)
        domain = next(iter(seen.values()))
        others = {name: d.x for name, d in seen.items() if d is not domain}
        return Encoded(Target(first.name, domain.x, others, release=release), domain)
    if None in views:
        _check_one_view(reading, first)
        return reading.encode(first, release)
    tables = {name: view for name, view in views.items() if name and isinstance(view, Domain)}
    for view in tables.values():
        if len(view.x) != len(first.x):
            raise InputError(
                f"{view.origin}: has {len(view.x)} rows, but {first.origin} has {len(first.x)}. "
                "Views must hold the same rows in the same order."
            )
    each = {name: reading.encode(view, release) for name, view in tables.items()}
    one = next(iter(each.values()))
    seen_by = {name: encoded.target.x for name, encoded in each.items()}
    target = dataclasses.replace(one.target, views=seen_by, absent=())
    return dataclasses.replace(one, target=target, imputer=None)


def following_target(reading: Reading, views: Views, workspace: Workspace) -> Reading:
    """Gives each backbone that follows its domain the target's norms, to keep."""
    first = next(iter(views.values()))
    if not any(extractor.follows for extractor in reading.extractors.values()) or not getattr(
        first, "shape", True
    ):
        return reading
    from msda_jax.prepare.pictures import following

    images = as_images(first) if isinstance(first, Domain) else first
    return dataclasses.replace(
        reading,
        extractors={
            n: following(images, extractor, workspace)
            for n, extractor in reading.extractors.items()
        },
    )


def _features(reading: Reading, images: Images, workspace: Workspace) -> dict[str, Domain]:
    from msda_jax.prepare.pictures import embedded  # Tables need no JAX.

    if not reading.extractors:
        raise InputError(f"{images.origin}: these are images, but the model was made from tables.")
    done: dict[tuple[Any, ...], Domain] = {}
    seen = {}
    for name, extractor in reading.extractors.items():
        key = (extractor.backbone, id(extractor.tuned), extractor.framed, extractor.follows)
        seen[name] = done[key] = done.get(key) or embedded(images, extractor, workspace)
    if reading.schema.width not in (widths := {domain.x.shape[1] for domain in done.values()}):
        raise InputError(
            f"{images.origin}: the backbone gives {widths.pop()} features, but the sources have "
            f"{reading.schema.width}. Pass the --backbone that made them."
        )
    return seen


def _check_one_view(reading: Reading, domain: Domain) -> None:
    if reading.has_views:
        raise InputError(
            f"{domain.origin}: each source has its own view of the data. Give images, or a path "
            f"with {VIEW} in it."
        )
    if not domain.followed and any(extractor.norms for extractor in reading.extractors.values()):
        warn([Cause.PLAIN_FEATURES(origin=domain.origin)])
    others = {extractor.backbone for extractor in reading.extractors.values()} - {domain.backbone}
    if domain.backbone and others:
        raise InputError(
            f"{domain.origin}: made by {domain.backbone}, the sources by {others.pop()}."
        )
