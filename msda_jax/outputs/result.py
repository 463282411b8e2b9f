"""What `adapt` returns."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from msda_jax.core.notices import LASTING, Notice
from msda_jax.core.problem import Given
from msda_jax.data.domain import Domain
from msda_jax.evaluate.outcome import Outcome
from msda_jax.model.decision import DecisionOptions
from msda_jax.model.parts import followed
from msda_jax.model.predictions import Predictions
from msda_jax.outputs.finishing import finish
from msda_jax.outputs.model import Model
from msda_jax.outputs.summary import summarise_run
from msda_jax.prepare.setup import Setup


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """The model, the same without adaptation, its target predictions, and results.json.

    `notices` has the warnings as records.
    """

    model: Model
    unadapted: Model
    predictions: Predictions
    summary: dict[str, Any]
    notices: tuple[Notice, ...] = ()

    @property
    def weights(self) -> dict[str, float]:
        return self.summary["weights"]


class Results(dict[str, Result]):
    """Each target's result by its name. `failed` has the error of each that has none."""

    def __init__(self) -> None:
        self.failed: dict[str, str] = {}

    def ranked(self) -> list[str]:
        """Returns the names by the worse end of each range. A withheld estimate comes last."""

        def distrust(name: str) -> float:
            summary = self[name].summary
            if (estimate := summary["estimate"]) is None:
                return math.inf
            return -estimate["low"] if summary["classes"] else estimate["high"]

        return sorted(self, key=distrust)

    def failure_lines(self) -> list[str]:
        return [f"{name} failed: {error}" for name, error in self.failed.items()]


def conclude(
    method: str,
    setup: Setup,
    outcome: Outcome,
    given: Given | None = None,
    options: DecisionOptions = DecisionOptions(),
    subgroups: Sequence[str] = (),
    tables: Mapping[str, Domain] | None = None,
) -> Result:
    """Given the sources' `tables`, it also says how the target's columns differ from theirs."""
    if given and given.new:
        assert setup.unknown
        outcome = setup.unknown.with_new_classes(outcome, given)
    finished = finish(setup, outcome, given, options)
    summary, notices = summarise_run(
        method, setup, outcome, finished, given, subgroups, tables or {}
    )
    weights = summary["weights"]
    model = finished.model
    model.notes.update(method=method, weights=weights, target=setup.problem.target.name)
    if lasting := [str(notice) for notice in notices if notice.cause in LASTING]:
        model.notes["cautions"] = lasting
    unadapted = Model(followed(outcome.unadapted), setup.reading, {"weights": weights})
    return Result(model, unadapted, finished.predictions, summary, tuple(notices))
