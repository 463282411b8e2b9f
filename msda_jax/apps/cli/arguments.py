"""The command's flags."""

import argparse
from typing import Any

from msda_jax import __version__
from msda_jax.core.columns import DEFAULT_TEXT_MODEL, INPUTS
from msda_jax.core.presets import PRESETS
from msda_jax.methods import DEFAULT_METHOD, method_names

Parser = argparse.ArgumentParser
_LOOPBACK = "127.0.0.1:9092"


class _Once(argparse.Action):
    """Notes a flag that takes one value and was given two. argparse would keep only the last."""

    def __call__(self, parser: Parser, args: Any, value: Any, flag: str | None = None) -> None:
        given = vars(args).setdefault("given", {})
        if given.setdefault(self.dest, repr(value)) != repr(value):  # NaN differs from itself.
            args.repeated = flag
        setattr(args, self.dest, value)


def build_parser() -> Parser:
    parser = Parser(prog="msda", description="Adapts labelled sources to an unlabelled target.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    methods = method_names()

    def command(name: str, purpose: str) -> Parser:
        p = commands.add_parser(
            name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}."
        )
        p.register("action", None, _Once)
        return p

    p = command("demo", "predict the sex of penguins of a new species; needs no download")
    p.add_argument("--out", default="runs/demo", metavar="RUN", help="default: %(default)s")
    p.add_argument("--method", choices=methods, default=DEFAULT_METHOD, help="default: %(default)s")
    _settings(p)

    p = command("adapt", "train on the sources and predict the target")
    _domains(p, target_help="a path, a domain's name, or a path with {source} in it", required=True)
    p.add_argument("--method", choices=methods, default=DEFAULT_METHOD, help="default: %(default)s")
    p.add_argument(
        "--validation", metavar="FILE", help="labelled target rows, for cmda-ot and auto"
    )
    p.add_argument("--target-labels", metavar="SHEET", help="a filled sheet from msda suggest")
    _uncertainty(p, "0.9")
    p.add_argument(
        "--positive", metavar="CLASS", help="the class to detect (default: the rarer of two)"
    )
    p.add_argument(
        "--subgroup",
        action="append",
        default=[],
        metavar="NAME",
        help="score each level of this column; repeatable",
    )
    _choosing(p)
    _settings(p)
    _reading(p)
    _hosts(p)

    p = command("predict", "predict for new rows or images with a finished run")
    p.add_argument("run", metavar="RUN")
    p.add_argument("data", metavar="DATA")
    p.add_argument("--out", required=True, metavar="FILE.csv")
    _uncertainty(p, "the run's")
    _reading(p, labelled=False)

    p = command("explain", "write each column's contribution to each row's prediction")
    p.add_argument("run", metavar="RUN")
    p.add_argument("data", metavar="DATA")
    p.add_argument("--out", required=True, metavar="FILE.csv")
    _reading(p, labelled=False)

    p = command("suggest", "write a sheet of the target rows most worth labelling")
    p.add_argument("run", metavar="RUN")
    p.add_argument("--count", type=int, default=20, metavar="N", help="default: %(default)s")
    p.add_argument("--out", required=True, metavar="SHEET.csv")

    p = command("shift", "rank the columns by how far the target lies from the sources")
    _tables(p, "FILE.json")

    p = command("transform", "write the domains in one harmonised feature space")
    _tables(p, "DIR")
    p.add_argument(
        "--scaling",
        choices=("own", "shared"),
        default="own",
        help="own (default) removes each domain's offset and scale, true differences too",
    )

    p = command("convert", "write a run's whole model for another runtime")
    p.add_argument("run", metavar="RUN")
    p.add_argument("--to", choices=("onnx",), default="onnx")
    p.add_argument(
        "--sets", action="store_true", help="add each row's set of classes, or its interval"
    )
    p.add_argument("--out", required=True, metavar="FILE.onnx")

    p = command("export", "train at a source site, and write a bundle that holds none of its rows")
    p.add_argument("source", metavar="SOURCE")
    p.add_argument("--out", required=True, metavar="SITE.msda")
    p.add_argument(
        "--moments",
        action="store_true",
        help="add each class's mean and covariance in your own columns, so that auto can rehearse",
    )
    p.add_argument(
        "--epsilon",
        type=float,
        metavar="E",
        help="make it differentially private; lower hides more",
    )
    p.add_argument("--delta", type=float, default=1e-5, metavar="D", help="default: %(default)s")
    p.add_argument("--schema", metavar="SCHEMA.json", help="from msda schema; --epsilon needs it")
    _small_classes(p)
    _settings(p)
    _reading(p)

    p = command("schema", "write the columns, categories and classes that private exports share")
    p.add_argument("data", metavar="DATA")
    p.add_argument("--classes", required=True, action="extend", nargs="+", metavar="NAME")
    p.add_argument("--out", required=True, metavar="SCHEMA.json")
    _reading(p, labelled=False)

    p = command("inspect", "show what a bundle or a run holds")
    p.add_argument("path", metavar="SITE.msda|RUN")

    p = command("embed", "write the features of images")
    p.add_argument("images", metavar="IMAGES")
    p.add_argument("--out", required=True, metavar="FILE.npz")
    p.add_argument(
        "--like", metavar="RUN", help="use that run's backbone, as adapted to its target"
    )
    _images(p)

    p = command("sweep", "run many adaptations at once, and write one table")
    _domains(p, target_help="default: each source in turn", required=False)
    p.add_argument(
        "--method", choices=methods, action="extend", nargs="+", help=f"default: {DEFAULT_METHOD}"
    )
    p.add_argument(
        "--seeds", default=["0"], nargs="+", metavar="N", help="such as 0 1 2, 0,1,2 or 0-9"
    )
    p.add_argument(
        "--grid", action="append", default=[], metavar="KEY=A,B", help="values to try; repeatable"
    )
    _choosing(p)
    _settings(p, seed=False)
    _reading(p)
    _hosts(p)

    p = command("compare", "run SWD against Sinkhorn, with each domain as the target in turn")
    p.add_argument("--source", required=True, action="extend", nargs="+", metavar="PATH")
    p.add_argument("--seeds", default=["0-2"], nargs="+", metavar="N", help="default: 0-2")
    p.add_argument("--out", required=True, metavar="DIR", help="a new folder, or one to resume")
    _settings(p, seed=False)
    _reading(p, labelled=False)

    p = command(
        "benchmark", "score our methods beside simple peers, with each domain as the target"
    )
    p.add_argument(
        "folders", nargs="+", metavar="FOLDER", help="a data set, with one file a domain"
    )
    p.add_argument(
        "--out", required=True, metavar="DIR", help="finished sets in it are not run again"
    )
    p.add_argument(
        "--method",
        choices=methods,
        action="extend",
        nargs="+",
        help="default: auto, smuda, cmda-ot and source-only",
    )
    p.add_argument(
        "--targets",
        choices=("all", "three"),
        default="all",
        help="three: the first, middle and last by name",
    )
    p.add_argument("--labels", type=int, default=0, metavar="N", help="also try N target labels")
    _choosing(p)
    _settings(p)
    _reading(p)

    p = command("keygen", "make the keys for serve and join")
    p.add_argument(
        "--server",
        nargs="+",
        default=[],
        metavar="HOST",
        help="a certificate for these names or addresses",
    )
    p.add_argument(
        "--site",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME",
        help="a key pair for a site",
    )
    p.add_argument("--out", required=True, metavar="FOLDER")

    p = command("serve", "run the target's side of cmda-ot; the sites see a summary of the target")
    p.add_argument("--target", required=True, metavar="PATH")
    p.add_argument("--out", required=True, metavar="RUN", help="a new folder, or a run to resume")
    p.add_argument(
        "--keys",
        required=True,
        metavar="FOLDER",
        help="server.crt, server.pem and each site's .pub",
    )
    p.add_argument("--listen", default=_LOOPBACK, metavar="HOST:PORT", help="default: %(default)s")
    p.add_argument("--validation", metavar="FILE", help="labelled target rows")
    p.add_argument(
        "--send-rows",
        action="store_true",
        help="show the sites the target's rows, as the paper does",
    )
    _seconds(p, "--wait", 600, "for all sites to join, before starting with those that have")
    _seconds(p, "--timeout", 3600, "for a connected site's answer")
    _settings(p)
    _reading(p)

    p = command("join", "run one source's side of cmda-ot; its rows stay here")
    p.add_argument("source", metavar="SOURCE")
    p.add_argument("--server", default=_LOOPBACK, metavar="HOST:PORT", help="default: %(default)s")
    p.add_argument("--key", required=True, metavar="NAME.key")
    p.add_argument("--certificate", required=True, metavar="server.crt")
    _seconds(p, "--wait", 600, "for the server to start or to return")
    _small_classes(p)
    _reading(p)

    for name, p in commands.choices.items():
        if name not in ("inspect", "keygen", "join"):
            text = "replace files that msda did not write for this job, or that have changed"
            p.add_argument("--overwrite", action="store_true", help=text)
    return parser


