"""Keeps each candidate's predictions, so that a rule can be tried with no model fitted again."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

import msda_jax
from msda_jax.core.problem import Problem, Target
from msda_jax.evaluate.calibration import Evidence, fit_calibration
from msda_jax.methods import auto
from msda_jax.methods.auto.fold import Candidate, Fold
from msda_jax.methods.auto.fold_scores import FoldScores
from msda_jax.methods.auto.rehearsing import Folds
from msda_jax.model.parts import applied
from msda_jax.storage import container


def keeping(path: Path) -> msda_jax.Method:
    """Returns `auto`, made to write its rehearsal's predictions to `path`."""

    def run(problems: Any, workspace: Any) -> Any:
        (selection,) = auto.selections(problems, workspace)
        if selection.rehearses:
            every_fold = [_kept(fold) for fold in (*selection.folds.folds, selection.real)]
            entered = [c for c in selection.table if c.name in selection.real.p]
            table = [(c.name, c.assumes, c.adapts) for c in entered]
            kept = {"classes": selection.real.classes, "trials": every_fold, "candidates": table}
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(container.pack("rehearsal", kept))
        return [selection.outcome()]

    return dataclasses.replace(auto.METHOD, run=run)


def _kept(fold: Fold) -> dict[str, Any]:
    sample = fold.sample
    return {
        "target": {"name": sample.name, "x": sample.x, "absent": sample.absent},
        "groups": sample.groups,
        "trial": {"truth": fold.truth, "residuals": fold.residuals, "p": fold.p},
    }


def rehearsal_at(path: Path) -> tuple[Folds, list[Candidate]]:
    kept, config = container.unpack(path.read_bytes(), path).contents, msda_jax.load_config()
    every_fold = []
    for own in kept["trials"]:
        problem = Problem((), Target(**own["target"], groups=own["groups"]), config, 0)
        every_fold.append(fold := Fold(problem, kept["classes"], own["trial"]["truth"]))
        fold.p, fold.residuals = own["trial"]["p"], own["trial"]["residuals"]
    *folds, real = every_fold
    candidates = [Candidate(*own[:3], lambda _: None) for own in kept["candidates"]]
    return Folds(real, folds), candidates


def replay(folds: Folds, candidates: list[Candidate], doubted: bool) -> tuple[np.ndarray, Any]:
    """Chooses and estimates by today's rules. Returns the predicted labels and the estimate."""
    real, target = folds.real, folds.real.problem.target
    evidence = FoldScores(folds, candidates, "accuracy" if real.classes else "rmse")
    choice = evidence.blend.choose(evidence.scores)
    found = evidence.assess(choice)
    shares = choice.shares if found.adapts else choice.baseline
    p = np.tensordot(shares, [real.p[c.name] for c in candidates], 1)
    calibration = fit_calibration(target, p, Evidence(found.rehearsal, doubted=doubted))
    p = applied(calibration.parts, p, target)
    labels = np.array(real.classes)[p.argmax(axis=1)] if real.classes else p[:, 0]
    estimator = calibration.estimator
    return labels, estimator and estimator(p, len(np.unique(target.units)))
