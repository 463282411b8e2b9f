"""Adapts a finished run to a new batch."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msda_jax.api.load import load_model
from msda_jax.api.request import Request, carry_out
from msda_jax.core.columns import Schema
from msda_jax.core.errors import InputError
from msda_jax.core.events import Callback
from msda_jax.core.paths import PathLike, located
from msda_jax.core.problem import Discrepancy, Given
from msda_jax.data.label_sheets import read_labels
from msda_jax.data.options import ReadOptions
from msda_jax.data.views import Data, read_views
from msda_jax.methods.protocol import Method
from msda_jax.methods.registry import config_for, get_method
from msda_jax.model.decision import DecisionOptions
from msda_jax.outputs.earlier_run import EarlierRun
from msda_jax.outputs.history import update_facts
from msda_jax.outputs.result import Result
from msda_jax.outputs.run_sources import RunSources, paths_in
from msda_jax.prepare.inputs import Sources, read_sources, take_target
from msda_jax.prepare.layout import expected_schema
from msda_jax.prepare.setup import Setup
from msda_jax.storage import run_folder
from msda_jax.storage.checkpoints import Checkpoints
from msda_jax.storage.workspaces import claim_of, open_workspace


def update(
    run: PathLike,
    data: Data,
    out: PathLike,
    *,
    source: Sources = (),
    target_labels: PathLike | Mapping[int, Any] | None = None,
    overwrite: bool = False,
    progress: bool = False,
    callback: Callback | None = None,
    validation: Data = None,
    encoder: Any = None,
    discrepancy: Discrepancy | None = None,
    methods: Sequence[Method] = (),
) -> Result:
    """Adapts a run to `data`, with its options and every phase that still holds.

    The run itself never changes. `summary["update"]` says what did.

    Args:
        run: The folder that `adapt` or `update` wrote.
        data: The new batch, or the same target again; as `adapt`'s `target`.
        out: The new run's folder.
        source: More sources. One of the run's that has moved, has been altered or was in memory
            is given here too.
        target_labels: Labels for rows of `data`. The run's own are kept for the rows that recur.
        overwrite: As for `adapt`; so are `progress` and `callback`.
        validation: Needed again if it was in memory; so are `encoder` and `discrepancy`.
        methods: Any of your own that the run used, and that are not installed.
    """
    earlier = EarlierRun(run)
    recipe = earlier.recipe
    _check_apart(run, out)
    users_parts = {"validation": validation, "encoder": encoder, "discrepancy": discrepancy}
    if lacking := [name for name in recipe["in_memory"] if users_parts[name] is None]:
        raise InputError(f"{run}: was made with your own {lacking[0]}. Pass it to msda_jax.update.")
    if validation is None:
        users_parts["validation"] = recipe["validation"]
    model = load_model(earlier.folder, encoder=encoder)
    options = model.reading.options
    # The default backbone may have changed since.
    if len(backbones := {own.backbone for own in model.reading.extractors.values()}) == 1:
        options = dataclasses.replace(options, backbone=backbones.pop())
    named = [earlier.summary["method"], *recipe["candidates"]]
    method, *candidates = (get_method({m.name: m for m in methods}.get(n, n)) for n in named)
    method.check_uses(**users_parts)
    config = config_for([method, *candidates], None, earlier.settings(named))

    sources, target = _sources_and_target(earlier, source, data, options, encoder)
    claim = claim_of(out, overwrite, list(sources.paths), data, validation, target_labels)
    expected = Schema(0) if sources.taken else expected_schema(sources.entries)
    views = read_views(target, list(sources.entries), options, expected)
    request = Request(
        sources,
        method,
        config,
        earlier.summary["seed"],
        options,
        DecisionOptions(**recipe["decision"]),
        **{name: recipe[name] for name in ("task", "classes", "subgroups", "all_probabilities")},
        candidates=tuple(candidates),
        **users_parts,
    )
    with warnings.catch_warnings(action="ignore"):  # Of the drift that is about to be cured.
        before = model.predict(views.get(None, target))

    def labels_for(setup: Setup, _: Any) -> Given | None:
        return _all_labels(earlier, target_labels, setup, options)

    def more_facts(result: Result) -> dict[str, Any]:
        return {"update": update_facts(earlier.summary, result.summary, before, result.predictions)}

    with open_workspace(claim, config, progress, callback) as workspace:
        assert isinstance(workspace.store, Checkpoints)
        workspace.store.earlier = Checkpoints(earlier.folder)
        workspace.hurried = not earlier.is_worth_networks(views)
        return carry_out(request, views, workspace, labels_for, more_facts)


def _sources_and_target(
    earlier: EarlierRun, source: Sources, data: Data, options: ReadOptions, encoder: Any
) -> tuple[RunSources, Data]:
    """A domain column may have put the batch in the sources' own file."""
    none_more = source is None or (isinstance(source, Sequence | Mapping) and not source)
    if none_more and not options.domain_column and (kept := earlier.kept_sources()):
        return kept, data
    paths = earlier.present_paths()
    found = read_sources(paths, options, encoder) if paths else {}
    more = {} if none_more else read_sources(source, options, encoder)
    target = take_target(more or found, data, options)
    paths = list(dict.fromkeys([*paths, *paths_in(source)]))
    return RunSources(earlier.sources(found, more), paths), target


def _check_apart(run: PathLike, out: PathLike) -> None:
    if Path(located(out)).is_relative_to(located(run)):
        raise InputError(f"{out}: an update never changes the old run. Choose a folder outside it.")
    run_folder.check_usable(Path(out))


def _all_labels(
    earlier: EarlierRun, sheet: Any, setup: Setup, options: ReadOptions
) -> Given | None:
    """Where a row has both, the new label holds."""
    domain = setup.rows.domain
    classes = setup.problem.classes
    labels = earlier.labels_in(domain)
    if sheet is not None:
        given = read_labels(sheet, domain, classes, options, run_folder.target_keys(earlier.folder))
        labels |= zip((given.rows + 1).tolist(), given.labels(classes), strict=True)
    # They are numbers by now, or names, whatever the files' decimal mark.
    return read_labels(labels, domain, classes, ReadOptions(decimal="point")) if labels else None
