"""What a site runs on its own data: exporting a bundle, and embedding images."""

import dataclasses
from pathlib import Path
from typing import Any

from msda_jax.api.assembly import prepare
from msda_jax.api.inputs import PathLike, read_sources
from msda_jax.api.model import load_model
from msda_jax.api.private_export import export_privately
from msda_jax.api.setups import encoder_for
from msda_jax.api.workspaces import open_workspace
from msda_jax.core.columns import DEFAULT_BACKBONE, Extractor, Schema, full_name
from msda_jax.core.config import ConfigLike, load_config, whole_number
from msda_jax.core.errors import InputError
from msda_jax.core.events import Callback
from msda_jax.core.notices import warn
from msda_jax.core.paths import located
from msda_jax.core.problem import REGRESSION, Source
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.options import ReadOptions
from msda_jax.data.read import read
from msda_jax.data.views import is_path
from msda_jax.engine.features import embedded
from msda_jax.engine.phases import Workspace
from msda_jax.sites.distillation import hiding_members
from msda_jax.sites.guards import guard_small_classes
from msda_jax.sites.moments import fit_moments, released_by_class
from msda_jax.sites.private.ledger import Spent
from msda_jax.sites.site import Bundle
from msda_jax.sites.training import SiteRequest, train_sites
from msda_jax.storage.bundle import save_bundle
from msda_jax.storage.guard import Output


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
    settings, options = load_config(config), options or ReadOptions()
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
    found, *_ = read(str(images), options, Schema(0))
    if not isinstance(found, Images):
        raise InputError(f"{images}: holds numbers already, not images.")
    extractor = Extractor(full_name(options.backbone or DEFAULT_BACKBONE), framed=True)
    if like is not None:
        if (reading := load_model(like).reading).has_views or not reading.extractors:
            raise InputError(f"{like}: its model does not see images through one backbone.")
        extractor = next(iter(reading.extractors.values()))
    return embedded(found, extractor, Workspace(show_progress=progress))
