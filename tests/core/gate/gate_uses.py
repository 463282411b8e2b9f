"""Finds each use of the gate in the package, and takes one out."""

import ast
import contextlib
import functools
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import msda_jax
from msda_jax.core.release import Release

PACKAGE = Path(msda_jax.__file__).parent

# What each of the gate's methods would be if it guarded nothing.
OPEN = {
    "rows": lambda self, x, *_, **__: x.astype(np.promote_types(x.dtype, "f")),
    "censored": lambda self, x, *_, **__: x.astype(np.promote_types(x.dtype, "f")),
    "weights": lambda self, weights: weights,
    "blurred": lambda self, values, units: values,
    "over": lambda self, groups: self,
    "quantiles": lambda self, x, levels: np.nanquantile(x, levels, axis=0, method="lower"),
    "groups": lambda self, z, most, apart=None: list(np.arange(min(most, len(z)))[:, None]),
    "rank": lambda self, shape, most: min(most, *shape),
    "disclosable": lambda self, sets, units: [True] * len(sets),
    "picks": lambda self, count, limit: np.arange(min(count, limit)),
    "sample": lambda self, x, limit: x[:limit],
}


@functools.cache
def uses():
    """Maps the file and the lines of each call to its name: FILE:FUNCTION:METHOD[:COUNT]."""
    found = {}
    for path in sorted(PACKAGE.rglob("*.py")):
        file = path.relative_to(PACKAGE).as_posix()
        for function, call in _calls(ast.parse(path.read_text()), ""):
            owner, method = ast.unparse(call.func.value).lower(), call.func.attr
            gated = owner.endswith(("release", "gate")) or owner.startswith(
                ("release(", "strictest")
            )
            if method in OPEN and gated and file != "core/release.py":
                name = f"{file}:{function}:{method}"
                name += ":2" * (name in found.values())
                found[str(path), method, range(call.lineno, call.end_lineno + 1)] = name
    return found


def _calls(node, function):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Call) and isinstance(child.func, ast.Attribute):
            yield function, child
        inner = child.name if isinstance(child, ast.FunctionDef) and not function else function
        yield from _calls(child, inner)


@contextlib.contextmanager
def without(name):
    """Opens the gate for one use, and yields a list that gets an entry each time it is met."""
    ((file, method, lines),) = (place for place, own in uses().items() if own == name)
    guarded, met = getattr(Release, method), []

    def either(*arguments, **options):
        caller = sys._getframe(1)
        if caller.f_code.co_filename != file or caller.f_lineno not in lines:
            return guarded(*arguments, **options)
        met.append(name)
        return OPEN[method](*arguments, **options)

    with mock.patch.object(Release, method, either):
        yield met
