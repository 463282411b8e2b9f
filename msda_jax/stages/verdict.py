"""Judges without labels whether adaptation helped. docs/methods.md explains the thresholds."""

import dataclasses

import numpy as np

from msda_jax.domains import Target
from msda_jax.models.ensemble import Ensemble
from msda_jax.stages.criteria import label_shift_penalty, moved_share, source_agreement
from msda_jax.stages.survey import Survey

HEADLINES = {
    "helped": "Adaptation likely helped",
    "hurt": "Adaptation likely hurt",
    "unclear": "Cannot tell whether adaptation helped",
}
_FEWEST_CHANGES = 0.02
_CLEAR_AGREEMENT_GAIN = 0.04
_CLEAR_CONSISTENCY_GAIN = 0.035
_CLEAR_LOSS = -0.015
_AGREEMENT_WORTH = 0.25
_SCATTERING = 0.15
_MOST_OVERRULED = 0.25
_NARROW_VARIANCE, _NEAR_SQUARE = 0.8, 2.5  # In units of a source's own spread.


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What adaptation did. A pair is a figure before it and after it.

    Attributes:
        changed: The share of predictions that changed.
        moved: How far the class shares moved.
        overruled: By how much the unadapted model prefers its own classes to the new ones, if the
            target looks like a part of the sources' own data; otherwise 0.
    """

    changed: float
    moved: float
    overruled: float
    consistency: tuple[float, float]
    agreement: tuple[float, float] | None

    @property
    def gains(self) -> tuple[float, float]:
        first, second = self.consistency, self.agreement or (0.0, 0.0)
        return first[1] - first[0], second[1] - second[0]

    @property
    def penalty(self) -> float:
        return label_shift_penalty(self.moved, self.agreement)

    @property
    def shows_harm(self) -> bool:
        consistency, agreement = self.gains
        frayed = max(3 * consistency, consistency + _AGREEMENT_WORTH * agreement) < _CLEAR_LOSS
        # A target of one class has no consistency to lose, but the sources split it differently.
        scattered = min(self.moved, -agreement) > _SCATTERING
        return frayed or scattered or self.overruled > _MOST_OVERRULED

    @property
    def shows_gain(self) -> bool:
        consistency, agreement = self.gains
        sources_converged = agreement > max(_CLEAR_AGREEMENT_GAIN, 0.4 * self.changed)
        both_rose = sources_converged and consistency >= self.penalty
        tidied = consistency > max(_CLEAR_CONSISTENCY_GAIN, 1.2 * self.moved)
        return self.changed >= _FEWEST_CHANGES and (both_rose or tidied)

    def verdict(self, if_hurt: str | None) -> dict[str, object]:
        """Without advice to give `if_hurt`, signs of harm count only as doubt."""
        hurt = self.shows_harm and if_hurt
        outcome = "hurt" if hurt else "helped" if self.shows_gain else "unclear"
        reason = (
            f"It changes {self.changed:.1%} of the predictions. Agreement between neighbouring "
            "target rows goes from {:.3f} to {:.3f}".format(*self.consistency)
        )
        if self.agreement:
            reason += ", and between the sources from {:.3f} to {:.3f}".format(*self.agreement)
        if self.overruled > _MOST_OVERRULED:
            reason += ". It overrules confident predictions on rows within the sources' range"
        reason += f". {if_hurt}" if outcome == "hurt" else "."
        if outcome == "unclear" and self.penalty > _CLEAR_CONSISTENCY_GAIN:
            reason += " It moves the class shares far, which is wrong if the target's are uneven."
        return {"outcome": outcome, "reason": reason, "evidence": dataclasses.asdict(self)}


def paired(before: float | None, after: float | None) -> tuple[float, float] | None:
    return None if before is None or after is None else (before, after)


def compare(
    survey: Survey,
    unadapted: Ensemble,
    before: np.ndarray,
    after: np.ndarray,
    agreement: tuple[float, float] | None,
) -> Evidence:
    """Compares [n, C] predictions on the survey's rows; `agreement` is that of the sources."""
    changed = float(np.mean(before.argmax(axis=1) != after.argmax(axis=1)))
    consistency = (survey.consistency(before), survey.consistency(after))
    margins = before.max(axis=1) - before[np.arange(len(after)), after.argmax(axis=1)]
    overruled = float(margins.mean()) * _lies_within(survey.sample, unadapted)
    return Evidence(changed, moved_share(before, after), overruled, consistency, agreement)


def _lies_within(sample: Target, unadapted: Ensemble) -> bool:
    """Says if the target is narrower than most sources and near them, as a few classes would be."""
    within = []
    for member in unadapted.members:
        scaler = member.scaler
        if scaler.kind != "none" and (used := scaler.factor > 0).any():
            u = ((sample.view(member.source) - scaler.centre) * scaler.factor)[:, used]
            within.append(u.var(axis=0).mean() < _NARROW_VARIANCE and np.mean(u**2) < _NEAR_SQUARE)
    return 2 * int(sum(within)) > len(within)


def judge(survey: Survey, unadapted: Ensemble, model: Ensemble) -> dict[str, object]:
    """Returns the verdict on a method that always returns its adapted model."""
    if model is unadapted:
        return {"outcome": "unclear", "reason": "This method does not adapt."}
    models = (unadapted, model)
    votes = [survey.votes(m) for m in models]
    before, after = (m.combine(own) for m, own in zip(models, votes, strict=True))
    agreement = paired(*map(source_agreement, votes, (m.known for m in models)))
    advice = "The predictions are still the adapted ones: prefer --method auto or source-only."
    return compare(survey, unadapted, before, after, agreement).verdict(advice)
