"""What the command prints."""

import json
import os
import socket
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.arrays import group
from msda_jax.core.errors import InputError
from msda_jax.core.notices import Notice
from msda_jax.core.processes import host_count
from msda_jax.core.records import fields_of
from msda_jax.evaluate.scores import class_facts
from msda_jax.evaluate.verdict import HEADLINES
from msda_jax.files.writing import MODEL, RESULTS
from msda_jax.model.predictions import Predictions
from msda_jax.outputs.report.words import (
    column_lines,
    expectation_lines,
    guarantee_line,
    shown,
    subgroup_table,
    typical,
    update_lines,
)
from msda_jax.sites.private.statistics import PrivateSite
from msda_jax.storage import container, run_folder
from msda_jax.storage.bundle import load_bundle

MOMENTS_REVEAL = (
    "It holds each class's mean and covariance in your own columns. Its reader can draw realistic "
    "rows of any class, and learn much about a class of few rows."
)


_CHECKPOINTS = "Checkpoints (these can hold rows, so keep them to yourself):"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def run_summary(summary: Mapping[str, Any], out: str | Path, notices: Sequence[Notice] = ()) -> str:
    target = summary["target"]
    phases = summary["phases"]
    task = f"{len(summary['classes'])} classes" if summary["classes"] else "regression"
    lines = [f"{summary['method']} on {target['name']}: {target['rows']} rows, {task}"]
    if "columns" in summary:
        lines += column_lines(summary["columns"])
    lines += table(
        [("source", "weight"), *((n, f"{w:.3f}") for n, w in summary["weights"].items())]
    )
    if "estimate" in summary:
        lines += expectation_lines(summary)
    if update := summary.get("update"):
        first, *details = update_lines(update)
        lines += [first, *(f"  {line}" for line in details)]
    if given := summary.get("target_labels"):
        lines.append(
            f"Target labels: {len(given)} trained the model, and are left out of its scores"
        )
    if summary["accuracy"] is not None:
        lines.append(
            f"Accuracy: {summary['accuracy']:.1%} "
            f"(without adaptation: {summary['unadapted_accuracy']:.1%})"
        )
        if (constant := summary["scores"].get("constant_accuracy")) is not None:
            lines[-1] += f"; a constant guess: {constant:.1%}"
        if "auc" in (scores := summary["scores"]):
            auc = "" if scores["auc"] is None else f", AUC {scores['auc']:.3f}"
            lines.append(
                f"Balanced accuracy {scores['balanced_accuracy']:.1%}{auc}, calibration error "
                f"{scores['calibration_error']:.1%}, sets cover {scores['coverage']:.1%}"
            )
        if (h_score := scores.get("h_score")) is not None:
            lines.append(f"H-score, over known and unknown rows: {h_score:.1%}")
    if summary.get("rmse") is not None:
        lines.append(
            f"RMSE: {summary['rmse']:.4g} (without adaptation: {summary['unadapted_rmse']:.4g})"
        )
    if "candidates" in summary:
        shares = {name: facts["share"] for name, facts in summary["candidates"].items()}
        largest = [(n, s) for n, s in Counter(shares).most_common() if s]
        more = f", and {len(largest) - 4} more" * (len(largest) > 4)
        lines.append(f"Blend: {', '.join(f'{n} {s:.0%}' for n, s in largest[:4])}{more}")
    if (summary.get("rehearsal") or {}).get("rows") == "pooled":
        lines.append("Note: auto pooled the sources' rows. --no-pooling keeps them apart.")
    lines += [
        guarantee_line(name, guarantee) for name, guarantee in summary.get("privacy", {}).items()
    ]
    verdict = summary["verdict"]
    lines.append(f"Verdict: {HEADLINES[verdict['outcome']]}. {verdict['reason']}")
    if summary["method"] == "cmda-ot":
        kept = [name for name, facts in summary["sources"].items() if facts.get("kept")]
        lines.append(f"Transported rows kept by: {', '.join(kept) or 'no source'}")
        seen = (
            "the target's rows"
            if summary.get("sent", "rows") == "rows"
            else "centres of the target's rows"
        )
        lines.append(f"Note: every source saw {seen}.")
    if ranked := summary.get("importance"):
        names = [c["name"] + " (shifted)" * c["shifted"] for c in ranked[:4]]
        lines.append(f"Relies most on: {', '.join(names)}")
    for name in summary.get("subgroups", ()):
        lines += table(subgroup_table(summary, name))
    if shift := summary.get("shift"):
        lines.append(f"Most shifted: {', '.join(c['name'] for c in shift['columns'][:3])}")
    lines += [f"Warning: {text}" for text in [n.in_full for n in notices] or summary["warnings"]]
    lines.append(f"Phases: {phases['computed']} computed, {phases['reused']} reused")
    lines.append(f"Predictions: {os.path.join(out, 'predictions.csv')}")
    lines.append(f"Report: {os.path.join(out, 'report.html')}")
    if host_count() > 1:
        lines.append(f"The run was written by host 0, {socket.gethostname()}")
    return "\n".join(lines)


