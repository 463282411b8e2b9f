"""Turns what earlier releases stored into today's records. No other code knows the old forms."""

import contextlib
import csv
import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from safetensors.numpy import load_file

from msda_jax.core.columns import Schema, plain_name
from msda_jax.core.errors import InputError
from msda_jax.core.notices import Cause
from msda_jax.core.records import rebuilt
from msda_jax.data.options import ReadOptions
from msda_jax.evaluate.drift import Profile, Stretches
from msda_jax.files.guard import digest_of
from msda_jax.files.writing import MODEL, PREDICTIONS, RESULTS, RUN_FILES
from msda_jax.model.correction import Correction, dual_correction
from msda_jax.model.decision import DEFAULT_COVERAGE, Decision
from msda_jax.model.ensemble import Ensemble, networks_in
from msda_jax.model.filling import Imputer, constant_imputer
from msda_jax.model.parts import Part, Pipeline, Predictor, followed
from msda_jax.model.reading import Reading
from msda_jax.model.refinement import Temperature
from msda_jax.model.scaling import LabelScale, Projection, RankSteps, Scaler
from msda_jax.model.smoothing import Smoother
from msda_jax.sites.site import Site
from msda_jax.storage import trees

VERSION = 4
_FIRST_GATED = 4
_UNGATED = (Cause.UNGATED_BUNDLE,)


def check_version(version: int, origin: object) -> None:
    if version > VERSION:
        raise InputError(
            f"{origin}: format version {version} is newer than this release reads ({VERSION}). "
            "Upgrade msda_jax."
        )


def phase_cautions(version: int) -> list[Cause]:
    return [Cause.UNGATED_PHASES] * (version < _FIRST_GATED)


def _with_caution(notes: Mapping[str, Any], rows_held: int = 0) -> dict[str, Any]:
    held = f"holds {rows_held} target rows" if rows_held else "can give rows away"
    caution = (
        f"made by an earlier release, this model {held}. Do not share its model.msda, "
        "results.json, report.html or ONNX file. Adapt again with a new --out."
    )
    return {**notes, "cautions": [caution]}


