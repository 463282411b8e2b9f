"""Fills the report's template."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from msda_jax.core.arrays import group, positions
from msda_jax.core.config import flatten
from msda_jax.core.problem import Target
from msda_jax.core.release import centres
from msda_jax.evaluate.verdict import HEADLINES
from msda_jax.model.member import Member
from msda_jax.model.parts import Predictor
from msda_jax.model.predictions import Predictions
from msda_jax.model.segments import Segment, segments_of
from msda_jax.outputs.report import figures, pages, words

_MAP_ROWS = 1000
_LISTED_COLUMNS = 10
_LISTED_CONFUSIONS = 15
_MOST_MATRIX_CLASSES = 40


def render(
    summary: Mapping[str, Any],
    predictions: Predictions,
    target: Target,
    before: Predictor,
    after: Predictor,
) -> str:
    classes = predictions.classes
    sample = target.sample(_MAP_ROWS)
    colours = figures.colours(len(classes))
    counts = Counter(predictions.labels.tolist() if classes else ())

    def drawn(model: Predictor) -> list[tuple[float, float, str]]:
        p = model(sample)
        z = _embeddings(model, sample, p)
        groups = sample.release.groups(z, len(z), p.argmax(axis=1))
        p = centres(p, groups) if groups else p
        if classes:
            shades = [colours[c] for c in positions(model.classes, classes)[p.argmax(axis=1)]]
        else:
            shades = [f"hsl({250 - 2.2 * v:.0f} 65% 45%)" for v in figures.percents(p[:, 0])]
        return figures.embedding_map(centres(z, groups), shades) if groups else []

    environment = pages.environment()
    environment.filters |= {
        "percent": "{:.1%}".format,
        "number": "{:.4g}".format,
        "typical": words.typical,
    }
    return environment.get_template("page.html").render(
        run=summary,
        headline=HEADLINES[summary["verdict"]["outcome"]],
        shown=words.shown,
        operating=words.operating_line(summary),
        subgroups=[words.subgroup_table(summary, name) for name in summary["subgroups"]],
        guarantees=[words.guarantee_line(*entry) for entry in summary["privacy"].items()],
        changes=words.update_lines(summary["update"]) if "update" in summary else [],
        history=figures.history_panels(summary.get("update", {}).get("history", [])),
        steps=words.next_steps(summary),
        curves=figures.loss_panels(summary["curves"]),
        columns=words.column_lines(summary["columns"]),
        shifted=(summary["shift"] or {}).get("columns", [])[:_LISTED_COLUMNS],
        maps={"Before": drawn(before)} | ({} if after is before else {"After": drawn(after)}),
        shares=list(zip(classes, colours, map(counts.__getitem__, classes), strict=True)),
        timelines=figures.timelines(
            _coarse_segments(predictions, target),
            dict(zip((predictions.unknown or "", *classes), ("#000", *colours), strict=True)),
        ),
        commonest=counts.most_common(3),
        values=_span(predictions, target),
        reach=None if predictions.intervals is None else np.ptp(predictions.intervals[0]) / 2,
        doubtful=0 if predictions.sets is None else int(np.sum(predictions.sets.sum(axis=1) > 1)),
        matrix_fits=len(classes) <= _MOST_MATRIX_CLASSES,
        confusions=_commonest_confusions(summary),
        settings=list(flatten(summary["config"])),
    )


def _embeddings(model: Predictor, sample: Target, p: np.ndarray) -> np.ndarray:
    """Joins the encoders' embeddings by weight. A linear model has only its probabilities."""
    parts = [
        np.sqrt(weight) * leaf.embeddings(sample.view(leaf.source))
        for weight, leaf in model.leaves()
        if isinstance(leaf, Member) and leaf.architecture.widths
    ]
    if parts:
        return np.hstack(parts)
    if p.shape[1] <= 2 and not sample.views:
        return next(model.leaves())[1].embeddings(sample.x)
    return np.log(p + 1e-6) if model.classes else (p - p.mean()) / (p.std() or 1)


def _coarse_segments(predictions: Predictions, target: Target) -> list[Segment]:
    """The report may be shared, so each window shows the commonest class of a run of several."""
    if not predictions.has_segments:
        return []
    files, starts, ends = (predictions.ids[name] for name in ("file", "start", "end"))
    labels = predictions.labels.copy()
    confidence = predictions.confidence
    shown = np.zeros(len(labels), bool)
    for rows in group(files.tolist()):
        count = len(rows) // target.release.least
        for run in np.array_split(rows, count) if count else ():
            [(labels[run], _)] = Counter(labels[run].tolist()).most_common(1)
            confidence[run] = confidence[run].mean()
            shown[run] = True
    columns = (column[shown] for column in (files, starts, ends, labels, confidence))
    return segments_of(*columns) if shown.any() else []


def _span(predictions: Predictions, target: Target) -> list[float] | None:
    """Returns the low and the high decile of predicted numbers."""
    if predictions.classes or target.too_few:
        return None
    return target.release.quantiles(predictions.labels[:, None], [0.1, 0.9])[:, 0].tolist()


def _commonest_confusions(summary: Mapping[str, Any]) -> list[tuple[str, str, int]]:
    if not summary["scores"] or not summary["classes"]:
        return []
    wrong = np.array(summary["scores"]["confusion"])
    names = summary["classes"]
    np.fill_diagonal(wrong, 0)
    pairs = zip(
        *np.divmod(np.argsort(-wrong, axis=None)[:_LISTED_CONFUSIONS], len(names)), strict=True
    )
    return [(names[i], names[j], wrong[i, j]) for i, j in pairs if wrong[i, j]]
