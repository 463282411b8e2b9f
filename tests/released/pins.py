"""The documented interface, and a few runs of each method.

`python -m tests.released.pins` records both. Do that only for a change that users should meet.
"""

import argparse
import inspect
import json
import re
from pathlib import Path

import numpy as np

import msda_jax
from msda_jax.apps.cli.arguments import build_parser
from msda_jax.core.settings import SETTINGS
from tests import toy

INTERFACE = Path(__file__).parent / "pinned/interface.json"
PREDICTIONS = INTERFACE.with_name("predictions.npz")
METHODS = ("auto", "smuda", "cmda-ot", "decision", "source-only")
USED_METHODS = {
    "Model": ("predict", "explain", "embeddings", "save"),
    "Predictions": ("save",),
    "MSDAClassifier": ("fit", "predict", "predict_proba", "score", "save", "load"),
    "MSDARegressor": ("fit", "predict", "score"),
}


def _parameters(function):
    def shown(parameter):
        bare = parameter.replace(annotation=inspect.Parameter.empty)
        text = re.sub(r"<function (\w+).*>", r"\1", str(bare))
        return "*, " * (parameter.kind is parameter.KEYWORD_ONLY) + text

    return [shown(parameter) for parameter in inspect.signature(function).parameters.values()]


def signatures():
    functions = {name: getattr(msda_jax, name) for name in msda_jax.__all__ if name != "InputError"}
    for owner, names in USED_METHODS.items():
        functions |= {f"{owner}.{name}": getattr(functions[owner], name) for name in names}
    return {name: _parameters(function) for name, function in functions.items()}


def flags():
    def shown(action):
        name = " ".join(action.option_strings) or action.dest
        choices = action.choices and list(action.choices)
        kind = action.type and action.type.__name__
        return f"{name}: {action.default!r}, {kind}, {action.nargs}, {choices}, {action.required}"

    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {name: sorted(map(shown, parser._actions)) for name, parser in commands.choices.items()}


def interface():
    defaults = [f"{key} = {setting.default!r}" for key, setting in SETTINGS.items()]
    return {"signatures": signatures(), "flags": flags(), "settings": {"defaults": defaults}}


def _shifted():
    lacking = toy.domain("few", 7, classes=("cat", "owl"), shift=1, spread=1.5)
    return [*toy.sources(2, shift=1, spread=1.5), lacking], toy.target(shift=2, spread=1.5)


def _mixed():
    *sources, target = (toy.clinic("a", i).drop(columns=["patient", "site"]) for i in range(3))
    return sources, target


def _amounts():
    return [toy.amounts("a", 0), toy.amounts("b", 1, 0.5)], toy.amounts("t", 2, 1.0)


TASKS = {"shifted": _shifted, "mixed": _mixed, "amounts": _amounts}
RUNS = [f"{m} {task}" for m in METHODS for task in TASKS if (m, task) != ("decision", "amounts")]


def predicted(run):
    """Returns probabilities, or values over their spread."""
    method, task = run.split()
    predictions = toy.adapt(*TASKS[task](), method).predictions
    return predictions.probabilities if predictions.classes else predictions.labels / 36


if __name__ == "__main__":
    INTERFACE.parent.mkdir(exist_ok=True)
    INTERFACE.write_text(json.dumps(interface(), indent=1) + "\n")
    np.savez_compressed(PREDICTIONS, **{run: predicted(run).astype("f") for run in RUNS})
