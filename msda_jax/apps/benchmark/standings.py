"""A benchmark's tables, in Markdown."""

import html
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from msda_jax.apps.benchmark.trust import LABELLED, RECALL
from msda_jax.core.problem import REGRESSION
from msda_jax.evaluate.metrics import METRICS

_CLEAR = 2.0  # Points, or percent of the error.


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = (
        "| " + " | ".join(html.escape(c, quote=False).replace("|", "\\|") for c in line) + " |"
        for line in lines
    )
    return "\n".join([f"## {title}", "", *cells, ""])


def standings(rows: Sequence[Mapping[str, Any]]) -> str:
    metrics = dict.fromkeys(row["metric"] for row in rows)
    return "\n".join(t for m in metrics for t in _tables(m, [r for r in rows if r["metric"] == m]))


def _tables(metric: str, rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    error = metric in METRICS[REGRESSION]
    methods = list(dict.fromkeys(row["method"] for row in rows))
    tasks = list(dict.fromkeys((row["set"], row["target"]) for row in rows))
    scores = np.full((len(tasks), len(methods)), np.nan)
    for row in rows:
        scores[tasks.index((row["set"], row["target"])), methods.index(row["method"])] = row[
            "score"
        ]
    sets = {
        name: scores[[set_name == name for set_name, _ in tasks]].mean(axis=0) for name, _ in tasks
    }
    if error:
        relative = [means / means[methods.index("pooled ridge")] for means in sets.values()]
        sets["Over pooled ridge, geometric mean"] = np.exp(np.log(relative).mean(axis=0))
    else:
        sets = {
            name: 100 * means
            for name, means in (sets | {"Mean": np.mean(list(sets.values()), axis=0)}).items()
        }
    lines = [
        [name, *("failed" if np.isnan(v) else format(v, ".4g" if error else ".1f") for v in means)]
        for name, means in sets.items()
    ]
    ranks = rankdata(np.nan_to_num(scores if error else -scores, nan=np.inf), axis=1).mean(axis=0)
    lines.append(["Mean rank", *(f"{rank:.1f}" for rank in ranks)])
    yield _table(f"{metric}, over {len(tasks)} tasks", ["Set", *methods], lines)

    def gain(row: Mapping[str, Any], key: str) -> float:
        change = row[key] - row["unadapted"]
        return -100 * change / (row["unadapted"] or 1) if error else 100 * change

    def rate(hits: Sequence[bool]) -> str:
        return f"{sum(hits)} of {len(hits)}" + (f" ({np.mean(hits):.0%})" if hits else "")

    lines = []
    for method in methods:
        if judged := [row for row in rows if row["method"] == method and "verdict" in row]:
            rates = (
                [gain(r, "score") < -_CLEAR for r in judged],
                [gain(r, "score") > 0 for r in judged if r["verdict"] == "helped"],
                [r["verdict"] == "helped" for r in judged if gain(r, "adapted") > _CLEAR],
                [gain(r, "adapted") < 0 for r in judged if r["verdict"] == "hurt"],
            )
            lines.append([method, *map(rate, rates)])
    header = [
        "Method",
        "Lost over 2",
        "Helped was right",
        "Helped, where adapting gains over 2",
        "Hurt was right",
    ]
    yield _table(
        f"Harm and verdicts, in {'percent' if error else 'points'} from the unadapted model",
        header,
        lines,
    )
    if trusted := [row for row in rows if "estimate" in row]:
        gap = np.mean(
            [
                abs(r["estimate"] - r["estimated"]) / (r["estimated"] if error else 1)
                for r in trusted
            ]
        )
        header = [
            "Estimate's mean error",
            "Its 80% range held",
            "Mean coverage at 90%",
            "At least 85%",
            "Withheld",
        ]
        cells = [
            f"{100 * gap:.1f}",
            rate([r["low"] <= r["estimated"] <= r["high"] for r in trusted]),
            f"{np.mean([r['coverage'] for r in trusted]):.1%}",
            rate([r["coverage"] >= 0.85 for r in trusted]),
            rate([r["withheld"] for r in rows if "withheld" in r]),
        ]
        yield _table("Trust, where there was a rehearsal", header, [cells])
    if binary := [row for row in rows if row.get("expected auc")]:
        cells = [
            f"{np.mean([r['rare coverage'] for r in binary]):.1%}",
            f"{np.mean([abs(r['expected auc'] - r['auc']) for r in binary]):.3f}",
        ]
        cells += [
            f"{np.mean([abs(r['recall'] - RECALL) for r in binary]):.3f}",
            rate(
                [
                    r["recall low"] <= r["recall"] <= r["recall high"]
                    for r in binary
                    if "recall low" in r
                ]
            ),
        ]
        header = ["Coverage of the rarer class at 90%", "Expected AUC's mean error"]
        header += [f"Mean miss of a recall of {RECALL}", "Its 80% range held"]
        yield _table(f"Two classes, over {len(binary)} tasks", header, [cells])
    if labelled := [row for row in rows if LABELLED[0] in row]:
        cells = [f"{100 * np.mean([r[name] for r in labelled]):.1f}" for name in LABELLED]
        yield _table("Accuracy on the other rows, with a few target labels", LABELLED, [cells])
