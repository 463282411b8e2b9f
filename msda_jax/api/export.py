"""What a site runs on its own data: exporting a bundle, and embedding images."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msda_jax.api.load import load_model
from msda_jax.core.columns import DEFAULT_BACKBONE, Extractor, Schema, full_name, level_key
from msda_jax.core.config import ConfigLike, load_config, whole_number
from msda_jax.core.errors import InputError
from msda_jax.core.events import Callback
from msda_jax.core.notices import warn
from msda_jax.core.paths import PathLike, located
from msda_jax.core.problem import REGRESSION, Source
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.options import ReadOptions
from msda_jax.data.read import read
from msda_jax.data.views import Data, is_path, read_views
from msda_jax.engine.phases import Workspace
from msda_jax.files.guard import Output
from msda_jax.files.writing import write_json
from msda_jax.outputs.private_bundle import export_privately
from msda_jax.prepare.front_ends import with_encoder_input
from msda_jax.prepare.inputs import read_sources
from msda_jax.prepare.pictures import embedded
from msda_jax.prepare.public_schema import NOTE, checked_classes
from msda_jax.prepare.setup import encoder_for
from msda_jax.prepare.sources import prepare
from msda_jax.sites.distillation import hiding_members
from msda_jax.sites.guards import guard_small_classes
from msda_jax.sites.moments import fit_moments, released_by_class
from msda_jax.sites.private.ledger import Spent
from msda_jax.sites.site import Bundle
from msda_jax.sites.training import SiteRequest, train_sites
from msda_jax.storage.bundle import save_bundle
from msda_jax.storage.workspaces import open_workspace


def export(
    source: PathLike | Domain,
    out: PathLike,
    *,
    config: ConfigLike = None,
    seed: int = 0,
    small: str = "refuse",
    options: ReadOptions | None = None,
    progress: bool = False,
    encoder: Any = None,
    callback: Callback | None = None,
    task: str | None = None,
    moments: bool = False,
    overwrite: bool = False,
    epsilon: float | None = None,
    delta: float = 1e-5,
    schema: PathLike | None = None,
) -> Spent | None:
    """Trains on one source and writes a bundle, which `adapt` accepts in the source's place.

    The arguments that are not listed are those of `adapt`.

    Args:
        small: What to do with a class of fewer than `gmm.min_rows` rows, whose Gaussian would
            reveal them: "refuse", "drop" or "keep".
        moments: Whether to add each class's Gaussian in the input space. `auto` can then rehearse,
            and the reader learns what a typical row of each class looks like.
        epsilon: Makes the bundle (epsilon, `delta`)-differentially private. It then holds only
            noisy class sums, and all that this source has spent is returned.
        schema: The file that `msda_jax.schema` wrote, which a private export needs.
    """
    settings = with_encoder_input(load_config(config), encoder)
    options = options or ReadOptions()
    seed = whole_number("seed", seed)
    if Path(out).suffix.lower() != ".msda":
        raise InputError(f"{out}: a bundle is a file whose name ends in .msda.")
    job = ("export", located(source) if is_path(source) else getattr(source, "name", None))
    output = Output(out, job, [source, schema], overwrite)
    if epsilon is not None:
        if moments or encoder is not None or task == REGRESSION:
            raise InputError("A private export is for classes, and takes no moments or encoder.")
        workspace = Workspace(show_progress=progress)
        return export_privately(source, output, epsilon, delta, schema, options, workspace)
    if schema is not None:
        raise InputError("A schema is for a private export. Pass --epsilon too.")
    if small not in ("refuse", "drop", "keep"):
        raise InputError(f"small must be refuse, drop or keep, not {small!r}.")
    entries = read_sources([source], options)
    if len(entries) > 1:
        raise InputError(
            f"{source}: holds several domains. Choose one, as {source}:{min(entries)}."
        )
    with open_workspace(None, settings, progress, callback) as workspace:
        prepared = prepare(entries, [], options, settings, seed, workspace, task, leaving=True)
        (rows,) = prepared.sources
        if not isinstance(rows, Source):
            raise InputError(f"{source}: is a bundle already.")
        warn(prepared.notices)
        origin = source.origin if isinstance(source, Domain) else str(source)
        rows = guard_small_classes(rows, origin, small).released()
        # All in one file must rest on the same rows, or their difference would show one.
        rows = released_by_class(rows) if moments else rows
        encoder = encoder_for(encoder, prepared.reading.schema)
        request = hiding_members(SiteRequest(rows, settings, seed, encoder), workspace)
        (site,) = train_sites([request], workspace)
    if moments:
        site = dataclasses.replace(site, moments=fit_moments(rows))
    with output.opened() as path:
        extractor = prepared.reading.extractors.get(site.name)
        save_bundle(Bundle(site, prepared.reading.schema, extractor), path)
    return None


def embed_images(
    images: PathLike,
    options: ReadOptions | None = None,
    *,
    progress: bool = False,
    like: PathLike | None = None,
) -> Domain:
    """Returns the features of a folder, list file or TFDS set of images, by `options.backbone`.

    With `like`, they are those that this run's model sees.
    """
    options = options or ReadOptions()
    pictures, *_ = read(str(images), options, Schema(0))
    if not isinstance(pictures, Images):
        raise InputError(f"{images}: holds numbers already, not images.")
    extractor = Extractor(full_name(options.backbone or DEFAULT_BACKBONE), framed=True)
    if like is not None:
        if (reading := load_model(like).reading).has_views or not reading.extractors:
            raise InputError(f"{like}: its model does not see images through one backbone.")
        extractor = next(iter(reading.extractors.values()))
    return embedded(pictures, extractor, Workspace(show_progress=progress))


def schema(
    data: Data,
    classes: Sequence[Any],
    out: PathLike,
    *,
    options: ReadOptions | None = None,
    overwrite: bool = False,
) -> None:
    """Writes the columns, categories and classes that all sites agree on, as JSON.

    Args:
        data: Rows whose names may be made public: typically the target. No label is read.
        classes: Every class. A site's rows of any other are left out.
    """
    options = options or ReadOptions()
    names = checked_classes(classes)
    output = Output(out, ("schema", located(getattr(data, "origin", data))), [data], overwrite)
    (rows, *_) = read_views(data, [], options, Schema(0)).values()
    turns = [
        names[i % len(names)]
        for i in range(len(rows.paths if isinstance(rows, Images) else rows.x))
    ]
    rows = (
        dataclasses.replace(rows, labels=turns)
        if isinstance(rows, Images)
        else dataclasses.replace(rows, y=turns)
    )
    reading = prepare(
        {rows.name: rows},
        [],
        options,
        load_config({"backbone.follow": 0}),
        0,
        Workspace(),
        "classification",
    ).reading
    columns_read = reading.schema
    extractor = reading.extractors.get(rows.name)
    if columns_read.intake and not columns_read.intake.texts:
        raise InputError(
            "A private export takes tables, text, or photos through a frozen backbone."
        )
    columns = [
        # Whether NA is a gap depends on a file's other rows, so it may name no category.
        {
            "name": name,
            "kind": column.kind,
            "categories": [v for v in column.levels if level_key(v) != "na"],
            "ticked": bool(column.ticked),
        }
        for name, column in zip(columns_read.names, columns_read.kinds, strict=True)
    ]
    contents = {
        "format": "msda-schema",
        "version": 1,
        "note": NOTE,
        "classes": names,
        "named": bool(columns_read.features),
    }
    contents["backbone"] = extractor and {
        "backbone": extractor.backbone,
        "framed": extractor.framed,
    }
    contents["text"] = columns_read.intake and {
        "columns": columns_read.intake.texts,
        "model": columns_read.intake.text_model,
        "digest": columns_read.intake.text_digest,
    }
    with output.opened() as path:
        write_json(path, contents | {"columns": columns})
