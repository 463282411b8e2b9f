"""The finished model: predicts on new data, and is saved as one file."""

import dataclasses
import math
from typing import Any

import numpy as np

from msda_jax.core.arrays import by_weight, group, positions
from msda_jax.core.config import check_coverage, check_operating_point
from msda_jax.core.errors import InputError
from msda_jax.core.labels import natural_order
from msda_jax.core.notices import warn
from msda_jax.core.paths import PathLike, names_a_part
from msda_jax.data.options import ReadOptions
from msda_jax.data.views import Data, check_columns_found, is_path, read_views
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.drift import Profile
from msda_jax.evaluate.estimate import Estimator, with_unknown
from msda_jax.evaluate.explanations import Explanation, explanation
from msda_jax.evaluate.scores import batch_scores
from msda_jax.files.guard import Output
from msda_jax.model.decision import Decision, unknown_answer
from msda_jax.model.ensemble import Ensemble, as_ensemble, networks_in
from msda_jax.model.novelty import FLAGGED, Novelty
from msda_jax.model.parts import Outputs, Pipeline, Predictor, predicted_together
from msda_jax.model.persistence import Persistence
from msda_jax.model.predictions import Predictions
from msda_jax.model.reading import Encoded, Reading
from msda_jax.outputs.later_batches import Judgement, judged
from msda_jax.prepare.rows import encode_views
from msda_jax.storage import container

