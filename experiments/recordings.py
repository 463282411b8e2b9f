"""`auto` on recordings and sound as they lie, beside ExtraTrees on its features and MiniRocket.

`--data` is the folder that holds `recordings`, in which each set has a folder for each domain.
`--peer` needs sktime and numba.
"""

import time
from pathlib import Path

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import msda_jax
from common import Rows, Study, parser
from msda_jax import Domain, ReadOptions
from msda_jax.prepare.signals import through_front_end

_ROCKET_SAMPLES = 8000  # It needs one length, so clips are cut or padded to this.


def options_for(study: Study, folder: Path) -> ReadOptions:
    return ReadOptions(window=None if any(folder.rglob("*.wav")) else study.args.window)


def left_out(model: object, x: list[np.ndarray], domains: list[Domain], target: int) -> float:
    """Returns the accuracy on the target's labelled windows of a model of all the others'."""
    pairs = [(rows[d.y != ""], d.y[d.y != ""]) for rows, d in zip(x, domains, strict=True)]
    held = pairs.pop(target)
    return 100 * model.fit(*map(np.concatenate, zip(*pairs, strict=True))).score(*held)


def ours(study: Study, paths: list[Path], target: Path) -> Rows:
    options = options_for(study, target)
    sources = [path for path in paths if path != target]
    start = time.perf_counter()
    result = msda_jax.adapt(sources, target, options=options, config=study.config)
    seconds = time.perf_counter() - start
    domains = [msda_jax.read_domain(path, options) for path in paths]
    intake = result.model.reading.schema.intake
    x = [through_front_end(domain, intake, options).x for domain in domains]
    trees = ExtraTreesClassifier(300, random_state=0)
    scores = {
        "auto": 100 * result.summary["accuracy"],
        "unadapted": 100 * result.summary["unadapted_accuracy"],
        "ExtraTrees": left_out(trees, x, domains, paths.index(target)),
    }
    return [scores | {"seconds": seconds}]


def windows_of(domain: Domain) -> np.ndarray:
    signals = domain.signals
    rate = signals.rates[0]
    length = signals.lengths(rate)[0] if signals.seconds else _ROCKET_SAMPLES
    x = np.zeros((len(domain.x), len(signals.channels), length), np.float32)
    for rows, block in signals.blocks(rate):
        x[rows, :, : block.shape[2]] = np.nan_to_num(block[: len(rows), :, :length])
    return x / x.std(axis=2, keepdims=True) if signals.sound else x


def minirocket(study: Study, paths: list[Path], target: Path) -> Rows:
    from sktime.transformations.panel.rocket import MiniRocketMultivariate

    domains = [msda_jax.read_domain(path, options_for(study, target)) for path in paths]
    domains = [domain.subset(np.flatnonzero(domain.y != "")) for domain in domains]
    held = paths.index(target)
    x = list(map(windows_of, domains))
    kernels = MiniRocketMultivariate(random_state=0).fit(np.vstack(x[:held] + x[held + 1 :]))
    x = [np.asarray(kernels.transform(windows)) for windows in x]
    model = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 3, 10)))
    return [{"MiniRocket": left_out(model, x, domains, held)}]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--window", type=float, default=2.56, help="default: %(default)s")
    flags.add_argument("--peer", action="store_true", help="also run MiniRocket")
    study = Study(flags)
    root = Path(study.args.data, "recordings")
    rows = {}
    for name in study.args.sets or sorted(folder.name for folder in root.iterdir()):
        paths = sorted(Path(root, name).iterdir())
        for target in paths[: 1 if study.quick else None]:
            works = (ours, minirocket)[: 1 + study.args.peer]
            rows[name, target.name] = study.scores(name, works, paths, target, study.args.window)
    study.by_target("recordings", rows)


if __name__ == "__main__":
    main()
