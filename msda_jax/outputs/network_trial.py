"""For signals: whether the small network does better than a front end."""

from collections.abc import Callable

import numpy as np
from ml_collections import ConfigDict

from msda_jax.data.domain import Domain
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.metrics import measure, points
from msda_jax.evaluate.outcome import Outcome
from msda_jax.evaluate.rehearsal import NOTABLE
from msda_jax.methods.protocol import Method
from msda_jax.outputs.running import run_method
from msda_jax.prepare.front_ends import LONGEST_FOR_NETWORK, with_network
from msda_jax.prepare.setup import Setup
from msda_jax.prepare.signals import signals_of

_ROOM = 0.2  # The share of errors, or of the variance, that the folds must leave.


def network_may_gain(setup: Setup, outcome: Outcome) -> bool:
    """The network takes a minute, so it is tried only where a front end's folds leave room."""
    problem = setup.problem
    intake = setup.reading.schema.intake
    rehearsal = outcome.rehearsal
    if not (intake and intake.front and rehearsal) or rehearsal.rows != "pooled":
        return False
    config = problem.config
    allowed = config.signals.front_end == "best" and config.auto.methods and not config.auto.budget
    raw = len(problem.raw_sources) == len(problem.sources)
    # It sees too few samples for sound, and for other long windows.
    if not (allowed and raw and isinstance(setup.given, Domain)) or intake.raster or setup.withheld:
        return False
    signals = signals_of(setup.given, setup.reading.options, intake.front)
    if signals.sound or signals.lengths(intake.front.rate).max() > LONGEST_FOR_NETWORK:
        return False
    return np.mean([_unexplained(*fold) for fold in rehearsal.scored()]).item() > _ROOM


def _unexplained(p: np.ndarray, truth: np.ndarray) -> float:
    if p.shape[1] == 1:
        return measure("rmse", p, truth) ** 2 / (truth.var() + 1e-30)
    return 1 - measure("accuracy", p, truth)


def against_network(
    method: Method,
    setup: Setup,
    outcome: Outcome,
    setup_for: Callable[[ConfigDict], Setup],
    workspace: Workspace,
) -> tuple[Setup, Outcome]:
    """Runs the method on the samples too, and keeps that if it is better on the same folds."""
    rival = setup_for(with_network(setup.problem.config))
    (rivals_outcome,) = run_method(method, [rival], workspace)
    ours, theirs = map(_fold_points, (outcome, rivals_outcome))
    gains = [theirs[name] - ours[name] for name in theirs.keys() & ours.keys()]
    if gains and np.mean(gains) > NOTABLE and rival.problem.classes == setup.problem.classes:
        return rival, rivals_outcome
    return setup, outcome


def _fold_points(outcome: Outcome) -> dict[str, float]:
    if (rehearsal := outcome.rehearsal) is None:
        return {}
    folds = zip(rehearsal.folds, rehearsal.scored(), strict=True)
    return {fold.target.name: points(rehearsal.metric, *scored) for fold, scored in folds}