_PLAINLY_RARE = 0.4
_NO_EVIDENCE = "there was no rehearsal and no target label."


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """Get one from `adapt` or `load_model`. `notes` is free JSON that is saved with it."""

    predictor: Pipeline
    reading: Reading
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    decision: Decision = dataclasses.field(default_factory=Decision)
    estimator: Estimator | None = None
    profile: Profile | None = None
    baseline: np.ndarray | None = None
    persistence: Persistence | None = None
    novelty: Novelty | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted(self.predictor.classes, key=natural_order))

    @property
    def parts(self) -> tuple[Any, ...]:
        """All that a row passes through, in order."""
        return self.reading.schema, self.reading.imputer, *self.predictor.parts, self.decision

    @property
    def ensemble(self) -> Ensemble:
        """The part that the method fitted."""
        first = self.predictor.parts[0]
        return as_ensemble(first if isinstance(first, Predictor) else self.predictor)

    def predict(
        self,
        data: Data,
        options: ReadOptions | None = None,
        *,
        progress: bool = False,
        coverage: float | None = None,
        recall: float | None = None,
        cost: float | None = None,
        prevalence: float | None = None,
        unknown: Any = None,
    ) -> Predictions:
        """Predicts for a path, a `Domain`, an array, a DataFrame or a single row.

        Drift from the target widens the estimate's range. Beyond anything seen, it is withheld. The
        last five arguments replace the run's own.
        """
        decision = self.decision
        if coverage is not None:
            decision = dataclasses.replace(decision, coverage=check_coverage(coverage))
        if (answer := unknown_answer(unknown, self.classes)) is not None:
            if self.novelty is None:
                raise InputError("This model cannot tell unknown rows. Adapt again.")
            decision = dataclasses.replace(decision, unknown=answer)
        check_operating_point(recall, cost, prevalence)
        if (recall, cost, prevalence) != (None,) * 3:
            if decision.point is None:
                raise InputError("This model has no class to detect. Adapt again, with --positive.")
            if prevalence is not None and (share := self.notes.get("guessed_positive")):
                guess = self.predictor.classes[decision.point.positive]
                check_prevalence_is_of(guess, max(share, decision.point.risks.mean()), prevalence)
            decision = dataclasses.replace(
                decision, point=decision.point.asking(recall, cost, prevalence)
            )
        rows = self._rows(data, options, progress)
        p = self.smoothed(checked_outputs(self.predictor, rows), rows)
        risk, notices = self.judged(rows)
        warn([*rows.domain.notes, *rows.notices, *notices])
        predictions = self.decided(rows, p, decision, risk if math.isfinite(risk) else 0)
        predictions = dataclasses.replace(
            predictions, scores=batch_scores(predictions, rows.domain.y)
        )
        if math.isinf(risk):
            cause = f"these rows are unlike the model's target. {notices[0]}"
        elif self.persistence and rows.target.times is None:
            cause = "it is for windows that are smoothed over time, and these have no order."
        else:
            return predictions
        return dataclasses.replace(predictions, estimate=None, estimates={}, withheld=cause)

    def smoothed(self, p: np.ndarray, rows: Encoded) -> np.ndarray:
        return self.persistence(p, rows.target.times) if self.persistence else p

    def judged(self, rows: Encoded) -> Judgement:
        if self.profile is None:
            return Judgement()
        return judged(self.profile, self.predictor, self.reading.schema, self.estimator, rows)

    def embeddings(self, data: Data) -> dict[str, np.ndarray]:
        """Returns the rows' embeddings in each learner.

        A source's last encoder has the source's name, and its earlier ones `name/1` and so on.
        Learners on pooled rows are `pooled/` and their normalisation.
        """
        target = self._rows(data, None, False).target
        networks = networks_in(self.predictor)
        pooled = {leaf.name: leaf for _, leaf in self.predictor.leaves() if leaf not in networks}
        by_name = {name: leaf.embeddings(target.x) for name, leaf in pooled.items()}
        for same in group([member.source for member in networks]):
            for number, member in enumerate((networks[i] for i in same), start=1):
                name = member.source + f"/{number}" * (number < len(same))
                by_name[name] = member.embeddings(target.view(member.source))
        return by_name

    def _rows(self, data: Data, options: ReadOptions | None, progress: bool) -> Encoded:
        given = options or ReadOptions()
        options = given.over(self.reading.options)
        if options.domain_column and not (is_path(data) and names_a_part(str(data))):
            dropped = (*options.drop_columns, options.domain_column)
            options = dataclasses.replace(options, domain_column=None, drop_columns=dropped)
        sources = [member.source for member in networks_in(self.predictor)]
        views = read_views(data, sources, options, self.reading.schema)
        check_columns_found(list(views.values()), given)
        reading = dataclasses.replace(self.reading, options=options)
        return encode_views(reading, views, Workspace(show_progress=progress))

    def explain(self, data: Data, options: ReadOptions | None = None) -> Explanation:
        """Returns each column's contribution to each row's prediction."""
        rows = self._rows(data, options, False)
        warn(rows.notices)
        return explanation(self, rows)

    def estimator_at(self, decision: Decision) -> Estimator | None:
        estimator = self.estimator
        point = decision.point
        if not (estimator and estimator.detection and point and point.prevalence):
            return estimator
        return dataclasses.replace(
            estimator, detection=estimator.detection.at_prevalence(point.prevalence)
        )

    def decided(
        self, rows: Encoded, p: np.ndarray, decision: Decision, risk: float = 0
    ) -> Predictions:
        """`risk` is what drift may cost."""
        # Sets cover each class, so no change in a class's share moves them.
        point = decision.point
        estimator = self.estimator_at(decision)
        target = rows.target
        sets = decision.sets(p) if self.classes else None
        p = point.adjusted(p) if point else p
        choices = decision.choices(p)
        counted = by_weight(target.weights, len(p))
        novelty = self.novelty.of(target) if self.novelty else None
        flagged: np.ndarray = np.zeros(len(p), bool) if novelty is None else novelty > FLAGGED
        estimates = {}
        if estimator:
            share = float(flagged[counted].mean())
            counted = counted[~flagged[counted] | (share == 1)]
            share = self.novelty.scored_share(share) if self.novelty else 0
            at_risk = estimator.at_risk(risk, not self.classes)
            estimates = at_risk.estimates(p[counted], choices[counted], target.units[counted])
            estimates = with_unknown(estimates, share, decision.unknown is not None)
        known: dict[str, Any] = {
            "ids": rows.domain.ids,
            "estimate": next(iter(estimates.values()), None),
            "estimates": estimates,
            "withheld": estimator.withheld if estimator else _NO_EVIDENCE,
            "rows": rows.domain.row_numbers,
            "weights": target.weights,
            "threshold": point and point.threshold,
            "origin": rows.domain.origin,
            "windowed": target.times is not None,
        }
        if not self.classes:
            return Predictions(p[:, 0], p[:, :0], (), intervals=decision.intervals(p), **known)
        labels = np.array(self.predictor.classes, object)[choices]
        if decision.unknown is not None:
            labels[flagged] = decision.unknown
        known |= {"novelty": novelty, "unknown": decision.unknown}
        order = positions(self.classes, self.predictor.classes)
        if estimator and estimator.detection:
            known["positive"] = self.predictor.classes[estimator.detection.positive]
        sets = (
            None if sets is None else (sets | (choices[:, None] == np.arange(p.shape[1])))[:, order]
        )
        return Predictions(labels, p[:, order], self.classes, sets=sets, **known)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes one file of arrays and JSON, which `load_model` and `msda predict` read.

        Without `overwrite`, it replaces only a model that was saved there for the same target.
        """
        with Output(path, ("model", self.notes.get("target")), (), overwrite).opened() as local:
            container.write(local, "model", vars(self))


def check_prevalence_is_of(guess: str, share: float, prevalence: float) -> None:
    """Refuses to give a rate to a class that the user did not name, unless it is plainly rare."""
    if share > _PLAINLY_RARE:
        raise InputError(
            f"Which class has a prevalence of {prevalence:g}? {guess!r} is not plainly the rare "
            "one. Adapt with --positive to name it."
        )


def checked_outputs(
    predictor: Predictor, rows: Encoded, known: Outputs | None = None
) -> np.ndarray:
    (p,) = predicted_together([predictor], rows.target, known)
    if not (finite := np.isfinite(p).all(axis=1)).all():
        raise InputError(f"{rows.domain.place(int(finite.argmin()))}: its values are too large.")
    return p
