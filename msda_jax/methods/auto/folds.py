"""Hides each source's labels in turn, and runs the portfolio for it as for the real target."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.events import Event
from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.problem import Problem, Source, Target
from msda_jax.diagnostics.metrics import points
from msda_jax.diagnostics.survey import Survey, survey_of
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.methods.auto.frames import FRAMES, SHARED_FRAMES
from msda_jax.methods.auto.portfolio import Portfolio, truth_of
from msda_jax.methods.auto.training import Effort
from msda_jax.methods.auto.trust import suspects
from msda_jax.nn.pooled import Pooled

_FOLD_ROWS, _FOLD_CELLS = 1500, 2**18
_PATIENCE, _HOPELESS = 3, 10.0  # A frame this many points behind on this many folds is dropped.
_LEAST_FOLDS = 2
_UNREHEARSED_SKEW, _FRAYING = 0.15, 0.05


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    """A domain in the target's role, and each candidate's predictions on its survey."""

    target: Target
    p: dict[str, np.ndarray]
    distance: float
    truth: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Played:
    """The portfolio's `models` for the `real` target, and its record on the `folds`."""

    models: list[Pooled]
    real: Stage
    folds: list[Stage]
    left_out: dict[str, str]
    warnings: list[str]
    resampled: bool
    seconds: float


def played(
    problem: Problem, sources: Sequence[Source], metric: str, workspace: Workspace
) -> Played:
    """Plays the rehearsal as one phase. Its checkpoint holds row numbers, and no source's rows."""
    settings, target = problem.config.auto, problem.target
    chosen = {key: settings[key] for key in ("folds", "trees", "budget")}
    inputs = ([source.digest for source in sources], target.digest(""), target.absent)
    slot = Slot(None, "rehearsal", fingerprint(inputs, chosen, metric, problem.seed))
    fresh: dict[str, Target] = {}
    (kept,) = workspace.run(
        [slot], lambda _: [(0, _play(problem, sources, metric, workspace, fresh))]
    )
    by_name = {source.name: source for source in sources}

    def stage(record: Mapping[str, Any]) -> Stage:
        p = dict(zip(kept["candidates"], record["p"], strict=True))
        if (name := record["source"]) is None:
            return Stage(target, p, record["distance"], np.zeros(0))
        source, rows = by_name[name], record["rows"]
        own = fresh.get(name) or Target(name, source.x[rows])
        return Stage(own, p, record["distance"], truth_of(source, problem.classes)[rows])

    real, *folds = map(stage, kept["stages"])
    facts = (kept[key] for key in ("left_out", "warnings", "resampled", "seconds"))
    return Played(kept["models"], real, folds, *facts)


