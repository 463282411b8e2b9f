"""Candidates that read private bundles directly, where all others see rows drawn from them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from msda_jax.core.arrays import one_hot
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import Problem
from msda_jax.core.release import Release
from msda_jax.evaluate.outcome import Outcome
from msda_jax.evaluate.refinements import clustered
from msda_jax.evaluate.verdict import Verdict
from msda_jax.methods.auto.fold import Fitted, Fold
from msda_jax.model.ensemble import Ensemble
from msda_jax.model.learners import Linear
from msda_jax.model.parts import Batch, Part, Pipeline, Predictor, followed
from msda_jax.model.refinement import Temperature
from msda_jax.model.scaling import RankSteps, UnitRows, fit_scaler, identity_scaler
from msda_jax.sites.private.class_shares import fit_gaussians
from msda_jax.sites.private.discriminants import discriminant, plausible
from msda_jax.sites.private.reading import Belief, axes_of, belief_of
from msda_jax.sites.private.statistics import PrivateSite, rank_scores

_STEPS = 64
_SHORTFALL = 2
_NEGLIGIBLE = 0.02
_SPREAD = 0.07  # Of the accuracy around the confidence.


def _alike(sites: Sequence[Any]) -> list[PrivateSite]:
    first = sites[0]
    return [s for s in sites if s.ramp == first.ramp and np.array_equal(s.slots, first.slots)]


def sums_alone(problem: Problem) -> bool:
    """Whether all sources are private bundles whose sums can be added up."""
    sites = [getattr(source, "private", None) for source in problem.sources]
    return all(sites) and len(_alike(sites)) == len(sites)


class _Sums:
    """The sites' sums, added up so that their noise averages out, beside a fold's features."""

    def __init__(self, fold: Fold, sites: Sequence[PrivateSite]) -> None:
        sample = fold.sample
        plan = sites[0].plan
        slots = sites[0].slots
        assert slots is not None
        self.fold = fold
        self.plan = plan
        self.batch = Batch(sample)
        if plan.ranked:
            scaler = fit_scaler(sample.x[:, slots], "standard", sample.release)
            scaler = dataclasses.replace(scaler, columns=slots)
            steps = _rank_steps(scaler(sample.x), sample.release, plan.ramp, plan.coded)
            self.parts: tuple[Part, ...] = (scaler, steps)
        else:
            self.parts = (identity_scaler(len(slots), slots), UnitRows(~plan.coded))
        self.axes = axes_of(self.batch.through(*self.parts) * plan.scales)
        self.belief = belief_of(sites, fold.classes, self.axes)

    def model(self, belief: Belief, **steps: int) -> Pipeline:
        fitted = discriminant(belief, self.axes, **steps)
        linear = Linear((fitted.kernel * self.plan.scales[:, None]).astype("f"), fitted.bias)
        return Pipeline("pooled/private", self.fold.classes, (*self.parts, linear))

    def averaged(self) -> Predictor:
        """Fits each plausible target. The model is as sure as those fits agree with it."""
        fold = self.fold
        shares = self.belief.shares
        members = tuple(map(self.model, plausible(self.belief, key_for(fold.problem.seed))))
        mean = Ensemble(fold.classes, members, np.ones(len(members)))
        p = self.batch.through(mean)
        spread = fold.graph.spread(p, fold.problem.config.auto.smoothing)
        model = followed(mean, clustered(fold.graph, spread, shares))
        refined = self.batch.through(model)
        answers = refined.argmax(axis=1)
        agreement = p[np.arange(len(p)), answers].mean()
        # Clusters are sure of themselves anywhere, so they count as far as the fits find the same.
        same = np.mean([self.batch.through(member).argmax(axis=1) == answers for member in members])
        wanted = agreement + same**2 * (refined.max(axis=1).mean() - agreement)

        def miss(log_inverse: float) -> float:
            return abs(Temperature(np.exp(log_inverse))(refined).max(axis=1).mean() - wanted)

        return followed(model, Temperature(float(np.exp(minimize_scalar(miss, bounds=(-4, 2)).x))))

    def shortfall(self, model: Predictor) -> float:
        """Returns the part of a model's skill that is in doubt.

        Its classes should lie as far apart as the sites' do. Parts of one large class cannot.
        With two classes, `unranked` has weighed that already.
        """
        if len(self.fold.classes) == 2:
            return 0.0
        p = self.batch.through(model)
        offsets = self.belief.offsets
        shares = self.belief.shares
        observed = one_hot(p.argmax(axis=1), len(shares)).T @ self.axes.scores / len(p)
        reached = np.sum(observed * offsets) / (shares @ np.sum(offsets**2, axis=1) + 1e-12)
        skill = p.max(axis=1).mean() - 1 / len(shares)
        return float(np.clip(_SHORTFALL * (1 - reached), 0, 1) * skill)

    def unranked(self) -> dict[str, tuple[Predictor, float]]:
        """Returns models, with their shares, for what ranks hide: a rare class, or another mix."""
        if len(self.fold.classes) != 2 or not self.plan.ranked:
            return {}
        scaler = self.parts[0]
        gaussians = fit_gaussians(self.belief, self.axes, self.plan, self.batch.through(scaler))
        shares = (
            gaussians.smooth * gaussians.probabilities * (0.5, 1, 1)
        )  # Ranks serve the first too.
        names = ("private Gaussians", "lower share", "higher share")
        return {
            name: (Pipeline("pooled/own", self.fold.classes, (scaler, linear)), float(share))
            for name, linear, share in zip(names, gaussians.models, shares, strict=True)
            if share > _NEGLIGIBLE
        }


def private_discriminant(fold: Fold) -> Fitted | None:
    pooled = [fold.training.pooled_sources.sources[i] for i in fold.training.among]
    if not (sites := [source.private for source in pooled if source.private]):
        return None
    sums = _Sums(fold, _alike(sites))
    return Fitted(sums.model(sums.belief))


def outcome_of_sums(problem: Problem) -> Outcome:
    """Rows drawn from class means would add nothing to the means, so no fold is played."""
    fold = Fold(problem, problem.classes)
    sites = [s.private for s in problem.raw_sources]
    sums = _Sums(fold, sites)
    unranked = sums.unranked()
    ranked = sums.averaged()
    models = {"private discriminant": ranked} | {
        name: predictor for name, (predictor, _) in unranked.items()
    }
    shares = [share for _, share in unranked.values()]
    shares.insert(0, 1 - sum(shares))
    model = Ensemble(problem.classes, tuple(models.values()), np.array(shares))
    answers, *each = (
        sums.batch.through(predictor).argmax(axis=1) for predictor in (model, *model.members)
    )
    # The accuracy would differ by this much, according to which of the models is right.
    differing = np.cov(np.mean(answers != each, axis=1), aweights=shares, bias=True) ** 0.5
    rows = np.array([site.counts.sum() for site in sites])
    return Outcome(
        model,
        sums.model(sums.belief, steps=0),
        dict(zip((s.name for s in problem.sources), (rows / rows.sum()).tolist(), strict=True)),
        details={"candidates": {n: {"share": s} for n, s in zip(models, shares, strict=True)}},
        alternatives=models,
        verdict=Verdict("unclear", "Noisy class means cannot show what adapting gains."),
        reach=(float(np.hypot(_SPREAD, differing)), sums.shortfall(ranked)),
    )


def _rank_steps(z: np.ndarray, release: Release, ramp: float, coded: np.ndarray) -> RankSteps:
    """Gives each column the sites' scores, in steps that each hold several rows."""
    count = len(z)
    ordered = np.sort(z.T, axis=1)
    steps = int(np.clip(count // release.least, 1, _STEPS))
    least = release.least
    cuts = np.full((steps - 1, z.shape[1]), np.inf, "f")
    levels = np.zeros((steps, z.shape[1]), "f")
    window = np.hanning(2 * (least // 2) + 4)[1:-1]
    for j, column in enumerate(ordered):
        edges = np.r_[0, np.flatnonzero(np.diff(column) > 1e-4) + 1, count]
        middles = (edges[:-1] + edges[1:]) * steps // (2 * count)
        edges = edges[np.r_[True, np.diff(middles) > 0, True]]
        # Plain ranks of a one-hot code differ by 1, as the code's values do.
        ranks = rank_scores(np.diff(edges), 1.0 if coded[j] else ramp)
        levels[: len(ranks), j] = ranks - ranks @ np.diff(edges) / count
        # A cut is a mean of the rows around it, so it is no cell and rounding moves no row.
        around = (edges[1:-1, None] + np.arange(-(least // 2 + 1), least // 2 + 1)).clip(
            0, count - 1
        )
        cuts[: len(ranks) - 1, j] = column[around] @ window / window.sum()
    return RankSteps(cuts, levels)
