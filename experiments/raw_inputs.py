"""`auto` on pictures, signals and text, beside its encoder unadapted and SKADA's Deep CORAL.

`--data` is the folder that holds `raw`. Each set has a file or a folder of images for each domain.
"""

import functools
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import msda_jax
from common import Rows, Study, parser
from msda_jax.core.columns import DEFAULT_BACKBONE, DEFAULT_TEXT_MODEL, IMAGE, Raster
from msda_jax.data import rasters
from msda_jax.methods.pooled_network import METHOD
from msda_jax.prepare.front_ends import with_network
from msda_jax.prepare.sentences import embed_texts


def ours(study: Study, paths: list[Path], target: Path) -> Rows:
    out = study.out / "runs" / study.args.backbone.replace("/", "-") / target.stem
    adapt = functools.partial(
        msda_jax.adapt,
        [path for path in paths if path != target],
        target,
        options=msda_jax.ReadOptions(backbone=study.args.backbone) if target.is_dir() else None,
    )
    with warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        summary = adapt(config=study.config, out=out).summary
        seconds = time.perf_counter() - start
        if target.is_dir():
            config = msda_jax.load_config(study.config)
            config.backbone.follow = 0.0
            plain = adapt(config=config).summary
        elif target.suffix == ".npz":  # The blend's own baseline also holds flat candidates.
            config = with_network(msda_jax.load_config(study.config))
            plain = adapt(config=config, method=METHOD, out=out, overwrite=True).summary
        else:
            plain = summary
    found = {"auto": 100 * summary["accuracy"], "unadapted": 100 * plain["unadapted_accuracy"]}
    return [found | {"seconds": seconds}]


def inputs(study: Study, paths: list[Path]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns each domain's rows as our encoders get them, or else as they leave them."""
    if paths[0].is_dir():
        options = msda_jax.ReadOptions(backbone=study.args.backbone)
        return [(d.x, d.y) for d in (msda_jax.embed_images(path, options) for path in paths)]
    if paths[0].suffix == ".csv":
        tables = map(pd.read_csv, paths)
        return [(embed_texts(list(t.text), DEFAULT_TEXT_MODEL), t.label.to_numpy()) for t in tables]
    domains = list(map(msda_jax.read_domain, paths))
    kind = rasters.kind_of(domains[0], msda_jax.ReadOptions())
    raster = rasters.PICTURE if kind == IMAGE else Raster(kind, domains[0].shape)
    return [(rasters.resized(d, raster).x.reshape(-1, *raster.shape), d.y) for d in domains]


def peer(study: Study, paths: list[Path], target: Path) -> Rows:
    from deep_coral import deep_coral

    xs, ys = zip(*inputs(study, paths), strict=True)
    held, raw = np.repeat([path == target for path in paths], list(map(len, ys))), study.config.raw
    steps = raw.steps + raw.adapt_steps
    accuracy = deep_coral(np.concatenate(xs), np.concatenate(ys), held, steps, raw.batch)
    return [{"Deep CORAL": accuracy}]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--backbone", default=DEFAULT_BACKBONE, help="default: %(default)s")
    flags.add_argument("--peer", action="store_true", help="also run Deep CORAL, in PyTorch")
    flags.add_argument("--targets", nargs="+", default=(), help="a set with none of them runs all")
    study, rows = Study(flags), {}
    root = Path(study.args.data, "raw")
    for name in study.args.sets or sorted(folder.name for folder in root.iterdir()):
        paths = sorted(Path(root, name).iterdir())
        targets = [path for path in paths if path.stem in study.args.targets] or paths
        for target in targets[: 1 if study.quick else None]:
            works = (ours, peer)[: 1 + study.args.peer]
            rows[name, target.stem] = study.scores(name, works, paths, target, study.args.backbone)
    study.by_target("raw", rows)


if __name__ == "__main__":
    main()
