"""Sentences that the summary and the report share."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from msda_jax.core.labels import some
from msda_jax.core.problem import REGRESSION
from msda_jax.evaluate.metrics import METRICS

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
        if names := [name for name, column_kind in columns["kinds"].items() if column_kind == kind]:
            parts.append(f"{some(names)} {treatment}")
    lines = [
        f"Input: {columns['input']}" if columns.get("input") else f"Columns: {'; '.join(parts)}"
    ]
    if filled := Counter(columns["filled"]):
        worst = some(name for name, _ in filled.most_common())
        lines.append(f"Missing cells: {filled.total():,} filled from their own domain, in {worst}")
    return lines


def shown(metric: str, value: float) -> str:
    if metric.removeprefix("constant_") in METRICS[REGRESSION]:
        return f"{value:.3g}"
    return f"{value:.2f}" if metric == "auc" else f"{value:.0%}"


def span(estimate: Mapping[str, Any]) -> str:
    value, low, high = (shown(estimate["metric"], estimate[k]) for k in ("value", "low", "high"))
    return f"{value} (80% range {low} to {high})"


def expectation_lines(facts: Mapping[str, Any]) -> list[str]:
    """What was predicted and what to expect of it. With a rare class, that class leads."""
    shares = Counter(facts.get("predicted_shares", {})).most_common(4)
    lines = [f"Predicted: {', '.join(f'{share:.0%} {name}' for name, share in shares)}"] * bool(
        shares
    )
    lines += filter(None, [unknown_line(facts)])
    if not (estimate := facts["estimate"]):
        return [*lines, f"No estimate: {facts.get('withheld') or 'there was no rehearsal.'}"]
    others = facts.get("estimates", {})
    name = "RMSE" if estimate["metric"] == "rmse" else "accuracy"
    overall = f"Expected {name}: {span(estimate)}, from {estimate['basis']}."
    if constant := others.get(f"constant_{estimate['metric']}"):
        overall += f" A constant guess scores about {shown(estimate['metric'], constant['value'])}."
    named = {"auc": "AUC", "recall": "recall", "precision": "precision"}
    parts = [f"{word} {span(others[key])}" for key, word in named.items() if key in others]
    detected = [f"Expected for {facts.get('positive')!r}: {', '.join(parts)}."] * bool(parts)
    lines += filter(None, [operating_line(facts)])
    return [*lines, *detected, overall] if facts.get("rare") else [*lines, overall, *detected]


def unknown_line(facts: Mapping[str, Any]) -> str | None:
    if (share := facts.get("unknown_share")) is None:
        return None
    line = f"Of no known class: {share:.1%} of the rows"
    if answer := facts.get("unknown"):
        return f"{line}, answered as {answer!r}."
    return f"{line}." + " To answer them so, pass --unknown NAME." * (share >= 0.01)


def update_lines(update: Mapping[str, Any]) -> list[str]:
    """Sets the earlier model, on the same batch, beside the new one."""
    *_, earlier, now = update["history"]
    before = update["before"]
    lines = [f"Update: {update['changed']:.1%} of the answers differ from the earlier model's"]
    shares = [facts["unknown_share"] for facts in (before, now)]
    if None not in shares:
        lines.append("Of no known class: from {:.1%} to {:.1%}".format(*shares))
    estimates = (span(e) if (e := facts["estimate"]) else "none" for facts in (before, now))
    lines.append("Estimate: from {} to {}".format(*estimates))
    old, new = earlier["weights"], now["weights"]
    moves = {name: new.get(name, 0) - old.get(name, 0) for name in old | new}
    moved = [
        name for name in sorted(moves, key=lambda n: -abs(moves[n])) if abs(moves[name]) >= 0.005
    ]
    weights = [
        f"{name} from {old.get(name, 0):.2f} to {new.get(name, 0):.2f}" for name in moved[:4]
    ]
    more = f", and {len(moved) - 4} more" * (len(moved) > 4)
    return [*lines, f"Weights: {', '.join(weights) or 'as before'}{more}"]


def operating_line(facts: Mapping[str, Any]) -> str | None:
    expected = facts.get("estimates", {})
    name = facts.get("positive")
    if facts.get("threshold") is None or "recall" not in expected:
        return None
    recall = expected["recall"]
    share = facts["predicted_shares"][name]
    line = (
        f"At a risk of {facts['threshold']:.1%} or more it flags about {share:.0%} of rows, and "
        f"finds {recall['value']:.0%} ({100 * recall['low']:.0f} to {100 * recall['high']:.0f}) of "
        f"{name!r}"
    )
    if not (right := expected.get("precision", {}).get("value")):
        return f"{line}."
    return f"{line}; " + (
        f"one flag in {1 / right:.0f} is right."
        if right < 0.4
        else f"{right:.0%} of flags are right."
    )


def subgroup_table(facts: Mapping[str, Any], name: str) -> list[list[str]]:
    """Each level's predicted rate, and its expected scores beside any real ones."""
    positive = facts["positive"]
    levels = facts["subgroups"][name]
    keys = ["auc", "recall"] if positive else ["accuracy" if facts["classes"] else "rmse"]
    rates = ["mean risk", "flagged"] if positive else ["commonest" if facts["classes"] else "mean"]

    def cells(level: Mapping[str, Any]) -> Iterator[str]:
        shares = level["predicted_shares"]
        if positive:
            yield from (f"{level['mean']:.1%}", f"{shares[positive]:.1%}")
        else:
            yield max(shares, key=shares.get) if shares else f"{level['mean']:.4g}"
        for key in keys:
            e = level["estimates"].get(key)
            real = (level["scores"] or {}).get(key)
            yield (
                "{} ({} to {})".format(*(shown(key, e[k]) for k in ("value", "low", "high")))
                if e
                else "-"
            )
            yield "-" if real is None else shown(key, real)

    head = [
        name,
        "rows",
        *rates,
        *(f"{word} {key}" for key in keys for word in ("expected", "real")),
    ]
    return [head, *([level["level"], str(level["rows"]), *cells(level)] for level in levels)]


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
    if summary["rare"] and summary["threshold"] is None:
        steps.append(f"To find more of “{summary['positive']}”, run again with --recall or --cost.")
    more = "more " * bool(summary["target_labels"])
    return [
        *steps,
        "Have a person check the rows of lowest confidence in predictions.csv."
        if summary["classes"]
        else "Read each prediction with its interval, in predictions.csv.",
        f"For a better model and a narrower range, label about 20 {more}rows: msda suggest picks "
        "them, and --target-labels takes them back.",
    ]


def guarantee_line(name: str, guarantee: Mapping[str, Any]) -> str:
    epsilon, delta, unit = (guarantee[key] for key in ("epsilon", "delta", "unit"))
    return (
        f"{name} is private, with epsilon {epsilon:g} and delta {delta:g} for each {unit}. Adding "
        f"or removing one {unit} makes nothing in its bundle over {math.exp(epsilon):,.1f} times "
        "as likely, but for a chance of delta."
    )
