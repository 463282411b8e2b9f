"""Writes what `msda compare` found: every run, a page, and the table in Markdown and LaTeX."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from msda_jax.core.arrays import group
from msda_jax.files.writing import write_bytes, write_csv
from msda_jax.outputs.report.figures import colours, percents

FILES = ("compare.csv", "compare.md", "compare.tex", "report.html")
_NAMES = {"swd": "SWD", "sinkhorn": "Sinkhorn"}
_LINES = {
    "accuracy": ("Accuracy", ".1%"),
    "unadapted_accuracy": ("Without adaptation", ".1%"),
    "seconds": ("Seconds a run", ".3g"),
    "converged": ("Runs that converged", ".0%"),
    "gradient_ms": ("Milliseconds a gradient", ".3g"),
    "working_mb": ("Its working memory, MB", ".3g"),
    "noise_to_signal": ("Its noise over its signal", ".2f"),
}

Rows = Sequence[Mapping[str, Any]]


def summary_table(summary: Mapping[str, Mapping[str, float]]) -> list[list[str]]:
    lines = (
        [words, *(format(means[key], style) for means in summary.values())]
        for key, (words, style) in _LINES.items()
    )
    return [["", *(_NAMES[name] for name in summary)], *lines]


def difference_line(difference: Sequence[float]) -> str:
    return (
        "SWD less Sinkhorn: {:+.1f} points (95% interval over targets: {:+.1f} to {:+.1f}).".format(
            *(100 * value for value in difference)
        )
    )


def write_comparison(
    paths: Sequence[Path],
    runs: Rows,
    tuning: Rows,
    summary: Mapping[str, Mapping[str, float]],
    difference: Sequence[float],
) -> None:
    columns = [key for key in runs[0] if key != "source_accuracy"]
    write_csv(paths[0], columns, ([row[key] for key in columns] for row in runs))
    (head, *lines) = summary_table(summary)
    verdict = difference_line(difference)
    markdown = "".join(f"| {' | '.join(line)} |\n" for line in (head, ["---"] * len(head), *lines))
    write_bytes(paths[1], f"{markdown}\n{verdict}\n".encode())
    first, *rest = (" & ".join(line).replace("%", r"\%") + r" \\" for line in (head, *lines))
    latex = [r"\begin{tabular}{lrr}", first, r"\hline", *rest, r"\end{tabular}", f"% {verdict}", ""]
    write_bytes(paths[2], "\n".join(latex).encode())

    settings = [
        [tuning[i] for i in alike]
        for alike in group([(r["discrepancy"], r["setting"]) for r in tuning])
    ]
    means = np.array(
        [np.mean([[r["seconds"], r["accuracy"]] for r in tried], axis=0) for tried in settings]
    )
    shade = dict(zip(summary, colours(len(summary)), strict=True))
    points = [
        {
            "name": _NAMES[tried[0]["discrepancy"]],
            "setting": tried[0]["setting"],
            "colour": shade[tried[0]["discrepancy"]],
            "mean": mean,
            "at": at,
        }
        for tried, mean, at in zip(settings, means, percents(means), strict=True)
    ]
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("msda_jax.outputs.report", ""), autoescape=True
    )
    page = pages.get_template("comparison.html").render(
        head=head,
        lines=lines,
        verdict=verdict,
        points=points,
        low=means.min(axis=0),
        high=means.max(axis=0),
        runs=runs,
        names=_NAMES,
    )
    write_bytes(paths[3], page.encode(errors="replace"))
