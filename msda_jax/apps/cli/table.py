"""Every command and every flag. The parser, the early checks and docs/commands.md read this."""

from typing import Any, NamedTuple

from msda_jax.core.columns import DEFAULT_BACKBONE, DEFAULT_TEXT_MODEL, INPUTS
from msda_jax.core.presets import PRESETS
from msda_jax.methods import DEFAULT_METHOD

METHOD_NAMES = "the installed methods"  # As `choices`, it is looked up when the parser is built.
_LOOPBACK = "127.0.0.1:9092"
_DEFAULT = "default: %(default)s"


class Flag(NamedTuple):
    """An argument, with argparse's `options`. One that `reads` a path needs it to exist."""

    name: str
    options: dict[str, Any]
    reads: bool

    @property
    def dest(self) -> str:
        return self.options.get("dest") or self.name.lstrip("-").replace("-", "_")

    def but(self, **options: Any) -> "Flag":
        return self._replace(options=self.options | options)


class Group(NamedTuple):
    """Flags that several commands share, under one heading."""

    title: str
    flags: tuple[Flag, ...]
    description: str | None = None


class Command(NamedTuple):
    purpose: str
    flags: tuple[Flag, ...]
    groups: tuple[Group, ...] = ()


def _flag(
    name: str, metavar: str = "", help: str | None = None, reads: bool = False, **options: Any
) -> Flag:
    return Flag(name, options | {"help": help} | ({"metavar": metavar} if metavar else {}), reads)


def _switch(name: str, help: str) -> Flag:
    return _flag(name, help=help, action="store_true")


def _repeated(name: str, metavar: str, help: str) -> Flag:
    return _flag(name, metavar, help, action="append", default=[])


def _listed(name: str, metavar: str, help: str | None = None, **options: Any) -> Flag:
    return _flag(name, metavar, help, action="extend", nargs="+", **options)


def _input(name: str, metavar: str = "", **options: Any) -> Flag:
    return _flag(name, metavar or name.upper(), reads=True, **options)


def _out(metavar: str, help: str | None = None) -> Flag:
    return _flag("--out", metavar, help, required=True)


def _seconds(name: str, default: float, purpose: str) -> Flag:
    text = f"how long to wait {purpose} (default: {default})"
    return _flag(name, "SECONDS", text, type=float, default=default)


def _decision(coverage: str) -> tuple[Flag, ...]:
    holding = f"how often a row's set or interval should hold the truth (default: {coverage})"
    numbers = (
        _flag("--coverage", "SHARE", holding),
        _flag("--recall", "SHARE", "flag enough rows to find this share of the class to detect"),
        _flag("--cost", "RATIO", "or: how many false alarms a miss is worth"),
        _flag("--prevalence", "SHARE", "move the probabilities to that class's known rate"),
    )
    probabilities = _switch("--probabilities", "write them even above 50 classes")
    unknown = _flag("--unknown", "NAME", "the answer for rows of no known class")
    return *(flag.but(type=float) for flag in numbers), unknown, probabilities


_RUN = _input("run")
_DATA = _input("data")
_SOURCES = _listed("--source", "PATH", reads=True, required=True)
_ANY_SOURCES = _SOURCES.but(
    help="a table, array file, folder or list of files, tfds:NAME, or bundle; repeatable"
)
_TARGET = _input("--target", "PATH", required=True)
_TABLES = (_SOURCES, _TARGET.but(help="a path, or a domain's name"))
_VALIDATION = _input("--validation", "FILE", help="labelled target rows")
_TARGET_LABELS = _input("--target-labels", "SHEET", help="a filled sheet from msda suggest")
_OUT_RUN = _out("RUN", "a new folder, or a run to resume")
_METHOD = _flag("--method", help=_DEFAULT, choices=METHOD_NAMES, default=DEFAULT_METHOD)
_METHODS = _listed("--method", "", f"default: {DEFAULT_METHOD}", choices=METHOD_NAMES)
_SEEDS = _flag("--seeds", "N", "such as 0 1 2, 0,1,2 or 0-9", default=["0"], nargs="+")
_DISCREPANCIES = _listed("--discrepancy", "NAME", "swd, sinkhorn or PACKAGE.MODULE:FUNCTION")
_OVERWRITE = _switch(
    "--overwrite", "replace files that msda did not write for this job, or that have changed"
)
_SMALL_CLASSES = _flag(
    "--small-classes",
    help="what to do with a class of fewer than gmm.min_rows rows (default: refuse)",
    choices=("refuse", "drop", "keep"),
    default="refuse",
)

