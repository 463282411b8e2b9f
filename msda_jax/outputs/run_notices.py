"""Gathers all that a run warns of."""

from collections.abc import Mapping
from typing import Any

from msda_jax.core.labels import some
from msda_jax.core.notices import Cause, Notice, as_notice
from msda_jax.evaluate.cautions import out_of_range, target_cautions
from msda_jax.evaluate.outcome import Outcome
from msda_jax.evaluate.rehearsal import FAR
from msda_jax.model.predictions import Predictions
from msda_jax.prepare.setup import Setup

_MOST_UNIT_SLIPS = 3  # More such columns are another instrument or vocabulary, and no slip.


def run_notices(
    setup: Setup,
    outcome: Outcome,
    predictions: Predictions,
    sources: Mapping[str, Mapping[str, Any]],
    scores: Mapping[str, Any] | None,
    shift: Mapping[str, Any] | None,
) -> list[Notice]:
    """Returns each once. The last three arguments are the summary's entries of those names."""
    problem = setup.problem
    rows = setup.rows
    rehearsal = outcome.rehearsal
    notices = [*setup.prepared.notices, *rows.domain.notes, *rows.notices, *setup.notices]
    notices += map(as_notice, outcome.warnings)
    classes = predictions.classes
    if classes:
        notices += target_cautions(problem, predictions, setup.prepared.between)
    if new := [name for name in classes if problem.sources and name not in problem.classes]:
        notices.append(Cause.NEW_CLASSES(classes=new))
    if rehearsal and rehearsal.distance > FAR and rehearsal.rows == "pooled":
        notices += out_of_range(problem, setup.reading.schema.encoded_names)
    for name, facts in sources.items():
        if lacking := facts.get("missing_classes"):
            counts: dict[str, Any] = {"count": len(lacking), "total": len(classes)}
            notices.append(Cause.MISSING_CLASSES(source=name, classes=lacking, **counts))
    if scores and (unknown := scores.get("unknown_classes")):
        named = f"They are {some(unknown)}."
        notices.append(Cause.UNKNOWN_LABELS(count=len(unknown), private=named))
    slips = [column for column in (shift["columns"] if shift else ()) if column["factor"]]
    if len(slips) <= _MOST_UNIT_SLIPS:
        notices += [Cause.UNIT(column=column["name"], factor=column["factor"]) for column in slips]
    return list({str(notice): notice for notice in notices}.values())
