"""How to read files."""

import dataclasses
import math
import numbers

from msda_jax.core.columns import INPUTS
from msda_jax.core.errors import InputError
from msda_jax.core.records import stored


@stored(
    "ReadOptions",
    "label_column id_column drop_columns domain_column decimal sheet backbone image_root "
    "categorical",
    optional="encoding input text_columns text_model group_column weight_column window step "
    "time_column rate channels",
)
@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The command's reading flags. In a table without a header, a column's name is its number.

    Attributes:
        label_column: The column of labels; by default `label`.
        id_column: A column to carry into predictions.csv.
        drop_columns: Columns to ignore.
        domain_column: A column that splits one file into domains.
        decimal: "point" or "comma", for files in which 1,234 could be either.
        sheet: The sheet of a workbook that has several.
        backbone: The network that turns images into rows.
        image_root: Where to look first for the images of a list file.
        categorical: Columns of numbers that stand for categories.
        encoding: That of text files which are not UTF-8 or UTF-16; by default Windows-1252.
        input: "image", "signal" or "table", where an array's shape would say otherwise.
        text_columns: Columns of free text to use beside the others.
        text_model: The sentence encoder's name or folder, or "hashed".
        group_column: A column whose equal cells mark rows that belong together, as a patient's do.
        weight_column: A column that says how many rows each counts for.
        window: The seconds in each window, into which recordings are then cut.
        step: The seconds from one window's start to the next; by default half a window.
        time_column: A recording's column of seconds or timestamps.
        rate: Or its samples a second. An array of signals may state it too.
        channels: "first" or "last": their axis in an array of signals.
    """

    label_column: str | None = None
    id_column: str | None = None
    drop_columns: tuple[str, ...] = ()
    domain_column: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    backbone: str | None = None
    image_root: str | None = None
    categorical: tuple[str, ...] = ()
    encoding: str | None = None
    input: str | None = None
    text_columns: tuple[str, ...] = ()
    text_model: str | None = None
    group_column: str | None = None
    weight_column: str | None = None
    window: float | None = None
    step: float | None = None
    time_column: str | None = None
    rate: float | None = None
    channels: str | None = None

    def __post_init__(self) -> None:
        if self.channels not in (None, "first", "last"):
            raise InputError(f"channels must be first or last, not {self.channels!r}.")
        for field in ("window", "step", "rate"):
            if (value := getattr(self, field)) is not None:
                if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
                    raise InputError(f"{field} must be a number above 0, not {value!r}.")
                object.__setattr__(self, field, float(value))
        if self.time_column and self.rate:
            raise InputError("Pass --time-column or --rate, not both.")
        if self.input not in (None, *INPUTS):
            raise InputError(f"input must be image, signal or table, not {self.input!r}.")
        try:
            b" ".decode(self.encoding or "ascii", "ignore")
        except (LookupError, UnicodeError):  # Some codecs, such as idna, are not for files.
            raise InputError(
                f"No encoding of files is named {self.encoding!r}. Try one like cp1251."
            ) from None
        for field in ("drop_columns", "categorical", "text_columns"):
            names = getattr(self, field)
            object.__setattr__(
                self, field, (names,) if isinstance(names, str) else tuple(names or ())
            )

    def over(self, defaults: "ReadOptions") -> "ReadOptions":
        """Returns these options, with those left unset taken from `defaults`."""
        chosen = {name: value for name, value in vars(self).items() if value}
        chosen["drop_columns"] = (*defaults.drop_columns, *self.drop_columns)
        if self.time_column or self.rate:
            chosen |= {"time_column": self.time_column, "rate": self.rate}
        return dataclasses.replace(defaults, **chosen)