_AUTO = Group(
    "auto",
    (
        _flag("--metric", "NAME", "accuracy, balanced-accuracy or auc; rmse or mae"),
        _flag("--budget", "SECONDS", "rehearse less, to end in about this time"),
        _switch("--no-pooling", "use each source's class Gaussians in place of its rows"),
    ),
)
_CONFIG = Group(
    "settings",
    (
        _flag("--config", "PRESET|FILE", f"a TOML file, or one of {', '.join(PRESETS)}"),
        _repeated("--set", "KEY=VALUE", "repeatable"),
    ),
)
_SETTINGS = _CONFIG._replace(flags=(*_CONFIG.flags, _flag("--seed", "N", type=int, default=0)))
_COLUMNS = Group(
    "tables",
    (
        _flag("--label-column", "NAME", "default: label"),
        _flag("--id-column", "NAME", "carried into the predictions"),
        _repeated("--drop-column", "NAME", "ignored; repeatable"),
        _flag("--group-column", "NAME", "marks rows that belong together, as a patient's do"),
        _flag("--weight-column", "NAME", "how many rows each counts for"),
        _flag("--domain-column", "NAME", "splits one file into domains"),
        _repeated("--categorical", "NAME", "numbers that are codes; repeatable"),
        _flag("--decimal", help="where 1,234 is ambiguous", choices=("point", "comma")),
        _flag("--encoding", "NAME", "of text that is not UTF-8, UTF-16 or cp1252"),
        _flag(
            "--text-column",
            "NAME",
            "free text to use; repeatable",
            dest="text_columns",
            action="append",
        ),
        _flag(
            "--text-model", "NAME", f"a name, a folder or hashed (default: {DEFAULT_TEXT_MODEL})"
        ),
        _flag("--input", help="what arrays hold (default: by their shape)", choices=INPUTS),
        _flag("--sheet", "NAME", "of a workbook that has several"),
    ),
)
_IMAGES = Group(
    "images",
    (
        _flag(
            "--backbone", "NAME", f"a Hugging Face name or a folder (default: {DEFAULT_BACKBONE})"
        ),
        _flag("--image-root", "FOLDER", "where a list's images or sounds are"),
    ),
)
_SIGNALS = Group(
    "recordings and signals",
    (
        _flag("--window", "SECONDS", "cut recordings into windows of this length", type=float),
        _flag("--step", "SECONDS", "between windows (default: half a window)", type=float),
        _flag("--time-column", "NAME", "a recording's seconds or timestamps"),
        _flag("--rate", "HZ", "or: its samples a second", type=float),
        _flag("--channels", help="their axis in an array of signals", choices=("first", "last")),
    ),
)
_TASK = _flag("--task", help="default: by the labels", choices=("classification", "regression"))
_READING = (_COLUMNS, _SIGNALS, _IMAGES)
_LABELLED = (_COLUMNS._replace(flags=(_TASK, *_COLUMNS.flags)), _SIGNALS, _IMAGES)
_HOSTS = Group(
    "several hosts",
    (
        _switch("--distributed", "find the others on a TPU pod or Slurm"),
        _flag("--coordinator", "HOST:PORT", "host 0's address"),
        _flag("--bind", "ADDRESS", "the interface on which host 0 listens"),
        _flag("--num-hosts", "N", type=int),
        _flag("--host-id", "I", type=int),
    ),
    "Run the same command on each.",
)

