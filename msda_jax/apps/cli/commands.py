"""One function for each subcommand."""

import re
from argparse import Namespace
from pathlib import Path

import numpy as np

from msda_jax.api import runner, sweeps
from msda_jax.api.model import load_model
from msda_jax.apps.cli import text
from msda_jax.apps.cli.flags import config_of, options_of, output_path, pairs_of, seeds_of
from msda_jax.core.errors import InputError
from msda_jax.data.options import ReadOptions
from msda_jax.engine.processes import is_writer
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
        config=config_of(args),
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
        config=config_of(args),
        seed=args.seed,
        out=args.out,
        validation=args.validation,
        options=options_of(args),
        task=args.task,
        progress=True,
    )
    if is_writer():
        print(text.run_summary(result.summary, args.out))


def predict(args: Namespace) -> None:
    out = output_path(args.out, ".csv", args.data)
    predictions = load_model(args.run).predict(args.data, options_of(args), progress=True)
    predictions.save(out)
    print(f"Wrote {len(predictions.labels)} predictions to {out}")


def export(args: Namespace) -> None:
    from msda_jax.api import exporting

    exporting.export(
        args.source,
        args.out,
        config=config_of(args),
        seed=args.seed,
        small=args.small_classes,
        moments=args.moments,
        options=options_of(args),
        task=args.task,
        progress=True,
    )
    print(f"Wrote {args.out}. To see all that it holds: msda inspect {args.out}")
    if args.moments:
        print(text.MOMENTS_REVEAL)


def inspect(args: Namespace) -> None:
    print(text.describe(Path(args.path)))


def embed(args: Namespace) -> None:
    from msda_jax.api import exporting

    out = output_path(args.out, ".npz", args.images)
    options = ReadOptions(backbone=args.backbone, image_root=args.image_root)
    domain = exporting.embed_images(args.images, options, progress=True)
    arrays = {"x": domain.x, "path": domain.ids["path"].astype(str), "backbone": domain.backbone}
    with replacing(out) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays, **({} if domain.y is None else {"y": domain.y.astype(str)}))
    print(f"Wrote {domain.x.shape[0]} rows of {domain.x.shape[1]} features to {out}")


def sweep(args: Namespace) -> None:
    # A comma inside brackets belongs to one value, such as a list of widths.
    grid = {
        k: re.findall(r"[(\[].*?[)\]]|[^,\s]+", v) for k, v in pairs_of(args.grid, "--grid").items()
    }
    table = sweeps.sweep(
        args.source,
        args.target,
        methods=args.method or [DEFAULT_METHOD],
        seeds=seeds_of(args.seeds),
        grid=grid,
        config=config_of(args),
        out=args.out,
        options=options_of(args),
        task=args.task,
        progress=True,
    )
    if is_writer():
        print(text.sweep_summary(table, list(grid), args.out))


def benchmark(args: Namespace) -> None:
    from msda_jax.api.benchmark import run_benchmark

    print(
        run_benchmark(
            args.folders,
            Path(args.out),
            methods=args.method,
            three=args.targets == "three",
            config=config_of(args),
            seed=args.seed,
            options=options_of(args),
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
        config=config_of(args),
        seed=args.seed,
        out=args.out,
        validation=args.validation,
        options=options_of(args),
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
        options_of(args),
        args.task,
    )
    print("The server has finished.")
