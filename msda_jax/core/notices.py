"""Warnings, as records. They become text where they are shown or written."""

import dataclasses
import enum
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from msda_jax.core.labels import some
from msda_jax.core.records import stored


@stored("Notice", "kind facts")
@dataclasses.dataclass(frozen=True)
class Notice:
    """A warning: the `kind` of its cause, such as "label_shift", and the `facts` in its text.

    `private` names cells. A terminal shows it, and no file holds it.
    """

    kind: str
    facts: Mapping[str, Any]
    private: str = ""

    @property
    def cause(self) -> "Cause":
        return Cause[self.kind.upper()]

    @property
    def in_full(self) -> str:
        return f"{self} {self.private}".strip()

    def __str__(self) -> str:
        shown = {k: some(v) if isinstance(v, list) else v for k, v in self.facts.items()}
        return self.cause.value.format(**shown)


class Cause(enum.Enum):
    """Calling one with the facts that its text needs gives a `Notice`."""

    OTHER = "{text}"

    GUESSED_LABEL = "{origin} has no header, so column {column} was read as the label."
    LAST_COLUMN = "{origin} has no array of labels, so its last column was read as the label."
    UNLABELLED_ROWS = "{source}: left out {count} rows with no label."
    NUMBERED_CLASSES = (
        "The labels are {count} different numbers, taken as classes. If they are quantities, pass "
        "--task regression."
    )
    COUNTED_LABELS = (
        "The labels are {count} different whole numbers, taken as quantities. If they are classes, "
        "pass --task classification."
    )
    LABEL_CODES = "{origin}: left out {count} row(s) whose label lies far beyond all the others."
    ABSENT_COLUMNS = "{origin} lacks the column {columns}, which counts as missing."
    EXTRA_COLUMNS = "{origin} has the extra column {columns}, which is ignored."
    UNUSED_COLUMNS = (
        "Left out as ids, free text or empty: {columns}. To keep ids in the predictions, pass "
        "--id-column."
    )
    SPARSE_COLUMNS = "Of {total:,} sparse columns, the {kept:,} that most rows fill were kept."
    SAMPLED_ROWS = "{source}: a random {count:,} of its rows were used."
    HASHED_TEXT = "The sentence encoder is not at hand, so hashed TF-IDF serves. It is weaker."
    REPEATING_IDS = (
        "{column!r} looks like an id that several rows share. If those belong together, pass it to "
        "--group-column."
    )
    PLAIN_FEATURES = (
        "{origin}: this model's backbone has followed its target, and these features are plain. "
        "Give the images, or embed them with --like RUN."
    )
    SHORT_RECORDINGS = "Left out, with no stretch as long as a window: {files}."
    CHANNEL_ORDER = (
        "The target's channels fit the sources' better in the order {order}. Check their order."
    )
    CLOCK = (
        "{column!r} is a clock, so it is no feature. If the rows are samples of a recording, pass "
        "--window."
    )
    NO_TARGET = "No target was given, so nothing was adapted to one."
    OUTLIERS = (
        "{origin}: {count} cell(s), the first in {column!r}, lie far beyond the rest of their "
        "column, and count as missing."
    )
    OTHER_ANSWERS = "{origin}: a few words among the numbers of {column!r} count as missing."
    UNLISTED = "{origin}: {count} row(s) have a {what} that the schema lacks, and {fate}."
    RARE_NEW_CATEGORIES = "{column} has {count} rare value(s) that no source has."
    SCALED_AS_SOURCES = (
        "{domain} has {count} row(s), too few to scale by itself. It takes the sources' scale."
    )
    CONSTANT_COLUMN = (
        "Left out: {columns}, which tells the label in the sources but is constant in the target."
    )
    EMPTY_COLUMN = "{columns} tells the label in the sources, and is all but empty in the target."
    DOUBTFUL_COLUMN = (
        "The model rests on {columns}, and the target's other columns do not bear that out. If it "
        "is only known after the label, pass it to --drop-column."
    )
    BROKEN_COLUMN = (
        "Left out: {columns}, which tells the label in the sources, and in the target no longer "
        "goes with the other columns. It may be a leak."
    )
    TARGET_IN_SOURCE = "{source}: left out {count} rows that are the target's own."
    TARGET_IS_SOURCE = "The sources hold little but the target's own rows, so those are not scored."
    SHARED_ROWS = "{sources} share rows, so they count as one source."
    NO_SKILL = "No model beats a constant guess: these columns say nothing of the label."
    ONE_CLASS = "Every row is predicted as {label!r}."
    OTHER_CASES = "The target seems to hold other cases than the sources, such as a few classes."
    TWO_READINGS = (
        "The target may be an offset site or may hold other cases. Both fit its rows, and their "
        "answers differ. The labels of rows {rows} would decide: see msda suggest."
    )
    OUT_OF_RANGE = "In {columns}, the target lies outside all that the sources show."
    NEWLY_MISSING = (
        "{columns}: far more cells are empty, or far out, than in the target that the model knows."
    )
    NEW_CATEGORIES = "{columns}: many rows have a category that the model does not know."
    UNIT = "{column} is {factor:g} times every source's. Check its unit."
    DRIFT = (
        "These rows have drifted from the target that the model was adapted to, most in {columns}. "
        "Check their units. If the data has really changed, msda update adapts the run to it."
    )
    COSTLY_DRIFT = (
        "These rows have drifted a little, most in {columns}. That may cost up to {cost:.0%}, for "
        "which the range allows. msda update adapts the run to them."
    )

    UNLEARNABLE = "{source} cannot predict its own held-out rows. Check its labels."
    UNLEARNABLE_LEFT_OUT = "{source} cannot predict its own held-out rows, so it gets no weight."
    DISAGREES = (
        "{source} disagrees with the other sources. It may be mislabelled, or unlike the target."
    )
    DISAGREES_LEFT_OUT = (
        "{source} disagrees with the other sources, so it gets no weight. It may be mislabelled."
    )
    NO_AGREEMENT = "No two sources agree. Check that their labels mean the same."
    NO_CONFIDENCE = "No source is confident on any target row, so all have equal weights."
    TINY_CLASS = "{source}: the Gaussian of a tiny class reveals its rows' embeddings: {classes}."
    SMALL_CLASSES = (
        "Left out {count} class(es) of under {least} {unit}, which a model would give away. "
        "gmm.min_rows sets that number."
    )
    SMALL_AT_SOURCE = "{source}: its own network leaves out {classes}, of which it has too few."
    MISSING_CLASSES = "{source} lacks {count} of {total} classes: {classes}."
    UNKNOWN_LABELS = "No source has {count} of the target's labels, which count as wrong."
    LABEL_SHIFT = (
        "Label shift: the predicted class shares differ from the sources'. {label!r} is "
        "{target:.0%} of the target and {sources:.0%} of the sources."
    )
    UNCOVERED = (
        "{share:.0%} of the target rows lie in groups that fit no source's classes. They may be of "
        "a class that no source covers, or of one that has shifted far. msda suggest picks a row "
        "of each group to label."
    )
    NEW_CLASSES = "The labels add {classes}, which no source has."
    FAR_TARGET = (
        "The target lies {ratio:.1f} times as far from the sources as they do from each other, so "
        "the rehearsal may not hold for it."
    )

    TOO_FEW_ROWS = (
        "A model adapted to fewer than {least} rows would give them away, so the unadapted model "
        "was kept. gmm.min_rows sets that number."
    )
    UNGATED_BUNDLE = (
        "{source} was exported by an earlier release, and can give a row away. Export it again."
    )
    UNGATED_PHASES = (
        "This run reuses training by an earlier release, so its model can give a row away. Before "
        "you share the model, adapt again with a new --out."
    )
    UNCONVERGED_SINKHORN = (
        "{source}: Sinkhorn did not converge in {share:.0%} of the steps. Raise "
        "adapt.sinkhorn_epsilon or adapt.sinkhorn_iterations."
    )
    UNCONVERGED_TRANSPORT = (
        "{source}: the transport solver did not converge, so its plan was rounded onto the "
        "marginals. Raise transport.epsilon or transport.max_iterations."
    )
    UNCONVERGED_MATCH = "{source}: matching its classes to the clusters did not converge."
    WEAK_PSEUDO_LABELS = (
        "The sources often disagree on the clusters' classes, so the pseudo-labels are weak. A few "
        "labelled target rows (--validation) would replace them."
    )
    ZERO_SCORES = "Every client scored zero in round {round}: equal weights."
    SITE_LOST = "{source} stopped answering in {phase}; the run went on without it."
    SITE_ABSENT = "{source} never joined."

    def __call__(self, *, private: str = "", **facts: Any) -> Notice:
        return Notice(self.name.lower(), facts, private)


UNCONVERGED = (Cause.UNCONVERGED_SINKHORN, Cause.UNCONVERGED_TRANSPORT, Cause.UNCONVERGED_MATCH)
# A model that was made despite one of these carries it in its file.
LASTING = (Cause.UNGATED_BUNDLE, Cause.UNGATED_PHASES)


def as_notice(warning: Notice | str) -> Notice:
    """A user's method may warn in plain text."""
    return warning if isinstance(warning, Notice) else Cause.OTHER(text=str(warning))


def warn(notices: Iterable[Notice]) -> None:
    for notice in notices:
        warnings.warn(notice.in_full, stacklevel=3)