def opened(kind: str, version: int, outline: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Returns the contents of a model, a bundle or a phase of any version."""
    contents = _joined(kind, version, outline, arrays)
    if kind == "model" and (profile := contents["profile"]) and not profile.stretches:
        contents["profile"] = _as_if_shuffled(profile)
    return contents


def _joined(kind: str, version: int, outline: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if version == VERSION:
        contents = trees.join(outline, arrays)
        marked = kind == "model" and contents["notes"].pop("ungated", False)
        return _before_the_whole_gate(kind, contents) if marked else contents
    if version == 3:
        return _before_the_whole_gate(kind, trees.join(outline, arrays))
    contents = trees.join(outline, arrays, _record)
    return _model(**contents) if kind == "model" else contents


def _before_the_whole_gate(kind: str, contents: Any) -> Any:
    """Version 3 has today's records, but rows could reach them by paths round the gate."""
    if kind == "model":
        return contents | {"notes": _with_caution(contents["notes"])}
    if kind == "bundle" and isinstance(contents["site"], Site):
        return contents | {"site": dataclasses.replace(contents["site"], cautions=_UNGATED)}
    if kind == "bundle":  # A private one has plain ranks.
        return contents | {"site": dataclasses.replace(contents["site"], ramp=1.0)}
    return contents


def _record(name: str, fields: Mapping[str, Any]) -> Any:
    return _CHANGED[name](**fields) if name in _CHANGED else rebuilt(name, fields)


def _ensemble(classes: Any, members: Any, weights: Any, smoother: Any) -> Predictor:
    ensemble = Ensemble(classes, members, weights)
    return followed(ensemble, smoother) if smoother else ensemble


def _frame(scaler: Scaler, cuts: Any, levels: Any, basis: Any) -> tuple[Part, ...]:
    steps = [] if cuts is None else [RankSteps(cuts, levels)]
    return scaler, *steps, *([] if basis is None else [Projection(basis)])


def _pooled(
    name: str, classes: Any, frame: Any, learners: Any, votes: Any, shares: Any, label: Any
) -> Ensemble:
    units = [LabelScale(*label)] if label else []
    each = [Pipeline(f"pooled/{name}", classes, (*frame, learner, *units)) for learner in learners]
    members = []
    for vote in votes:
        used = vote["mix"] > 0
        mean = Ensemble(classes, tuple(itertools.compress(each, used)), vote["mix"][used])
        members.append(followed(mean, vote["refinement"]))
    return Ensemble(classes, tuple(members), shares if len(shares) else np.ones(len(members)))


def _correction(
    scaler: Scaler, basis: Any, gamma: float, points: Any, predictions: Any, weights: Any
) -> Correction:
    return dual_correction(scaler, basis, gamma, points, predictions, weights)


_CHANGED: dict[str, Callable[..., Any]] = {
    "Ensemble": _ensemble,
    "Frame": _frame,
    "Vote": dict,
    "Pooled": _pooled,
    "Calibration": dict,
    "Correction": _correction,
    "Site": lambda **fields: Site(**fields, cautions=_UNGATED),
}


def _model(
    ensemble: Predictor, reading: Any, notes: Any, calibration: Any = None
) -> dict[str, Any]:
    imputer = reading.get("imputer") or _imputer(ensemble, reading["schema"])
    options = ReadOptions(**reading["options"])
    fitted: Any = calibration or dict.fromkeys(("correction", "cutoffs", "estimator", "profile"))
    temperature = Temperature(fitted["power"]) if fitted.get("power", 1) != 1 else None
    predictor = followed(ensemble, temperature, fitted["correction"])
    held = [len(p.neighbourhood.anchors) for p in predictor.parts if isinstance(p, Smoother)]
    held += [len(p.centres) for p in predictor.parts if isinstance(p, Correction)]
    return {
        "predictor": predictor,
        "reading": Reading(**reading | {"options": options, "imputer": imputer}),
        "notes": _with_caution(notes, max(held, default=0)),
        "decision": Decision(fitted["cutoffs"], fitted.get("coverage", DEFAULT_COVERAGE)),
        "estimator": fitted["estimator"],
        "profile": fitted["profile"],
    }


def _imputer(model: Predictor, schema: Schema) -> Imputer:
    """Version 1 stored none, so a missing cell takes the value on which a network centres."""
    centres = [m.scaler.centre for m in networks_in(model) if m.scaler.columns is None]
    fitting = [centre for centre in centres if len(centre) == schema.encoded_width]
    return constant_imputer(fitting[0] if fitting else np.zeros(schema.encoded_width))


def marker(run: Path, fields: dict[str, Any]) -> dict[str, Any]:
    """Adds what an older run's marker did not say."""
    if "label" not in fields:
        with contextlib.suppress(Exception):  # A run may have no model, or a damaged one.
            fields = fields | _task(run / MODEL) | {"version": VERSION}
    return fields if "files" in fields else _with_files(run, fields)


def _task(model: Path) -> dict[str, Any]:
    with safetensors.safe_open(model, "numpy") as file:
        header = json.loads(file.metadata()["msda"])
    fields = opened("model", header["version"], header["contents"], load_file(model))
    label = fields["reading"].options.label_column or "label"
    return {"label": plain_name(label), "classes": list(fields["predictor"].classes)}


def _with_files(run: Path, fields: dict[str, Any]) -> dict[str, Any]:
    """They are its own, unless someone has added a column."""
    files = {name: [digest_of(run / name)] for name in RUN_FILES[1:] if (run / name).is_file()}
    fields = fields | {"version": VERSION, "files": files}
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        fields["target_name"] = json.loads((run / RESULTS).read_bytes())["target"]["name"]
        with (run / PREDICTIONS).open(encoding="utf-8", errors="replace") as file:
            header = next(csv.reader(file))
        digests = files[PREDICTIONS]
        files[PREDICTIONS] = ["changed"]
        last = header[header.index("prediction") + 1 :]
        if all(re.fullmatch("confidence|p_.*|set|lower|upper", name) for name in last):
            files[PREDICTIONS] = digests
    return fields


def _as_if_shuffled(profile: Profile) -> Profile:
    """Gives a profile the stretches that independent, Gaussian rows would have."""
    scaler = profile.scaler
    lengths = 2.0 ** np.arange(profile.rows.bit_length())
    sizes = np.hypot(scaler.centre, 0.8 / (scaler.factor + 1e-30))
    each = 1.3 * np.sqrt(1 / lengths + 1 / profile.rows)[:, None, None] + np.array(
        [[0], [0.4], [0]]
    )
    variation = np.where(profile.spread > 0, each, np.inf)
    stretches = Stretches(lengths, np.zeros(variation.shape[1:]), variation, sizes)
    return dataclasses.replace(profile, stretches=stretches)
