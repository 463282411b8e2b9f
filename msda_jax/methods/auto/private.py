"""The candidate that reads private bundles directly, where all others see rows drawn from them."""

import dataclasses

import numpy as np

from msda_jax.core.release import Release
from msda_jax.methods.auto.trial import Fitted, Trial
from msda_jax.model.learners import Linear
from msda_jax.model.parts import Batch, Part, Pipeline
from msda_jax.model.scaling import RankSteps, Scaler, UnitRows, fit_scaler
from msda_jax.sites.private.reading import axes_of, discriminant

_STEPS = 64


def private_discriminant(trial: Trial) -> Fitted | None:
    """Adds the sites' sums up first, so that their noise averages out."""
    pooled = [trial.pool.portfolio.sources[i] for i in trial.pool.among]
    sites = [source.private for source in pooled if source.private]
    if not sites:
        return None
    sample, plan, slots = trial.sample, sites[0].plan, sites[0].slots
    sites = [site for site in sites if np.array_equal(site.slots, slots)]
    if plan.ranked:
        scaler = dataclasses.replace(
            fit_scaler(sample.x[:, slots], "robust", sample.release), columns=slots
        )
        parts: tuple[Part, ...] = (scaler, _rank_steps(scaler(sample.x), sample.release))
    else:
        zeros = np.zeros(len(slots), np.float32)
        parts = (Scaler(zeros, zeros + 1, zeros, 1.0, "none", slots), UnitRows(~plan.coded))
    z = Batch(sample).through(*parts) * plan.scales
    kernel, bias = discriminant(sites, trial.classes, axes_of(z))
    linear = Linear(kernel * plan.scales[:, None], bias)
    return Fitted(Pipeline("pooled/private", trial.classes, (*parts, linear)))


def _rank_steps(z: np.ndarray, release: Release) -> RankSteps:
    """Maps each column's ranks to the span from -1 to 1, in steps that each hold several rows."""
    count, ordered = len(z), np.sort(z.T, axis=1)
    steps, least = int(np.clip(count // release.least, 1, _STEPS)), release.least
    cuts, levels = np.full((steps - 1, z.shape[1]), np.inf, "f"), np.zeros((steps, z.shape[1]), "f")
    window = np.hanning(2 * (least // 2) + 4)[1:-1]
    for j, column in enumerate(ordered):
        edges = np.r_[0, np.flatnonzero(np.diff(column) > 1e-4) + 1, count]
        middles = (edges[:-1] + edges[1:]) * steps // (2 * count)
        edges = edges[np.r_[True, np.diff(middles) > 0, True]]
        ranks = (edges[:-1] + edges[1:]) / count - 1
        levels[: len(ranks), j] = ranks - ranks @ np.diff(edges) / count
        # A cut is a mean of the rows around it, so it is no cell and rounding moves no row.
        around = (edges[1:-1, None] + np.arange(-(least // 2 + 1), least // 2 + 1)).clip(
            0, count - 1
        )
        cuts[: len(ranks) - 1, j] = column[around] @ window / window.sum()
    return RankSteps(cuts, levels)
