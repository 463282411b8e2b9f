"""A source of more pictures than fit in memory: a sample to hold, and all of them to stream."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from msda_jax.core.arrays import group, sample_rows
from msda_jax.core.columns import Intake
from msda_jax.core.labels import label_values
from msda_jax.core.problem import Source
from msda_jax.core.rows import EveryRow
from msda_jax.data.domain import Domain
from msda_jax.data.keys import row_keys
from msda_jax.data.rasters import flat_rows, span_of

_BLOCK_ROWS = 2048
_ROWS_A_CLASS = 20


def can_stream(domain: Domain, intake: Intake) -> bool:
    """The gate for groups and weights needs all the rows at once."""
    plain = domain.groups is None and domain.weights is None
    return plain and domain.y is not None and intake.span is not None and not intake.front


def with_every_class(domain: Domain, most: int) -> np.ndarray:
    """Returns a sample of about `most` rows, which leaves out no rare class."""
    rows = sample_rows(len(domain.x), most)
    classes = group(domain.y.tolist())
    if len(classes) * _ROWS_A_CLASS > most:  # Then they are quantities.
        return rows
    held = np.isin(np.arange(len(domain.x)), rows)
    rare = [members[:_ROWS_A_CLASS] for members in classes if held[members].sum() < _ROWS_A_CLASS]
    return functools.reduce(np.union1d, rare, rows)


def every_row(domain: Domain, intake: Intake) -> EveryRow:
    assert intake.raster and intake.span is not None
    read = functools.partial(flat_rows, domain, intake.raster, span_of(domain, intake.span))
    places = np.arange(len(domain.x))
    blocks = np.array_split(places, len(places) // _BLOCK_ROWS + 1)
    keys = [row_keys(Domain(domain.name, read(rows))) for rows in blocks]
    return EveryRow(read, places, domain.y, np.concatenate(keys))


def with_every_row(source: Source, every: EveryRow, spelling: Mapping[str, str] | None) -> Source:
    """Takes the rows that have a label of the sample's kind. `spelling` is None in regression."""
    if spelling is None:
        labels = label_values(every.labels)
        usable = np.isfinite(labels)
    else:
        labels = np.array([spelling.get(label, "") for label in every.labels], object)
        usable = labels != ""
    labelled = dataclasses.replace(every, labels=labels).subset(usable)
    return dataclasses.replace(source, every=labelled)
