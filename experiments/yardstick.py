"""Runs `auto` on a corpus of natural and spoilt tasks and later batches, and prints one table.

Results are kept in --out under --version, and the table has every version there. To add another
release, run this with that release first on PYTHONPATH and with --no-keep.
"""

import argparse
import functools
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from corpus.bundles import as_bundles
from corpus.later import later_task, run_later
from corpus.scores import reference_score, scored, table
from corpus.sets import DataSet, data_sets
from corpus.tasks import NATURAL, Task, run, score_of, tasks_of


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--data", type=Path, default=os.environ.get("MSDA_DATA"), metavar="DIR")
    flags.add_argument("--out", type=Path, default=Path("runs/yardstick"), metavar="DIR")
    flags.add_argument("--sets", nargs="+", metavar="NAME", help="default: all")
    flags.add_argument("--version", default="current", help="this run's name in the table")
    flags.add_argument("--held-out", action="store_true", help="add the third that is not tuned on")
    only = flags.add_mutually_exclusive_group()
    only.add_argument("--natural", action="store_true", help="only the natural tasks")
    only.add_argument("--later", action="store_true", help="only the later batches")
    flags.add_argument("--moments", action="store_true", help="adapt from bundles with moments")
    flags.add_argument("--epsilon", type=float, help="adapt from private bundles")
    flags.add_argument("--no-keep", action="store_true", help="keep no candidate's predictions")
    flags.add_argument(
        "--replay", metavar="VERSION", help="try today's rules on the predictions kept by VERSION"
    )
    flags.add_argument(
        "--without",
        nargs="+",
        default=(),
        metavar="WORD",
        help="in a replay, leave out the candidates with such a word in their name",
    )
    return flags


def cached(path: Path, compute: Any) -> Any:
    if not path.exists():
        print(f"Running {path.stem}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def fresh_run(task: Task, path: Path, args: argparse.Namespace) -> dict[str, Any]:
    if args.moments or args.epsilon:
        folder = path.parent / "bundles"
        return run(task, functools.partial(as_bundles, folder=folder, epsilon=args.epsilon))
    if args.no_keep:
        return run(task)
    from corpus.replay import keeping

    return run(task, method=keeping(path.with_suffix(".kept")))


def replayed(task: Task, path: Path, without: list[str]) -> dict[str, Any]:
    from corpus.replay import rehearsal_at, replay

    before = json.loads(path.read_text())
    if not path.with_suffix(".kept").exists():  # There was no rehearsal.
        return before
    folds, candidates = rehearsal_at(path.with_suffix(".kept"))
    candidates = [c for c in candidates if not any(word in c.name for word in without)]
    labels, estimate = replay(folds, candidates, "doubtful_column" in before["warnings"])
    stated = {name: estimate and getattr(estimate, name) for name in ("value", "low", "high")}
    return {"score": score_of(task, labels), **stated}


def task_rows(task: Task, args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    file = f"{task.name}.json"
    reference = cached(args.out / "references" / file, lambda: reference_score(task))
    versions = args.out / "versions"
    runs = {path.parent.name: json.loads(path.read_text()) for path in versions.glob(f"*/{file}")}
    if args.replay:
        runs["replay"] = replayed(task, versions / args.replay / file, args.without)
    else:
        path = versions / args.version / file
        runs[args.version] = cached(path, lambda: fresh_run(task, path, args))
    for version, found in sorted(runs.items()):
        if "refusal" in found:
            sys.exit(f"{version} refused {task.name}: {found['refusal']}")
        yield row_of(task, version, found, reference)


def later_rows(data: DataSet, args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    task, batches = later_task(data)
    versions = args.out / "versions"
    cached(versions / args.version / f"{task.name}.json", lambda: run_later(task, batches))
    for path in sorted(versions.glob(f"*/{task.name}.json")):
        for batch, found in zip(batches, json.loads(path.read_text()), strict=True):
            yield row_of(batch, path.parent.name, found, found["reference"])


def row_of(task: Task, version: str, found: dict[str, Any], reference: float) -> dict[str, Any]:
    data = task.data
    facts = {"name": task.name, "kind": task.kind, "version": version}
    facts |= {"task": data.task, "family": data.family, "held_out": data.held_out}
    return facts | scored(found, reference, data.task == "regression")


def main() -> None:
    args = (flags := parser()).parse_args()
    if not (args.data and (args.data / "field-tables.csv").exists()):
        flags.error("pass --data DIR, or set MSDA_DATA to the corpus's folder")
    sets = [s for s in data_sets(args.data) if args.held_out or not s.held_out]
    if not (sets := [s for s in sets if s.name in (args.sets or [s.name])]):
        flags.error("no such data set, or it is held out")
    sets = [s for s in sets if s.task == "classification" or not args.epsilon]
    tasks = (t for data in sets for t in tasks_of(data) if t.kind == NATURAL or not args.natural)
    found = [row for task in (() if args.later else tasks) for row in task_rows(task, args)]
    if not (args.natural or args.replay or args.moments or args.epsilon):
        found += [row for data in sets for row in later_rows(data, args)]
    rows = pd.DataFrame(found)
    rows.to_csv(args.out / "tasks.csv", index=False)
    print(table(rows).reset_index().to_markdown(index=False, floatfmt=".2f"))


if __name__ == "__main__":
    main()