def _small_classes(p: Parser) -> None:
    p.add_argument(
        "--small-classes",
        choices=("refuse", "drop", "keep"),
        default="refuse",
        help="what to do with a class of fewer than gmm.min_rows rows (default: refuse)",
    )


def _seconds(p: Parser, flag: str, default: float, purpose: str) -> None:
    text = f"how long to wait {purpose} (default: {default})"
    p.add_argument(flag, type=float, default=default, metavar="SECONDS", help=text)


def _domains(p: Parser, *, target_help: str, required: bool) -> None:
    p.add_argument(
        "--source",
        required=True,
        action="extend",
        nargs="+",
        metavar="PATH",
        help="a table, array file, image folder or list, tfds:NAME, or bundle; repeatable",
    )
    p.add_argument("--target", required=required, metavar="PATH", help=target_help)
    p.add_argument("--out", required=True, metavar="RUN", help="a new folder, or a run to resume")


def _tables(p: Parser, out: str) -> None:
    p.add_argument("--source", required=True, action="extend", nargs="+", metavar="PATH")
    p.add_argument("--target", required=True, metavar="PATH", help="a path, or a domain's name")
    p.add_argument("--out", required=True, metavar=out)
    _reading(p, labelled=False)


def _uncertainty(p: Parser, default: str) -> None:
    text = f"how often a row's set or interval should hold the truth (default: {default})"
    p.add_argument("--coverage", type=float, metavar="SHARE", help=text)
    p.add_argument(
        "--recall",
        type=float,
        metavar="SHARE",
        help="flag enough rows to find this share of the class to detect",
    )
    p.add_argument(
        "--cost", type=float, metavar="RATIO", help="or: how many false alarms a miss is worth"
    )
    p.add_argument(
        "--prevalence",
        type=float,
        metavar="SHARE",
        help="move the probabilities to that class's known rate",
    )
    p.add_argument("--probabilities", action="store_true", help="write them even above 50 classes")


