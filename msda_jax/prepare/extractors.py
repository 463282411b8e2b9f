"""Chooses how each source turns images into rows."""

from collections.abc import Mapping, Sequence
from typing import Any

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
    if (
        config.finetune.steps
        and not pictured
        and not any(isinstance(e, Bundle) for e in entries.values())
    ):
        raise InputError("finetune.steps needs sources made of images.")
    known = {n: e.extractor for n, e in entries.items() if isinstance(e, Bundle) and e.extractor}
    known |= {
        n: Extractor(e.backbone, framed=e.framed)
        for n, e in entries.items()
        if isinstance(e, Domain) and e.backbone
    }
    hints = [options.backbone, *(extractor.backbone for extractor in known.values())]
    hints += [target.backbone for target in targets if isinstance(target, Domain)]
    if not (any(hints) or pictured or any(isinstance(target, Images) for target in targets)):
        return {}
    made: list[Any] = [
        *known.values(),
        *(t for t in targets if isinstance(t, Domain) and t.backbone),
    ]
    framed = all(own.framed for own in made) or None  # New images follow features that exist.
    frozen = config.finetune.steps or any(
        isinstance(e, Domain) for e in (*entries.values(), *targets) if not getattr(e, "shape", ())
    )
    follows = (
        None
        if frozen or not all(own.follows for own in known.values())
        else config.backbone.follow or None
    )
    shared = Extractor(
        full_name(next(filter(None, hints), DEFAULT_BACKBONE)), framed=framed, follows=follows
    )
    if config.finetune.steps and pictured:
        from msda_jax.sites.finetune import fine_tuned

        tuned = fine_tuned(list(pictured.values()), shared, config.finetune, seed, workspace)
        known |= dict(zip(pictured, tuned, strict=True))
    return {name: known.get(name, shared) for name in entries}
