"""`auto` without a rehearsal: its harm and its verdicts.

Each domain is a target as it is, with skewed classes, and with classes missing. The domains are
also pooled and dealt out again, which leaves no shift at all.
"""

import functools

import numpy as np
import pandas as pd

import msda_jax
from common import Rows, Study, parser
from msda_jax import Domain

_MOST_DEALT_ROWS = 1000


def skewed(domain: Domain, rng: np.random.Generator) -> Domain:
    """Keeps all of one class, a tenth of another, and shares between those of the rest."""
    classes, y = np.unique(domain.y, return_inverse=True)
    kept = rng.permutation(0.1 ** np.linspace(0, 1, len(classes)))
    return domain.subset(np.flatnonzero(rng.random(len(y)) < kept[y]))


def thinned(domain: Domain, rng: np.random.Generator) -> Domain:
    """Keeps 30% to 70% of the classes."""
    classes = rng.permutation(np.unique(domain.y))
    kept = classes[: max(1, round(rng.uniform(0.3, 0.7) * len(classes)))]
    return domain.subset(np.flatnonzero(np.isin(domain.y, kept)))


def dealt(domains: list[Domain], rng: np.random.Generator) -> list[Domain]:
    x, y = np.vstack([d.x for d in domains]), np.concatenate([d.y for d in domains])
    parts = np.array_split(rng.permutation(len(y)), min(4, len(domains)))
    return [
        Domain(f"part{i}", x[p[:_MOST_DEALT_ROWS]], y[p[:_MOST_DEALT_ROWS]])
        for i, p in enumerate(parts)
    ]


def task_rows(study: Study, domains: list[Domain], seed: int) -> Rows:
    rng = np.random.default_rng(seed)
    run = functools.partial(msda_jax.sweep, methods=["auto"], seeds=[seed], config=study.config)
    targets = [*domains, *(change(d, rng) for change in (skewed, thinned) for d in domains)]
    rows = run(domains, targets) + run(parts := dealt(domains, rng))
    kinds = np.repeat(
        ["as given", "skewed", "missing", "no shift"], [len(domains)] * 3 + [len(parts)]
    )
    return [row | {"kind": str(kind)} for row, kind in zip(rows, kinds, strict=True)]


def outcomes(tasks: pd.DataFrame) -> pd.Series:
    scores = pd.DataFrame(tasks.candidate_accuracy.tolist(), index=tasks.index)
    gain = tasks.accuracy - tasks.unadapted_accuracy
    rejected = scores.pop("adapted blend") - tasks.unadapted_accuracy
    committed = tasks.verdict != "unclear"
    right = np.where(tasks.verdict == "helped", gain > 0, rejected < 0)
    return pd.Series(
        {
            "tasks": len(tasks),
            "source-only": 100 * tasks.unadapted_accuracy.mean(),
            "smuda candidate": 100 * scores.smuda.mean(),
            "best candidate": 100 * scores.max(axis=1).mean(),
            "auto": 100 * tasks.accuracy.mean(),
            "over 1 point lost": (gain < -0.01).sum(),
            "largest loss": max(0, -100 * gain.min()),
            "verdicts": committed.sum(),
            "right": right[committed].sum(),
        }
    )


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--first-seed", type=int, default=4, help="auto was tuned on seeds 0 to 3")
    study = Study(flags)
    study.config.auto.evidence = "label-free"
    study.cache_compilation()
    tasks = pd.concat(
        [
            study.part(
                f"{data}-{seed}", functools.partial(task_rows, study, own, seed), own
            ).assign(set=data)
            for data, own in study.data_sets().items()
            for seed in (study.args.first_seed + i for i in study.seeds)
        ],
        ignore_index=True,
    )
    tasks.to_csv(study.out / "tasks.csv", index=False)
    kinds = {
        kind: outcomes(own) for kind, own in [*tasks.groupby("kind", sort=False), ("all", tasks)]
    }
    study.table(
        "outcomes", "Auto on each kind of task", pd.DataFrame(kinds).T.rename_axis("kind"), ".4g"
    )
    gains = tasks.assign(gain=100 * (tasks.accuracy - tasks.unadapted_accuracy))
    panel = gains.sort_values("gain", ignore_index=True).pivot(columns="verdict", values="gain")
    study.lines("gains", {"Points gained on each task": panel}, linestyle="", marker="o")


if __name__ == "__main__":
    main()
