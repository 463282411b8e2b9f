"""The one way from prepared sources and a target's rows to a `Problem`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from msda_jax.core.arrays import sample_rows
from msda_jax.core.columns import Forms, Schema
from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING, class_indices
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.pooling import released_together, without_small_classes
from msda_jax.core.problem import Discrepancy, Given, Problem, Source, Target
from msda_jax.core.release import Release
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.keys import row_keys
from msda_jax.data.rasters import own_shape, span_of
from msda_jax.data.signals.windows import overlapping
from msda_jax.data.views import Data, Views, read_views
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.outcome import Outcome
from msda_jax.evaluate.overlap import copied_rows
from msda_jax.evaluate.reliance import unreliable_columns
from msda_jax.evaluate.scores import run_scores
from msda_jax.evaluate.unknown.fitting import Unknown
from msda_jax.model.parts import Outputs
from msda_jax.model.predictions import Predictions
from msda_jax.model.reading import Encoded, Reading
from msda_jax.prepare.channel_order import order_notices
from msda_jax.prepare.rows import encode_views, following_target
from msda_jax.prepare.signals import as_for_signals
from msda_jax.prepare.sources import Prepared
from msda_jax.prepare.tasks import as_source, labelled_rows
from msda_jax.prepare.unknown_rows import find_unknown
from msda_jax.sites.moments import drawn_source
from msda_jax.sites.private.reading import stand_ins
from msda_jax.sites.private.statistics import PrivateSite
from msda_jax.sites.site import Site


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """A `problem`, beside what no method sees: the target as `given` and as `rows`.

    `seen` marks target rows that a source has too, and that therefore cannot score the model.
    """

    problem: Problem
    rows: Encoded
    reading: Reading
    prepared: Prepared
    given: Domain | Images
    notices: Sequence[Notice] = ()
    seen: np.ndarray | None = None
    unknown: Unknown | None = None

    @property
    def known_problem(self) -> Problem:
        """What a method is given: rows of no known class must not pull the adaptation."""
        target = self.unknown.known_target if self.unknown else self.problem.target
        return dataclasses.replace(self.problem, target=target)

    @property
    def withheld(self) -> str | None:
        """A known reason not to believe the rehearsal."""
        if self.seen is not None:
            return "the model has trained on these rows."
        if any(notice.cause is Cause.CHANNEL_ORDER for notice in self.notices):
            return "the target's channels seem to be in another order than the sources'."
        return None

    def under(self, config: ConfigDict, seed: int, own_loss: Discrepancy | None = None) -> "Setup":
        problem = dataclasses.replace(self.problem, config=config, seed=seed, discrepancy=own_loss)
        return dataclasses.replace(self, problem=problem)

    def unseen_labels(self, given: Given | None = None) -> np.ndarray | None:
        """Leaves out the rows that the model has trained on, and the rest of their groups."""
        if self.rows.domain.y is None:
            return None
        labels = self.rows.domain.y.copy()
        units = self.rows.target.units
        for trained_on in (given and given.rows, self.seen):
            if trained_on is not None:
                labels[np.isin(units, units[trained_on])] = MISSING
        if given and (times := self.rows.target.times) is not None:
            labels[overlapping(times, given.rows)] = MISSING
        return labels

    def scores(
        self,
        outcome: Outcome,
        predictions: Predictions,
        given: Given | None = None,
        known: Outputs | None = None,
    ) -> dict[str, Any] | None:
        """Scores a run on the labels that came with its target."""
        labels = self.unseen_labels(given)
        metric = self.problem.config.auto.metric
        corrected = given is not None
        return run_scores(outcome, predictions, self.rows.target, labels, metric, corrected, known)


def set_up(
    prepared: Prepared,
    views: Views,
    config: ConfigDict,
    seed: int,
    workspace: Workspace,
    *,
    held_out: str = "",
    **given: Any,
) -> Setup:
    """Passes all rows through the gate, and hides from the sources what the target lacks.

    Args:
        held_out: The source that is the target here, if one is.
        given: The user's own parts of a `Problem`.
    """
    left = prepared.without(held_out)
    reading = dataclasses.replace(left.reading, per_source=None not in views)
    reading = following_target(reading, views, workspace)
    rows = encode_views(reading, views, workspace, Release(config.gmm.min_rows))
    target = rows.target.released()
    if prepared.sources and not left.sources:
        raise InputError(f"{target.name}: no other domain is left as a source.")
    if len(target.x) < 2:
        raise InputError(f"{target.name}: adapting needs several target rows, not one.")

    notices: list[Notice] = []
    sources = _with_stand_ins(left.sources, target, seed)
    sources, seen = _without_target_rows(sources, rows.domain, notices)
    sources = released_together(without_small_classes(sources, notices))
    given["encoder"] = encoder_for(given.get("encoder"), reading.schema)
    problem = Problem(tuple(sources), target, config, seed, **given)
    if len(problem.classes) == 1:
        raise InputError(f"The sources have only the class {problem.classes[0]!r}; two are needed.")
    problem = _without_unreliable_columns(problem, reading, rows, notices)
    first = next(iter(views.values()))
    if isinstance(first, Domain):
        notices += order_notices(first, problem.raw_sources, reading)
    reading = _as_for_target(reading, rows, first)
    unknown = find_unknown(problem, prepared.between)
    return Setup(problem, rows, reading, prepared, first, notices, seen, unknown)


def _with_stand_ins(sources: Sequence[Any], target: Target, seed: int) -> list[Any]:
    """Puts rows that are drawn from each private bundle in its place."""
    private = [source for source in sources if isinstance(source, PrivateSite)]
    if not private:
        return list(sources)
    if target.too_few or target.views:
        raise InputError(f"{target.name}: a private bundle needs one table of several rows.")
    drawn = {source.name: source for source in stand_ins(private, target, seed)}
    return [drawn.get(source.name, source) for source in sources]


def _without_unreliable_columns(
    problem: Problem, reading: Reading, rows: Encoded, notices: list[Notice]
) -> Problem:
    """Hides from the sources what the target lacks, or has but cannot be relied on."""
    target = problem.target
    schema = reading.schema
    tabular = not (reading.extractors or target.views or (schema.intake and schema.intake.raster))
    if tabular and (raw := [s for s in problem.raw_sources if not s.private] or _drawn(problem)):
        constant = np.ptp(rows.target.x, axis=0) == 0
        faults = unreliable_columns(raw, target, problem.classes, schema, constant)
        for cause in dict.fromkeys(cause for cause, _ in faults.values()):
            notices.append(cause(columns=[n for n, (its, _) in faults.items() if its is cause]))
        target = target.without(j for _, span in faults.values() for j in span)
    sources = [s.without(target.absent) if isinstance(s, Source) else s for s in problem.sources]
    return dataclasses.replace(problem, sources=tuple(sources), target=target)


def _as_for_target(reading: Reading, rows: Encoded, given: Domain | Images) -> Reading:
    """Later rows are read as the target's were."""
    intake = reading.schema.intake
    if intake and intake.front:
        assert isinstance(given, Domain)
        intake = as_for_signals(intake, given, reading.options)
    elif intake and intake.raster:
        assert isinstance(given, Domain)
        span = None if intake.span is None else span_of(given)
        intake = dataclasses.replace(intake, given=own_shape(given), span=span)
    forms = rows.domain.forms if rows.domain.forms != Forms() else None
    schema = dataclasses.replace(reading.schema, forms=forms, intake=intake)
    return dataclasses.replace(reading, schema=schema, imputer=rows.imputer)