def _play(
    problem: Problem,
    sources: Sequence[Source],
    metric: str,
    workspace: Workspace,
    targets: dict[str, Target],
) -> dict[str, Any]:
    start, settings = time.monotonic(), problem.config.auto
    portfolio = Portfolio(sources, problem, metric)
    left_out, warnings = suspects(portfolio)
    trusted = [i for i, source in enumerate(sources) if source.name not in left_out]
    if len(trusted) < 2:  # A rehearsal needs two, but the model can do without the suspect.
        order = []
    else:
        order = sorted(trusted, key=lambda i: fingerprint(problem.seed, sources[i].name))
    order = order[: max(settings.folds, _LEAST_FOLDS)]
    full, light = (
        Effort(30_000, 10_000, settings.trees),
        Effort(5000, 3000, settings.trees // 3 + 1),
    )
    survey = survey_of(problem.target)
    fitted = {kind: portfolio.fit(kind, trusted, survey, full) for kind in SHARED_FRAMES}
    most = int(np.clip(_FOLD_CELLS // (len(problem.classes) or 1), 200, _FOLD_ROWS))

    def fold(i: int, kinds: Sequence[str], shares: np.ndarray | None) -> dict[str, Any]:
        source, others = sources[i], [j for j in trusted if j != i]
        truth = truth_of(source, problem.classes)
        rows = np.arange(len(truth)) if shares is None else _in_shares(truth, shares)
        rows = rows[sample_rows(len(rows), most)]
        rows = np.resize(rows, max(len(rows), 2))
        targets[source.name] = target = Target(source.name, source.x[rows])
        p: dict[str, np.ndarray] = {}
        for kind in kinds:
            p |= portfolio.fit(kind, others, survey_of(target), light)[1]
        scores = {name: points(metric, own, truth[rows]) for name, own in p.items()}
        distance = portfolio.distance(target.x, others)
        return {"source": source.name, "rows": rows, "p": p, "distance": distance, "scores": scores}

    def all_folds(shares: np.ndarray | None) -> tuple[list[dict[str, Any]], list[str]]:
        kinds, began = list(FRAMES), time.monotonic()
        records: list[dict[str, Any]] = []
        with workspace.progress("Rehearsing", len(order), "source") as bar:
            for i in order:
                records.append(record := fold(i, kinds, shares))
                bar.update()
                if workspace.callback:
                    workspace.callback(
                        Event("rehearsal", record["source"], len(records), record["scores"])
                    )
                kinds = _hopeful(kinds, records)
                # The real target's fit, still to come, takes about as long as three folds.
                ahead = 4 * (time.monotonic() - began) / len(records)
                if (
                    settings.budget
                    and len(records) >= _LEAST_FOLDS
                    and time.monotonic() - start + ahead > settings.budget
                ):
                    break
        return records, kinds if records else list(SHARED_FRAMES)

    records, kinds = all_folds(None)
    shares = _unrehearsed_shares(portfolio, trusted, fitted["shared"][1], records, survey, light)
    if shares is not None:
        records, kinds = all_folds(shares)
    fitted |= {k: portfolio.fit(k, trusted, survey, full) for k in kinds if k not in fitted}
    p = {name: own for _, found in fitted.values() for name, own in found.items()}
    real = {"source": None, "p": p, "distance": portfolio.distance(survey.sample.x, trusted)}
    return {
        "models": [model for model, _ in fitted.values()],
        "candidates": list(p),
        "stages": [r | {"p": np.stack([r["p"][name] for name in p])} for r in (real, *records)],
        "left_out": left_out,
        "warnings": warnings,
        "resampled": shares is not None,
        "seconds": time.monotonic() - start if settings.budget else 0.0,
    }


def _hopeful(kinds: Sequence[str], records: Sequence[Mapping[str, Any]]) -> list[str]:
    def behind(kind: str, scores: Mapping[str, float]) -> bool:
        own = max(score for name, score in scores.items() if name.startswith(f"{kind} "))
        return own < max(scores.values()) - _HOPELESS

    early = len(records) < _PATIENCE
    return [
        k
        for k in kinds
        if early or k in SHARED_FRAMES or not all(behind(k, r["scores"]) for r in records)
    ]


def _unrehearsed_shares(
    portfolio: Portfolio,
    among: Sequence[int],
    real: Mapping[str, np.ndarray],
    records: Sequence[Mapping[str, Any]],
    survey: Survey,
    effort: Effort,
) -> np.ndarray | None:
    """Returns the target's class shares if they seem more uneven than any fold's did.

    Folds in the sources' own shares would then flatter every candidate that evens the shares out.
    """
    if not portfolio.classes or not records:
        return None
    prior = portfolio.prior(among)

    def shares(p: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.bincount(p["shared mean"].argmax(axis=1), minlength=len(prior)) / len(
            p["shared mean"]
        )

    target, *folds = (abs(shares(p) - prior).sum() / 2 for p in (real, *(r["p"] for r in records)))
    if target <= max(folds) + _UNREHEARSED_SKEW:
        return None
    # A shift can skew the predictions too. Truly uneven shares show in one of two more ways.
    own = portfolio.fit("own", among, survey, effort)[1]
    even = max(
        map(survey.consistency, (real["shared balanced clusters"], own["own balanced clusters"]))
    )
    splits_clusters = survey.consistency(real["shared clusters"]) - even > _FRAYING
    explained = portfolio.shares_explain(survey.sample.x, shares(real), among)
    return shares(real) if splits_clusters or explained else None


def _in_shares(y: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Picks as many rows as keep the commonest wanted class whole."""
    counts = np.bincount(y, minlength=len(shares))
    wanted = (shares + 1e-6) * (counts > 0)
    wanted = np.round(wanted * counts[wanted.argmax()] / wanted.max()).astype(int)
    groups = [np.flatnonzero(y == c) for c in range(len(shares))]
    return np.sort(
        np.concatenate([g[sample_rows(len(g), n)] for g, n in zip(groups, wanted, strict=True)])
    )
