"""What every method promises, as checks that anyone can run on theirs."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from msda_jax.api.adapt import adapt
from msda_jax.api.load import load_model
from msda_jax.core.config import ConfigLike
from msda_jax.data.domain import Domain
from msda_jax.methods.protocol import Method
from msda_jax.methods.registry import get_method
from msda_jax.model.predictions import Predictions

_CLASSES = np.array(["cat", "dog", "owl"])


def _blobs(name: str, seed: int, classes: Sequence[int] = (0, 1, 2)) -> Domain:
    rng = np.random.default_rng(seed)
    y = np.resize(classes, 90)
    centres = 2 * np.random.default_rng(99).normal(size=(3, 6))
    x = centres[y] + 0.6 * rng.normal(size=(90, 6)) + 0.4 * rng.normal(size=6)
    return Domain(name, x.round(4), _CLASSES[y])


def check_method(method: str | Method, config: ConfigLike = "quick") -> None:
    """Runs a method on small made-up domains, and raises AssertionError if it breaks a promise.

    It must learn an easy task; ignore units, the spelling of labels, the order of sources and the
    target's labels; cope with a source that lacks classes; save and load; and resume.
    """
    sources = [_blobs(f"site{i}", i) for i in range(3)]
    target = _blobs("target", 50)
    run = functools.partial(adapt, method=method, config=config)
    plain = run(sources, target)
    p = plain.predictions.probabilities

    def require(promise: str, kept: object) -> None:
        if not kept:
            raise AssertionError(f"{get_method(method).name} must {promise}.")

    def on_all(change: Callable[[Domain], dict[str, Any]]) -> Predictions:
        *others, last = (dataclasses.replace(d, **change(d)) for d in (*sources, target))
        return run(others, last).predictions

    require("learn an easy task", plain.summary["accuracy"] > 0.95)
    require("give probabilities", p.min() >= 0 and np.allclose(p.sum(axis=1), 1, atol=1e-5))
    require("weight every source", list(plain.weights) == [source.name for source in sources])
    require("have weights that sum to 1", abs(sum(plain.weights.values()) - 1) < 1e-5)

    scaled = on_all(lambda d: {"x": d.x * 1000 + 10_000})
    require("ignore units and origins", np.array_equal(scaled.labels, plain.predictions.labels))
    respelt = on_all(lambda d: {"y": [{"cat": 10, "dog": 2, "owl": -1}[y] for y in d.y]})
    require("ignore the spelling of labels", np.array_equal(respelt.probabilities[:, ::-1], p))
    reordered = run(sources[::-1], dataclasses.replace(target, y=None)).predictions
    require("depend only on its inputs and seed", np.array_equal(reordered.probabilities, p))
    partial = [_blobs("a", 0, (0, 1)), _blobs("b", 1, (1, 0)), _blobs("c", 2, (1,))]
    accuracy = run(partial, _blobs("target", 50, (0, 1))).summary["accuracy"]
    require("match classes by name, though a source lacks some", accuracy > 0.95)

    with tempfile.TemporaryDirectory() as folder:
        _, again = (run(sources, target, out=folder) for _ in range(2))
        require("resume without training again", again.summary["phases"]["computed"] == 0)
        loaded = load_model(folder)
    require("save and load", np.array_equal(loaded.predict(target).probabilities, p))
    alone = loaded.predict(target.x[5]).probabilities
    require("predict a row alike in any company", np.allclose(alone, p[5], atol=1e-5))
