"""Builds the parser from the table of commands."""

import argparse
from collections.abc import Sequence
from typing import Any

from msda_jax import __version__
from msda_jax.apps.cli.table import COMMANDS, METHOD_NAMES, Flag
from msda_jax.methods import method_names

Parser = argparse.ArgumentParser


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

    def add(place: Any, flags: Sequence[Flag]) -> None:
        for flag in flags:
            names_a_method = flag.options.get("choices") == METHOD_NAMES
            options = flag.but(choices=methods).options if names_a_method else flag.options
            place.add_argument(flag.name, **options)

    for name, command in COMMANDS.items():
        sentence = f"{command.purpose[0].upper()}{command.purpose[1:]}."
        subparser = commands.add_parser(name, help=command.purpose, description=sentence)
        subparser.register("action", None, _Once)
        add(subparser, command.flags)
        for group in command.groups:
            add(subparser.add_argument_group(group.title, group.description), group.flags)
    return parser
