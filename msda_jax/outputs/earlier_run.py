"""A finished run, as `update` finds it: its options, its sources, and its labels."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.config import flatten
from msda_jax.core.errors import InputError, readable
from msda_jax.core.labels import some
from msda_jax.core.paths import PathLike, check_exists, fetched
from msda_jax.core.settings import SETTINGS
from msda_jax.data.domain import Domain
from msda_jax.data.keys import row_keys
from msda_jax.data.views import Views
from msda_jax.files.writing import RESULTS
from msda_jax.methods.auto.fold import SMUDA
from msda_jax.outputs.run_files import target_content
from msda_jax.outputs.run_sources import RunSources, features_slot, source_content
from msda_jax.prepare.extractors import Entry
from msda_jax.prepare.kept_features import folders_digest, unpacked
from msda_jax.storage import run_folder
from msda_jax.storage.checkpoints import Checkpoints

_NEEDED_SHARE = 0.5


class EarlierRun:
    """It is only ever read. Its `recipe` is what `Request.recipe` gave."""

    def __init__(self, place: PathLike) -> None:
        self.place = place
        self.folder = Path(fetched(place))
        run_folder.check_finished(self.folder)
        with readable(self.folder):
            self.summary = json.loads((self.folder / RESULTS).read_bytes())
            path = self.folder / run_folder.RECIPE
            stored = json.loads(path.read_bytes()) if path.exists() else None
            self.recipe = stored or _recipe_from(self.summary)

    def settings(self, methods: Sequence[str]) -> dict[str, Any]:
        """Returns those of its settings that are still ours, or one of these methods'."""
        every = flatten(self.summary["config"])
        return {key: v for key, v in every if key in SETTINGS or key.partition(".")[0] in methods}

    def present_paths(self) -> list[str]:
        return list(filter(_exists, self.recipe["sources"]["paths"]))

    def kept_sources(self) -> RunSources | None:
        """Returns its sources as the features that it kept, if their files are as they were."""
        record = self.recipe["sources"]
        if not record["features"] or folders_digest(record["paths"]) != record["files"]:
            return None
        if (stored := Checkpoints(self.folder).load(features_slot(record))) is None:
            return None
        taken = unpacked(stored)
        return RunSources(taken.entries, record["paths"], taken, record)

    def sources(self, found: Mapping[str, Entry], more: Mapping[str, Entry]) -> dict[str, Entry]:
        """Returns its own among those `found` at its paths, and `more`.

        One of those takes the place of a source of its name that is missing or altered.
        """
        contents = {name: source_content(entry) for name, entry in more.items()}
        at_hand = {source_content(entry): entry for entry in found.values()}
        at_hand |= {contents[name]: entry for name, entry in more.items()}
        wanted = self.recipe["sources"]["contents"]
        sources = {name: at_hand[own] for name, own in wanted.items() if own in at_hand}
        if lost := [name for name in wanted if name not in sources and name not in more]:
            altered = [name for name in lost if name in found]
            faults = {"altered": altered, "missing": [name for name in lost if name not in altered]}
            listed = "; ".join(
                f"{fault}: {some(names)}" for fault, names in faults.items() if names
            )
            gone = [path for path in self.recipe["sources"]["paths"] if not _exists(path)]
            where = f" Nothing is at {some(gone)}." * bool(gone)
            raise InputError(
                f"{self.place}: of its sources, these are {listed}.{where} Restore them, or pass "
                "each as it should now be with --source."
            )
        for name, entry in more.items():
            if contents[name] in wanted.values():
                continue
            if name in sources:  # Sites often use one file name, each in its own folder.
                name = f"{Path(getattr(entry, 'origin', '')).resolve().parent.name}/{name}"
            if name in sources:
                raise InputError(f"Two sources are named {name!r}. Rename one.")
            sources[name] = entry
        return dict(sorted(sources.items()))

    def is_worth_networks(self, views: Views) -> bool:
        """They take most of the time, unless they are finished already for this very target."""
        candidates = self.summary.get("candidates", {})
        share = sum(facts["share"] for name, facts in candidates.items() if SMUDA in name)
        return share > _NEEDED_SHARE or self.recipe["target"] == target_content(
            next(iter(views.values()))
        )

    def labels_in(self, target: Domain) -> dict[int, Any]:
        """Returns its target labels for the rows that this target has too, by row number."""
        keys = row_keys(target)
        labels = {}
        for place, key, label in self.recipe["labels"]:
            same = np.flatnonzero(keys == np.uint64(key))
            # Among equal rows, only its place tells which was meant.
            if len(same) == 1 or place in same:
                labels[1 + (place if place in same else int(same[0]))] = label
        return labels


def _exists(spec: str) -> bool:
    try:
        check_exists(spec)
    except InputError:
        return False
    return True


def _recipe_from(summary: Mapping[str, Any]) -> dict[str, Any]:
    """For a run without its checkpoints, or one that kept no record of where its sources were."""
    point = summary.get("operating_point") or {}
    decision = {name: point.get(name) for name in ("recall", "cost", "prevalence")}
    decision |= {
        name: summary[name] for name in ("coverage", "positive", "unknown") if name in summary
    }
    return {
        "target": None,
        "sources": {"paths": [], "contents": dict.fromkeys(summary["weights"]), "features": None},
        "task": summary.get("task"),
        "classes": None,
        "subgroups": list(summary.get("subgroups", ())),
        "all_probabilities": False,
        "decision": decision,
        "candidates": [],
        "validation": None,
        "in_memory": [],
        "labels": [],
    }
