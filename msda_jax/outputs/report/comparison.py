"""Writes what `msda compare` found: every run, a page, and the table in Markdown and LaTeX."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.arrays import group
from msda_jax.files.writing import write_bytes, write_csv
from msda_jax.outputs.report.figures import colours, percents
from msda_jax.outputs.report.pages import environment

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
    return [["", *map(_shown, summary)], *lines]


def _shown(name: str) -> str:
    return _NAMES.get(name, name)


def difference_lines(names: Mapping[str, Any], gaps: Mapping[str, Sequence[float]]) -> list[str]:
    first = _shown(next(iter(names)))
    line = "{} less {}: {:+.1f} points (95% interval over targets: {:+.1f} to {:+.1f})."
    return [line.format(first, _shown(name), *100 * np.array(gap)) for name, gap in gaps.items()]


def _scaling_panels(scaling: Rows, shade: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    for key, title in (("gradient_ms", "Milliseconds"), ("working_mb", "Working memory, MB")):
        if not (rows := [row for row in scaling if row[key]]):
            continue
        values = np.array([[row["batch"], row[key]] for row in rows])
        places = percents(np.log(values))
        names = np.array([row["discrepancy"] for row in rows])
        lines = [
            {"name": _shown(name), "colour": colour, "at": places[names == name]}
            for name, colour in shade.items()
        ]
        yield {"title": title, "lines": lines, "low": values.min(0), "high": values.max(0)}


def write_comparison(
    paths: Sequence[Path],
    runs: Rows,
    tuning: Rows,
    summary: Mapping[str, Mapping[str, float]],
    differences: Mapping[str, Sequence[float]],
    scaling: Rows,
) -> None:
    columns = [key for key in runs[0] if key != "source_accuracy"]
    write_csv(paths[0], columns, ([row[key] for key in columns] for row in runs))
    (head, *lines) = summary_table(summary)
    verdicts = difference_lines(summary, differences)
    verdict = " ".join(verdicts)
    markdown = "".join(f"| {' | '.join(line)} |\n" for line in (head, ["---"] * len(head), *lines))
    write_bytes(paths[1], f"{markdown}\n{verdict}\n".encode())
    cells = ([re.sub(r"([%_&#$])", r"\\\1", cell) for cell in line] for line in (head, *lines))
    first, *rest = (" & ".join(line) + r" \\" for line in cells)
    begin = rf"\begin{{tabular}}{{l{'r' * len(summary)}}}"
    latex = [begin, first, r"\hline", *rest, r"\end{tabular}", f"% {verdict}", ""]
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
            "name": _shown(tried[0]["discrepancy"]),
            "setting": tried[0]["setting"],
            "colour": shade[tried[0]["discrepancy"]],
            "mean": mean,
            "at": at,
        }
        for tried, mean, at in zip(settings, means, percents(means), strict=True)
    ]
    page = (
        environment()
        .get_template("comparison.html")
        .render(
            title=" against ".join(head[1:]),
            scaling=scaling,
            panels=list(_scaling_panels(scaling, shade)),
            shade=shade,
            head=head,
            lines=lines,
            verdicts=verdicts,
            points=points,
            low=means.min(axis=0),
            high=means.max(axis=0),
            runs=runs,
            shown=_shown,
        )
    )
    write_bytes(paths[3], page.encode(errors="replace"))
