"""What a later batch's drift does to a model's estimate."""

import math
from typing import NamedTuple

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.columns import DATE, Schema
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import SAMPLE_ROWS, Target
from msda_jax.evaluate.drift import Profile, fit_profile
from msda_jax.evaluate.estimate import Estimator
from msda_jax.model.ensemble import networks_in
from msda_jax.model.member import Member
from msda_jax.model.parts import Predictor
from msda_jax.model.reading import Encoded

_TRIAL_ROWS = 1024
_NOTABLE = 0.05
_COST_OF_A_DEVIATION = 0.4  # In a network's features, which cannot be moved back.
_FEATURES = ["the network's features"]


class Judgement(NamedTuple):
    """`cost` is the share of rows, or the log of the RMSE, that drift may cost. It is infinite for
    a batch that lies beyond anything seen.
    """

    cost: float = 0.0
    notices: tuple[Notice, ...] = ()


def profile_for(model: Predictor, schema: Schema, target: Target, rows: Encoded) -> Profile:
    """Pixels and samples say little, so a model with a network for them is judged by that."""
    sample = target.sample(SAMPLE_ROWS)
    if encoder := _encoder(model):
        return fit_profile(
            target, encoder.embeddings(sample.view(encoder.source)), rows.damage, (), True
        )
    dates = [schema.starts[j] for j, column in enumerate(schema.kinds) if column.kind == DATE]
    return fit_profile(target, sample.x, rows.damage, dates, False)


def _encoder(model: Predictor) -> Member | None:
    encoders = (m for m in networks_in(model) if (e := m.architecture.encoder) and e.raster)
    return next(encoders, None)


def judged(
    profile: Profile, model: Predictor, schema: Schema, estimator: Estimator | None, rows: Encoded
) -> Judgement:
    count = len(rows.target.x)
    if len(rows.damage[0]) and (damage := profile.damage(*rows.damage, count, schema.names)):
        return Judgement(math.inf, tuple(damage))
    sample = rows.target.subset(sample_rows(count, _TRIAL_ROWS))
    encoder = _encoder(model) if profile.stretches and profile.stretches.embedded else None
    x = encoder.embeddings(sample.view(encoder.source)) if encoder else sample.x
    excess, beyond = profile.drift(x, count)
    names = schema.encoded_names if not encoder and schema.encoded_width == x.shape[1] else None

    def named(columns: np.ndarray) -> list[str]:
        return list(dict.fromkeys(names[j] for j in columns[:3])) if names else _FEATURES

    if len(beyond):
        return Judgement(math.inf, (Cause.DRIFT(columns=named(beyond)),))
    if encoder or sample.views:
        cost = _COST_OF_A_DEVIATION * math.sqrt(np.mean(excess**2))
    elif excess.any():
        cost = _difference(model(x), model(profile.moved_back(x, excess)), estimator)
    else:
        return Judgement()
    moved = np.argsort(-abs(excess))[: np.count_nonzero(excess)]
    notice = Cause.COSTLY_DRIFT(columns=named(moved), cost=cost)
    # In a few rows, one answer that changes is a large share.
    return Judgement(cost, (notice,) * bool(cost > _NOTABLE + 1 / math.sqrt(count)))


def _difference(p: np.ndarray, moved_back: np.ndarray, estimator: Estimator | None) -> float:
    """Returns the loss if the answers without the drift were the right ones."""
    if p.shape[1] > 1:
        return float(np.mean(p.argmax(axis=1) != moved_back.argmax(axis=1)))
    usual = estimator(p).value ** 2 if estimator else moved_back.var()
    return math.log1p(np.mean((p - moved_back) ** 2) / (usual + 1e-30)) / 2
