"""Sentences that the summary and the report share."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from msda_jax.core.labels import some
from msda_jax.core.problem import REGRESSION
from msda_jax.diagnostics.metrics import METRICS

_TREATMENTS = {
    "category": "one-hot",
    "boolean": "as 0 or 1",
    "date": "as days",
    "unused": "left out",
}


def column_lines(columns: Mapping[str, Any]) -> list[str]:
    """Says what was done to the columns, in a line or two."""
    parts = [f"{columns['numbers']} numeric"]
    for kind, treatment in _TREATMENTS.items():
        if names := [name for name, own in columns["kinds"].items() if own == kind]:
            parts.append(f"{some(names)} {treatment}")
    lines = [f"Columns: {'; '.join(parts)}"]
    if filled := Counter(columns["filled"]):
        worst = some(name for name, _ in filled.most_common())
        lines.append(f"Missing cells: {filled.total():,} filled from their own domain, in {worst}")
    return lines


def shown(metric: str, value: float) -> str:
    return f"{value:.3g}" if metric in METRICS[REGRESSION] else f"{value:.0%}"


def estimate_line(estimate: Mapping[str, Any] | None) -> str:
    if not estimate:
        return "Expected error: unknown, as there was no rehearsal and no target label."
    value, low, high = (shown(estimate["metric"], estimate[k]) for k in ("value", "low", "high"))
    name = "RMSE" if estimate["metric"] == "rmse" else "accuracy"
    return f"Expected {name}: {value} (80% range {low} to {high}), from {estimate['basis']}."


def typical(facts: Mapping[str, Any]) -> str:
    """A column's usual value in one domain."""
    if "commonest" in facts:
        return f"{facts['commonest']} {facts['share']:.0%}"
    median = facts.get("median", "empty")
    return median if isinstance(median, str) else f"{median:.4g}"


def next_steps(summary: Mapping[str, Any]) -> list[str]:
    columns = (summary["shift"] or {}).get("columns", [])
    steps = [f"Check the unit of {c['name']}." for c in columns if c["factor"]][:2]
    if summary["verdict"]["outcome"] == "hurt" and summary["method"] != "auto":
        steps.append(
            "Run again with --method auto, which keeps the unadapted model if that is better."
        )
    more = "more " * bool(summary["target_labels"])
    return [
        *steps,
        "Have a person check the least certain rows, listed below."
        if summary["classes"]
        else "Read each prediction with its interval, in predictions.csv.",
        f"For a better model and a narrower range, label about 20 {more}rows: msda suggest picks "
        "them, and --target-labels takes them back.",
    ]
