"""`msda benchmark`: our methods beside the simple peers, with each domain in turn as the target."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from msda_jax import __version__
from msda_jax.apps.benchmark.peers import peer_predictions
from msda_jax.apps.benchmark.standings import standings
from msda_jax.apps.benchmark.trust import LABELLED, few_label_scores, trust_scores
from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.labels import class_indices
from msda_jax.core.notices import warn
from msda_jax.core.paths import PathLike, exists, fetched
from msda_jax.core.problem import Problem, truth_of
from msda_jax.data.domain import Domain
from msda_jax.data.options import ReadOptions
from msda_jax.data.tables.text import PACKED
from msda_jax.evaluate.metrics import metric_for
from msda_jax.evaluate.outcome import verdict_of
from msda_jax.evaluate.scores import Truth, known_labels
from msda_jax.files.guard import Output
from msda_jax.files.remote import uploaded
from msda_jax.files.writing import write_bytes, write_csv, write_json
from msda_jax.methods.registry import get_method
from msda_jax.model.encoding import encoded
from msda_jax.outputs.finishing import finish
from msda_jax.outputs.running import run_method
from msda_jax.prepare.inputs import read_sources
from msda_jax.prepare.intake import taken_in
from msda_jax.prepare.setup import Setup, set_up
from msda_jax.prepare.sources import prepare
from msda_jax.prepare.tasks import labelled_rows, values_of
from msda_jax.storage.workspaces import open_workspace

_METHODS = ("auto", "smuda", "cmda-ot", "source-only")
_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".npz", ".npy"),
    *(".mat", ".parquet", ".xlsx", ".svm", ".dat"),
    *PACKED,
)
_FIELDS = (
    *("set", "target", "method", "metric", "score", "unadapted", "verdict", "adapted"),
    *("estimate", "low", "high", "estimated", "coverage", "withheld"),
    *("rare coverage", "auc", "expected auc", "recall", "recall low", "recall high", *LABELLED),
)


class Schedule(NamedTuple):
    """What to run on each set. `labels` is how many target labels to try out, if any."""

    methods: Sequence[str] | None
    three: bool
    labels: int
    config: ConfigDict
    seed: int
    options: ReadOptions
    task: str | None


def run_benchmark(
    folders: Sequence[PathLike], out: PathLike, plan: Schedule, overwrite: bool
) -> str:
    """Writes `benchmark.csv` and `benchmark.md`, and returns the latter's text."""
    sets = {Path(folder).resolve().name: _domain_files(Path(fetched(folder))) for folder in folders}
    if len(sets) < len(folders):
        raise InputError("Two of the folders have one name. Rename one.")
    rows = []
    inputs = [file for files in sets.values() for file in files]
    job = ["benchmark", sorted(sets), plan.methods, plan.three]
    table, page = (
        Output(os.path.join(out, f"benchmark.{kind}"), job, inputs, overwrite)
        for kind in ("csv", "md")
    )
    for name, files in sets.items():
        contents = [np.fromfile(file, np.uint8) for file in files]
        chosen = (plan._replace(options=vars(plan.options)), __version__)  # type: ignore[arg-type]
        digest = fingerprint([f.name for f in files], contents, chosen)
        if not exists(part := os.path.join(out, "parts", f"{name}-{digest}.json")):
            print(f"Running {name}", file=sys.stderr)
            set_rows = [{"set": name} | row for row in _run_set(files, plan)]
            with uploaded(part) as path:
                write_json(path, set_rows)
        rows += json.loads(Path(fetched(part)).read_bytes())
    with table.opened() as path:
        write_csv(path, _FIELDS, ([row.get(f) for f in _FIELDS] for row in rows))
    with page.opened() as path:
        write_bytes(path, (text := standings(rows)).encode())
    return text


def _domain_files(folder: Path) -> list[Path]:
    files = sorted(p for p in folder.glob("[!.]*") if p.suffix.lower() in _SUFFIXES)
    if len(files) < 2:
        raise InputError(f"{folder}: a data set is a folder with two labelled files or more.")
    return files


def three_targets(names: Sequence[str]) -> list[str]:
    """Returns the first, middle and last name, each once."""
    return list(dict.fromkeys(names[round(i)] for i in np.linspace(0, len(names) - 1, 3)))


def _run_set(files: Sequence[Path], plan: Schedule) -> Iterator[dict[str, Any]]:
    methods, three, labels, config, seed, options, task = plan
    entries = read_sources(files, options)
    with open_workspace(None, config, False) as workspace:
        prepared = prepare(entries, [], options, config, seed, workspace, task)
        warn(prepared.notices)
        names = three_targets(list(entries)) if three else list(entries)
        domains = {n: labelled_rows(e) for n, e in entries.items() if isinstance(e, Domain)}
        setups = [
            set_up(prepared, {None: domains[name]}, config, seed, workspace, held_out=name)
            for name in names
        ]
        problems = [setup.problem for setup in setups]
        metric = metric_for(problems[0].task, config.auto.metric)
        schema = prepared.reading.schema
        x = {n: encoded(taken_in(d, schema.intake, options), schema) for n, d in domains.items()}

        def pooled(problem: Problem) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
            each = [_examples(domains[s.name], x[s.name], problem) for s in problem.sources]
            sources, labels = zip(*each, strict=True)
            return list(sources), np.concatenate(labels), x[problem.target.name]

        truths: dict[Setup, Truth] = {}
        able = [m for m in map(get_method, methods or _METHODS) if problems[0].task in m.tasks]
        if not able:
            raise InputError(f"{files[0].parent}: none of these methods does {problems[0].task}.")
        for method in able:
            for setup, outcome in zip(setups, run_method(method, setups, workspace), strict=True):
                predictions = finish(setup, outcome).predictions
                if (scores := setup.scores(outcome, predictions)) is None:
                    raise InputError(f"{setup.problem.target.name}: it holds only others' rows.")
                truths[setup] = truth = known_labels(predictions, setup.unseen_labels())
                blend = outcome.alternatives.get("adapted blend", outcome.model)
                row = {
                    "target": setup.problem.target.name,
                    "method": method.name,
                    "metric": metric,
                    "score": scores["score"],
                    "unadapted": scores["unadapted_score"],
                    "verdict": verdict_of(setup.problem, outcome).outcome,
                    "adapted": truth.score(metric, blend(setup.rows.target), blend.classes),
                }
                if outcome.rehearsal:
                    row |= trust_scores(setup, outcome, predictions, scores)
                if outcome.rehearsal and predictions.classes and 0 < 2 * labels < len(truth.rows):
                    row |= few_label_scores(setup, outcome, truth, labels, pooled(setup.problem))
                yield row
    for setup, truth in truths.items():
        problem = setup.problem
        for peer, p in peer_predictions(*pooled(problem), len(problem.classes)):
            score = None if p is None else truth.score(metric, p, problem.classes)
            yield {"target": problem.target.name, "method": peer, "metric": metric, "score": score}


def _examples(domain: Domain, x: np.ndarray, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Returns a source as the peers get it: without the rows whose label is a code."""
    if problem.classes:
        return x, class_indices(domain.y, problem.classes)
    values = values_of(domain)
    (source,) = (candidate for candidate in problem.raw_sources if candidate.name == domain.name)
    kept = np.isin(values, truth_of(source, ()))
    return x[kept], values[kept]
