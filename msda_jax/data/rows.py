"""Rows to classify, whether the target's or new ones, in the form that a model expects."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msda_jax.core.columns import Extractor, Schema
from msda_jax.core.errors import InputError
from msda_jax.core.paths import VIEW
from msda_jax.core.problem import Target
from msda_jax.data.domain import Domain
from msda_jax.data.encoding import encoded
from msda_jax.data.frames import frame_of, is_frame
from msda_jax.data.gaps import Imputer, fit_imputer, gap_counts, wild_cell_notes
from msda_jax.data.images import Images
from msda_jax.data.layout import check_names
from msda_jax.data.options import ReadOptions
from msda_jax.data.read import read
from msda_jax.data.tables import read_frame
from msda_jax.engine.phases import Workspace

Data = Any  # A path, a Domain, or anything that a Domain takes as `x`.


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """The unlabelled `target`, kept apart from the `domain` that holds its labels and ids."""

    target: Target
    domain: Domain
    imputer: Imputer | None = None
    notes: tuple[str, ...] = ()
    filled: Mapping[str, int] = dataclasses.field(default_factory=dict)


def read_views(
    data: Data, sources: Sequence[str], options: ReadOptions, expect: Schema
) -> dict[str | None, Domain | Images]:
    """Reads one set of rows under the key None or, if the path has `{source}`, one for each."""
    if isinstance(data, Domain | Images):
        return {None: data}
    if is_frame(data):
        first, *others = read_frame("target", "target", frame_of("target", data), options, expect)
        if others:
            raise InputError(
                f"target: holds several domains by {options.domain_column!r}. Choose one."
            )
        return {None: first}
    if not is_path(data):
        if np.ndim(data[:1] if isinstance(data, list) else data) != 1:
            return {None: Domain("target", data)}
        names = list(data.index) if hasattr(data, "iloc") else None  # One row of a DataFrame.
        return {None: Domain("target", np.asarray(data)[None], features=names)}

    def one(spec: str) -> Domain | Images:
        first, *others = read(spec, options, expect)
        if others:
            raise InputError(f"{spec}: holds several domains. Choose one, as {spec}:{first.name}.")
        return first

    if VIEW not in str(data):
        return {None: one(str(data))}
    return {name: one(str(data).replace(VIEW, _undoubled(name))) for name in sources}


def check_columns_found(data: Sequence[Domain | Images], options: ReadOptions) -> None:
    """A column that a flag names may be missing from some tables, but not from all."""
    tables = [table for table in data if isinstance(table, Domain)]
    lacking = [n for n in options.drop_columns if not any(n in table.dropped for table in tables)]
    if options.id_column and not any(table.ids for table in tables):
        lacking.append(options.id_column)
    if tables and lacking:
        raise InputError(f"{tables[-1].origin}: no column {lacking[0]!r}. Check its spelling.")


def _undoubled(name: str) -> str:
    """The source in `amazon_amazon.csv` sees the target in `amazon_<target>.csv`."""
    half = name[: len(name) // 2]
    return half if name == f"{half}_{half}" else name


def embedded(images: Images, extractor: Extractor, workspace: Workspace) -> Domain:
    from msda_jax.data.embed import embed  # Tables need no JAX.
    from msda_jax.nn.backbones.backbone import load_backbone

    x = embed(images, load_backbone(extractor), workspace)
    ids = {"path": np.array(images.paths, object)}
    return Domain(
        images.name, x, images.labels, ids=ids, origin=images.origin, backbone=extractor.backbone
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Reading:
    """How a run's rows were read, so that later rows are read alike.

    Attributes:
        extractors: Each source's backbone, if the sources are made of images.
        per_source: Whether the target came as one file for each source.
        imputer: Fills gaps as the target's were filled. Without one, rows fill their own.
        typical: The sources' mean of each encoded column, for one that the rows lack.
    """

    schema: Schema
    extractors: Mapping[str, Extractor]
    options: ReadOptions
    per_source: bool = False
    imputer: Imputer | None = None
    typical: np.ndarray | None = None

    def rows(self, views: Mapping[str | None, Domain | Images], workspace: Workspace) -> Rows:
        first = next(iter(views.values()))
        if isinstance(first, Images):
            seen = self._embedded(first, workspace)
            domain = next(iter(seen.values()))
            others = {name: d.x for name, d in seen.items() if d is not domain}
            return Rows(Target(first.name, domain.x, others), domain)
        if None in views:
            self._check_one_view(first)
        tables = {name: view for name, view in views.items() if isinstance(view, Domain)}
        for view in tables.values():
            if len(view.x) != len(first.x):
                raise InputError(
                    f"{view.origin}: has {len(view.x)} rows, but {first.origin} has "
                    f"{len(first.x)}. Views must hold the same rows in the same order."
                )
        one, *_ = filled = [self._filled(view) for view in tables.values()]
        if None in views:
            return one
        by_source = {name: own.target.x for name, own in zip(tables, filled, strict=True) if name}
        return Rows(Target(first.name, one.target.x, by_source), first, None, one.notes, one.filled)

    def _filled(self, domain: Domain) -> Rows:
        schema = self.schema
        notes = (
            [] if domain.sparse else check_names(domain.origin, domain.schema, schema, strict=True)
        )
        x = encoded(domain, schema)
        slots = np.arange(x.shape[1])
        absent = tuple(np.flatnonzero(np.isnan(np.fmax.reduce(x, axis=0).astype(float))).tolist())
        typical = np.zeros(len(slots)) if self.typical is None else self.typical
        imputer = self.imputer or fit_imputer(x, typical, find_wild=domain.backbone is None)
        notes += wild_cell_notes(domain, schema, x, imputer, slots)
        target = Target(domain.name, imputer(x), absent=absent)
        return Rows(target, domain, imputer, tuple(notes), gap_counts(schema, x, slots))

    def _embedded(self, images: Images, workspace: Workspace) -> dict[str, Domain]:
        if not self.extractors:
            raise InputError(
                f"{images.origin}: these are images, but the model was made from tables."
            )
        done: dict[tuple[str, int], Domain] = {}
        seen = {}
        for name, extractor in self.extractors.items():
            key = (extractor.backbone, id(extractor.tuned))
            seen[name] = done[key] = done.get(key) or embedded(images, extractor, workspace)
        if self.schema.width not in (widths := {domain.x.shape[1] for domain in done.values()}):
            raise InputError(
                f"{images.origin}: the backbone gives {widths.pop()} features, but the sources "
                f"have {self.schema.width}. Pass the --backbone that made them."
            )
        return seen

    def _check_one_view(self, domain: Domain) -> None:
        backbones = {extractor.backbone for extractor in self.extractors.values()}
        if self.per_source or len(backbones) > 1 or any(e.tuned for e in self.extractors.values()):
            raise InputError(
                f"{domain.origin}: each source has its own view of the data. Give images, or a "
                f"path with {VIEW} in it."
            )
        if domain.backbone and backbones - {domain.backbone}:
            raise InputError(
                f"{domain.origin}: made by {domain.backbone}, the sources by {backbones.pop()}."
            )
