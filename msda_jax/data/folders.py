"""Finds the files in a folder, and the classes that its subfolders name."""

import os
from pathlib import Path

_WRAPPERS = {"images", "train", "val", "valid", "validation", "crossval", "test", "full"}


def class_folders(root: Path, suffixes: tuple[str, ...]) -> tuple[list[Path], list[str]]:
    """Returns files in sorted path order, and their labels. A flat folder gives empty ones."""
    found = []
    seen = set()
    for folder, children, files in os.walk(root, followlinks=True):
        seen.add(os.path.realpath(folder))
        # VLCS's `full` repeats its `train` and `crossval`.
        skipped = {"train", "crossval"} if "full" in children and "crossval" in children else set()
        children[:] = [
            child
            for child in children
            if child not in skipped | {"__MACOSX", "@eaDir"}
            and not child.startswith(".")
            and os.path.realpath(Path(folder, child)) not in seen
        ]
        found += [Path(folder, f) for f in files if f.lower().endswith(suffixes) and f[0] != "."]
    found.sort(key=Path.as_posix)
    folders = [file.relative_to(root).parts[:-1] for file in found]
    # Only a level made up of such names is skipped: beside "bus", "train" is a class.
    while (tops := {parts[0].lower() for parts in folders if parts}) and tops <= _WRAPPERS:
        folders = [parts[1:] for parts in folders]
    return found, [parts[0] if parts else "" for parts in folders]
