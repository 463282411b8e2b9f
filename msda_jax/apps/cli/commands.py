"""One function for each subcommand."""

import importlib.util
import os
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import msda_jax
from msda_jax.api.load import load_model
from msda_jax.api.shift import measure_shift, write_harmonised
from msda_jax.apps.cli import text
from msda_jax.apps.cli.flags import config_of, options_of, pairs_of, seeds_of
from msda_jax.core.errors import InputError
from msda_jax.core.paths import fetched, is_remote, located
from msda_jax.core.processes import is_writer
from msda_jax.data.options import ReadOptions
from msda_jax.files.guard import Output
from msda_jax.files.writing import replacing, write_bytes, write_json
from msda_jax.methods import DEFAULT_METHOD
from msda_jax.model.decision import DEFAULT_COVERAGE
from msda_jax.outputs.label_sheet import write_sheet
from msda_jax.outputs.report.words import guarantee_line
from msda_jax.storage import run_folder
from msda_jax.storage.run_folder import Claim


def run(args: Namespace) -> None:
    globals()[args.command](args)


def _output(args: Namespace, suffix: str, *inputs: str) -> Output:
    """The file that `--out` names. Its job is this command, on these inputs."""
    if Path(args.out).suffix.lower() != suffix:
        raise InputError(f"{args.out}: --out must name a {suffix} file.")
    job = (args.command, *sorted(map(located, inputs)))
    return Output(args.out, job, inputs, args.overwrite)


def _operating(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("recall", "cost", "prevalence", "unknown")}


def demo(args: Namespace) -> None:
    from msda_jax.apps.demo import write_digits, write_penguins

    penguins, digits = (os.path.join(args.out, name) for name in ("penguins", "data"))
    with run_folder.claimed(Claim(args.out)) as folder:
        write_penguins(folder.run / "penguins", args.overwrite)
        write_digits(folder.run / "data", args.overwrite)
    print(
        "The sex of Gentoo penguins, from two smaller species. The Gentoos' labels only score it."
    )
    result = msda_jax.adapt(
        [os.path.join(penguins, f"{name}.csv") for name in ("adelie", "chinstrap")],
        os.path.join(penguins, "gentoo.csv"),
        method=args.method,
        config=config_of(args),
        seed=args.seed,
        out=args.out,
        overwrite=args.overwrite,
        progress=True,
    )
    print(text.run_summary(result.summary, args.out, result.notices))
    print(f"To try other commands on: {penguins}, and digits with a simulated shift in {digits}")


def adapt(args: Namespace) -> None:
    result = msda_jax.adapt(
        args.source,
        args.target if len(args.target) > 1 else args.target[0],
        method=args.method,
        config=config_of(args),
        seed=args.seed,
        out=args.out,
        overwrite=args.overwrite,
        validation=args.validation,
        target_labels=args.target_labels,
        coverage=args.coverage or DEFAULT_COVERAGE,
        all_probabilities=args.probabilities,
        positive=args.positive,
        subgroup=args.subgroup,
        classes=args.classes,
        **_operating(args),
        options=options_of(args),
        task=args.task,
        progress=True,
    )
    if not is_writer():
        return
    if len(args.target) == 1:
        print(text.run_summary(result.summary, args.out, result.notices))
        return
    from msda_jax.outputs.report.ranking import ranking_table

    print("\n".join(text.table(ranking_table(result))))
    for name, own in result.items():
        for notice in own.summary["warnings"]:
            print(f"Warning: {name}: {notice}")
    print(f"Report: {os.path.join(args.out, 'report.html')}")
    if result.failed:
        raise InputError("\n".join(result.failure_lines()))


def update(args: Namespace) -> None:
    result = msda_jax.update(
        args.run,
        args.data,
        args.out,
        source=args.source,
        target_labels=args.target_labels,
        overwrite=args.overwrite,
        progress=True,
    )
    if is_writer():
        print(text.run_summary(result.summary, args.out, result.notices))


def predict(args: Namespace) -> None:
    out = _output(args, ".csv", args.run, args.data)
    job = ("segments", located(args.run), located(args.data))
    inputs = [args.run, args.data, args.out]
    segments = args.segments and Output(args.segments, job, inputs, args.overwrite)
    model = load_model(args.run)
    predictions = model.predict(
        args.data, options_of(args), progress=True, coverage=args.coverage, **_operating(args)
    )
    if segments:
        if not predictions.has_segments:
            raise InputError("--segments needs classes, and recordings that are cut by --window.")
        with segments.opened() as path:
            predictions.write_segments(path)
    with out.opened() as path:
        predictions.write(path, args.probabilities)
    print(
        "\n".join(
            [
                f"Wrote {len(predictions.labels)} predictions to {args.out}",
                *text.batch_lines(predictions),
            ]
        )
    )


def explain(args: Namespace) -> None:
    out = _output(args, ".csv", args.run, args.data)
    explanation = load_model(args.run).explain(args.data, options_of(args))
    with out.opened() as path:
        explanation.write(path)
    print(
        f"Wrote {len(explanation.rows)} rows to {args.out}. Base and columns add up to prediction."
    )


def suggest(args: Namespace) -> None:
    with _output(args, ".csv", args.run).opened() as path:
        count = write_sheet(Path(fetched(args.run)), args.count, path)
    print(f"Wrote {count} rows to {args.out}. Fill in label, then pass it to --target-labels.")


def shift(args: Namespace) -> None:
    out = _output(args, ".json", *args.source, args.target)
    facts = measure_shift(args.source, args.target, options_of(args))
    with out.opened() as path:
        write_json(path, facts)
    print("\n".join([*text.shift_lines(facts), f"Every column: {args.out}"]))


