"""SWD, Sinkhorn and others against each other, as SMUDA's loss on a user's domains."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from scipy.special import stdtrit

from msda_jax.core.config import ConfigLike, load_config, whole_number
from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.losses import OURS, named_losses
from msda_jax.core.paths import PathLike
from msda_jax.core.problem import CLASSIFICATION, Discrepancy
from msda_jax.data.options import ReadOptions
from msda_jax.engine.compilation import compilation_cache
from msda_jax.engine.phases import NoStore, Slot, Workspace
from msda_jax.methods.smuda import METHOD
from msda_jax.methods.smuda.discrepancies import chosen_discrepancy
from msda_jax.methods.smuda.probing import probe_batches, probe_gradient
from msda_jax.outputs.report.comparison import FILES, write_comparison
from msda_jax.outputs.studies import Study, opened, rows_of
from msda_jax.outputs.sweep_rows import DISCREPANCY, Row
from msda_jax.prepare.inputs import Sources
from msda_jax.prepare.setup import Setup
from msda_jax.sites.training import sites_of
from msda_jax.storage.workspaces import claim_of

# The same budget for each: the config as it is, another value of its own setting, another weight.
_FACTORS: dict[str, tuple[dict[str, float], ...]] = {
    "swd": ({}, {"projections": 3}, {"discrepancy_weight": 0.3}),
    "sinkhorn": ({}, {"sinkhorn_epsilon": 3}, {"discrepancy_weight": 0.3}),
}
_OWN_FACTORS: tuple[dict[str, float], ...] = (
    {},
    {"discrepancy_weight": 3},
    {"discrepancy_weight": 0.3},
)


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` found. Accuracies are shares, from 0 to 1.

    Attributes:
        runs: A row for each discrepancy, target and seed, at the setting chosen for that target.
        tuning: The same for every setting, with the first seed.
        summary: For each discrepancy, the means of `runs`, and the cost and noise of one gradient.
        differences: For each but the first, the first's accuracy less its own, and the ends of
            that gap's 95% interval over targets.
        scaling: For each discrepancy and batch size, one gradient's time and memory.
    """

    runs: list[Row]
    tuning: list[Row]
    summary: dict[str, Row]
    differences: dict[str, tuple[float, float, float]]
    scaling: list[Row]

    @property
    def difference(self) -> tuple[float, float, float]:
        """The first of the `differences`: by default, SWD less Sinkhorn."""
        return next(iter(self.differences.values()))


@compilation_cache()
def compare(
    sources: Sources,
    *,
    seeds: Sequence[int] = (0, 1, 2),
    config: ConfigLike = None,
    out: PathLike | None = None,
    options: ReadOptions | None = None,
    progress: bool = False,
    overwrite: bool = False,
    discrepancy: Any = None,
) -> Comparison:
    """Runs SMUDA with each discrepancy, and with each domain as the target in turn.

    A target's setting is the one that did best from one other domain to another, so its own labels
    choose nothing. The arguments are those of `sweep`.

    Args:
        discrepancy: A list of "swd", "sinkhorn", "PACKAGE.MODULE:FUNCTION" and functions
            `(key, x, y) -> scalar`, or a dict of functions by name. By default it is our two, which
            also join a single one of your own.
    """
    base = load_config(config)
    seeds = [whole_number("A seed", seed) for seed in seeds]
    if not seeds:
        raise InputError("A comparison needs at least one seed.")
    losses = named_losses(OURS if discrepancy is None else discrepancy)
    losses = dict.fromkeys(OURS) | losses if len(losses) == 1 else losses
    claim = claim_of(out, overwrite, sources)
    runs = []
    tuning = []
    summary = {}
    scaling = []
    with opened(
        sources,
        None,
        claim,
        FILES,
        base,
        seeds[0],
        options or ReadOptions(),
        CLASSIFICATION,
        progress,
    ) as study:
        if study.folder:
            lines = itertools.product(losses, (name for name, _ in study.targets), seeds)
            cases = [{"discrepancy": d, "target": t, "seed": seed} for d, t, seed in lines]
            study.folder.check_covers(FILES[0], cases)
        if len(study.targets) < 2:
            raise InputError("A comparison needs two domains with rows, or more.")
        problems = [setup.under(base, seed).problem for seed in seeds for _, setup in study.targets]
        site = sites_of(problems, study.workspace)[0][0]
        width = site.member.architecture.embedding
        for own in losses.values():  # A slip is found before any is tuned.
            chosen_discrepancy(base.adapt, own, width)
        for name, own in losses.items():
            timed = functools.partial(_timed, study, own, width)
            configs = [
                load_config(
                    base,
                    ({} if own else {DISCREPANCY: name})
                    | {f"adapt.{k}": base.adapt[k] * v for k, v in multiples.items()},
                )
                for multiples in _FACTORS.get(name, _OWN_FACTORS)
            ]
            tried = [timed(c, study.targets, seeds[:1]) for c in configs]
            chosen = [_choice(tried, target) for target, _ in study.targets]
            kept_runs = []
            for k, c in enumerate(configs):
                kept_runs += [row for row, pick in zip(tried[k], chosen, strict=True) if pick == k]
                kept_runs += timed(
                    c,
                    [t for t, pick in zip(study.targets, chosen, strict=True) if pick == k],
                    seeds[1:],
                )
            runs += sorted(kept_runs, key=lambda row: (row["target"], row["seed"]))
            tuning += [row for rows in tried for row in rows]
            means = {
                key: float(np.mean([row[key] for row in kept_runs]))
                for key in ("accuracy", "unadapted_accuracy", "seconds", "converged")
            }
            probed = dataclasses.replace(problems[0], config=configs[0], discrepancy=own)
            summary[name] = means | probe_gradient(probed, site)
            scaling += [{"discrepancy": name} | row for row in probe_batches(probed, site)]
        comparison = Comparison(runs, tuning, summary, _differences(runs, len(seeds)), scaling)
        if study.folder:
            with study.folder.writing(FILES) as paths:
                write_comparison(paths, **vars(comparison))
    return comparison


