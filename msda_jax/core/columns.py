"""What a model or a bundle expects as input."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msda_jax.core.arrays import group
from msda_jax.core.labels import folded, label_name
from msda_jax.core.records import stored

IMAGE_SIZE = 224
DEFAULT_BACKBONE = "facebook/dinov2-small"


NUMBER = "number"
BOOLEAN = "boolean"
DATE = "date"
CATEGORY = "category"
UNUSED = "unused"
DURATION = "duration"
IMAGE, SIGNAL, TABLE = INPUTS = ("image", "signal", "table")
STATISTICS, COURSE, MEL, CEPSTRA = FRONT_ENDS = ("statistics", "course", "mel", "cepstra")
NETWORK = "network"
DEFAULT_TEXT_MODEL = "intfloat/e5-small-v2"
HASHED = "hashed"
TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def plain_name(name: str) -> str:
    """A column's name without its case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().lstrip("#").strip().casefold())


def level_key(level: str) -> str:
    """What all spellings of one category share: "Male" and "male ", or "TRUE", "yes" and 1.0."""
    key = folded(label_name(level))
    return TRUTH.get(key, key)


def cased_key(level: str) -> str:
    """The same, but for letter case."""
    key = level_key(level)
    text = unicodedata.normalize("NFKC", label_name(level))
    return text[: len(key)] if text.casefold().startswith(key) else key


@stored("Column", "kind levels", optional="ticked cased")
@dataclasses.dataclass(frozen=True)
class Column:
    """A column's kind and, for a category, its values.

    Attributes:
        ticked: True for a tick-box: an empty cell means no, and is not missing.
        cased: True if letter case tells its values apart, as in AA, Aa and aa.
    """

    kind: str = NUMBER
    levels: tuple[str, ...] = ()
    ticked: bool | None = None
    cased: bool | None = None

    def key(self, level: str) -> str:
        return cased_key(level) if self.cased else level_key(level)

    def places(self, levels: Iterable[str]) -> list[int]:
        """Returns where each of `levels` stands among its own, or -1."""
        exact = {self.key(level): i for i, level in enumerate(self.levels)}
        keys = list(map(level_key, self.levels))
        alone = {keys[same[0]]: same[0] for same in group(keys) if len(same) == 1}
        return [exact.get(self.key(level), alone.get(level_key(level), -1)) for level in levels]

    @property
    def width(self) -> int:
        """How many numbers encode it: one for each category, and none if it is unused."""
        return len(self.levels) if self.kind in (CATEGORY, UNUSED) else 1


@stored("Raster", "kind shape")
class Raster(NamedTuple):
    """Rows that are pictures, as [height, width, channels], or signals, as [time, channels]."""

    kind: str
    shape: tuple[int, ...]


@stored("FrontEnd", "kinds channels rate frame")
class FrontEnd(NamedTuple):
    """How windows of raw samples become columns.

    Attributes:
        kinds: Which sets of features there are. The network has none, and takes the samples.
        rate: The samples a second to which all signals are brought, if rates are known.
        frame: The samples in each short spectrum. For the network, those that it averages.
    """

    kinds: tuple[str, ...]
    channels: tuple[str, ...]
    rate: float | None
    frame: int


@stored("Intake", "raster given texts text_model", optional="span text_digest front rates")
@dataclasses.dataclass(frozen=True)
class Intake:
    """How raw input becomes columns.

    Attributes:
        raster: The one shape to which all pictures or signals are brought.
        given: The shape of the target's own.
        texts: The columns of free text, each of which becomes its embedding by `text_model`.
        span: The values of black and white in the target's pictures; () before there is a target.
            With None, each picture is only stretched by itself.
        text_digest: Names that model's weights and pooling. With None, its states are averaged,
            and hashing splits words only at spaces and marks.
        front: For signals. With None, as in earlier formats, they are stretched to the `raster`.
        rates: That of the target's own signals, and then that at which they were read.
    """

    raster: Raster | None = None
    given: tuple[int, ...] = ()
    texts: tuple[str, ...] = ()
    text_model: str = ""
    span: tuple[float, ...] | None = None
    text_digest: str | None = None
    front: FrontEnd | None = None
    rates: tuple[float, ...] | None = None


@stored("Schema", "width features", optional="columns forms intake")
@dataclasses.dataclass(frozen=True)
class Schema:
    """A table's count of columns, their names if it had a header, and their kinds.

    `columns` is None if all are plain numbers. A model's own also has its target's `forms`.
    A `public` one alone decides how a cell is read, so that no row changes how another is.
    """

    width: int
    features: tuple[str, ...] | None = None
    columns: tuple[Column, ...] | None = None
    forms: "Forms | None" = dataclasses.field(default=None, compare=False)
    intake: Intake | None = dataclasses.field(default=None, compare=False)
    public: bool = dataclasses.field(default=False, compare=False)

    @property
    def kinds(self) -> tuple[Column, ...]:
        return self.columns or (Column(),) * self.width

    @property
    def names(self) -> tuple[str, ...]:
        """Without a header, a column's name is its number."""
        return self.features or tuple(str(i + 1) for i in range(self.width))

    @property
    def used(self) -> list[int]:
        """Where the columns stand that are encoded at all."""
        return [j for j, column in enumerate(self.kinds) if column.width]

    @property
    def starts(self) -> np.ndarray:
        """Where each column's numbers start in an encoded row, and then that row's length."""
        return np.cumsum([0, *(column.width for column in self.kinds)])

    @property
    def encoded_names(self) -> list[str]:
        return [
            f"{name}={level}" if level else name
            for name, column in zip(self.names, self.kinds, strict=True)
            for level in column.levels or [""] * column.width
        ]

    @property
    def encoded_width(self) -> int:
        return int(self.starts[-1])


def if_typed(columns: Sequence[Column]) -> tuple[Column, ...] | None:
    return tuple(columns) if any(column != Column() for column in columns) else None


@stored("Forms", "decimal day_first units")
@dataclasses.dataclass(frozen=True)
class Forms:
    """How a table was written. A later one that does not show it is taken to be written alike.

    Attributes:
        day_first: For each column of dates that shows it, by plain name.
        units: For each column of durations, the seconds in the unit that its file counts in.
    """

    decimal: str | None = None
    day_first: dict[str, bool] = dataclasses.field(default_factory=dict)
    units: dict[str, float] = dataclasses.field(default_factory=dict)


class Framing(NamedTuple):
    """A backbone's way to resize an image before its centre is cropped. Zero squashes it whole."""

    shorter: int = 256
    interpolation: str = "bicubic"


@stored("Extractor", "backbone tuned", optional="framed follows norms")
@dataclasses.dataclass(frozen=True, eq=False)
class Extractor:
    """How a source turns images into rows: a backbone, and its weights if it was fine-tuned.

    `framed` images are resized as the backbone's config says. The others are squashed to a square.
    Its batch norms move by the share `follows` to each domain's own statistics, and a model keeps
    its target's in `norms`.
    """

    backbone: str
    tuned: dict[str, np.ndarray] | None = None
    framed: bool | None = None
    follows: float | None = None
    norms: dict[str, np.ndarray] | None = None


def full_name(name: str) -> str:
    """Makes a folder's name absolute, so that a saved model finds it from anywhere."""
    return str(Path(name).resolve()) if Path(name).is_dir() else name
