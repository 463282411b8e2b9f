"""Runs one adaptation from start to finish."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from msda_jax.core.config import ConfigLike, whole_number
from msda_jax.core.events import Callback
from msda_jax.core.paths import PathLike
from msda_jax.core.problem import Discrepancy
from msda_jax.data.domain import Domain
from msda_jax.data.label_sheets import read_labels
from msda_jax.data.options import ReadOptions
from msda_jax.data.views import Data, read_views
from msda_jax.evaluate.cautions import source_shares
from msda_jax.evaluate.subgroups import levels_of
from msda_jax.files.writing import SEGMENTS
from msda_jax.methods import DEFAULT_METHOD
from msda_jax.methods.protocol import Method
from msda_jax.methods.registry import config_for, get_method
from msda_jax.model.decision import DEFAULT_COVERAGE, DecisionOptions
from msda_jax.outputs.finishing import class_to_detect
from msda_jax.outputs.network_trial import against_network, network_may_gain
from msda_jax.outputs.result import Result, conclude
from msda_jax.outputs.run_files import RESULT_FILES, save_result, take_run
from msda_jax.outputs.running import run_method
from msda_jax.prepare.front_ends import with_encoder_input
from msda_jax.prepare.inputs import Sources, read_sources, take_target
from msda_jax.prepare.layout import expected_schema
from msda_jax.prepare.setup import Setup, set_up, with_validation
from msda_jax.prepare.sources import prepare
from msda_jax.storage import run_folder
from msda_jax.storage.workspaces import claim_of, open_workspace


def adapt(
    sources: Sources,
    target: Data,
    *,
    method: str | Method = DEFAULT_METHOD,
    config: ConfigLike = None,
    seed: int = 0,
    out: PathLike | None = None,
    validation: Data = None,
    options: ReadOptions | None = None,
    progress: bool = False,
    encoder: Any = None,
    discrepancy: Discrepancy | None = None,
    callback: Callback | None = None,
    task: str | None = None,
    domain_column: str | None = None,
    label_column: str | None = None,
    target_labels: PathLike | Mapping[int, Any] | None = None,
    coverage: float = DEFAULT_COVERAGE,
    all_probabilities: bool = False,
    candidates: Sequence[str | Method] = (),
    overwrite: bool = False,
    positive: Any = None,
    recall: float | None = None,
    cost: float | None = None,
    prevalence: float | None = None,
    group_column: str | None = None,
    weight_column: str | None = None,
    subgroup: str | Sequence[str] = (),
    encoding: str | None = None,
    input: str | None = None,
    text_column: str | Sequence[str] = (),
    window: float | None = None,
    step: float | None = None,
    time_column: str | None = None,
    rate: float | None = None,
    channels: str | None = None,
) -> Result:
    """Adapts labelled sources to a target.

    Args:
        sources: Paths of data or bundles, `Domain`s, or pandas, Polars or Arrow tables; or a dict
            from name to (x, y).
        target: A path, a `Domain`, an array or a DataFrame. Its labels are used only for scoring.
        method: One of auto, smuda, cmda-ot, decision and source-only; or a `Method`.
        config: A preset's name, a file, a dict, or what `load_config` returned.
        seed: Decides all that is random.
        out: A folder for checkpoints and results. A second call resumes from it.
        validation: Labelled target rows, to replace CMDA-OT's pseudo-labels.
        options: How to read files.
        progress: Whether to show progress bars on stderr.
        encoder: A linen module, `__call__(x, *, train) -> [n, k]`, in place of `network.widths`.
        discrepancy: A loss `(key, x, y) -> scalar`, in place of `adapt.discrepancy`.
        callback: Is called with an `Event` for each training step.
        task: "classification" or "regression". By default, over 20 different labels with fractions
            mean regression.
        domain_column: A column that splits one table into domains; `target` may then name one.
        label_column: The column of labels; by default `label`.
        target_labels: A filled sheet from `msda suggest`, or a dict from row number, counted from
            1, to label. Those rows train and calibrate the model, and are left out of its scores.
        coverage: How often a row's set of classes, or its interval, should hold the truth.
        all_probabilities: Whether predictions.csv has probabilities even above 50 classes.
        candidates: Methods for `auto` to weigh beside its own candidates.
        overwrite: Whether to replace a run in `out` for other rows or labels, or changed files.
        positive: The class to detect; by default the rarer of two. `prevalence` needs it
            named, unless that class is under 40% of the sources and of the target.
        recall: Flag enough rows to find this share of that class.
        cost: Or flag a row as if a miss cost this many false alarms.
        prevalence: That class's known share of the target, to which its probabilities are moved.
        group_column: As in `ReadOptions`; so are `weight_column`, `encoding` and `input`.
        subgroup: Columns for each of whose levels the scores are given apart.
        text_column: Columns of free text to use.
        window: The seconds in each window, into which recordings are then cut. It is as in
            `ReadOptions`; so are `step`, `time_column`, `rate` and `channels`.
    """
    run = get_method(method)
    others = tuple(map(get_method, candidates))
    config = config_for([run, *others], config)
    seed = whole_number("seed", seed)
    decision = DecisionOptions(coverage, positive, recall, cost, prevalence)
    subgroups = (subgroup,) if isinstance(subgroup, str) else tuple(subgroup)
    named: dict[str, Any] = {
        "domain_column": domain_column,
        "label_column": label_column,
        "group_column": group_column,
        "weight_column": weight_column,
        "text_columns": text_column,
        "window": window,
        "step": step,
        "time_column": time_column,
        "rate": rate,
        "channels": channels,
    }
    options = ReadOptions(encoding=encoding, input=input, **named).over(options or ReadOptions())
    users_parts = {"encoder": encoder, "discrepancy": discrepancy}
    run.check_uses(validation=validation, candidates=others or None, **users_parts)
    if out is not None:
        run_folder.check_usable(Path(out))
    entries = read_sources(sources, options, encoder)
    claim = claim_of(out, overwrite, sources, target, validation, target_labels)
    target = take_target(entries, target, options)
    views = read_views(target, list(entries), options, expected_schema(entries))
    with open_workspace(claim, config, progress, callback) as workspace:

        def setup_for(intake_config: ConfigDict) -> Setup:
            targets = list(views.values())
            prepared = prepare(entries, targets, options, intake_config, seed, workspace, task)
            bare = set_up(
                prepared, views, config, seed, workspace, candidates=others, **users_parts
            )
            return with_validation(bare, validation, bare.problem.classes, workspace)

        setup = setup_for(with_encoder_input(config, encoder))
        classes = setup.problem.classes
        domain = setup.rows.domain
        given = None
        shares = source_shares(setup.problem, classes)
        class_to_detect(classes, shares, decision)  # A slip is found before training.
        for name in subgroups:
            levels_of(domain, name)
        keys_before = take_run(
            workspace, [setup], (*RESULT_FILES, *[SEGMENTS] * bool(options.window))
        )
        if target_labels is not None:
            given = read_labels(target_labels, domain, classes, options, keys_before)
        (outcome,) = run_method(run, [setup], workspace)
        if network_may_gain(setup, outcome):
            setup, outcome = against_network(run, setup, outcome, setup_for, workspace)
        tables = {name: e for name, e in entries.items() if isinstance(e, Domain)}
        result = conclude(run.name, setup, outcome, given, decision, subgroups, tables)
        save_result(result, setup.problem.target, workspace, all_probabilities)
    return result
