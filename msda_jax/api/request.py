"""One adaptation as it was asked for, and the steps that carry it out."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from ml_collections import ConfigDict

from msda_jax.core.paths import absolute
from msda_jax.core.problem import Discrepancy, Given
from msda_jax.data.domain import Domain
from msda_jax.data.keys import row_keys
from msda_jax.data.options import ReadOptions
from msda_jax.data.views import Data, Views, is_path
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.cautions import source_shares
from msda_jax.evaluate.subgroups import levels_of
from msda_jax.files.writing import SEGMENTS
from msda_jax.methods.protocol import Method
from msda_jax.model.decision import DecisionOptions, unknown_answer
from msda_jax.outputs.finishing import class_to_detect
from msda_jax.outputs.network_trial import against_network, network_may_gain
from msda_jax.outputs.result import Result, conclude
from msda_jax.outputs.run_files import RESULT_FILES, save_result, take_run, target_content
from msda_jax.outputs.run_sources import RunSources
from msda_jax.outputs.running import run_method
from msda_jax.prepare.absences import with_only
from msda_jax.prepare.front_ends import with_encoder_input
from msda_jax.prepare.intake import Taken, take_in_sources
from msda_jax.prepare.layout import check_entries
from msda_jax.prepare.setup import Setup, set_up, with_validation
from msda_jax.prepare.sources import Prepared, prepare
from msda_jax.storage.run_folder import RunFolder


@dataclasses.dataclass(frozen=True)
class Request:
    """All that `adapt` is given but the target."""

    sources: RunSources
    method: Method
    config: ConfigDict
    seed: int
    options: ReadOptions
    decision: DecisionOptions
    task: str | None = None
    classes: Sequence[str] | None = None
    subgroups: Sequence[str] = ()
    all_probabilities: bool = False
    validation: Data = None
    candidates: tuple[Method, ...] = ()
    encoder: Any = None
    discrepancy: Discrepancy | None = None

    def recipe(self, setup: Setup, given: Given | None) -> dict[str, Any]:
        """What `update` needs beyond results.json and the model. Code and rows are only named."""
        plain = ("task", "classes", "subgroups", "all_probabilities")
        in_memory = ("encoder", "discrepancy", *["validation"] * (not is_path(self.validation)))
        return {name: getattr(self, name) for name in plain} | {
            "target": target_content(setup.given),
            "decision": dataclasses.asdict(self.decision),
            "candidates": [method.name for method in self.candidates],
            "validation": absolute(str(self.validation)) if is_path(self.validation) else None,
            "in_memory": [name for name in in_memory if getattr(self, name) is not None],
            "labels": [] if given is None else _labels(setup, given),
        }


def _labels(setup: Setup, given: Given) -> list[tuple[int, int, Any]]:
    """Returns each labelled row's place, its key and its label."""
    labels = given.labels(setup.problem.classes)
    keys = row_keys(setup.rows.domain)[given.rows].tolist()
    return list(zip(given.rows.tolist(), keys, labels, strict=True))


def carry_out(
    request: Request,
    views: Views,
    workspace: Workspace,
    labels_for: Callable[[Setup, Any], Given | None],
    more_facts: Callable[[Result], dict[str, Any]] = lambda _: {},
    ready: tuple[Taken, Setup] | None = None,
) -> Result:
    """Adapts to the target in `views`, and writes the run if the workspace has a folder.

    Args:
        labels_for: Reads any target labels, given the keys of the rows that the folder held before.
        more_facts: Returns more entries for results.json.
        ready: The sources and the target, if they are set up already.
    """
    method = request.method
    decision = request.decision

    def setup_for(intake_config: ConfigDict) -> Setup:
        return _from_start(request, views, workspace, intake_config)[1]

    taken, setup = ready or _from_start(request, views, workspace)
    classes = setup.problem.classes
    # Slips are found before training.
    class_to_detect(classes, source_shares(setup.problem, classes), decision)
    unknown_answer(decision.unknown, classes)
    for name in request.subgroups:
        levels_of(setup.rows.domain, name)
    files = (*RESULT_FILES, *[SEGMENTS] * bool(request.options.window))
    given = labels_for(setup, take_run(workspace, [setup], files))

    (outcome,) = run_method(method, [setup], workspace)
    if not request.sources.taken and network_may_gain(setup, outcome):
        setup, outcome = against_network(method, setup, outcome, setup_for, workspace)
    tables = {name: e for name, e in request.sources.entries.items() if isinstance(e, Domain)}
    result = conclude(method.name, setup, outcome, given, decision, request.subgroups, tables)
    result.summary.update(more_facts(result))
    recipe = None
    if isinstance(workspace.store, RunFolder):
        # The network may have won.
        used = taken._replace(intake=setup.prepared.reading.schema.intake)
        recipe = request.recipe(setup, given) | {"sources": request.sources.record(used, workspace)}
    save_result(result, setup, workspace, request.all_probabilities, recipe)
    return result


def _from_start(
    request: Request, views: Views, workspace: Workspace, intake_config: ConfigDict | None = None
) -> tuple[Taken, Setup]:
    taken, prepared = prepared_for(request, list(views.values()), workspace, intake_config)
    return taken, setup_of(request, prepared, views, workspace)


def prepared_for(
    request: Request,
    targets: Sequence[Any],
    workspace: Workspace,
    intake_config: ConfigDict | None = None,
) -> tuple[Taken, Prepared]:
    options = request.options
    config = request.config
    if (taken := request.sources.taken) is None:
        signals = (intake_config or with_encoder_input(config, request.encoder)).signals
        check_entries(request.sources.entries, targets, options)
        taken = take_in_sources(request.sources.entries, options, targets, signals)
    prepared = prepare(
        taken.entries, targets, options, config, request.seed, workspace, request.task, taken=taken
    )
    return taken, with_only(prepared, request.classes)


def setup_of(request: Request, prepared: Prepared, views: Views, workspace: Workspace) -> Setup:
    bare = set_up(
        prepared,
        views,
        request.config,
        request.seed,
        workspace,
        candidates=request.candidates,
        encoder=request.encoder,
        discrepancy=request.discrepancy,
    )
    return with_validation(bare, request.validation, bare.problem.classes, workspace)