def encoder_for(module: Any, schema: Schema) -> Any:
    """Returns the user's encoder as one of flat rows or, for pictures and signals, our own."""
    raster = schema.intake.raster if schema.intake else None
    if module is None and not raster:
        return None
    from msda_jax.nn.wrappers import on_flat_rows  # Tables need no JAX.

    return on_flat_rows(module, raster)


def _drawn(problem: Problem) -> list[Source]:
    """Stands in for the rows of bundles that have moments."""
    sites = [site for site in problem.sources if isinstance(site, Site) and site.moments]
    fill = problem.target.x.mean(axis=0)
    drawn = [(s, drawn_source(s, s.moments, fill, problem.seed)) for s in sites if s.moments]
    # More rows than the site has would make its chance correlations look sure.
    return [rows.subset(sample_rows(len(rows.x), site.counts.sum())) for site, rows in drawn]


def _without_target_rows(
    sources: Sequence[Any], target: Domain, notices: list[Notice]
) -> tuple[list[Any], np.ndarray | None]:
    """The labels of target rows inside a source would otherwise reach training."""
    keys = row_keys(target)
    kept = []
    overlaps = []
    for source in sources:
        raw = isinstance(source, Source)
        if raw and source.every and np.isin(source.every.keys, keys).any():
            source = dataclasses.replace(source, every=source.every.without(keys))
        if not raw or not (shared := copied_rows(source, keys, target.weights)).any():
            kept.append(source)
            continue
        overlaps.append(Cause.TARGET_IN_SOURCE(source=source.name, count=int(shared.sum())))
        if np.sum(~shared) >= source.release.least:
            kept.append(source.subset(~shared).compacted())
    if overlaps and not (kept and len({name for source in kept for name in source.classes}) != 1):
        notices.append(Cause.TARGET_IS_SOURCE())
        held = [getattr(getattr(s, "every", None) or s, "keys", []) for s in sources]
        return list(sources), np.isin(keys, np.concatenate(held))
    notices += overlaps
    return kept, None


def with_validation(
    setup: Setup, data: Data, classes: Sequence[str], workspace: Workspace
) -> Setup:
    if data is None:
        return setup
    reading = setup.reading
    rows = encode_views(reading, read_views(data, [], reading.options, reading.schema), workspace)
    domain = labelled_rows(dataclasses.replace(rows.domain, weights=None))
    x = rows.target.x[rows.domain.y != MISSING]
    if not classes:
        given = as_source(domain.name, domain, x, None)
    elif (y := class_indices(domain.y, classes)).min() < 0:
        row = int(y.argmin())
        raise InputError(f"{domain.place(row)}: no source has the class {domain.y[row]!r}.")
    else:
        given = Source(domain.name, x, y, tuple(classes))
    return dataclasses.replace(setup, problem=dataclasses.replace(setup.problem, validation=given))
