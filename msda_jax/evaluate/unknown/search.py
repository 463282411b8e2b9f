"""Decides whether a target holds unknown classes, by how it stands out from the rehearsal.

Any domain can be cut in two. So each source plays the target as it is, which shows how wide a gap
is usual. It plays again with classes hidden from the others, which shows what the sign is worth.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from msda_jax.evaluate.metrics import measure
from msda_jax.evaluate.unknown.coverage import by_coverage
from msda_jax.evaluate.unknown.remoteness import by_remoteness
from msda_jax.evaluate.unknown.scenes import Cut, Scene, random_walk
from msda_jax.model.smoothing import DIRECTIONS, Links

LEAST_ROWS = 20
_FOLDS = 3
_HIDDEN_SHARE = 0.3
_FAR_OUT = 8  # Standard deviations. One stray cell must not make a row remote.
_ODDS_PER_UNIT = 10  # The rise in the log odds of unknown classes, for each unit of evidence.
_SURE = 0.95
_MOST_SHORTFALL = 0.6
_CODE_SHARE = 0.05


class Labelled(NamedTuple):
    """A source's rows, and their indices among all the classes."""

    x: np.ndarray
    y: np.ndarray


class Finding(NamedTuple):
    """The probability of the `presence` of unknown classes; if so, each row's `logits` of those."""

    presence: float
    logits: np.ndarray


class Sign(NamedTuple):
    """A way to cut a domain, and to weigh the evidence of its gap.

    Attributes:
        doubts: The share of the gap that each of the cut's doubts takes away.
        usual: The share of the folds' gap that is taken away. `unrehearsed` stands in for that.
        margin: What must be left for even odds.
        slope: A row's log odds for each unit of its sign.
    """

    cut: Callable[[Sequence[Scene], Links], Cut]
    doubts: tuple[float, float, float]
    usual: float
    unrehearsed: float
    margin: float
    slope: float

    def finding(self, cut: Cut, usual_gap: float) -> Finding:
        _, shortfall, _ = cut.doubts
        # However wide the gap, the rows are then most likely a known class that has moved.
        gap = cut.gap * max(1 - np.dot(self.doubts, cut.doubts), 0) * (shortfall < _MOST_SHORTFALL)
        evidence = gap - self.usual * usual_gap - self.margin
        return Finding(float(expit(_ODDS_PER_UNIT * evidence)), self.slope * cut.signs)


COVERAGE = Sign(by_coverage, (0.2, 0.7, 1.5), usual=0.4, unrehearsed=2.0, margin=0.7, slope=5.0)
REMOTENESS = Sign(by_remoteness, (1.5, 0.3, 0), usual=1.0, unrehearsed=0.1, margin=0.7, slope=4.0)


class Space:
    """The sources and, last, the target in one scaling. `own` adds each domain's own."""

    def __init__(self, rows: Sequence[np.ndarray], labels: Sequence[np.ndarray], own: bool) -> None:
        self.labels = labels
        self.classes = np.unique(np.concatenate(labels))
        shared = _narrowed(rows)
        standardised = [(z - z.mean(axis=0)) / (z.std(axis=0) + 0.1) for z in shared]
        self.views = [shared, standardised] if own else [shared]
        self.walk = functools.cache(lambda i: random_walk(shared[i], len(self.classes)))
        able = [i for i, y in enumerate(labels) if len(y) >= LEAST_ROWS and len(labels) > 1]
        self.folds = able[:_FOLDS]

    def cut(self, sign: Sign, played: int = -1, hidden: Sequence[int] = ()) -> Cut:
        """Cuts the target, or the source that has `played` it."""
        others = [i for i in range(len(self.labels)) if i != played]
        y = np.concatenate([self.labels[i] for i in others])
        if not (shown := ~np.isin(y, hidden)).any():
            return Cut(np.zeros(len(self.labels[played])))
        scenes = [
            Scene(np.vstack([view[i] for i in others])[shown], y[shown], view[played])
            for view in self.views
        ]
        return sign.cut(scenes, self.walk(played))

    def finding(self, sign: Sign, rehearses: bool) -> Finding:
        cut = self.cut(sign)
        if (at_most := sign.finding(cut, 0)).presence < 1 - _SURE:  # Folds could only lower it.
            return at_most
        gaps = [self.cut(sign, i).gap for i in self.folds if rehearses]
        return sign.finding(cut, float(np.mean(gaps or [sign.unrehearsed])))

    def skill(self, sign: Sign) -> float:
        """Returns how well the sign finds hidden classes: 0 by chance, and 1 from an AUC of 0.6."""
        rng = np.random.default_rng(0)
        scores = []
        for played in np.resize(self.folds, _FOLDS).tolist():
            hidden = rng.permutation(self.classes)[: round(_HIDDEN_SHARE * len(self.classes))]
            if 0 < (truth := np.isin(self.labels[played], hidden)).mean() < 1:
                signs = self.cut(sign, played, hidden.tolist()).signs
                scores.append(measure("auc", np.c_[-signs, signs], truth.astype(int)))
        return float(np.clip(10 * (np.mean(scores or [0.5]) - 0.5), 0, 1))


def search_rows(sources: Sequence[Labelled], target: np.ndarray, real: bool = True) -> Finding:
    """Sources that were drawn from Gaussians are not `real`, and are too tidy to rehearse on."""
    pooled = np.vstack([source.x for source in sources])
    centre = np.median(pooled, axis=0)
    rows = [*(source.x for source in sources), _without_codes(target, pooled, centre)]
    labels = [source.y for source in sources]
    spread = pooled.std(axis=0)
    scaled = [((x - centre) / np.where(spread > 0, spread, np.inf)).clip(-1e9, 1e9) for x in rows]
    # In a column that is mostly one value, any other is many deviations out, and no new class.
    low, high = np.quantile(pooled, [0.25, 0.75], axis=0)
    graded = ((pooled > low) & (pooled < high)).any(axis=0)
    bounded = [(z * graded).clip(-_FAR_OUT, _FAR_OUT) for z in scaled]
    remote = Space(bounded, labels, own=False).finding(REMOTENESS, real)
    # With two classes, hiding one leaves nothing to fit.
    if len(np.unique(np.concatenate(labels))) < 3 or not real:
        return remote
    space = Space(list(map(np.arcsinh, scaled)), labels, own=True)
    bare = space.finding(COVERAGE, real)
    if bare.presence > 0.5 and space.folds:
        bare = bare._replace(presence=bare.presence * space.skill(COVERAGE))
    return bare if bare.presence > min(remote.presence, _SURE) or remote.presence < 0.5 else remote


def _without_codes(target: np.ndarray, pooled: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """An extreme that many rows share here, and few in the sources, stands for missing."""
    for end in (target.min(axis=0), target.max(axis=0)):
        coded = np.mean(target == end, axis=0) > _CODE_SHARE + 5 * np.mean(pooled == end, axis=0)
        target = np.where(coded & (target == end), centre, target)
    return target


def _narrowed(domains: Sequence[np.ndarray]) -> list[np.ndarray]:
    from sklearn.utils.extmath import randomized_svd

    z = np.vstack(domains, dtype="f")
    z -= z.mean(axis=0)
    if z.shape[1] > DIRECTIONS:
        z = z @ randomized_svd(z, DIRECTIONS, n_iter=1, random_state=0)[2].T
    return np.split(z, np.cumsum(list(map(len, domains)))[:-1])