def batch_lines(predictions: Predictions) -> list[str]:
    """What to expect of new rows and, if they have labels, what they score."""
    estimates = {name: vars(estimate) for name, estimate in predictions.estimates.items()}
    facts = {
        "estimate": predictions.estimate and vars(predictions.estimate),
        "estimates": estimates,
    }
    lines = expectation_lines(facts | {"withheld": predictions.withheld} | class_facts(predictions))
    if scores := predictions.scores:
        names = {"accuracy": "Accuracy", "rmse": "RMSE", "auc": "AUC", "recall": "recall"}
        parts = [
            f"{word} {shown(k, scores[k])}"
            for k, word in names.items()
            if scores.get(k) is not None
        ]
        lines.append(f"On their {scores['labelled_rows']} labels: {', '.join(parts)}")
    return lines


def sweep_summary(rows: Sequence[Mapping[str, Any]], keys: Sequence[str], out: str | Path) -> str:
    score, style = ("rmse", ".4g") if "rmse" in rows[0] else ("accuracy", ".1%")
    metric = rows[0]["metric"]
    cells = [
        [
            "method",
            *keys,
            "runs",
            score,
            "unadapted",
            *[metric] * (metric != score),
            "spread",
            "seconds",
            "converged",
        ]
    ]
    settings = [tuple(str(row[key]) for key in ("method", *keys)) for row in rows]
    for same in group(settings):
        names = (score, f"unadapted_{score}", *["score"] * (metric != score), "spread")
        scores = [[rows[i][key] for i in same] for key in names]
        means = ["-" if None in values else format(np.mean(values), style) for values in scores]
        seconds, converged = (
            np.mean([rows[i][key] for i in same]) for key in ("seconds", "converged")
        )
        cells.append(
            [*settings[same[0]], str(len(same)), *means, f"{seconds:.2g}", f"{converged:.0%}"]
        )
    host = f", on {socket.gethostname()}" * (host_count() > 1)
    return "\n".join([*table(cells), f"Every run: {os.path.join(out, 'sweep.csv')}{host}"])


def shift_lines(shift: Mapping[str, Any]) -> list[str]:
    columns = shift["columns"][:10]
    rows = [
        (
            c["name"],
            f"{c['score']:.2f}",
            typical(c["target"]),
            ", ".join(map(typical, c["sources"].values())),
        )
        for c in columns
    ]
    notes = [note for column in shift["columns"] for note in column["notes"]]
    return [*table([("column", "shift", "target", "sources"), *rows]), *notes[:10]]


def describe(path: Path) -> str:
    if path.is_dir():
        return _describe_run(path)
    kind, contents, version = container.read(path, "bundle", "model")
    lines = [
        f"{path}: a {kind}, format version {version}, {path.stat().st_size:,} bytes, checksum valid"
    ]
    if kind == "bundle":
        site = load_bundle(path).site
    if kind == "bundle" and isinstance(site, PrivateSite):
        lines.append(guarantee_line(site.name, site.guarantee))
    elif kind == "bundle":
        counts = zip(
            site.classes or [f"quantile {i + 1}" for i in range(len(site.counts))],
            site.counts,
            strict=True,
        )
        lines += table([("class", "rows"), *((name, str(count)) for name, count in counts)])
        lines += [MOMENTS_REVEAL] * (getattr(site, "moments", None) is not None)
    with container.intact(path):
        lines += _cautions(kind, contents)
        return "\n".join([*lines, "Everything in the file:", *table(list(_contents(contents, "")))])


def _cautions(kind: str, contents: Any) -> list[str]:
    if kind == "bundle":
        site = contents["site"]
        return [f"Warning: {cause(source=site.name)}" for cause in getattr(site, "cautions", ())]
    return [f"Warning: {text}" for text in contents["notes"].get("cautions", ())]


def _describe_run(path: Path) -> str:
    if not run_folder.is_run(path):
        raise InputError(f"{path}: not an msda run.")
    if (results := path / RESULTS).exists():
        try:
            state = run_summary(json.loads(results.read_bytes()), path)
        except (ValueError, KeyError) as error:
            raise InputError(f"{results}: damaged. Run the command again to rewrite it.") from error
    elif tables := [*path.glob("sweep.csv"), *path.glob("compare.csv")]:
        state = f"A sweep: {tables[0]}"
    else:
        state = "Unfinished. Run the same command again to resume."
    if (model := path / MODEL).exists():
        run_folder.check_whole(path)
        with container.intact(model):
            state = "\n".join([state, *_cautions("model", container.read(model, "model").contents)])
    folders = [*sorted(path.glob("checkpoints/sources/*")), *path.glob("checkpoints/shared")]
    phases = [
        (f.name, ", ".join(sorted({p.name.partition("-")[0] for p in f.iterdir()})))
        for f in folders
    ]
    return "\n".join([state, _CHECKPOINTS, *table(phases)])


def _contents(value: Any, name: str) -> Iterator[tuple[str, str]]:
    parts = fields_of(value) or value
    if isinstance(parts, tuple) and parts and fields_of(parts[0]):
        parts = dict(enumerate(parts))
    if isinstance(parts, Mapping):
        for key, part in parts.items():
            yield from _contents(part, f"{name}.{key}".lstrip("."))
    elif isinstance(value, np.ndarray):
        yield name, f"{value.dtype} array {list(value.shape)}"
    else:
        yield name, json.dumps(value, ensure_ascii=False, default=lambda part: type(part).__name__)