def transform(args: Namespace) -> None:
    shared = args.scaling == "shared"
    paths = write_harmonised(
        args.source,
        args.target,
        options_of(args),
        args.out,
        shared=shared,
        overwrite=args.overwrite,
    )
    print("\n".join(f"Wrote {path}" for path in paths))


def convert(args: Namespace) -> None:
    out = _output(args, ".onnx", args.run)
    if importlib.util.find_spec("onnx") is None:
        raise InputError('This needs the onnx package: pip install ".[onnx]".')
    from msda_jax.outputs.onnx.model import to_onnx

    model = load_model(args.run)
    if (novel := args.novelty or model.decision.unknown) and model.novelty is None:
        raise InputError(f"{args.run}: this model has no novelty.")
    with out.opened() as path:
        parts = model.predictor, model.reading, model.classes, model.decision
        write_bytes(path, to_onnx(*parts, args.sets, model.novelty if novel else None))
    print(f"Wrote {args.out}")


def export(args: Namespace) -> None:
    spent = msda_jax.export(
        args.source,
        args.out,
        config=config_of(args),
        seed=args.seed,
        small=args.small_classes,
        moments=args.moments,
        epsilon=args.epsilon,
        delta=args.delta,
        schema=args.schema,
        overwrite=args.overwrite,
        options=options_of(args),
        task=args.task,
        progress=True,
    )
    print(f"Wrote {args.out}. To see all that it holds: msda inspect {args.out}")
    if args.moments:
        print(text.MOMENTS_REVEAL)
    if spent:
        print(
            guarantee_line("It", {"epsilon": args.epsilon, "delta": args.delta, "unit": spent.unit})
        )
        print(
            f"Spent in {spent.exports} export(s): epsilon {spent.epsilon:.3g}. See {spent.ledger}"
        )


def schema(args: Namespace) -> None:
    msda_jax.schema(
        args.data, args.classes, args.out, options=options_of(args), overwrite=args.overwrite
    )
    print(f"Wrote {args.out}. It holds names and no statistic. Read it before you share it.")


def inspect(args: Namespace) -> None:
    print(text.describe(Path(fetched(args.path))))


def embed(args: Namespace) -> None:
    out = _output(args, ".npz", args.images)
    options = ReadOptions(backbone=args.backbone, image_root=args.image_root)
    domain = msda_jax.embed_images(args.images, options, progress=True, like=args.like)
    arrays = {
        "x": domain.x,
        "path": domain.ids["path"].astype(str),
        "backbone": domain.backbone,
    }
    arrays |= {name: True for name in ("framed", "followed") if getattr(domain, name)}
    with out.opened() as path, replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays, **({} if domain.y is None else {"y": domain.y.astype(str)}))
    print(f"Wrote {domain.x.shape[0]} rows of {domain.x.shape[1]} features to {args.out}")


def _discrepancies(args: Namespace) -> list[str] | None:
    if any(":" in name for name in args.discrepancy or ()):
        sys.path.append(os.getcwd())  # Last, so that no file here can stand in for a library.
    return args.discrepancy


def sweep(args: Namespace) -> None:
    from msda_jax.outputs.sweep_rows import DISCREPANCY

    # A comma inside brackets belongs to one value, such as a list of widths.
    grid = {
        k: re.findall(r"[(\[].*?[)\]]|[^,\s]+", v) for k, v in pairs_of(args.grid, "--grid").items()
    }
    table = msda_jax.sweep(
        args.source,
        args.target,
        methods=args.method or [DEFAULT_METHOD],
        seeds=seeds_of(args.seeds),
        grid=grid,
        discrepancy=_discrepancies(args),
        config=config_of(args),
        out=args.out,
        overwrite=args.overwrite,
        options=options_of(args),
        task=args.task,
        progress=True,
    )
    if is_writer():
        print(text.sweep_summary(table, [*grid, *[DISCREPANCY] * bool(args.discrepancy)], args.out))


def compare(args: Namespace) -> None:
    from msda_jax.outputs.report.comparison import difference_lines, summary_table

    comparison = msda_jax.compare(
        args.source,
        seeds=seeds_of(args.seeds),
        discrepancy=_discrepancies(args),
        config=config_of(args),
        out=args.out,
        options=options_of(args),
        progress=True,
        overwrite=args.overwrite,
    )
    table = text.table(summary_table(comparison.summary))
    print("\n".join([*table, *difference_lines(comparison.summary, comparison.differences)]))
    print(f"Report: {os.path.join(args.out, 'report.html')}")


def benchmark(args: Namespace) -> None:
    from msda_jax.apps.benchmark.run import Schedule, run_benchmark

    three = args.targets == "three"
    settings = (config_of(args), args.seed, options_of(args))
    plan = Schedule(args.method, three, args.labels, *settings, args.task)
    print(run_benchmark(args.folders, args.out, plan, args.overwrite))


def keygen(args: Namespace) -> None:
    from msda_jax.apps.flower import keys

    if not args.server and not args.site:
        raise InputError("Pass --server HOST, --site NAME, or both.")
    if is_remote(args.out):
        raise InputError(f"{args.out}: private keys belong in a local folder.")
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
        claim=Claim(args.out, [args.target, args.validation], args.overwrite),
        validation=args.validation,
        options=options_of(args),
        task=args.task,
    )
    print(text.run_summary(result.summary, args.out, result.notices))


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
        args.small_classes,
    )
    print("The server has finished.")
