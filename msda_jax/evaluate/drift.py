"""Judges a later batch by how much the target's own stretches of rows vary.

Rows in order are alike, so a week is no random sample of its year. Each column gives three traits
of a row: its level, its magnitude, and what the other columns leave unexplained of it.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import Target
from msda_jax.core.records import stored
from msda_jax.model.scaling import Scaler, fit_scaler

_CLEAR_DAMAGE = 0.12
_FAR_OUT = 5.0  # A rare value is many deviations out, and one such cell is no drift.
_FLOORS = np.array([[1.25], [0.25], [1.25]])  # A move in each trait that is never too much.
_CLOCKLIKE = 0.95  # A correlation with the rows' order.
_ORDINARY = 1.5  # Times the stretches' variation.
_BEYOND = 0.7  # Times the largest move that luck gives among so many traits, on top of the floor.
_SWING = 1.7
_MOST_MIXED = 128
_RIDGE = 0.05
_LEAST_STRETCHES = 4


@stored("Stretches", "lengths usual variation sizes", optional="swings mixing embedded")
@dataclasses.dataclass(frozen=True, eq=False)
class Stretches:
    """How the means of the traits vary between runs of consecutive rows.

    Attributes:
        lengths: [K] rising numbers of rows.
        usual: [3, d] each trait's mean.
        variation: [K, 3, d] the root of the mean fourth power of a stretch's distance from that,
            in which one stormy week counts. It is infinite for a trait that is not judged.
        sizes: [d] the geometric mean of each column's absolute values, but for zeros.
        swings: [d] the root mean square of each column that takes both signs, and else 0.
        mixing: [d, d] maps levels to residuals, if there are rows enough for so many columns.
        embedded: True if the columns are a network's features.
    """

    lengths: np.ndarray
    usual: np.ndarray
    variation: np.ndarray
    sizes: np.ndarray
    swings: np.ndarray | None = None
    mixing: np.ndarray | None = None
    embedded: bool | None = None

    def traits(self, x: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Returns [n, 3, d]. A change of unit moves a magnitude even where the level stays."""
        magnitudes = np.log(np.where(x == 0, 1, abs(x) / self.sizes)).clip(-_FAR_OUT, _FAR_OUT)
        residuals = 0 * levels if self.mixing is None else levels @ self.mixing
        return np.stack([levels, magnitudes, residuals], axis=1, dtype="f")

    def swing_as_before(self, x: np.ndarray) -> np.ndarray:
        """Around zero, any shift moves the magnitudes. Only a change of scale moves this too."""
        swings = np.zeros(x.shape[1]) if self.swings is None else self.swings
        now = _root_mean_square(x)
        return (now < _SWING * swings) & (swings < _SWING * now)

    def variation_of(self, rows: int) -> np.ndarray:
        return self.variation[np.searchsorted(self.lengths, rows, "right") - 1]


class Drift(NamedTuple):
    """How a batch departs from the target.

    Attributes:
        excess: [d] each level's move beyond the stretches' variation, in standard deviations.
        beyond: The columns in which it lies beyond anything seen, the furthest first.
    """

    excess: np.ndarray
    beyond: np.ndarray


