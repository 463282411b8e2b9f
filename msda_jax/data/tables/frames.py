"""Opens pandas and Polars frames, Arrow tables, Parquet and JSON Lines as Arrow columns."""

from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msda_jax.core.errors import InputError
from msda_jax.core.labels import label_name
from msda_jax.data.limits import check_shape
from msda_jax.data.tables.cells import as_text


class Frame(NamedTuple):
    """Named columns, and a named index if there is one."""

    names: list[str]
    columns: list[Any]
    ids: dict[str, np.ndarray]


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "shape")


def frame_of(origin: object, data: Any) -> Frame:
    check_shape(origin, data.shape[0], data.shape[1] - 1)
    if not hasattr(data, "iloc"):
        table = pa.table(data)
        stored = (table.schema.pandas_metadata or {}).get("index_columns", [])
        index = [name for name in stored if name in table.column_names]
        ids = {n: np.asarray(as_text(table[n])) for n in index if not n.startswith("__index_level")}
        for span in stored:  # pandas stores a named range as its ends.
            if isinstance(span, dict) and span["name"]:
                numbers = np.arange(span["start"], span["stop"], span["step"])
                ids |= (
                    {span["name"]: numbers.astype(str).astype(object)}
                    if len(numbers) == len(table)
                    else {}
                )
        table = table.drop_columns(index)
        return _flat(origin, table.column_names, table.columns, ids)
    levels = {str(n): data.index.get_level_values(n) for n in data.index.names if n is not None}
    ids = {name: np.asarray(as_text(_column(values))) for name, values in levels.items()}
    return _flat(origin, list(map(str, data.columns)), [_column(c) for _, c in data.items()], ids)


def parquet_frame(path: Path) -> Frame:
    """Takes a file, or a folder of them whose subfolders may name partitions."""
    import pyarrow.dataset

    files = pyarrow.dataset.dataset(path, partitioning="hive", exclude_invalid_files=path.is_dir())
    check_shape(path, files.count_rows(), len(files.schema) - 1)
    schemas = [files.schema, *(part.physical_schema for part in files.get_fragments())]
    whole = pa.unify_schemas(schemas, promote_options="permissive")
    return frame_of(path, files.replace_schema(whole).to_table())


def json_frame(path: Path, text: TextIO) -> Frame:
    import pyarrow.json

    return frame_of(path, pyarrow.json.read_json(pa.BufferReader(text.read().encode())).flatten())


def _column(series: Any) -> Any:
    series = series.sparse.to_dense() if hasattr(series, "sparse") else series
    values = getattr(series.dtype, "categories", series)
    if str(values.dtype).startswith(("interval", "period")):  # Such as the bins of `cut`.
        series = series.astype(object).map(str).where(series.notna())
    try:
        cells = pa.array(series, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
        cells = pa.array(list(map(label_name, series)))  # Python objects of mixed types.
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


def _plain_text(column: Any) -> Any:
    """Polars keeps text as views, which few of Arrow's functions take."""
    kind = column.type
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return column.cast(pa.dictionary(pa.int32(), pa.string()))
    is_text = pa.types.is_string_view(kind) or pa.types.is_large_string(kind)
    return column.cast(pa.string()) if is_text else column


def _flat(origin: object, names: list[str], columns: list[Any], ids: dict[str, Any]) -> Frame:
    """A column of lists, such as an embedding, becomes several."""
    frame = Frame([], [], ids)
    for name, column in zip(names, columns, strict=True):
        column = _plain_text(column)
        parts = [column]
        if hasattr(column.type, "value_field") and len(column):
            if len(sizes := pc.unique(pc.list_value_length(column))) > 1 or sizes.null_count:
                raise InputError(f"{origin}: the lists in column {name!r} differ in length.")
            check_shape(origin, len(column), sizes[0].as_py())
            parts = [pc.list_element(column, i) for i in range(sizes[0].as_py())]
        frame.names.extend(f"{name}_{i}" if len(parts) > 1 else name for i in range(len(parts)))
        frame.columns.extend(parts)
    return frame
