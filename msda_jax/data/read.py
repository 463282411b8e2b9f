"""Chooses the reader for a path."""

import re
from pathlib import Path

from msda_jax.core.columns import Schema
from msda_jax.core.errors import InputError, readable
from msda_jax.core.paths import TFDS_PREFIX, fetched, without_part
from msda_jax.data import arrays, tfds
from msda_jax.data.domain import Domain
from msda_jax.data.folders import class_folders
from msda_jax.data.images.sets import SUFFIXES, Images, from_files
from msda_jax.data.lists import is_list, read_list
from msda_jax.data.options import ReadOptions
from msda_jax.data.signals.files import TABLES, read_recordings
from msda_jax.data.signals.sounds import SOUNDS
from msda_jax.data.tables.domains import read_frame, read_sheet
from msda_jax.data.tables.frames import json_frame, parquet_frame
from msda_jax.data.tables.sheets import WORKBOOKS, text_sheet, workbook_sheet, workbook_tables
from msda_jax.data.tables.text import read_text, unpacked_name

_ARRAYS = {".npz": arrays.read_npz, ".npy": arrays.read_npy, ".mat": arrays.read_mat}
_OTHER_FORMATS = {
    ".arff": "ARFF",
    ".dta": "Stata",
    ".sav": "SPSS",
    ".zsav": "SPSS",
    ".por": "SPSS",
    ".sas7bdat": "SAS",
    ".xpt": "SAS",
    ".rds": "R",
    ".rdata": "R",
    ".rda": "R",
    ".h5": "HDF5",
    ".feather": "Feather",
    ".pkl": "Pickle",
}
_PARQUET = (".parquet", ".pq")
_SVMLIGHT_LINE = re.compile(
    r"^\s*[-+.\d]+(\s+qid:\d+)?(\s+\d+:[-+.\deE]+)+\s*(#.*)?$", re.MULTILINE
)


def read(spec: str, options: ReadOptions, expect: Schema | None = None) -> list[Domain | Images]:
    """Returns the domains at a path: one, unless a domain column splits them.

    Args:
        spec: A file, a folder, `FILE:DOMAIN`, `FILE:SHEET` or a tensorflow-datasets name.
        options: How to read it.
        expect: The sources' columns, when reading data whose labels are optional.
    """
    spec = fetched(spec)
    path = Path(spec).expanduser()
    before, _, after = spec.rpartition(":")
    if spec.startswith(TFDS_PREFIX) or tfds.is_prepared(
        path if path.exists() else Path(without_part(spec) or spec)
    ):
        return [tfds.read_tfds(spec)]
    if not path.exists() and before and Path(before).is_file():
        return _part(Path(before), after, options, expect)
    if not path.exists():
        raise InputError(f"{spec}: no such file or folder.")
    if path.is_dir():
        return _read_folder(path, options, expect)
    if options.window:
        name = unpacked_name(path).stem
        return [*read_recordings(name, path, [path], [""], options, _read_file)]
    with readable(path):
        return _read_file(path, options, expect)


def _read_folder(path: Path, options: ReadOptions, expect: Schema | None) -> list[Domain | Images]:
    folder = path.absolute() if path.name not in ("", "..") else path.resolve()
    if not options.window and any(file.suffix.lower() in _PARQUET for file in path.rglob("*")):
        with readable(path):
            return [*read_frame(str(path), folder.stem, parquet_frame(path), options, expect)]
    name = (folder.parent if folder.name == "images" else folder).name
    images = class_folders(path, SUFFIXES)
    sounds = class_folders(path, SOUNDS)
    if sounds[0] and len(sounds[0]) >= len(images[0]):
        return [*read_recordings(name, path, *sounds, options, _read_file)]
    if options.window and (tables := class_folders(path, TABLES))[0]:
        return [*read_recordings(name, path, *tables, options, _read_file)]
    if not images[0]:
        raise InputError(
            f"{path}: the folder has no images or sound. Name each table or array file itself, or "
            "pass --window if they are recordings."
        )
    return [from_files(name, path, *images)]


def _listed(
    name: str, path: Path, files: list[Path], labels: list[str], options: ReadOptions
) -> list[Domain | Images]:
    if files[0].suffix.lower() in SOUNDS:
        return [*read_recordings(name, path, files, labels, options, _read_file)]
    return [from_files(name, path, files, labels)]


def _part(
    path: Path, part: str, options: ReadOptions, expect: Schema | None
) -> list[Domain | Images]:
    """Reads a workbook's sheet, or one of the domains in a table."""
    if path.suffix.lower() in WORKBOOKS:
        with readable(path):
            sheets = {name.casefold(): name for name in workbook_tables(path)}
            if sheet := sheets.get(part.casefold()):
                return [*read_sheet(path, sheet, workbook_sheet(path, sheet), options, expect)]
        if not options.domain_column:
            raise InputError(f"{path}: no sheet {part!r}. It has {', '.join(sheets.values())}.")
    return [named(read(str(path), options, expect), part, str(path))]


def named(domains: list[Domain | Images], name: str, origin: str) -> Domain | Images:
    matches = [d for d in domains if d.name == name]
    matches = matches or [d for d in domains if d.name.casefold() == name.casefold()]
    if not matches:
        listed = ", ".join(domain.name for domain in domains)
        raise InputError(
            f"{origin}: no domain {name!r}, and no such file. The domains are {listed}."
        )
    return matches[0]


def _read_file(path: Path, options: ReadOptions, expect: Schema | None) -> list[Domain | Images]:
    name = unpacked_name(path).stem
    suffix = path.suffix.lower()
    if suffix in _ARRAYS:
        return [_ARRAYS[suffix](path, name, expect)]
    if suffix in (*SUFFIXES, *SOUNDS):
        return _listed(name, path, [path], [""], options)
    if suffix == ".msda":
        raise InputError(f"{path}: a bundle or a model holds no rows, and rows are needed here.")
    if suffix in WORKBOOKS:
        return [*read_sheet(path, name, workbook_sheet(path, options.sheet), options, expect)]
    if suffix in _PARQUET:
        return [*read_frame(str(path), name, parquet_frame(path), options, expect)]
    if kind := _OTHER_FORMATS.get(inner := unpacked_name(path).suffix.lower()):
        raise InputError(f"{path}: {kind} files are not read. Save the table as CSV or Parquet.")
    text = read_text(path, options.encoding, bool(expect and expect.public))
    head = "".join(text.readlines(2**16)).strip()
    text.seek(0)
    if inner in (".jsonl", ".ndjson", ".json"):
        if (
            not (
                head.startswith("{")
                and head.partition("\n")[0].rstrip().endswith("}")
                and "\n" in head
            )
            and inner == ".json"
        ):
            raise InputError(f"{path}: JSON is read as JSON Lines alone, with an object a line.")
        return [*read_frame(str(path), name, json_frame(path, text), options, expect)]
    if is_list(head.partition("\n")[0]):
        return _listed(name, path, *read_list(path, options), options)
    if _SVMLIGHT_LINE.search(head):
        return [arrays.read_svmlight(path, name, text)]
    return [*read_sheet(path, name, text_sheet(path, text), options, expect)]


def read_domain(path: str | Path, options: ReadOptions | None = None) -> Domain:
    """Reads one labelled table or array file."""
    first, *others = read(str(path), options or ReadOptions())
    if others or isinstance(first, Images):
        raise InputError(f"{path}: holds images or several domains. Pass the path itself to adapt.")
    return first
