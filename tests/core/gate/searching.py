"""Searches what is shared for any one row: its cells, its direction and its label."""

import re

import numpy as np

from tests.core.gate import planting

LEAST = 5


def leaks(task, folder):
    """Yields a description of each thing that is found."""
    shared = planting.run(task, 8, folder / "far")
    for search in (_names, _cells, _outputs, _entries, _directions, _moments, _subgroups):
        yield from search(task, shared)
    yield from _traces(task, shared, planting.run(task, task.further, folder / "further"))


def _numbers(text):
    return np.array(re.findall(r"-?\d+\.\d{7,}(?:e[-+]?\d+)?", text), float)


def _are_among(values, secrets, tolerance):
    secrets = np.r_[-np.inf, np.sort(secrets[~np.isnan(secrets)]), np.inf]
    places = np.searchsorted(secrets, values).clip(1, len(secrets) - 1)
    return np.minimum(values - secrets[places - 1], secrets[places] - values) <= tolerance


def _names(task, shared):
    for name in (planting.LABEL, planting.LEVEL):
        if name in shared.text:
            yield f"the name {name}"


def _cells(task, shared):
    """No cell is shared by two units, so none may be stored."""
    cells = [frame.filter(regex=r"^c\d").to_numpy().ravel() for frame in shared.frames.values()]
    cells += [frame.label.to_numpy(float) for frame in shared.frames.values() if task.regression]
    for name, own in (shared.arrays | {"text": _numbers(shared.text)}).items():
        if _are_among(own.ravel().astype(float), np.concatenate(cells), 1e-9).any():
            yield f"a cell in {name}"


def _outputs(task, shared):
    """Nor may a row's probability, prediction or residual, unless several rows have it."""
    values, counts = np.unique(shared.outputs, return_counts=True)
    own = values[(counts < LEAST) & (abs(values - 0.5) < 0.45 if not task.regression else True)]
    for name, stored in shared.arrays.items():
        if name.startswith("model") and len(stored := np.unique(stored)) <= 1002:
            found = _are_among(stored.astype(float), own, 3e-8 * np.maximum(abs(stored), 0.5))
            if found.sum() > 2:  # One or two may be by chance.
                yield f"{found.sum()} rows' outputs in {name}"
    # At the report's four digits, some row's prediction is often the same by chance.
    deciles = np.quantile(shared.outputs[-len(shared.frames["t"]) :], [0.1, 0.9], method="lower")
    if "Most lie from {:.4g} to {:.4g}.".format(*deciles) in shared.text:
        yield "two rows' predictions in the report"


def _entries(task, shared):
    counts = [len(frame) for frame in shared.frames.values()]
    for name, own in shared.arrays.items():
        if own.ndim == 2 and len(own) in (*counts, sum(counts[:2])):
            yield f"an entry for each row in {name}"
    if shared.text.count("<circle") > 2 * counts[-1] // LEAST + 1:
        yield "a dot for each row in the report"


def _directions(task, shared):
    """In many columns, no stored vector may point at a row, nor may a few together span one."""
    if task.columns < 100 or task.small_class:  # There, a whole class lies in one direction.
        return
    rows = []
    for frame in shared.frames.values():
        x = frame.filter(regex=r"^c\d").to_numpy()
        x = np.nan_to_num(x - np.nanmedian(x, axis=0))
        rows.append(x / np.linalg.norm(x, axis=1, keepdims=True))
    rows = np.vstack(rows)
    for name, own in shared.arrays.items():
        if task.columns not in own.shape or name.startswith("onnx"):
            continue
        vectors = np.moveaxis(own, own.shape.index(task.columns), -1).reshape(-1, task.columns)
        vectors = np.nan_to_num(vectors.astype(float), posinf=0)
        vectors = vectors - vectors.mean(axis=1, keepdims=True)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30
        if abs(rows @ vectors.T).max() > 0.85:
            yield f"a row's direction in {name}"
        _, singular, span = np.linalg.svd(vectors, full_matrices=False)
        span = span[singular > 1e-4]
        held = np.sum((rows @ span.T) ** 2, axis=1) > 0.9
        if len(span) < 0.65 * task.columns and held.sum() >= 3 * LEAST:
            yield f"a domain's span in {name}"


def _moments(task, shared):
    """A class's Gaussian may neither point at one of its patients, nor show one's own cells."""
    for moments, frame in zip(shared.moments, shared.frames.values(), strict=False):
        x = frame.filter(regex=r"^c\d").dropna(axis=1, how="all").to_numpy()
        z = moments.scaler.reordered(np.arange(x.shape[1]))(x).astype(float)
        marks = np.zeros(0) if moments.marks is None else moments.marks
        if marks.size and _are_among(marks[:, 0], z[:, 0], 1e-7).mean() > 0.5:
            yield "cells as a bundle's quantiles"
        if not (small := (frame.label == "small").to_numpy()).any():
            continue
        own = z[small] - z[small].mean(axis=0)
        own /= np.linalg.norm(own, axis=1, keepdims=True)
        nearest = np.linalg.norm(moments.means - z[small].mean(axis=0), axis=1).argmin()
        factors = moments.own[nearest]
        if abs(own @ factors.T).max() > 0.85 * np.linalg.norm(factors, axis=1).max():
            yield "a row of a small class as its factor"
        usual = z[small][: -small.sum() // 7].mean(axis=0)
        odd = z[small][-1] - usual
        if (moments.means[nearest] - usual) @ odd > 0.07 * odd @ odd:
            yield "an odd row in its class's mean"


def _subgroups(task, shared):
    """No sum or difference of the levels and the whole may leave a few units."""
    target = shared.frames["t"]
    units = target.patient if task.groups else target.index
    sets = [np.ones(len(target), bool)]
    for column, levels in shared.results["subgroups"].items():
        for level in levels:
            name, rarer, _ = level["level"].partition(" and rarer")
            sets.append(target[column].isin([name, planting.LEVEL * bool(rarer)]).to_numpy())
    pairs = [a ^ b for a in sets for b in sets] + [a ^ b ^ sets[0] for a in sets for b in sets]
    if any(0 < len(set(units[rows])) < LEAST for rows in pairs):
        yield "a few rows, by subtracting subgroups"


def _traces(task, shared, further):
    """Nothing that is stored may change when the marked row moves further out."""
    if task.pictures:
        return
    for name, own in shared.arrays.items():
        other = further.arrays.get(name)
        if (
            other is None
            or other.shape != own.shape
            or not np.allclose(other, own, 1e-7, 1e-6, True)
        ):
            yield f"a trace in {name}"
    if shared.results["shift"]:
        before, after = (own.results["shift"]["columns"] for own in (shared, further))
        if before != after:
            yield "a trace in the shift"
