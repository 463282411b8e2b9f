"""Array files: npz, npy, MATLAB and svmlight."""

import io
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

import numpy as np

from msda_jax.core.columns import Schema
from msda_jax.core.errors import InputError
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.paths import scratch_folder
from msda_jax.data.domain import Domain
from msda_jax.data.limits import check_limit, check_shape

_FEATURE_KEYS = ("x", "fts", "feas", "fea", "features", "data")
_MAPPED_CELLS = 2**24
_LABEL_KEYS = ("y", "labels", "label", "gnd")


def read_npz(path: Path, name: str, expect: Schema | None) -> Domain:
    mapped = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                short = np.lib.format.read_magic(file) == (1, 0)
                read = (
                    np.lib.format.read_array_header_1_0
                    if short
                    else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = read(file)
            _check_size(path, shape)
            if len(shape) > 2 and math.prod(shape) > _MAPPED_CELLS and not dtype.hasobject:
                mapped[member.removesuffix(".npy")] = np.load(
                    archive.extract(member, scratch_folder()), "r"
                )
            if dtype.hasobject:
                raise InputError(
                    f"{path}: {member} holds Python objects, which need pickle and are not read. "
                    "Save it with .astype(str) or .astype(float)."
                )
    with np.load(path) as arrays:
        return _from_arrays(
            path,
            name,
            {key: mapped[key] if key in mapped else arrays[key] for key in arrays},
            expect,
        )


def read_npy(path: Path, name: str, expect: Schema | None) -> Domain:
    array = np.load(path, mmap_mode="r")
    _check_size(path, array.shape)
    return _from_arrays(path, name, {"data": array}, expect)


def read_mat(path: Path, name: str, expect: Schema | None) -> Domain:
    import scipy.io

    try:
        contents = scipy.io.whosmat(path)
    except NotImplementedError:
        raise InputError(f"{path}: MATLAB 7.3 files are not read. Save it with -v7.") from None
    for _, shape, _ in contents:
        _check_size(path, sorted(shape, reverse=True))
    loaded = scipy.io.loadmat(path)
    arrays = {key: loaded[key] for key, _, _ in contents}
    for key, array in arrays.items():
        if array.dtype == object:  # A cell array wraps each of its labels.
            arrays[key] = np.array([np.squeeze(cell).tolist() for cell in array.ravel()], object)
    return _from_arrays(path, name, arrays, expect)


def read_svmlight(path: Path, name: str, text: TextIO) -> Domain:
    from sklearn.datasets import load_svmlight_file

    x, y = load_svmlight_file(io.BytesIO(text.read().encode()), zero_based=True)
    check_shape(path, x.shape[0], x.shape[1] - 1)
    first = 0 if x[:, 0].nnz else 1
    names = [str(i) for i in range(first, x.shape[1])]
    return Domain(name, x[:, first:], y, names, origin=str(path), sparse=True)


def _check_size(path: Path, shape: list[int] | tuple[int, ...]) -> None:
    check_shape(path, math.prod(shape[:1]), math.prod(shape[1:]) if len(shape) < 3 else 1)
    check_limit(path, "bytes", math.prod(shape))


def _from_arrays(
    path: Path, name: str, arrays: Mapping[str, np.ndarray], expect: Schema | None
) -> Domain:
    keys = {key.casefold(): key for key in arrays}
    named = [keys[k] for k in _FEATURE_KEYS if k in keys]
    named += [key for k, key in keys.items() if k.endswith("_features")]
    named = named or [key for key, array in arrays.items() if sum(n > 1 for n in array.shape) > 1]
    if not named or (len(named) > 1 and named[0].casefold() not in _FEATURE_KEYS):
        raise InputError(f"{path}: needs an array named x, and has {', '.join(arrays) or 'none'}.")
    x = arrays[named[0]]
    y = next((arrays[keys[k]] for k in _LABEL_KEYS if k in keys), None)
    notes: tuple[Notice, ...] = ()
    if x.ndim == 1 and expect is not None and len(x) == expect.width:
        x = x[None]
    if (
        y is not None
        and x.ndim == 2
        and x.shape[0] != y.size == x.shape[1]
        and path.suffix == ".mat"
    ):
        x = x.T
    lone_matrix = y is None and named[0].casefold() == "data" and x.ndim == 2 and x.size
    spare_column = lone_matrix and (expect is None or x.shape[1] == expect.width + 1)
    if spare_column and x.dtype.kind in "iuf" and not np.any(x[:, -1] % 1):
        y = x[:, -1]
        x = x[:, :-1]
        notes = (Cause.LAST_COLUMN(origin=str(path)),)
    return Domain(
        *(name, x, y, arrays["feature_names"].tolist() if "feature_names" in arrays else None),
        ids={"path": arrays["path"]}
        if np.shape(arrays.get("path", 0)) == x.shape[:1] != ()
        else {},
        origin=str(path),
        backbone=str(arrays["backbone"]) if "backbone" in arrays else None,
        followed=bool(arrays.get("followed", False)),
        framed="framed" in arrays or None,
        notes=notes,
    )
