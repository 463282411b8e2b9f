"""What each candidate assumes of a domain, and how far that domain bears it out.

Either the domain is as rehearsed, and the candidates with the best record are right. Or it is not,
and any other may be. A candidate's answers imply class shares, whose residuals weigh the two.
"""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import by_weight, sample_rows
from msda_jax.core.problem import SAMPLE_ROWS
from msda_jax.evaluate.class_mix import log_likelihood, surprise, unexplained
from msda_jax.evaluate.metrics import MATERIAL
from msda_jax.methods.auto.fold import Candidate, Fold

# Each class is a free share with which to fit a shift, so with more than so many it takes more
# evidence to leave the rehearsal.
_EVEN_ODDS_CLASSES = 3
_DECIDING_ROWS = 5


def labels_of(p: np.ndarray) -> np.ndarray:
    return p.argmax(axis=1) if p.shape[1] > 1 else p[:, 0]


class Hypotheses:
    """Weighs the candidates' [K, n, outputs] predictions `p` for a fold, given their `by_merit`.

    Attributes:
        fit: [K] the log likelihood of each one's residuals.
        doubt: [K] the probability that the fold is not as rehearsed, and that this one is right.
        belief: [K] the probability that it is right, whether as rehearsed or not.
        unexplained: The share of the telling spread that even the believed leave unexplained.
        other_mix: [K] the belief in each, if its class shares are far from the sources'.
    """

    def __init__(
        self,
        fold: Fold,
        candidates: Sequence[Candidate],
        p: np.ndarray,
        by_merit: np.ndarray,
        folds: Sequence[Fold],
        able: np.ndarray,
    ) -> None:
        self.fold = fold
        self.labels = np.array([labels_of(outputs) for outputs in p])
        self.rows = by_weight(fold.sample.weights, len(fold.sample.x))
        self.assumes = np.array([c.assumes for c in candidates])
        shares = np.array([fold.residuals.shares_of(answers[self.rows]) for answers in self.labels])
        for i in np.flatnonzero(self.assumes == "mix"):
            shares[i] = p[i, self.rows].mean(axis=0)
        usual = [(fold.residuals, fold.truth) for fold in folds]
        self.surprises = surprise(fold.residuals, shares, usual)
        self.fit = log_likelihood(self.surprises)
        sizes = Counter(self.assumes)
        likelihood = np.exp(self.fit - self.fit.max())
        odds = (_EVEN_ODDS_CLASSES / shares.shape[1]) ** 3
        prior = able * np.array([odds / len(sizes) / sizes[kind] for kind in self.assumes])
        total = (by_merit + prior) @ likelihood
        self.doubt = prior * likelihood / total
        self.belief = (by_merit + prior) * likelihood / total
        self.unexplained = float(self.belief @ unexplained(fold.residuals, shares, usual))
        self.other_mix = self.belief * (self.surprises.move**2 > 2 * MATERIAL)
        if not fold.classes:
            errors = [
                min(np.mean((outputs[:, 0] - f.truth) ** 2) for outputs in f.p.values())
                for f in folds
            ]
            self.usual_error = float(np.mean(errors)) + 1e-30

    def losses(self, p: np.ndarray) -> np.ndarray:
        """Returns the points that predictions would lose, were each candidate's answers right."""
        predicted = labels_of(p)[self.rows]
        answers = self.labels[:, self.rows]
        if self.fold.classes:
            return 100 * np.mean(predicted != answers, axis=1)
        return 100 * np.log1p(np.mean((predicted - answers) ** 2, axis=1) / self.usual_error) / 2

    def deciding_rows(self) -> tuple[int, ...]:
        """If two hypotheses fit and answer very differently, returns rows that would decide."""
        beliefs = [
            self.belief * (self.assumes == hypothesis) for hypothesis in np.unique(self.assumes)
        ]
        leaders = [
            belief.argmax() for belief in beliefs if belief.sum() > MATERIAL and self.fold.classes
        ]
        for first, second in itertools.combinations(leaders, 2):
            if (differ := self.labels[first] != self.labels[second]).mean() > 2 * MATERIAL:
                target = self.fold.problem.target
                rows = target.release.picks(len(target.x), SAMPLE_ROWS)[differ]
                return tuple(target.places[rows[sample_rows(len(rows), _DECIDING_ROWS)]].tolist())
        return ()
