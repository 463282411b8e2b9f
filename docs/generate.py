"""Writes the command reference and the table of defaults: `python docs/generate.py`."""

import argparse
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from msda_jax.apps.cli.arguments import build_parser
from msda_jax.core.setting import Setting
from msda_jax.core.settings import SETTINGS

HERE = Path(__file__).parent
MARK = "<!-- Written by docs/generate.py from here on. -->"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(
        "| " + " | ".join(c.replace("|", "\\|") for c in line) + " |" for line in lines
    )


def _flag(action: argparse.Action) -> tuple[str, str]:
    value = action.metavar or "|".join(map(str, action.choices or ()))
    value += " ..." * (action.nargs == "+")
    required = "Required. " * bool(action.required and action.option_strings)
    words = " ".join([*action.option_strings, *([value] if action.nargs != 0 else [])])
    return f"`{words}`", required + (action.help or "") % {"default": action.default}


def commands() -> str:
    """A group of flags that several commands share is listed once."""
    (choice,) = [a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction)]
    sections, shared = [], {}
    for name, parser in choice.choices.items():
        positional, own, *groups = parser._action_groups
        actions = [*positional._group_actions, *own._group_actions[1:]]
        text = f"## msda {name}\n\n{parser.description}\n\n"
        text += _table(("Argument", "Meaning"), map(_flag, actions))
        for group in groups:
            shared.setdefault(group.title, {}).update(map(_flag, group._group_actions))
        links = [f"[{g.title}](#{re.sub('[^a-z]+', '-', g.title).strip('-')})" for g in groups]
        sections.append(text + f"\n\nAlso the flags for {', '.join(links)}." * bool(links))
    sections.append("## Shared flags")
    for title, flags in shared.items():
        sections.append(
            f"### {title.capitalize()}\n\n" + _table(("Flag", "Meaning"), flags.items())
        )
    return "\n\n".join(sections)


def defaults() -> str:
    def row(key: str, setting: Setting) -> tuple[str, ...]:
        bounds = [f"{name.replace('_', ' ')} {bound:g}" for name, bound in setting.bounds.items()]
        allowed = setting.choices or (bounds if setting.item_type in (int, float) else [])
        return f"`{key}`", f"`{json.dumps(setting.default)}`", ", ".join(allowed), setting.meaning

    return _table(
        ("Key", "Default", "Allowed", "Meaning"), itertools.starmap(row, SETTINGS.items())
    )


def pages() -> dict[Path, str]:
    made = {HERE / "commands.md": commands(), HERE / "configuration.md": defaults()}
    return {p: f"{p.read_text().partition(MARK)[0]}{MARK}\n\n{text}\n" for p, text in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
