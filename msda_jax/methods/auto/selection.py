"""One problem on its way through `auto`: candidates enter, evidence weighs them, a blend wins."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.notices import UNCONVERGED, Cause, Notice, as_notice
from msda_jax.core.problem import Problem, Source, Target, truth_of
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.metrics import metric_for
from msda_jax.evaluate.outcome import Outcome
from msda_jax.methods.auto.blend import Assessment, Choice
from msda_jax.methods.auto.candidates import POOLED, affords, asked_methods, network_candidates
from msda_jax.methods.auto.fold import Candidate, Fold
from msda_jax.methods.auto.fold_scores import FoldScores
from msda_jax.methods.auto.label_free import LabelFreeCriteria
from msda_jax.methods.auto.rehearsing import LEAST_FOLDS, Folds, families, rehearse
from msda_jax.model.ensemble import Ensemble
from msda_jax.model.parts import predicted_together

Scorer = (
    FoldScores | LabelFreeCriteria
)  # Each has a `blend`, `scores`, and a `worth` in labelled rows.


class Selection:
    def __init__(self, problem: Problem, workspace: Workspace) -> None:
        self.problem = problem
        self.rehearses = _rehearses(problem)
        asked = metric_for(problem.task, problem.config.auto.metric)
        # Balanced accuracy is reached by moving the decision, so it has no say in the blend.
        self.metric = "accuracy" if asked == "balanced-accuracy" else asked
        if self.rehearses:
            self.folds = rehearse(problem, workspace)
        else:
            self.folds = Folds(Fold(problem, problem.classes))
        self.real = self.folds.real
        self.table = list(POOLED)
        self._decided: tuple[Scorer, Choice, Assessment] | None = None

    def later_entries(self, workspace: Workspace) -> list[tuple[Fold, Candidate]]:
        """Returns the candidates that need JAX and are worth their time, each with its folds."""
        methods_join = self._methods_join(workspace.hurried)
        if self.rehearses and not methods_join:  # Even listing them would import their networks.
            return []

        def joins(candidate: Candidate) -> bool:
            affordable = affords(self.problem, self.folds.seconds, candidate.cost)
            return not candidate.cost or (affordable and methods_join)

        later = list(filter(joins, network_candidates(self.problem, self.rehearses)))
        if not later:
            return []
        self.table = [*self.table, *later]
        self._decided = None
        every_fold = [self.real, *self.folds.folds[:LEAST_FOLDS]]
        if self.folds.rows == "sampled":
            from msda_jax.sites.training import sites_of

            (sites,) = sites_of([self.real.problem], workspace)
            for fold in every_fold:
                names = [source.name for source in fold.problem.sources]
                theirs = tuple(site for site in sites if site.name in names)
                fold.problem = dataclasses.replace(fold.problem, sources=theirs)
        return list(itertools.product(every_fold, later))

    def _methods_join(self, hurried: bool) -> bool:
        """Whole methods take most of the time, and assume that the target is an offset site."""
        problem = self.problem
        if problem.target.too_few or (self.rehearses and len(self.folds.folds) < LEAST_FOLDS):
            return False
        customised = problem.encoder is not None or problem.discrepancy is not None
        if customised or problem.candidates or asked_methods(problem) or not self.rehearses:
            return True
        if hurried:
            return False
        # Networks find nothing more in rows that were drawn from class means.
        if not problem.classes or all(getattr(s, "private", None) for s in problem.sources):
            return False
        evidence, choice, assessment = self._decide()
        offset = np.isin(evidence.blend.names, [c.name for c in POOLED if c.assumes == "offset"])
        return assessment.adapts and choice.shares @ offset > 0.5

    def _decide(self) -> tuple[Scorer, Choice, Assessment]:
        if self._decided is None:
            few = self.problem.target.too_few
            entered = [c for c in self.table if c.name in self.real.p and not (few and c.adapts)]
            evidence: Scorer = (
                FoldScores(self.folds, entered, self.metric)
                if self.rehearses
                else LabelFreeCriteria(self.real, entered)
            )
            choice = self._choose(evidence)
            self._decided = evidence, choice, evidence.assess(choice)
        return self._decided

    def _choose(self, evidence: Scorer) -> Choice:
        if (given := self.problem.validation) is None:
            return evidence.blend.choose(evidence.scores)
        models = [self._model({name: 1}) for name in evidence.blend.names]
        p = np.array(predicted_together(models, Target(given.name, given.x)))
        truth = truth_of(given, self.problem.classes)
        belief = len(truth) / (len(truth) + evidence.worth)
        return evidence.blend.choose_with_labels(evidence.scores, self.metric, p, truth, belief)

    def _model(self, shares: Mapping[str, float]) -> Ensemble:
        kept = {name: share for name, share in shares.items() if share}
        members = tuple(self.real.fitted[name].model for name in kept)
        return Ensemble(self.problem.classes, members, np.array(list(kept.values())))

    def outcome(self) -> Outcome:
        evidence, choice, (adapts, verdict, rehearsal) = self._decide()
        real = self.real
        names = evidence.blend.names
        after, before = (
            dict(zip(names, blend.tolist(), strict=True))
            for blend in (choice.shares, choice.baseline)
        )
        adapted = self._model(after)
        unadapted = self._model(before)
        shares = after if adapts else before
        consistency = real.consistencies()
        scores = np.maximum((evidence.scores - evidence.scores.max()) / 100, -1).tolist()
        candidates = {
            name: {"score": score, "share": shares[name], "consistency": consistency[name] / 100}
            for name, score in zip(names, scores, strict=True)
        }
        return Outcome(
            adapted if adapts else unadapted,
            unadapted,
            self._weights(shares),
            self._source_facts(),
            {"candidates": candidates},
            [*self.folds.notices, *(rehearsal.notices() if rehearsal else ()), *self._notices()],
            {title: c for outcome in real.outcomes.values() for title, c in outcome.curves.items()},
            {name: self._model({name: 1}) for name in shares} | {"adapted blend": adapted},
            verdict,
            rehearsal,
        )

    def _weights(self, shares: Mapping[str, float]) -> dict[str, float]:
        """In a pooled candidate, a source weighs as much as its rows."""
        rows = {source.name: int(source.counts.sum()) for source in self.real.problem.sources}
        pooled = {name: count / sum(rows.values()) for name, count in rows.items()}
        parts = [(s, self.real.fitted[name].weights or pooled) for name, s in shares.items()]
        return {
            source.name: float(sum(share * weights.get(source.name, 0) for share, weights in parts))
            for source in self.problem.sources
        }

    def _source_facts(self) -> dict[str, dict[str, Any]]:
        by_source: dict[str, dict[str, Any]] = {source.name: {} for source in self.problem.sources}
        for name, facts in by_source.items():
            for outcome in self.real.outcomes.values():
                facts |= outcome.sources.get(name, {})
            if self.rehearses:
                facts["trust"] = float(name not in self.folds.left_out)
        return by_source

    def _notices(self) -> Iterator[Notice]:
        """The folds vouch for the sources, but not for a solver."""
        for name, outcome in self.real.outcomes.items():
            for notice in map(as_notice, outcome.warnings):
                if name == "source-only" or notice.cause in (*UNCONVERGED, Cause.OTHER):
                    yield notice


def _rehearses(problem: Problem) -> bool:
    known = all(isinstance(s, Source) or getattr(s, "moments", None) for s in problem.sources)
    able = known and len(families(problem)) > 1 and not problem.target.views
    if (evidence := problem.config.auto.evidence) == "rehearsal" and not able:
        raise InputError(
            "A rehearsal needs two sources or more in one feature space, each with rows or "
            "exported with --moments."
        )
    return able and evidence != "label-free"
