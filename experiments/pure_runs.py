"""Many whole adaptations under one `jit(vmap(...))`, beside `adapt` on the same task.

Each set's third domain is the target, and its columns must be numbers with no gaps. To use `pmap`
too, set JAX_NUM_CPU_DEVICES=8.
"""

import functools
import time

import jax
import numpy as np
import pandas as pd

import msda_jax
from common import Rows, Study, parser
from msda_jax import Domain


def task_rows(study: Study, domains: list[Domain], method: str) -> Rows:
    *given, target = (
        d.subset(np.flatnonzero((d.y != "") & np.isfinite(d.x).all(axis=1))) for d in domains
    )
    classes, devices = np.unique(np.concatenate([d.y for d in given])), jax.local_device_count()
    sources = msda_jax.stack_sources([(d.x, np.searchsorted(classes, d.y)) for d in given])
    whole = functools.partial(
        getattr(msda_jax, method.replace("-", "_")), num_classes=len(classes), config=study.config
    )
    runs = jax.vmap(lambda key: whole(key, sources, target.x).probabilities.argmax(axis=1))
    keys, start = jax.random.split(jax.random.key(0), 8 if study.quick else 64), time.perf_counter()
    found = jax.pmap(runs)(keys.reshape(devices, -1)) if devices > 1 else jax.jit(runs)(keys)
    accuracy, seconds = (
        100 * np.mean(classes[np.asarray(found)] == target.y),
        time.perf_counter() - start,
    )
    table = msda_jax.sweep(given, target, methods=[method], seeds=study.seeds, config=study.config)
    return [
        {
            "method": method,
            "pure": accuracy,
            "adapt": 100 * np.mean([row["accuracy"] for row in table]),
            "seconds, with compiling": seconds,
        }
    ]


def main() -> None:
    study = Study(parser(__doc__, seeds=8))
    rows = pd.concat(
        study.part(
            f"{data}-{method}-{jax.local_device_count()}",
            functools.partial(task_rows, study, own, method),
            own,
        ).assign(set=data)
        for data, own in study.data_sets(3).items()
        for method in ("smuda", "cmda-ot")
    )
    study.table("pure", "Mean accuracy", rows.set_index(["method", "set"]).sort_index())


if __name__ == "__main__":
    main()
