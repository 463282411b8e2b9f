"""The bundle: all that one source hands over."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.architecture import layer_shapes, shapes_of
from msda_jax.core.errors import InputError
from msda_jax.sites.moments import Moments
from msda_jax.sites.private.statistics import PrivateSite, plan_for
from msda_jax.sites.site import Bundle
from msda_jax.storage import container, trees
from msda_jax.storage.soundness import check_reading


def save_bundle(bundle: Bundle, path: Path) -> None:
    container.write(path, "bundle", _contents(bundle))


def _contents(bundle: Bundle) -> dict[str, Any]:
    return {"site": bundle.site, "schema": bundle.schema, "extractor": bundle.extractor}


def load_bundle(path: Path) -> Bundle:
    contents = container.read(path, "bundle").contents
    with container.intact(path):
        bundle = Bundle(contents["site"], contents["schema"], contents["extractor"])
        check_reading(bundle.schema, [] if bundle.extractor is None else [bundle.extractor])
        if isinstance(site := bundle.site, PrivateSite):
            bundle = dataclasses.replace(
                bundle, site=dataclasses.replace(site, plan=plan_for(bundle.schema, site.ramp))
            )
        sound = _is_sound(bundle)
    if not sound:
        raise InputError(f"{path}: the bundle's parts do not fit together. Export it again.")
    return bundle


def _is_sound(bundle: Bundle) -> bool:
    """A checksum shows that a file arrived whole, not that its maker was careful."""
    site = bundle.site
    schema = bundle.schema
    if isinstance(site, PrivateSite):
        return (
            site.sums.shape
            == (len(set(site.classes)), schema.encoded_width + 1)
            == (len(site.classes), site.sums.shape[1])
            and bool(np.isfinite(site.sums).all())
            and all(0 < value < math.inf for value in (site.noise, site.epsilon, site.delta))
            and 0 < site.ramp <= 1
            and site.unit in ("row", "group")
            and all(isinstance(name, str) for name in (site.name, *site.classes))
        )
    member = site.member
    shape = site.member.architecture
    classes = len(site.counts)
    width = shape.embedding
    scaler = member.scaler
    return (
        bool(shape.widths)
        and (shape.encoder is not None or shapes_of(member.variables) == layer_shapes(shape))
        and [a.shape for a in site.gmm] == [(classes,), (classes, width), (classes, width, width)]
        and {a.shape for a in (scaler.centre, scaler.factor, scaler.offset)} == {(shape.features,)}
        and (shape.features, scaler.columns) == (schema.encoded_width, None)
        and schema.width == len(schema.names) == len(schema.kinds)
        and (shape.classes == 1 if member.label else shape.classes == classes)
        and len(set(site.classes)) == len(site.classes) == (0 if member.label else classes)
        and site.counts.dtype.kind in "iu"
        and site.counts.min() > 0
        and math.isfinite(site.error + site.gmm_distance + sum(member.label or ()))
        and isinstance(site.trained_as, str)
        and all(isinstance(k, str) and v.ndim == 1 and v.size for k, v in site.curves.items())
        and (shape.encoder is not None or np.isfinite(member.outputs(scaler.centre[None]).p).all())
        and (site.moments is None or _moments_fit(site.moments, classes, shape.features))
        and all(isinstance(name, str) for name in (*site.classes, *(schema.features or ())))
        and all(
            np.isfinite(array).all() for array in trees.split(_contents(bundle)).arrays.values()
        )
    )


def _moments_fit(moments: Moments, classes: int, features: int) -> bool:
    width = features + bool(moments.label)
    scaler = moments.scaler
    return (
        moments.means.shape == moments.noise.shape == moments.own.shape[::2] == (classes, width)
        and (
            moments.marks is None
            or (moments.marks.shape[1:] == (features,) and len(moments.marks) > 1)
        )
        and moments.shared.shape[1:] == (width,)
        and {a.shape for a in (scaler.centre, scaler.factor, scaler.offset)} == {(features,)}
    )