def _timed(
    study: Study,
    own: Discrepancy | None,
    width: int,
    config: ConfigDict,
    targets: Sequence[tuple[str, Setup]],
    seeds: Sequence[int],
) -> list[Row]:
    """Times adaptation alone: the sources are trained already, and one step compiles the rest."""
    cases = [(name, setup.under(config, seed, own)) for seed in seeds for name, setup in targets]
    inputs = [
        (
            s.problem.target.digest(""),
            s.problem.seed,
            [getattr(source, "digest", "") for source in s.problem.sources],
        )
        for _, s in cases
    ]
    knob = "projections" if config.adapt.discrepancy == "swd" else "sinkhorn_epsilon"
    setting = f"weight {config.adapt.discrepancy_weight:g}"
    setting = setting if own else f"{knob} {config.adapt[knob]:g}, {setting}"

    def compute() -> list[Row]:
        scratch = Workspace(
            NoStore(), study.workspace.layout, results=dict(study.workspace.results)
        )
        brief = load_config(config, {"adapt.steps": 1})
        rows_of(
            METHOD, [(name, s.under(brief, s.problem.seed, own)) for name, s in cases], (), scratch
        )
        scratch.show_progress = study.workspace.show_progress
        return rows_of(METHOD, cases, (), scratch)

    loss = getattr(chosen_discrepancy(config.adapt, own, width), "digest", None)
    slot = Slot(None, "compare", fingerprint(inputs, config, loss))
    rows = study.workspace.once(slot, compute) if cases else []
    keys = (
        "target",
        "seed",
        "accuracy",
        "seconds",
        "converged",
        "unadapted_accuracy",
        "source_accuracy",
    )
    if any(row["accuracy"] is None for row in rows):
        raise InputError("A domain holds only rows of the others, so it cannot be scored.")
    return [
        {"discrepancy": own.__name__ if own else config.adapt.discrepancy}
        | {key: row[key] for key in keys}
        | {"setting": setting}
        for row in rows
    ]


def _choice(tried: Sequence[Sequence[Row]], target: str) -> int:
    """A source adapts by itself, so a pair of other domains has seen nothing of `target`."""

    def score(rows: Sequence[Row]) -> float:
        others = (row["source_accuracy"] for row in rows if row["target"] != target)
        return sum(
            value for by_source in others for source, value in by_source.items() if source != target
        )

    return int(np.argmax(list(map(score, tried))))


def _differences(runs: Sequence[Row], seeds: int) -> dict[str, tuple[float, float, float]]:
    """A target's seeds are no separate evidence, so they are averaged first."""
    names = list(dict.fromkeys(row["discrepancy"] for row in runs))
    means = np.reshape([row["accuracy"] for row in runs], (len(names), -1, seeds)).mean(axis=2)
    differences = {}
    for name, gaps in zip(names[1:], means[0] - means[1:], strict=True):
        reach = float(stdtrit(len(gaps) - 1, 0.975) * gaps.std(ddof=1) / len(gaps) ** 0.5)
        mean = float(gaps.mean())
        differences[name] = mean, mean - reach, mean + reach
    return differences
