"""One problem on its way through `auto`: candidates enter, evidence weighs them, a blend wins."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.notices import UNCONVERGED, Cause, Notice, as_notice
from msda_jax.core.problem import Problem, Source, Target, truth_of
from msda_jax.diagnostics.metrics import SKILL, metric_for
from msda_jax.engine.phases import Workspace
from msda_jax.methods.auto.blend import Assessment, Choice, Evidence, Labels, mixed, smooth
from msda_jax.methods.auto.candidates import POOLED, asked_methods, network_candidates
from msda_jax.methods.auto.folds import Folds, families, rehearse
from msda_jax.methods.auto.record import Record
from msda_jax.methods.auto.signs import Signs
from msda_jax.methods.auto.trial import Candidate, Trial
from msda_jax.methods.protocol import Outcome
from msda_jax.model.ensemble import Ensemble
from msda_jax.model.parts import followed, predicted_together

_PROMISING = 1.0  # Points that the simple candidates must gain for more to be worth the wait.
_CLUSTERED = 0.25  # How far accuracy must have followed neighbour consistency in the folds.
_METHOD_SECONDS = 30  # About what compiling their programs takes.
_METHOD_FOLDS = 2


class Contest:
    def __init__(self, problem: Problem, workspace: Workspace) -> None:
        self.problem, self.rehearses = problem, _rehearses(problem)
        asked = metric_for(problem.task, problem.config.auto.metric)
        # For classes the metric moves the decision alone, so it has no say in the probabilities.
        self.metric = SKILL if problem.classes else asked
        if self.rehearses:
            self.folds = rehearse(problem, self.metric, workspace)
        else:
            self.folds = Folds(Trial(problem, problem.classes))
        self.real, self.table = self.folds.real, list(POOLED)
        self._decided: tuple[Evidence, Choice, Assessment] | None = None

    def later_entries(self, workspace: Workspace) -> list[tuple[Trial, Candidate]]:
        """Returns the candidates that need JAX and are worth their time, each with its trials."""
        joining = self._methods_join()
        if self.rehearses and not joining:
            return []
        found = network_candidates(self.problem, self.rehearses)
        later = [c for c in found if joining or c.needs == "networks"]
        self.table, self._decided = [*self.table, *later], None
        firsts = {fold.name: fold for fold in self.folds.folds[::-1]}
        trials = [self.real, *list(firsts.values())[::-1][:_METHOD_FOLDS]]
        if self.folds.rows == "sampled":
            from msda_jax.sites.training import sites_of

            (sites,) = sites_of([self.real.problem], workspace)
            for trial in trials:
                names = [source.name for source in trial.problem.sources]
                own = tuple(site for site in sites if site.name in names)
                trial.problem = dataclasses.replace(trial.problem, sources=own)
        return list(itertools.product(trials, later))

    def _methods_join(self) -> bool:
        """Whole methods take most of the time, and they need classes that form clusters."""
        problem, settings = self.problem, self.problem.config.auto
        if problem.target.too_few or (
            self.rehearses and len({f.name for f in self.folds.folds}) < 2
        ):
            return False
        if problem.candidates or problem.encoder is not None or problem.discrepancy is not None:
            return True
        late = 0 < settings.budget < 3 * self.folds.seconds + _METHOD_SECONDS
        if late or not settings.methods:
            return False
        if all(getattr(source, "private", None) for source in problem.sources) and self.rehearses:
            return False  # Networks find nothing more in rows that were drawn from class means.
        if not self.rehearses or asked_methods(problem):
            return True
        record, _, (*_, rehearsal) = self._decide()
        assert isinstance(record, Record)
        assert rehearsal
        return rehearsal.gain > _PROMISING and rehearsal.changed > 0 and record.slope > _CLUSTERED

    def _decide(self) -> tuple[Evidence, Choice, Assessment]:
        if self._decided is None:
            few = self.problem.target.too_few
            entered = [c for c in self.table if c.name in self.real.p and not (few and c.adapts)]
            evidence: Evidence = (
                Record(self.folds, entered, self.metric)
                if self.rehearses
                else Signs(self.real, entered)
            )
            choice = evidence.blend.choose(evidence.scores, self._labels(evidence))
            self._decided = evidence, choice, evidence.assess(choice)
        return self._decided

    def _labels(self, evidence: Evidence) -> Labels | None:
        if (given := self.problem.validation) is None:
            return None
        names, count = [c.name for c in evidence.blend.candidates], len(given.x)
        models = [self._model({name: 1}) for name in names]
        p = np.concatenate(list(predicted_together(models, Target(given.name, given.x))), axis=1)
        truth, belief = truth_of(given, self.problem.classes), count / (count + evidence.worth)
        return Labels(dict(zip(names, p, strict=True)), truth, self.metric, belief)

    def _model(self, shares: Mapping[str, float]) -> Ensemble:
        kept = {name: share for name, share in shares.items() if share}
        members = tuple(self.real.fitted[name].model for name in kept)
        return Ensemble(self.problem.classes, members, np.array(list(kept.values())))

    def outcome(self) -> Outcome:
        evidence, choice, (adapts, smoothing, verdict, rehearsal) = self._decide()
        real, unadapted = self.real, self._model(choice.baseline)
        smoother = smooth(real, mixed(real.p, choice.shares), smoothing)[1]
        adapted = followed(self._model(choice.shares), smoother)
        shares = choice.shares if adapts else choice.baseline
        scores = (choice.labels.joined(evidence.scores) if choice.labels else evidence.scores)[0]
        candidates = {
            name: {
                "score": max(float(score - scores.max()) / 100, -1.0),
                "share": share,
                "consistency": real.graph.consistency(real.p[name]) if real.classes else 0.0,
            }
            for (name, share), score in zip(shares.items(), scores, strict=True)
        }
        return Outcome(
            adapted if adapts else unadapted,
            unadapted,
            self._weights(shares),
            self._source_facts(),
            {"candidates": candidates},
            [*self.folds.notices, *(rehearsal.notices() if rehearsal else ()), *self._notices()],
            {title: c for own in real.outcomes.values() for title, c in own.curves.items()},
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
            source.name: float(sum(share * own.get(source.name, 0) for share, own in parts))
            for source in self.problem.sources
        }

    def _source_facts(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {source.name: {} for source in self.problem.sources}
        for name, facts in found.items():
            for outcome in self.real.outcomes.values():
                facts |= outcome.sources.get(name, {})
            if self.rehearses:
                facts["trust"] = float(name not in self.folds.left_out)
        return found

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
