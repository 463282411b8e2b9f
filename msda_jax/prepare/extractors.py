"""Chooses how each source turns images into rows."""

from collections.abc import Mapping, Sequence

from ml_collections import ConfigDict

from msda_jax.core.columns import DEFAULT_BACKBONE, Extractor, full_name
from msda_jax.core.errors import InputError
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.options import ReadOptions
from msda_jax.engine.phases import Workspace
from msda_jax.sites.site import Bundle

Entry = Domain | Images | Bundle


def choose_extractors(
    entries: Mapping[str, Entry],
    targets: Sequence[Domain | Images],
    options: ReadOptions,
    config: ConfigDict,
    seed: int,
    workspace: Workspace,
) -> dict[str, Extractor]:
    """Returns how each source sees images, or nothing if the sources are not made of images."""
    pictured = {name: e for name, e in entries.items() if isinstance(e, Images)}
    bundled = any(isinstance(entry, Bundle) for entry in entries.values())
    if config.finetune.steps and not pictured and not bundled:
        raise InputError("finetune.steps needs sources made of images.")
    known = {name: made_by for name, entry in entries.items() if (made_by := _extractor_of(entry))}
    existing = [*known.values(), *filter(None, map(_extractor_of, targets))]
    pictures = pictured or any(isinstance(target, Images) for target in targets)
    if not (options.backbone or existing or pictures):
        return {}
    backbone = options.backbone or (existing[0].backbone if existing else DEFAULT_BACKBONE)
    # New images follow the features that exist, in their framing and in their plain batch norms.
    framed = all(extractor.framed for extractor in existing) or None
    features = any(isinstance(e, Domain) and not e.shape for e in (*entries.values(), *targets))
    plain = (
        config.finetune.steps
        or features
        or not all(extractor.follows for extractor in known.values())
    )
    follows = None if plain else config.backbone.follow or None
    shared = Extractor(full_name(backbone), framed=framed, follows=follows)
    if config.finetune.steps and pictured:
        from msda_jax.sites.finetune import fine_tuned

        tuned = fine_tuned(list(pictured.values()), shared, config.finetune, seed, workspace)
        known |= dict(zip(pictured, tuned, strict=True))
    return {name: known.get(name, shared) for name in entries}


def _extractor_of(entry: Entry) -> Extractor | None:
    return None if isinstance(entry, Images) else entry.extractor
