"""Runs one adaptation from start to finish."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msda_jax.api.many_targets import adapt_each, several
from msda_jax.api.request import Request, carry_out
from msda_jax.core.config import ConfigLike, whole_number
from msda_jax.core.errors import InputError
from msda_jax.core.events import Callback
from msda_jax.core.paths import PathLike
from msda_jax.core.problem import Discrepancy, Given
from msda_jax.data.label_sheets import read_labels
from msda_jax.data.options import ReadOptions
from msda_jax.data.views import Data, read_views
from msda_jax.methods import DEFAULT_METHOD
from msda_jax.methods.protocol import Method
from msda_jax.methods.registry import config_for, get_method
from msda_jax.model.decision import DEFAULT_COVERAGE, DecisionOptions
from msda_jax.outputs.run_sources import RunSources, paths_in
from msda_jax.prepare.absences import class_names
from msda_jax.prepare.inputs import Sources, read_sources, take_target
from msda_jax.prepare.layout import expected_schema
from msda_jax.prepare.setup import Setup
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
    unknown: Any = None,
    classes: Sequence[Any] | None = None,
) -> Any:
    """Adapts labelled sources to a target, and returns a `Result`; for several, `Results`.

    Args:
        sources: Paths of data or bundles, `Domain`s, or pandas, Polars or Arrow tables; or a dict
            from name to (x, y).
        target: A path, a `Domain`, an array or a DataFrame. Its labels are used only for scoring.
            Several come as a dict by name, or as a list of any of those but arrays.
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
        unknown: The answer for rows of no known class. By default they get the likeliest class.
        classes: Those that the target can hold, if the sources have more.
    """
    run = get_method(method)
    others = tuple(map(get_method, candidates))
    config = config_for([run, *others], config)
    seed = whole_number("seed", seed)
    decision = DecisionOptions(coverage, positive, recall, cost, prevalence, unknown)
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
    targets = several(target)
    if targets is not None and (validation is not None or target_labels is not None):
        raise InputError("Labelled rows belong to one target. Pass them to msda update on its run.")
    if out is not None and targets is None:
        run_folder.check_usable(Path(out))
    entries = read_sources(sources, options, encoder)
    if targets is None:
        claim = claim_of(out, overwrite, sources, target, validation, target_labels)
        target = take_target(entries, target, options)
    else:
        claim = claim_of(out, overwrite, sources, *targets.values())
        targets = {name: take_target(entries, data, options) for name, data in targets.items()}
    request = Request(
        RunSources(entries, paths_in(sources)),
        run,
        config,
        seed,
        options,
        decision,
        task,
        None if classes is None else class_names(classes),
        subgroups,
        all_probabilities,
        validation,
        others,
        **users_parts,
    )
    if targets is not None:
        return adapt_each(request, targets, claim, progress, callback)
    views = read_views(target, list(entries), options, expected_schema(entries))

    def labels_for(setup: Setup, keys_before: Any) -> Given | None:
        if target_labels is None:
            return None
        known = setup.problem.classes
        return read_labels(target_labels, setup.rows.domain, known, options, keys_before)

    with open_workspace(claim, config, progress, callback) as workspace:
        return carry_out(request, views, workspace, labels_for)
