"""The candidate that reads private bundles directly, where all others see rows drawn from them."""

import numpy as np

from msda_jax.methods.auto.normalisation import rank_steps
from msda_jax.methods.auto.trial import Fitted, Trial
from msda_jax.model.learners import Linear
from msda_jax.model.parts import Batch, Part, Pipeline
from msda_jax.model.scaling import Scaler, UnitRows, fit_scaler
from msda_jax.sites.private.reading import axes_of, discriminant


def private_discriminant(trial: Trial) -> Fitted | None:
    """Adds the sites' sums up first, so that their noise averages out."""
    assert trial.pool
    sites = [site for i in trial.pool.among if (site := trial.pool.portfolio.private[i])]
    if not sites:
        return None
    sample, plan, slots = trial.graph.sample, sites[0].plan, sites[0].slots
    sites = [site for site in sites if np.array_equal(site.slots, slots)]
    zeros = np.zeros(len(slots), np.float32)
    parts: list[Part] = [Scaler(zeros, zeros + 1, zeros, 1.0, "none", slots), UnitRows(~plan.coded)]
    if plan.ranked:
        own = fit_scaler(sample.x[:, slots], "robust", sample.release)
        parts = [scaler := Scaler(own.centre, own.factor, own.offset, own.gain, own.kind, slots)]
        parts.append(rank_steps(scaler(sample.x), sample.release, lambda share: 2 * share - 1))
    z = Batch(sample).through(*parts) * plan.scales
    kernel, bias = discriminant(sites, trial.classes, axes_of(sample.release.rows(z)))
    return Fitted(
        Pipeline(
            "pooled/private", trial.classes, (*parts, Linear(kernel * plan.scales[:, None], bias))
        )
    )
