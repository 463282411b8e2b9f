"""Has the target's class mix changed, or is its site offset?

Both move its mean. Only another mix also changes its spread along the axes that tell the classes
apart. So any shares imply a mean and a spread, and the residuals from those put them to the test.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msda_jax.core.arrays import one_hot
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import Target
from msda_jax.core.records import stored
from msda_jax.evaluate.metrics import CLEAR, MATERIAL
from msda_jax.model.ensemble import networks_in
from msda_jax.model.parts import Predictor
from msda_jax.model.refinement import Refinement
from msda_jax.ops.discriminant import bias_towards, shrunk
from msda_jax.ops.probabilities import normalised

_SHARE_STEPS = 30
_BANDS = 8  # In regression, bands of the label take the classes' place.
_WORTH = np.array([1.8, 1.0, 1.8])  # Of each of a `Misfit`'s fields, in log odds.


class Misfit(NamedTuple):
    """How a domain departs from what some class shares imply. Each field has one entry a guess.

    Attributes:
        spread: The logarithm of its variance over the implied one.
        offset: Its mean's distance from the implied one, in a class's standard deviations.
        move: The chi distance of those shares from the sources'. A rare class seldom takes over.
    """

    spread: np.ndarray
    offset: np.ndarray
    move: np.ndarray


@stored("Residuals", "prior centres variances mean variance scale rows edges")
@dataclasses.dataclass(frozen=True, eq=False)
class Residuals:
    """A domain beside its sources' classes, along the axes that tell those apart.

    Attributes:
        prior, centres, variances: [C], [C, r] and [C], of the sources' classes.
        mean, variance: [r] and the total, of the domain.
        scale: The logarithm of its variance over the sources' along all other axes.
        rows: How many independent rows it has.
        edges: In regression, the labels that part the classes.
    """

    prior: np.ndarray
    centres: np.ndarray
    variances: np.ndarray
    mean: np.ndarray
    variance: float
    scale: float
    rows: int
    edges: np.ndarray | None

    def shares_of(self, labels: np.ndarray) -> np.ndarray:
        classes = labels if self.edges is None else np.searchsorted(self.edges, labels)
        return np.bincount(classes, minlength=len(self.prior)) / len(classes)

    def misfit(self, shares: np.ndarray) -> Misfit:
        mean = shares @ self.centres
        squares = shares @ (self.variances + np.sum(self.centres**2, axis=1))
        variance = squares - np.sum(mean**2, axis=-1)
        unit = math.sqrt(self.prior @ self.variances + 1e-9)
        return Misfit(
            np.log((self.variance + 1e-6) / (variance + 1e-6)),
            np.linalg.norm(self.mean - mean, axis=-1) / unit,
            np.sqrt(np.sum((shares - self.prior) ** 2 / (self.prior + 1e-2), axis=-1)),
        )


def fit_residuals(
    sources: Sequence[tuple[np.ndarray, np.ndarray]], classes: int, z: np.ndarray, rows: int
) -> Residuals:
    """Compares a domain's rows `z` with each source's rows and labels, all on one scale."""
    pooled = np.vstack([_tamed(x) for x, _ in sources])
    labels = np.concatenate([y for _, y in sources])
    edges = None if classes else np.quantile(labels, np.arange(1, _BANDS) / _BANDS)
    if edges is not None:
        labels = np.searchsorted(edges, labels)
    members = one_hot(labels, classes or _BANDS)
    prior = members.mean(axis=0)
    z = _tamed(z) - pooled.mean(axis=0)
    centres, within = _class_effects(pooled, members, [len(x) for x, _ in sources])
    axes = _telling_axes(centres, within, prior)
    # One more row of the usual size, so that a rare class has a variance too.
    squares = np.sum((within @ axes) ** 2, axis=1)
    variances = (squares @ members + squares.mean()) / (members.sum(axis=0) + 1)
    span = np.linalg.svd(centres, full_matrices=False)[2][: len(prior) - 1]
    width, usual = (
        np.var(points - points @ span.T @ span, axis=0).sum() + 1e-2 for points in (z, within)
    )
    scores = z @ axes
    variance = float(scores.var(axis=0).sum())
    scale = math.log(width / usual)
    return Residuals(
        prior, centres @ axes, variances, scores.mean(axis=0), variance, scale, rows, edges
    )


def _tamed(z: np.ndarray) -> np.ndarray:
    """Draws outliers in, and leaves an offset as it is."""
    centre = np.median(z, axis=0).astype(float)
    return centre + CLEAR * np.arcsinh((z - centre) / CLEAR)


def _class_effects(
    z: np.ndarray, members: np.ndarray, sizes: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the class centres and the rows' residuals, net of each site's own offset."""
    design = np.c_[members, np.repeat(np.eye(len(sizes)), sizes, axis=0)]
    design -= design.mean(axis=0)
    z = z - z.mean(axis=0)
    # Where a site holds one class alone, the class gets the credit.
    penalty = np.r_[np.full(members.shape[1], 1e-2), np.ones(len(sizes))]
    effects = np.linalg.solve(design.T @ design + np.diag(penalty), design.T @ z)
    centres = effects[: members.shape[1]]
    return centres - members.mean(axis=0) @ centres, z - design @ effects


