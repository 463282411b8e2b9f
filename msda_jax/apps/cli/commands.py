"""One function for each subcommand."""

import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from msda_jax.api import exporting, runner, sweeps
from msda_jax.api.model import load_model
from msda_jax.apps.cli import text
from msda_jax.core.config import load_config
from msda_jax.core.errors import InputError
from msda_jax.data.options import ReadOptions
from msda_jax.engine import devices
from msda_jax.methods import DEFAULT_METHOD
from msda_jax.storage.files import replacing, write_csv


def demo(args: Namespace) -> None:
    from msda_jax.apps.demo import demo_domains

    sources, target = demo_domains()
    print("Handwritten digits in four disjoint domains. The shift between them is simulated.")
    result = runner.adapt(
        sources,
        target,
        method=args.method,
        config=_config(args),
        seed=args.seed,
        out=args.out,
        progress=True,
    )
    for domain in (*sources, target):
        rows = ([*x, label] for x, label in zip(domain.x.tolist(), domain.y, strict=True))
        write_csv(
            Path(args.out, "data", f"{domain.name}.csv"), [*(domain.features or ()), "label"], rows
        )
    print(text.run_summary(result.summary, args.out))
    print(f"The four domains, to try other commands on: {Path(args.out, 'data')}")


def adapt(args: Namespace) -> None:
    result = runner.adapt(
        args.source,
        args.target,
        method=args.method,
        config=_config(args),
        seed=args.seed,
        out=args.out,
        validation=args.validation,
        options=_options(args),
        task=args.task,
        progress=True,
    )
    if devices.is_writer():
        print(text.run_summary(result.summary, args.out))


def predict(args: Namespace) -> None:
    out = _output(args.out, ".csv", args.data)
    predictions = load_model(args.run).predict(args.data, _options(args), progress=True)
    predictions.save(out)
    print(f"Wrote {len(predictions.labels)} predictions to {out}")


def export(args: Namespace) -> None:
    exporting.export(
        args.source,
        args.out,
        config=_config(args),
        seed=args.seed,
        small=args.small_classes,
        moments=args.moments,
        options=_options(args),
        task=args.task,
        progress=True,
    )
    print(f"Wrote {args.out}. To see all that it holds: msda inspect {args.out}")
    if args.moments:
        print(text.MOMENTS_REVEAL)


def inspect(args: Namespace) -> None:
    print(text.describe(Path(args.path)))


def embed(args: Namespace) -> None:
    out = _output(args.out, ".npz", args.images)
    options = ReadOptions(backbone=args.backbone, image_root=args.image_root)
    domain = exporting.embed_images(args.images, options, progress=True)
    arrays = {"x": domain.x, "path": domain.ids["path"].astype(str), "backbone": domain.backbone}
    with replacing(out) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays, **({} if domain.y is None else {"y": domain.y.astype(str)}))
    print(f"Wrote {domain.x.shape[0]} rows of {domain.x.shape[1]} features to {out}")


def sweep(args: Namespace) -> None:
    # A comma inside brackets belongs to one value, such as a list of widths.
    grid = {
        k: re.findall(r"[(\[].*?[)\]]|[^,\s]+", v) for k, v in _pairs(args.grid, "--grid").items()
    }
    table = sweeps.sweep(
        args.source,
        args.target,
        methods=args.method or [DEFAULT_METHOD],
        seeds=_seeds(args.seeds),
        grid=grid,
        config=_config(args),
        out=args.out,
        options=_options(args),
        task=args.task,
        progress=True,
    )
    if devices.is_writer():
        print(text.sweep_summary(table, list(grid), args.out))


def benchmark(args: Namespace) -> None:
    from msda_jax.api.benchmark import run_benchmark

    print(
        run_benchmark(
            args.folders,
            Path(args.out),
            methods=args.method,
            three=args.targets == "three",
            config=_config(args),
            seed=args.seed,
            options=_options(args),
            task=args.task,
        )
    )


def keygen(args: Namespace) -> None:
    from msda_jax.apps.flower import keys

    if not args.server and not args.site:
        raise InputError("Pass --server HOST, --site NAME, or both.")
    written = keys.make_certificate(Path(args.out), args.server) if args.server else []
    for name in args.site:
        written += keys.make_site_key(Path(args.out), name)
    print("\n".join(f"Wrote {path}" for path in written))


def serve(args: Namespace) -> None:
    from msda_jax.apps.flower import server

    result = server.serve(
        args.target,
        server.Listening(args.listen, Path(args.keys), args.wait, args.timeout),
        config=_config(args),
        seed=args.seed,
        out=args.out,
        validation=args.validation,
        options=_options(args),
        task=args.task,
    )
    print(text.run_summary(result.summary, args.out))


def join(args: Namespace) -> None:
    from msda_jax.apps.flower import site

    site.join(
        args.source,
        args.server,
        Path(args.key),
        Path(args.certificate),
        args.wait,
        _options(args),
        args.task,
    )
    print("The server has finished.")


def _seeds(words: Sequence[str]) -> list[int]:
    seeds: list[int] = []
    for word in ",".join(words).split(","):
        if not (span := re.fullmatch(r"(\d+)(?:-(\d+))?", word.strip())):
            raise InputError(
                f"--seeds takes numbers or ranges, such as 0,1,2 or 0-9, not {word!r}."
            )
        seeds += range(int(span[1]), int(span[2] or span[1]) + 1)
    return list(dict.fromkeys(seeds))


def _pairs(items: Sequence[str], flag: str) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise InputError(f"{flag} takes KEY=VALUE, not {item!r}.")
    return {key.strip(): value for key, value in (item.split("=", 1) for item in items)}


def _config(args: Namespace) -> ConfigDict:
    flags = {f"auto.{name}": getattr(args, name, None) for name in ("metric", "budget")}
    flags["auto.pooling"] = False if getattr(args, "no_pooling", False) else None
    given = {key: value for key, value in flags.items() if value is not None}
    return load_config(args.config, _pairs(args.set, "--set") | given)


def _options(args: Namespace) -> ReadOptions:
    given = {name: getattr(args, name, None) for name in vars(ReadOptions())}
    return ReadOptions(**given | {"drop_columns": tuple(args.drop_column)})  # type: ignore[arg-type]


def _output(name: str, suffix: str, data: str) -> Path:
    out = Path(name)
    if out.is_dir() or out.suffix.lower() != suffix:
        raise InputError(f"{out}: --out must name a {suffix} file.")
    if out.exists() and Path(data).exists() and out.samefile(data):
        raise InputError(f"{out}: --out would overwrite the input. Choose another name.")
    return out
