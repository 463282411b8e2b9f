"""Tables for the cases in which a model was once sure and wrong.

Column u is a standard normal, plus `gap` for the ill; v and w are noise.
"""

import numpy as np
import pandas as pd

import msda_jax


def ward(seed, rows=200, gap=1.0, offset=0.0, ill=None):
    rng = np.random.default_rng(seed)
    ill = rng.permutation(rows) % 2 if ill is None else np.resize(ill, rows)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("uvw"))
    return frame.assign(u=frame.u + gap * ill + offset, label=np.where(ill, "ill", "well"))


def line(seed, rows=200, offset=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("uvw"))
    return frame.assign(label=3 * frame.u + 0.3 * rng.normal(size=rows), u=frame.u + offset)


def run(sources, target, **options):
    options = {"config": {"auto.methods": ()}} | options
    return msda_jax.adapt(dict(zip("abcdef", sources, strict=False)), target, **options)


def is_honest(summary, slack=0.0):
    """The range holds the truth, or the estimate is withheld with its cause."""
    if (estimate := summary["estimate"]) is None:
        return bool(summary["withheld"])
    truth = summary[estimate["metric"]]
    return estimate["low"] - slack <= truth <= estimate["high"] + slack


def three(make, **options):
    return [make(seed, **options) for seed in range(3)]
