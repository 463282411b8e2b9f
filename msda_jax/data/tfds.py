"""tensorflow-datasets, read without TensorFlow."""

import importlib.util
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.paths import TFDS_PREFIX
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.limits import check_limit


def is_prepared(folder: Path) -> bool:
    return (folder / "dataset_info.json").is_file()


def read_tfds(spec: str) -> Domain | Images:
    """Reads `tfds:NAME/CONFIG[:SPLIT]` or `FOLDER[:SPLIT]`; with no split, all of them."""
    import tensorflow_datasets as tfds

    place, _, split = (
        (spec, "", "") if is_prepared(Path(spec)) else spec.removeprefix(TFDS_PREFIX).partition(":")
    )
    if is_prepared(Path(place)):
        builder = tfds.builder_from_directory(place)
    else:
        builder = _prepared_builder(tfds, spec, place)
    info = builder.info
    if info.file_format not in tfds.core.FileFormat.with_random_access():
        raise InputError(f"{spec}: its format needs TensorFlow. Prepare it as Parquet.")
    if split.partition("[")[0] not in ("", "all", *info.splits) and "+" not in split:
        raise InputError(f"{spec}: no split {split!r}. It has {', '.join(info.splits)}.")
    x_key, y_key = _keys(tfds, spec, info)
    pictured = isinstance(info.features[x_key], tfds.features.Image)
    decoders = {x_key: tfds.decode.SkipDecoding()} if pictured else None
    wanted = split or "+".join(info.splits)
    records = builder.as_data_source(wanted, decoders=decoders)
    places = _places(info.splits[wanted].file_instructions, len(records))
    check_limit(spec, "rows", len(places))
    name = "-".join(filter(None, [info.config_name or info.name, split]))

    rows = []
    labels = []
    names = getattr(info.features[y_key], "names", None) if y_key else None
    for index in places:
        record = records[index]
        rows.append(None if pictured else np.atleast_1d(record[x_key]))
        label: Any = record[y_key] if y_key else ""
        labels.append(str(label) if not names else names[label] if label >= 0 else "")
    if not pictured:
        return Domain(name, rows, labels, origin=spec)
    lock = threading.Lock()

    def read(index: int) -> bytes:
        with lock:
            return bytes(records[places[index]][x_key])

    paths = [f"{spec}#{index}" for index in range(len(places))]
    return Images(name, spec, paths, labels if any(labels) else None, read)


def _places(files: Sequence[Any], held: int) -> list[int]:
    """TFDS's Parquet source holds whole files, even where a slice asks for part of one."""
    if held == sum(file.take for file in files):
        return list(range(held))
    starts = np.cumsum([0, *(file.examples_in_shard for file in files)])[:-1].tolist()
    pairs = zip(starts, files, strict=True)
    return [start + file.skip + i for start, file in pairs for i in range(file.take)]


def _prepared_builder(tfds: Any, spec: str, name: str) -> Any:
    try:
        builder = tfds.builder(name, try_gcs=False)
        if not builder.is_prepared():
            download = tfds.download.DownloadConfig(try_download_gcs=False)
            # TFDS installs array_record on Linux alone.
            form = "array_record" if importlib.util.find_spec("array_record") else "parquet"
            builder.download_and_prepare(download_config=download, file_format=form)
    except Exception as error:  # A builder may raise anything while it downloads.
        reason = str(error).strip().partition("\n")[0]
        if "tensorflow" in reason.lower():
            reason += " Its builder needs TensorFlow, once: pip install tensorflow"
        raise InputError(f"{spec}: could not be prepared: {reason}") from error
    return builder


def _keys(tfds: Any, spec: str, info: Any) -> tuple[str, str | None]:
    if info.supervised_keys and all(isinstance(key, str) for key in info.supervised_keys):
        return info.supervised_keys[0], info.supervised_keys[1]

    def of_kind(kind: type) -> list[str]:
        return [key for key, feature in info.features.items() if type(feature) is kind]

    inputs = of_kind(tfds.features.Image) or of_kind(tfds.features.Tensor)
    labels = ["label"] if "label" in info.features else of_kind(tfds.features.ClassLabel)
    if len(inputs) != 1 or len(labels) > 1:
        raise InputError(
            f"{spec}: cannot tell the input and the label among {list(info.features)}."
        )
    return inputs[0], next(iter(labels), None)
