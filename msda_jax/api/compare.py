"""Sliced Wasserstein against the Sinkhorn divergence, as SMUDA's loss on a user's domains."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict
from scipy.special import stdtrit

from msda_jax.core.config import ConfigLike, load_config, whole_number
from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.paths import PathLike
from msda_jax.core.problem import CLASSIFICATION
from msda_jax.data.options import ReadOptions
from msda_jax.engine.compilation import compilation_cache
from msda_jax.engine.phases import NoStore, Slot, Workspace
from msda_jax.methods.smuda import METHOD
from msda_jax.methods.smuda.probing import probe_gradient
from msda_jax.outputs.report.comparison import FILES, write_comparison
from msda_jax.outputs.studies import Study, opened, rows_of
from msda_jax.outputs.sweep_rows import Row
from msda_jax.prepare.inputs import Sources
from msda_jax.prepare.setup import Setup
from msda_jax.sites.training import sites_of
from msda_jax.storage.workspaces import claim_of

# The same budget for both: the config as it is, another value of its own setting, another weight.
_FACTORS: dict[str, tuple[dict[str, float], ...]] = {
    "swd": ({}, {"projections": 3}, {"discrepancy_weight": 0.3}),
    "sinkhorn": ({}, {"sinkhorn_epsilon": 3}, {"discrepancy_weight": 0.3}),
}


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` found. Accuracies are shares, from 0 to 1.

    Attributes:
        runs: A row for each discrepancy, target and seed, at the setting chosen for that target.
        tuning: The same for every setting, with the first seed.
        summary: For each discrepancy, the means of `runs`, and the cost and noise of one gradient.
        difference: SWD's accuracy less Sinkhorn's, and the ends of its 95% interval over targets.
    """

    runs: list[Row]
    tuning: list[Row]
    summary: dict[str, Row]
    difference: tuple[float, float, float]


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
) -> Comparison:
    """Runs SMUDA with both distances, and with each domain as the target in turn.

    A target's setting is the one that did best from one other domain to another, so its own labels
    choose nothing. The arguments are those of `sweep`.
    """
    base = load_config(config)
    seeds = [whole_number("A seed", seed) for seed in seeds]
    if not seeds:
        raise InputError("A comparison needs at least one seed.")
    claim = claim_of(out, overwrite, sources)
    runs = []
    tuning = []
    summary = {}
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
            cases = [{"target": name, "seed": seed} for name, _ in study.targets for seed in seeds]
            study.folder.check_covers(FILES[0], cases)
        if len(study.targets) < 2:
            raise InputError("A comparison needs two domains with rows, or more.")
        problems = [setup.under(base, seed).problem for seed in seeds for _, setup in study.targets]
        site = sites_of(problems, study.workspace)[0][0]
        for name, factors in _FACTORS.items():
            configs = [
                load_config(
                    base,
                    {"adapt.discrepancy": name}
                    | {f"adapt.{k}": base.adapt[k] * v for k, v in multiples.items()},
                )
                for multiples in factors
            ]
            tried = [_timed(study, c, study.targets, seeds[:1]) for c in configs]
            chosen = [_choice(tried, target) for target, _ in study.targets]
            kept_runs = []
            for k, c in enumerate(configs):
                kept_runs += [row for row, pick in zip(tried[k], chosen, strict=True) if pick == k]
                kept_runs += _timed(
                    study,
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
            summary[name] = means | probe_gradient(
                dataclasses.replace(problems[0], config=configs[0]), site
            )
        comparison = Comparison(runs, tuning, summary, _difference(runs, len(seeds)))
        if study.folder:
            with study.folder.writing(FILES) as paths:
                write_comparison(paths, **vars(comparison))
    return comparison


def _timed(
    study: Study, config: ConfigDict, targets: Sequence[tuple[str, Setup]], seeds: Sequence[int]
) -> list[Row]:
    """Times adaptation alone: the sources are trained already, and one step compiles the rest."""
    cases = [(name, setup.under(config, seed)) for seed in seeds for name, setup in targets]
    inputs = [
        (
            s.problem.target.digest(""),
            s.problem.seed,
            [getattr(source, "digest", "") for source in s.problem.sources],
        )
        for _, s in cases
    ]
    knob = "projections" if config.adapt.discrepancy == "swd" else "sinkhorn_epsilon"
    setting = f"{knob} {config.adapt[knob]:g}, weight {config.adapt.discrepancy_weight:g}"

    def compute() -> list[Row]:
        scratch = Workspace(
            NoStore(), study.workspace.layout, results=dict(study.workspace.results)
        )
        brief = load_config(config, {"adapt.steps": 1})
        rows_of(METHOD, [(name, s.under(brief, s.problem.seed)) for name, s in cases], (), scratch)
        scratch.show_progress = study.workspace.show_progress
        return rows_of(METHOD, cases, (), scratch)

    slot = Slot(None, "compare", fingerprint(inputs, config))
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
        {"discrepancy": config.adapt.discrepancy}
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


def _difference(runs: Sequence[Row], seeds: int) -> tuple[float, float, float]:
    """A target's seeds are no separate evidence, so they are averaged first."""
    swd, sinkhorn = np.reshape([row["accuracy"] for row in runs], (2, -1, seeds)).mean(axis=2)
    gaps = swd - sinkhorn
    reach = stdtrit(len(gaps) - 1, 0.975) * gaps.std(ddof=1) / len(gaps) ** 0.5
    return float(gaps.mean()), float(gaps.mean() - reach), float(gaps.mean() + reach)
