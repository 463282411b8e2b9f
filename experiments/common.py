"""What the experiments share: flags, data sets, resuming and output."""

import argparse
import functools
import hashlib
import json
import os
import platform
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import msda_jax
from msda_jax import Domain

Rows = list[dict[str, Any]]
_TABLES = (".csv", ".tsv", ".npz", ".mat", ".parquet", ".xlsx")
_QUICK_ROWS, _QUICK_DOMAINS = 240, 3


def parser(description: str | None, seeds: int = 1) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    name = Path(sys.argv[0]).stem
    flags.add_argument("--out", type=Path, default=Path("runs", name), metavar="DIR")
    flags.add_argument("--quick", action="store_true", help="a small run that checks the script")
    flags.add_argument(
        "--data",
        default=os.environ.get("MSDA_DATA"),
        metavar="DIR",
        help="a folder with a labelled file a domain, or a folder of those (default: MSDA_DATA)",
    )
    flags.add_argument("--sets", nargs="+", metavar="NAME", help="default: every set in --data")
    flags.add_argument("--seeds", type=int, default=seeds, metavar="N", help="default: %(default)s")
    flags.add_argument("--config", metavar="PRESET|FILE")
    return flags


def hardware() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    device = jax.devices()[0].device_kind
    return f"{device}, {cores} {platform.machine()} cores, jax {jax.__version__}"


class Study:
    """One script's run. Each finished part is kept in the output folder, so a rerun resumes."""

    def __init__(self, flags: argparse.ArgumentParser) -> None:
        self.flags, self.args = flags, flags.parse_args()
        self.quick, self.out = self.args.quick, self.args.out
        self.seeds = range(1 if self.quick else self.args.seeds)
        self.config = msda_jax.load_config(self.args.config or ("quick" if self.quick else None))
        self.out.mkdir(parents=True, exist_ok=True)
        self._sections = [f"`{' '.join(sys.argv)}` on {hardware()}"]

    def cache_compilation(self) -> None:
        """Keeps compiled programs between runs. Benchmarks that report compile time do not."""
        folder = Path(os.environ.get("MSDA_CACHE", self.out), "compiled")
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)

    def data_sets(self, most_domains: int | None = None) -> dict[str, list[Domain]]:
        root = Path(self.args.data or "")
        if not self.args.data or not root.is_dir():
            self.flags.error("pass --data DIR, or set MSDA_DATA to a folder")
        found = {
            folder.resolve().name: files
            for folder in [root, *sorted(root.glob("*/"))]
            if len(files := sorted(p for p in folder.iterdir() if p.suffix.lower() in _TABLES)) > 1
        }
        names = self.args.sets or list(found)[: 1 if self.quick else None]
        if not names or set(names) - set(found):
            self.flags.error(f"the data sets in {root} are: {', '.join(found) or 'none'}")
        count = _QUICK_DOMAINS if self.quick else most_domains
        try:
            sets = {name: list(map(msda_jax.read_domain, found[name][:count])) for name in names}
        except msda_jax.InputError as error:
            self.flags.error(str(error))
        if self.quick:
            rng = np.random.default_rng(0)
            for domains in sets.values():
                domains[:] = [d.subset(rng.permutation(len(d.x))[:_QUICK_ROWS]) for d in domains]
        return sets

    def part(self, name: str, compute: Callable[[], Rows], *inputs: Any) -> pd.DataFrame:
        """Returns `compute()`, unless it has run on the same inputs, config and device."""

        def plain(value: Any) -> Any:
            if isinstance(value, Domain):
                content = hashlib.sha256(np.ascontiguousarray(value.x)).hexdigest()
                return [value.name, content, value.y.tolist()]
            return repr(value)

        key = json.dumps([hardware(), self.quick, self.config.to_dict(), inputs], default=plain)
        path = self.out / "parts" / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:12]}.json"
        if not path.exists():
            print(f"Running {name}", file=sys.stderr)
            path.parent.mkdir(exist_ok=True)
            path.with_suffix(".tmp").write_text(json.dumps(compute(), default=lambda v: v.tolist()))
            path.with_suffix(".tmp").replace(path)
        return pd.DataFrame(json.loads(path.read_text()))

    def scores(
        self,
        name: str,
        works: Sequence[Callable[..., Rows]],
        paths: list[Path],
        target: Path,
        *inputs: Any,
    ) -> pd.Series:
        """Returns what each `work(study, paths, target)` gives, side by side. Each is a part."""
        parts = (
            self.part(
                f"{name}-{target.name}-{work.__name__}",
                functools.partial(work, self, paths, target),
                *inputs,
            )
            for work in works
        )
        return pd.concat(parts, axis=1).iloc[0]

    def by_target(self, name: str, rows: dict[tuple[str, str], pd.Series]) -> None:
        table = pd.DataFrame(rows).T.rename_axis(["set", "target"])
        self.table(name, "Accuracy", table)
        self.table("means", "Mean of each set", table.groupby("set").mean())

    def sweep(self, name: str, sets: dict[str, list[Domain]], **options: Any) -> pd.DataFrame:
        """Runs `msda_jax.sweep` with every domain as the target. Accuracies are in percent."""

        def one(data: str, seed: int) -> pd.DataFrame:
            def compute() -> Rows:
                return msda_jax.sweep(sets[data], seeds=[seed], config=self.config, **options)

            return self.part(f"{name}-{data}-{seed}", compute, sets[data], options).assign(set=data)

        rows = pd.concat([one(d, seed) for d in sets for seed in self.seeds], ignore_index=True)
        rows[["accuracy", "unadapted_accuracy"]] *= 100
        return rows

    def table(self, name: str, title: str, table: pd.DataFrame, digits: str = ".1f") -> None:
        """Prints a table, writes it as CSV, and adds it to results.md."""
        table.to_csv(self.out / f"{name}.csv")
        shown = table.reset_index().astype(object)
        shown = shown.where(shown.notna(), None)
        formats = ["g"] * table.index.nlevels + [digits] * len(table.columns)
        text = f"## {title}\n\n{shown.to_markdown(index=False, floatfmt=formats, missingval='-')}"
        print(text, end="\n\n", flush=True)
        self._sections.append(text)
        (self.out / "results.md").write_text("\n\n".join(self._sections) + "\n", encoding="utf-8")

    def lines(self, name: str, panels: dict[str, pd.DataFrame], **style: Any) -> None:
        """Plots each table in a panel: its index across, and a line for each column."""
        figure = Figure((4.2 * len(panels), 3.4), layout="constrained")
        for axes, (title, table) in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
        ):
            table.plot(ax=axes, title=title, **{"marker": "."} | style)
        self.figure(name, figure)

    def figure(self, name: str, figure: Figure) -> None:
        figure.savefig(self.out / f"{name}.png", dpi=120, bbox_inches="tight")


def mean_accuracy(rows: pd.DataFrame, by: str | list[str]) -> pd.DataFrame:
    return rows.pivot_table("accuracy", by, "set", sort=False)


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def race(entries: Sequence[Callable[[], Any]], repeats: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each entry's first time, which includes compiling, and its median time after that.

    The entries take turns, so that a change in the machine's load meets all of them.
    """
    first = [seconds(entry) for entry in entries]
    later = [[seconds(entry) for entry in entries] for _ in range(repeats)]
    return np.array(first), np.median(later, axis=0)
