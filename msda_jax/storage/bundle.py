"""The bundle: all that one source hands over."""

import dataclasses
from pathlib import Path

import jax
import numpy as np

from msda_jax.errors import InputError
from msda_jax.models.network import expected_shapes
from msda_jax.models.schema import Extractor, Schema
from msda_jax.storage import container, trees
from msda_jax.trials import Site


@dataclasses.dataclass(frozen=True, eq=False)
class Bundle:
    site: Site
    schema: Schema
    extractor: Extractor | None

    def save(self, path: Path) -> None:
        container.write(path, "bundle", vars(self))


def load_bundle(path: Path) -> Bundle:
    _, contents = container.read(path, "bundle")
    try:
        bundle = Bundle(**contents)
        sound = _is_sound(bundle)
    except (AttributeError, TypeError, ValueError):
        sound = False
    if not sound:
        raise InputError(f"{path}: the bundle's parts do not fit together. Export it again.")
    return bundle


def _is_sound(bundle: Bundle) -> bool:
    """A checksum shows that a file arrived whole, not that its maker was careful."""
    site, schema = bundle.site, bundle.schema
    member, shape = site.member, site.member.architecture
    classes, width, scaler = shape.classes, shape.embedding, member.scaler
    return (
        bool(shape.widths)
        and jax.tree.map(np.shape, member.variables)
        == jax.tree.map(lambda leaf: leaf.shape, expected_shapes(shape))
        and [a.shape for a in site.gmm] == [(classes,), (classes, width), (classes, width, width)]
        and {a.shape for a in (scaler.centre, scaler.factor, scaler.offset)} == {(schema.width,)}
        and shape.features == schema.width == len(schema.features or range(schema.width))
        and classes == len(set(site.classes)) == len(site.classes) == len(site.counts)
        and all(isinstance(name, str) for name in (*site.classes, *(schema.features or ())))
        and all(np.isfinite(array).all() for array in trees.split(vars(bundle))[1].values())
    )