COMMANDS = {
    "demo": Command(
        "predict the sex of penguins of a new species; needs no download",
        (_flag("--out", "RUN", _DEFAULT, default="runs/demo"), _METHOD, _OVERWRITE),
        (_SETTINGS,),
    ),
    "adapt": Command(
        "train on the sources and predict the target",
        (
            _ANY_SOURCES,
            _listed(
                "--target",
                "PATH",
                "a path, a domain's name, or a path with {source} in it; several get a run each",
                reads=True,
                required=True,
            ),
            _OUT_RUN,
            _METHOD,
            _VALIDATION.but(help="labelled target rows, for cmda-ot and auto"),
            _TARGET_LABELS,
            _listed("--classes", "NAME", "those that the target can hold (default: all)"),
            *_decision(coverage="0.9"),
            _flag("--positive", "CLASS", "the class to detect (default: the rarer of two)"),
            _repeated("--subgroup", "NAME", "score each level of this column; repeatable"),
            _OVERWRITE,
        ),
        (_AUTO, _SETTINGS, *_LABELLED, _HOSTS),
    ),
    "predict": Command(
        "predict for new rows or images with a finished run",
        (
            _RUN,
            _DATA,
            _out("FILE.csv"),
            _flag("--segments", "FILE.csv", "for recordings: also write each run of one class"),
            *_decision(coverage="the run's"),
            _OVERWRITE,
        ),
        _READING,
    ),
    "update": Command(
        "adapt a finished run to a new batch, a new source or new labels",
        (
            _RUN,
            _flag("data", "DATA", "the new batch, or the run's target again"),
            _out("NEW_RUN", "a new folder, or an update to resume"),
            _SOURCES.but(
                required=False, default=[], help="one more, or one that has moved or changed"
            ),
            _TARGET_LABELS,
            _OVERWRITE,
        ),
        (_HOSTS,),
    ),
    "explain": Command(
        "write each column's contribution to each row's prediction",
        (_RUN, _DATA, _out("FILE.csv"), _OVERWRITE),
        _READING,
    ),
    "suggest": Command(
        "write a sheet of the target rows most worth labelling",
        (
            _RUN,
            _flag("--count", "N", _DEFAULT, type=int, default=20),
            _out("SHEET.csv"),
            _OVERWRITE,
        ),
    ),
    "shift": Command(
        "rank the columns by how far the target lies from the sources",
        (*_TABLES, _out("FILE.json"), _OVERWRITE),
        _READING,
    ),
    "transform": Command(
        "write the domains in one harmonised feature space",
        (
            *_TABLES,
            _out("DIR"),
            _flag(
                "--scaling",
                help="own (default) removes each domain's offset and scale, true differences too",
                choices=("own", "shared"),
                default="own",
            ),
            _OVERWRITE,
        ),
        _READING,
    ),
    "convert": Command(
        "write a run's whole model for another runtime",
        (
            _RUN,
            _flag("--to", choices=("onnx",), default="onnx"),
            _switch("--sets", "add each row's set of classes, or its interval"),
            _switch("--novelty", "add each row's novelty; a run with --unknown always has it"),
            _out("FILE.onnx"),
            _OVERWRITE,
        ),
    ),
    "export": Command(
        "train at a source site, and write a bundle that holds none of its rows",
        (
            _input("source"),
            _out("SITE.msda"),
            _switch(
                "--moments",
                "add each class's mean and covariance in your own columns, so that auto can "
                "rehearse",
            ),
            _flag("--epsilon", "E", "make it differentially private; lower hides more", type=float),
            _flag("--delta", "D", _DEFAULT, type=float, default=1e-5),
            _input("--schema", "SCHEMA.json", help="from msda schema; --epsilon needs it"),
            _SMALL_CLASSES,
            _OVERWRITE,
        ),
        (_SETTINGS, *_LABELLED),
    ),
    "schema": Command(
        "write the columns, categories and classes that private exports share",
        (_DATA, _listed("--classes", "NAME", required=True), _out("SCHEMA.json"), _OVERWRITE),
        _READING,
    ),
    "inspect": Command("show what a bundle or a run holds", (_input("path", "SITE.msda|RUN"),)),
    "embed": Command(
        "write the features of images",
        (
            _input("images"),
            _out("FILE.npz"),
            _flag("--like", "RUN", "use that run's backbone, as adapted to its target"),
            _OVERWRITE,
        ),
        (_IMAGES,),
    ),
    "sweep": Command(
        "run many adaptations at once, and write one table",
        (
            _ANY_SOURCES,
            _TARGET.but(required=False, help="default: each source in turn"),
            _OUT_RUN,
            _METHODS,
            _SEEDS,
            _repeated("--grid", "KEY=A,B", "values to try; repeatable"),
            _DISCREPANCIES,
            _OVERWRITE,
        ),
        (_AUTO, _CONFIG, *_LABELLED, _HOSTS),
    ),
    "compare": Command(
        "run SWD against Sinkhorn or your own losses, with each domain as the target in turn",
        (
            _SOURCES,
            _SEEDS.but(default=["0-2"], help="default: 0-2"),
            _DISCREPANCIES,
            _out("DIR", "a new folder, or one to resume"),
            _OVERWRITE,
        ),
        (_CONFIG, *_READING),
    ),
    "benchmark": Command(
        "score our methods beside simple peers, with each domain as the target",
        (
            _input("folders", "FOLDER", help="a data set, with one file a domain", nargs="+"),
            _out("DIR", "finished sets in it are not run again"),
            _METHODS.but(help="default: auto, smuda, cmda-ot and source-only"),
            _flag(
                "--targets",
                help="three: the first, middle and last by name",
                choices=("all", "three"),
                default="all",
            ),
            _flag("--labels", "N", "also try N target labels", type=int, default=0),
            _OVERWRITE,
        ),
        (_AUTO, _SETTINGS, *_LABELLED),
    ),
    "keygen": Command(
        "make the keys for serve and join",
        (
            _flag(
                "--server",
                "HOST",
                "a certificate for these names or addresses",
                nargs="+",
                default=[],
            ),
            _listed("--site", "NAME", "a key pair for a site", default=[]),
            _out("FOLDER"),
        ),
    ),
    "serve": Command(
        "run the target's side of cmda-ot; the sites see a summary of the target",
        (
            _TARGET,
            _OUT_RUN,
            _flag("--keys", "FOLDER", "server.crt, server.pem and each site's .pub", required=True),
            _flag("--listen", "HOST:PORT", _DEFAULT, default=_LOOPBACK),
            _VALIDATION,
            _switch("--send-rows", "show the sites the target's rows, as the paper does"),
            _seconds("--wait", 600, "for all sites to join, before starting with those that have"),
            _seconds("--timeout", 3600, "for a connected site's answer"),
            _OVERWRITE,
        ),
        (_SETTINGS, *_LABELLED),
    ),
    "join": Command(
        "run one source's side of cmda-ot; its rows stay here",
        (
            _input("source"),
            _flag("--server", "HOST:PORT", _DEFAULT, default=_LOOPBACK),
            _flag("--key", "NAME.key", required=True),
            _flag("--certificate", "server.crt", required=True),
            _seconds("--wait", 600, "for the server to start or to return"),
            _SMALL_CLASSES,
        ),
        _LABELLED,
    ),
}