def _telling_axes(centres: np.ndarray, within: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Returns Fisher's discriminants, each scaled by its correlation with the classes."""
    values, vectors = np.linalg.eigh(shrunk(within.T @ within / len(within), len(within)))
    whitening = vectors / np.sqrt(values)
    between = np.sqrt(prior)[:, None] * centres @ whitening
    axes = whitening @ np.linalg.svd(between, full_matrices=False)[2][: len(prior) - 1].T
    noise = np.var(within @ axes, axis=0) + 1e-6
    signal = prior @ (centres @ axes) ** 2
    return axes * np.sqrt(signal / (signal + noise) / noise)


def surprise(
    domain: Residuals, shares: np.ndarray, folds: Sequence[tuple[Residuals, np.ndarray]]
) -> Misfit:
    """Returns the misfit of [K, C] shares, in units of the folds' misfit under their own labels."""
    usual = Misfit(*np.transpose([fold.misfit(fold.shares_of(truth)) for fold, truth in folds]))
    observed = domain.misfit(shares)
    luck = 4 / domain.rows
    # A domain that is wider or narrower along every axis says little of its mix.
    rescaled = 2 * (domain.scale - np.mean([fold.scale for fold, _ in folds]))
    return Misfit(
        (observed.spread - usual.spread.mean())
        / math.sqrt(usual.spread.var() + luck + rescaled**2),
        observed.offset / math.sqrt(np.mean(usual.offset**2) + luck + rescaled**2),
        observed.move / math.sqrt(np.mean(usual.move**2) + 1),
    )


def unexplained(
    domain: Residuals, shares: np.ndarray, folds: Sequence[tuple[Residuals, np.ndarray]]
) -> np.ndarray:
    """Returns, for [K, C] shares, the part of the telling spread that they do not explain."""
    usual = np.mean([fold.misfit(fold.shares_of(truth)).spread for fold, truth in folds])
    rescaled = domain.scale - np.mean([fold.scale for fold, _ in folds])
    residual = domain.misfit(shares).spread - usual
    # Too much spread is of no class. Too little may be classes that lie closer, or fewer of them.
    excess = np.maximum(residual - max(rescaled, 0), (min(rescaled, 0) - residual) / 4).clip(0)
    sure = 1 - 1 / (1 + surprise(domain, shares, folds).spread ** 2)
    return np.minimum(sure * excess, 1)


def log_likelihood(surprises: Misfit) -> np.ndarray:
    """The tails are heavy, since a real site can differ from all that came before."""
    return -_WORTH @ np.log1p(np.square(surprises))


def label_shifted(p: np.ndarray, prior: np.ndarray) -> Refinement:
    """Estimates the target's class shares by EM, for predictions that were learnt under `prior`."""
    shares = prior = prior + 1e-6
    for _ in range(_SHARE_STEPS):
        shares = normalised((p + 1e-9) * shares / prior).mean(axis=0)
    # No row's probabilities could show that a class is wholly absent.
    shares = shares + (prior - shares) / math.sqrt(len(p) + 1) / 2
    logits = np.log(p + Refinement.FLOOR, dtype=float)
    return Refinement(bias_towards(logits, shares, _SHARE_STEPS, np.ones(len(p))))


def explained_by_mix(sample: Target, unadapted: Predictor) -> float:
    """Without the sources' rows: how plausible it is that another mix made the target's offset.

    That takes a small offset in most columns, and a narrowed spread makes it up to twice as
    plausible.
    """
    plausible = []
    for member in networks_in(unadapted):
        if member.scaler.kind != "none" and (used := member.scaler.factor > 0).any():
            z = member.scaler(sample.view(member.source))[:, used]
            offset = np.median(z.mean(axis=0) ** 2)
            variance = np.median(z.var(axis=0))
            plausible.append(1 / (1 + (offset * variance) ** 2) + max(1 - variance - offset / 4, 0))
    return float(np.median(plausible or [1]))


def label_shift_notices(
    classes: Sequence[str], predicted: np.ndarray, usual: np.ndarray, rows: int
) -> list[Notice]:
    """Warns if the `predicted` class shares are further from the sources' than luck allows."""
    gaps = abs(predicted - usual)
    if (gaps - np.sqrt(usual / rows)).sum() / 2 <= MATERIAL:
        return []
    most = gaps.argmax()
    target = float(predicted[most])
    sources = float(usual[most])
    return [Cause.LABEL_SHIFT(label=classes[most], target=target, sources=sources)]
