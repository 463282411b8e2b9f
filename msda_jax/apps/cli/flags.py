"""Turns flags into values, and finds their errors before anything heavy is imported."""

import re
from argparse import Namespace
from collections.abc import Sequence

from ml_collections import ConfigDict

from msda_jax.apps.cli.table import COMMANDS
from msda_jax.core.config import check_coverage, check_operating_point, load_config
from msda_jax.core.errors import InputError
from msda_jax.core.paths import check_exists
from msda_jax.data.options import ReadOptions
from msda_jax.methods import METHODS, method_names

_REPEATS = {
    "--target": " Run the command once for each target.",
    "--sheet": " Name each file's sheet as FILE:SHEET.",
}


def seeds_of(words: Sequence[str]) -> list[int]:
    seeds: list[int] = []
    for word in ",".join(words).split(","):
        if not (span := re.fullmatch(r"(\d+)(?:-(\d+))?", word.strip())):
            raise InputError(
                f"--seeds takes numbers or ranges, such as 0,1,2 or 0-9, not {word!r}."
            )
        seeds += range(int(span[1]), int(span[2] or span[1]) + 1)
    return list(dict.fromkeys(seeds))


def pairs_of(items: Sequence[str], flag: str) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise InputError(f"{flag} takes KEY=VALUE, not {item!r}.")
    return {key.strip(): value for key, value in (item.split("=", 1) for item in items)}


def config_of(args: Namespace) -> ConfigDict:
    flags = {f"auto.{name}": getattr(args, name, None) for name in ("metric", "budget")}
    flags["auto.pooling"] = False if getattr(args, "no_pooling", False) else None
    flags["federation.send"] = "rows" if getattr(args, "send_rows", False) else None
    given = {key: value for key, value in flags.items() if value is not None}
    given = pairs_of(args.set, "--set") | given
    if len(method_names()) == len(METHODS):  # Only an installed method is worth a slow import.
        return load_config(args.config, given)
    from msda_jax.methods.registry import config_for

    return config_for((), args.config, given)


def options_of(args: Namespace) -> ReadOptions:
    given = {name: getattr(args, name, None) for name in vars(ReadOptions())}
    return ReadOptions(**given | {"drop_columns": tuple(args.drop_column)})  # type: ignore[arg-type]


def check(args: Namespace) -> None:
    given = vars(args)
    if flag := given.get("repeated"):
        raise InputError(f"{flag} was given twice, and takes one value.{_REPEATS.get(flag, '')}")
    if "config" in given:
        config_of(args)
    if "window" in given:
        options_of(args)
    if given.get("coverage") is not None:
        check_coverage(args.coverage)
    check_operating_point(*map(given.get, ("recall", "cost", "prevalence")))
    if "seeds" in given:
        seeds_of(args.seeds)
    for flag in COMMANDS[args.command].flags:
        # A target may be a domain's name, and one of several must not stop the rest.
        several = isinstance(given.get("target"), list) and len(args.target) > 1
        excused = flag.name == "--target" and (several or given.get("domain_column"))
        if flag.reads and not excused and (value := given[flag.dest]) is not None:
            for spec in value if isinstance(value, list) else [value]:
                check_exists(spec)