@stored("Profile", "scaler spread rows", optional="missing unknown stretches")
@dataclasses.dataclass(frozen=True, eq=False)
class Profile:
    """The target's scaling, which centres its `rows`, and each scaled column's `spread`.

    A column whose spread is 0 is not judged. `missing` and `unknown` hold the share of each of the
    user's columns that was empty, and that was of a category that no source has.
    """

    scaler: Scaler
    spread: np.ndarray
    rows: int
    missing: np.ndarray | None = None
    unknown: np.ndarray | None = None
    stretches: Stretches | None = None

    def damage(
        self, missing: np.ndarray, unknown: np.ndarray, rows: int, names: Any
    ) -> list[Notice]:
        """Names the columns of a batch that are far more often empty, or unknown, than here."""
        notices = []
        for cause, now, before in (
            (Cause.NEWLY_MISSING, missing, self.missing),
            (Cause.NEW_CATEGORIES, unknown, self.unknown),
        ):
            before = before if before is not None and len(before) else np.zeros(len(now))
            luck = np.sqrt((before * (1 - before) + 0.05) * (1 / rows + 1 / self.rows))
            worse = now - before > np.maximum(_CLEAR_DAMAGE, 3 * luck)
            if worse.any():
                order = np.argsort(before - now, kind="stable")[: worse.sum()]
                notices.append(cause(columns=[names[j] for j in order]))
        return notices

    def levels(self, x: np.ndarray) -> np.ndarray:
        z = self.scaler(x) / np.where(self.spread > 0, self.spread, np.inf)
        return z.clip(-_FAR_OUT, _FAR_OUT)

    def drift(self, x: np.ndarray, rows: int) -> Drift:
        """`x` is a sample of a batch of so many `rows`."""
        if not self.stretches:
            return Drift(0 * self.spread, np.zeros(0, int))
        moves = self.stretches.traits(x, self.levels(x)).mean(axis=0) - self.stretches.usual
        moves[1, self.stretches.swing_as_before(x)] = 0
        variation = self.stretches.variation_of(rows)
        luck = np.sqrt(2 * np.log(moves.size)) * variation
        ratios = (abs(moves) / (_FLOORS + _BEYOND * luck)).max(axis=0)
        excess = np.sign(moves[0]) * np.maximum(abs(moves[0]) - _ORDINARY * variation[0], 0)
        return Drift(excess, np.argsort(-ratios, kind="stable")[: np.sum(ratios > 1)])

    def moved_back(self, x: np.ndarray, excess: np.ndarray) -> np.ndarray:
        """Returns the rows without that move, as the plainest way to adapt would leave them."""
        scaler = self.scaler
        step = excess * self.spread / scaler.gain
        cells = np.sinh(np.arcsinh((x - scaler.centre) * scaler.factor) - step)
        return np.where(step == 0, x, scaler.centre + cells / (scaler.factor + 1e-300))


def fit_profile(
    target: Target,
    x: np.ndarray,
    damage: Sequence[np.ndarray],
    dates: Sequence[int],
    embedded: bool,
) -> Profile:
    """`x` holds the features of a sample of the target's rows, in their order."""
    scaler = fit_scaler(x, "robust", target.release)
    missing, unknown = damage
    z = scaler(x)
    spread = z.std(axis=0)
    # A later batch is bound to lie beyond in a column that counts time.
    order = np.linspace(-1, 1, len(x)) * 3**0.5
    spread[(abs(order @ z) > _CLOCKLIKE * len(x) * spread) | np.isin(range(len(spread)), dates)] = 0
    profile = Profile(scaler, spread, len(x), missing, unknown)
    if target.too_few:
        return profile
    levels = profile.levels(x)
    mixing = None
    if target.release.rank(x.shape, _MOST_MIXED) == x.shape[1]:
        mixing = np.linalg.inv(levels.T @ levels / len(x) + _RIDGE * np.eye(x.shape[1]))
        mixing = (mixing / np.sqrt(np.diag(mixing))).astype("f")
    none = np.zeros(0)
    sizes = np.exp(np.ma.log(abs(x.astype(float))).mean(axis=0).filled(0))
    swings = _root_mean_square(x) * ((x < 0).any(axis=0) & (x > 0).any(axis=0))
    stretches = Stretches(none, none, none, sizes, swings, mixing, embedded or None)
    traits = stretches.traits(x, levels)
    usual = traits.mean(axis=0)
    counts = 2 ** np.arange(max(len(x) // _LEAST_STRETCHES, 1).bit_length())
    variation = _variation(traits - usual, len(counts))
    graded = ((x > x.min(axis=0)) & (x < x.max(axis=0))).any(axis=0)
    variation[:, 1, ~graded] = np.inf  # A category's share may double.
    variation[:, :, spread == 0] = np.inf
    lengths = np.r_[1, counts[1:] * len(target.x) / len(x)]
    stretches = dataclasses.replace(stretches, lengths=lengths, usual=usual, variation=variation)
    return dataclasses.replace(profile, stretches=stretches)


def _root_mean_square(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(np.square(x, dtype=float), axis=0))


def _variation(deviations: np.ndarray, doublings: int) -> np.ndarray:
    """Takes stretches of 1, 2, 4 and more rows, which overlap by half."""
    each = [np.mean(np.square(deviations**2), axis=0) ** 0.25]
    for _ in range(doublings - 1):
        pairs = (deviations[1:] + deviations[:-1]) / 2
        # Few long stretches may agree by luck. Independent rows would vary this much.
        each.append(np.maximum(np.mean(np.square(pairs**2), axis=0) ** 0.25, each[-1] / 2))
        deviations = pairs[::2]
    return np.array(each)
