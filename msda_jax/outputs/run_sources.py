"""A run's sources, with what lets an update find them again."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.paths import absolute
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.keys import row_keys
from msda_jax.data.views import is_path
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.outputs.run_files import target_content
from msda_jax.prepare.extractors import Entry
from msda_jax.prepare.intake import Taken
from msda_jax.prepare.kept_features import are_features, folders_digest, packed
from msda_jax.sites.site import Bundle


@dataclasses.dataclass(frozen=True, eq=False)
class RunSources:
    """The `entries`, and the `paths` that they were read from.

    If they come from an earlier run's features, `taken` has those, and `kept` their record there.
    """

    entries: Mapping[str, Entry]
    paths: Sequence[str]
    taken: Taken | None = None
    kept: Mapping[str, Any] | None = None

    @functools.cached_property
    def _contents(self) -> dict[str, str]:
        """This reads every image, and several targets each ask for it."""
        return {name: source_content(entry) for name, entry in self.entries.items()}

    def _new_record(self, taken: Taken) -> dict[str, Any]:
        files = folders_digest(self.paths) if are_features(taken) else None
        return {
            "paths": self.paths,
            "contents": self._contents,
            "files": files,
            "features": files and fingerprint(self._contents, taken.intake),
        }

    def record(self, taken: Taken, workspace: Workspace) -> Mapping[str, Any]:
        """Returns their part of a recipe, and keeps their features if an update can use those."""
        record = self.kept or self._new_record(taken)
        if record["features"]:
            workspace.once(features_slot(record), lambda: packed(taken))
        return record


def features_slot(record: Mapping[str, Any]) -> Slot:
    return Slot(None, "features", record["features"])


def paths_in(sources: Any) -> list[str]:
    specs = sources if isinstance(sources, list | tuple) else [sources]
    return [absolute(str(spec)) for spec in specs if is_path(spec)]


def source_content(source: Entry) -> str:
    """Hashes a source's rows and labels, in whatever file they stand."""
    if isinstance(source, Bundle):
        return source.site.digest
    labels = (
        None
        if (y := source.y if isinstance(source, Domain) else source.labels) is None
        else list(y)
    )
    if isinstance(source, Images):
        return fingerprint(target_content(source), labels)
    if source.signals:
        return fingerprint(*source.signals.stretches, labels)
    if source.sparse:  # Which of its columns are kept depends on the other sources.
        return fingerprint(labels)
    cells = source.x if source.shape else row_keys(source)
    return fingerprint(cells, [texts.tolist() for texts in source.texts.values()], labels)
