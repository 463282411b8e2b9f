"""List files: `<path> <label>` a line, often with paths from someone else's machine."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msda_jax.core.errors import InputError
from msda_jax.data.images.sets import SUFFIXES
from msda_jax.data.options import ReadOptions
from msda_jax.data.signals.sounds import SOUNDS
from msda_jax.data.tables.text import read_text

_ENTRY = re.compile(
    rf"([^,;\t]+?(?:{'|'.join(map(re.escape, (*SUFFIXES, *SOUNDS)))}))(?:\s+(\S+))?", re.IGNORECASE
)
_SEARCH_LEVELS = 3


def is_list(first_line: str) -> bool:
    return bool(_ENTRY.fullmatch(first_line.strip()))


def read_list(path: Path, options: ReadOptions) -> tuple[list[Path], list[str]]:
    """Returns files and labels. It looks in the list's folder, those above, and `image_root`."""
    nearby = [Path(os.path.normpath(path.parent / ("../" * up))) for up in range(_SEARCH_LEVELS)]
    roots = [Path(options.image_root), *nearby] if options.image_root else nearby
    listing = functools.cache(_listing)
    files = []
    labels = []
    lacking = None
    for number, line in enumerate(read_text(path, options.encoding), start=1):
        if not line.strip():
            continue
        if not (entry := _ENTRY.fullmatch(line.strip())):
            raise InputError(f"{path}: line {number} is not a file's path and its label.")
        written = entry[1].replace("\\", "/")
        parts = [part for part in written.split("/") if part]
        match = (0, Path(written)) if os.path.isabs(written) and os.path.isfile(written) else None
        match = match or next(_matches(parts, roots, listing), None)
        # A shorter match than the first line's would be another folder's file of the same name.
        if match is None or (lacking is not None and match[0] > lacking):
            raise InputError(
                f"{path}: line {number}: {written} was not found. Put the list beside the files' "
                "folder, or pass --image-root."
            )
        lacking = match[0] if lacking is None else lacking
        files.append(match[1])
        labels.append(entry[2] or "")
    return files, labels


def _plain(name: str) -> str:
    return re.sub(r"[ _-]", "", name.casefold())


def _listing(folder: Path) -> dict[str, str]:
    names = os.listdir(folder) if folder.is_dir() and os.access(folder, os.R_OK) else []
    return (
        {_plain(name): name for name in names}
        | {name: name for name in names}
        | {"..": "..", ".": "."}
    )


def _matches(
    parts: Sequence[str], roots: Sequence[Path], listing: Callable[[Path], dict[str, str]]
) -> Iterator[tuple[int, Path]]:
    """Yields files that match the end of a path, with how many of its parts each lacks."""
    for lacking in range(len(parts)):
        longer = list(parts[max(lacking - 1, 0) :])
        # The list may also name one inner folder, such as `images`, that the copy here lacks.
        without_one = [longer[:i] + longer[i + 1 :] for i in range(1, len(longer) - 1) if lacking]
        for tail in (parts[lacking:], *without_one):
            for place in roots:
                for part in tail:
                    names = listing(place)
                    if not (name := names.get(part) or names.get(_plain(part))):
                        break
                    place = place / name
                else:
                    yield lacking, place
