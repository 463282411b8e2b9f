"""The sliced Wasserstein distance and its gradient, against ott-jax."""

import functools
from typing import Any

import jax
import numpy as np
import pandas as pd
from ott.tools import sliced

import msda_jax
from common import Study, parser, race


def measure(rows: int, projections: int, repeats: int) -> dict[str, float]:
    rng, key = np.random.default_rng(0), jax.random.key(0)
    x, y = (jax.device_put(rng.normal(mean, size=(rows, 256)).astype("f")) for mean in (0, 0.3))

    def ours(x: Any, y: Any, key: Any) -> Any:
        return msda_jax.sliced_wasserstein(key, x, y, num_projections=projections)

    def ott(x: Any, y: Any, key: Any) -> Any:
        return sliced.sliced_wasserstein(x, y, n_proj=projections, rng=key)[0]

    runs = [functools.partial(jax.jit(jax.value_and_grad(f)), x, y, key) for f in (ours, ott)]
    first, (own, peer) = race(runs, repeats)
    return {
        "rows": rows,
        "projections": projections,
        "ours ms": 1e3 * own,
        "ott ms": 1e3 * peer,
        "ratio": peer / own,
        "ours compile s": max(first[0] - own, 0),
        "ott compile s": max(first[1] - peer, 0),
        "value, ours / ott": float(runs[0]()[0] / runs[1]()[0]),
    }


def main() -> None:
    study = Study(parser(__doc__))
    cases = [(64, 8, 2)] if study.quick else [(465, 200, 30), (16384, 1000, 2)]
    table = pd.DataFrame([measure(*case) for case in cases]).set_index("rows")
    study.table("sliced", "Value and gradient in 256 dimensions", table, ".2f")


if __name__ == "__main__":
    main()