def _choosing(p: Parser) -> None:
    group = p.add_argument_group("auto")
    group.add_argument(
        "--metric", metavar="NAME", help="accuracy, balanced-accuracy or auc; rmse or mae"
    )
    group.add_argument(
        "--budget", metavar="SECONDS", help="rehearse less, to end in about this time"
    )
    group.add_argument(
        "--no-pooling",
        action="store_true",
        help="use each source's class Gaussians in place of its rows",
    )


def _settings(p: Parser, seed: bool = True) -> None:
    group = p.add_argument_group("settings")
    group.add_argument(
        "--config", metavar="PRESET|FILE", help=f"a TOML file, or one of {', '.join(PRESETS)}"
    )
    group.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="repeatable")
    if seed:
        group.add_argument("--seed", type=int, default=0, metavar="N")


def _reading(p: Parser, labelled: bool = True) -> None:
    group = p.add_argument_group("tables")
    if labelled:
        group.add_argument(
            "--task", choices=("classification", "regression"), help="default: by the labels"
        )
    group.add_argument("--label-column", metavar="NAME", help="default: label")
    group.add_argument("--id-column", metavar="NAME", help="carried into the predictions")
    group.add_argument(
        "--drop-column", action="append", default=[], metavar="NAME", help="ignored; repeatable"
    )
    group.add_argument(
        "--group-column", metavar="NAME", help="marks rows that belong together, as a patient's do"
    )
    group.add_argument("--weight-column", metavar="NAME", help="how many rows each counts for")
    group.add_argument("--domain-column", metavar="NAME", help="splits one file into domains")
    group.add_argument(
        "--categorical",
        action="append",
        default=[],
        metavar="NAME",
        help="numbers that are codes; repeatable",
    )
    group.add_argument("--decimal", choices=("point", "comma"), help="where 1,234 is ambiguous")
    group.add_argument(
        "--encoding", metavar="NAME", help="of text that is not UTF-8, UTF-16 or cp1252"
    )
    group.add_argument(
        "--text-column",
        dest="text_columns",
        action="append",
        metavar="NAME",
        help="free text to use; repeatable",
    )
    group.add_argument(
        "--text-model",
        metavar="NAME",
        help=f"a name, a folder or hashed (default: {DEFAULT_TEXT_MODEL})",
    )
    group.add_argument("--input", choices=INPUTS, help="what arrays hold (default: by their shape)")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook that has several")
    _images(p)


def _images(p: Parser) -> None:
    group = p.add_argument_group("images")
    group.add_argument(
        "--backbone",
        metavar="NAME",
        help="a Hugging Face name or a folder (default: timm/resnet50.a1_in1k)",
    )
    group.add_argument("--image-root", metavar="FOLDER", help="where a list file's images are")


def _hosts(p: Parser) -> None:
    group = p.add_argument_group("several hosts", "Run the same command on each.")
    group.add_argument(
        "--distributed", action="store_true", help="find the others on a TPU pod or Slurm"
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="host 0's address")
    group.add_argument("--bind", metavar="ADDRESS", help="the interface on which host 0 listens")
    group.add_argument("--num-hosts", type=int, metavar="N")
    group.add_argument("--host-id", type=int, metavar="I")
