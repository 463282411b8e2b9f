"""Reads what the user names: paths, bundles and data in memory."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.labels import label_name
from msda_jax.core.paths import fetched, is_remote, located
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.options import ReadOptions
from msda_jax.data.read import named, read
from msda_jax.data.signals.recordings import as_windows
from msda_jax.data.sparse import dense_sources
from msda_jax.data.tables.domains import read_frame
from msda_jax.data.tables.frames import frame_of, is_frame
from msda_jax.data.views import Data, is_path
from msda_jax.prepare.extractors import Entry
from msda_jax.sites.private.statistics import PrivateSite
from msda_jax.sites.site import Bundle
from msda_jax.storage.bundle import load_bundle

Sources = Any  # Paths, Domains or frames; or a dict from each name to (x, y) or a frame.


def read_sources(sources: Sources, options: ReadOptions, encoder: Any = None) -> dict[str, Entry]:
    """Reads every source, under a name of its own."""
    if isinstance(sources, Mapping):
        sources = [
            d for name, data in sources.items() for d in _in_memory(str(name), data, options)
        ]
    specs = (
        [sources]
        if is_path(sources) or is_frame(sources) or isinstance(sources, Domain)
        else sources
    )
    listed: list[tuple[str, Path | None, Entry]] = []
    for number, spec in enumerate(specs, start=1):
        if isinstance(spec, Domain):
            listed.append((spec.name, None, spec))
        elif is_frame(spec):
            listed += [(d.name, None, d) for d in _in_memory(f"source{number}", spec, options)]
        elif not is_path(spec):
            raise InputError(
                f"A source is a path, a frame or a Domain, not a {type(spec).__name__}."
            )
        elif (path := Path(str(spec))).suffix.lower() == ".msda":
            listed.append(
                (path.stem, path, with_encoder(load_bundle(Path(fetched(spec))), encoder, path))
            )
        else:
            listed += [(entry.name, path, entry) for entry in read(str(spec), options)]
    if not listed:
        raise InputError("At least one source is needed.")
    uses = Counter(name for name, _, _ in listed)
    entries = {}
    for name, place, entry in listed:
        # Sites often use one file name, each in its own folder.
        name = f"{place.resolve().parent.name}/{name}" if uses[name] > 1 and place else name
        if name in entries:
            raise InputError(f"{place or name}: two sources are named {name!r}. Rename one.")
        entries[name] = as_windows(entry, options)
    return dense_sources(dict(sorted(entries.items())))


def _in_memory(name: str, data: Any, options: ReadOptions) -> list[Domain]:
    if is_frame(data):
        return read_frame(name, name, frame_of(name, data), options, None)
    if not isinstance(data, tuple | list) or len(data) not in (2, 3):
        raise InputError(f"{name}: give a pair (x, y), or a frame with a label column.")
    return [Domain(name, *data)]


def with_columns(options: ReadOptions | None, domain: str | None, label: str | None) -> ReadOptions:
    return ReadOptions(label_column=label, domain_column=domain).over(options or ReadOptions())


def take_target(entries: dict[str, Entry], target: Data, options: ReadOptions) -> Data:
    """Moves the target out of the sources if a domain column put it among them."""
    if not options.domain_column or not (is_path(target) or np.isscalar(target)):
        return target
    spec = str(target) if is_path(target) else label_name(target)
    spec = located(spec) if is_remote(spec) else spec
    file, _, name = spec.rpartition(":")
    tables = [e for e in entries.values() if isinstance(e, Domain) and Path(e.origin).exists()]
    in_memory = [
        e for e in entries.values() if isinstance(e, Domain) and e.split and e not in tables
    ]
    if spec.casefold() in {domain.name.casefold() for domain in in_memory}:
        chosen: Domain | Images = named([*in_memory], spec, "target")
    elif Path(spec).exists():
        in_file = [d for d in tables if Path(d.origin).samefile(spec)]
        if not in_file:
            return target
        if len(unlabelled := [d for d in in_file if d.y is None]) != 1:
            listed = ", ".join(d.name for d in in_file)
            raise InputError(f"{spec}: say which domain is the target, as --target NAME: {listed}.")
        chosen = unlabelled[0]
    elif not file:
        chosen = named([*tables, *in_memory], name, "--target")
    elif in_file := [d for d in tables if Path(file).exists() and Path(d.origin).samefile(file)]:
        if name.casefold() not in {d.name.casefold() for d in in_file}:
            return target
        chosen = named(list(in_file), name, file)
    else:
        return target
    del entries[next(key for key, entry in entries.items() if entry is chosen)]
    if not entries:
        raise InputError(f"{spec}: no domain is left as a source.")
    return chosen


def with_encoder(bundle: Bundle, module: Any, origin: Path) -> Bundle:
    if isinstance(bundle.site, PrivateSite):
        return bundle
    site = dataclasses.replace(bundle.site, member=bundle.site.member.bound(module, origin))
    return dataclasses.replace(bundle, site=site)
