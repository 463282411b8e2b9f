"""What an update changed, and the run's course over its batches."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from msda_jax.model.predictions import Predictions

_KEPT = ("estimate", "unknown_share", "weights")


def update_facts(
    earlier: Mapping[str, Any], now: Mapping[str, Any], before: Predictions, after: Predictions
) -> dict[str, Any]:
    """Takes both runs' summaries, and both models' predictions for the new batch."""
    changed = _changed(before, after)
    history = (earlier.get("update") or {}).get("history") or [_entry(earlier, None)]
    stated = {
        "estimate": before.estimate and vars(before.estimate),
        "unknown_share": before.unknown_share,
    }
    return {"changed": changed, "before": stated, "history": [*history, _entry(now, changed)]}


def _changed(before: Predictions, after: Predictions) -> float:
    """A number has changed if it moves by over a tenth of its interval's width."""
    if after.intervals is not None:
        return float(
            np.mean(abs(after.labels - before.labels) > np.ptp(after.intervals, axis=1) / 10)
        )
    return float(np.mean(before.labels != after.labels))


def _entry(summary: Mapping[str, Any], changed: float | None) -> dict[str, Any]:
    target = summary["target"]
    facts = {"target": target["name"], "rows": target["rows"], "changed": changed}
    return facts | {name: summary.get(name) for name in _KEPT}
