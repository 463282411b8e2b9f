"""Replaces several files in one step, so that a kill leaves all the old ones or all the new.

No system renames two files at once. So for a moment each is a link through one folder link, which
is turned from the old files to the new.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msda_jax.files.writing import TEMPORARY, writing


@contextlib.contextmanager
def replacing_all(
    paths: Sequence[Path], before: Callable[[list[Path]], None]
) -> Iterator[list[Path]]:
    """Yields the paths at which to write. `before` is shown those just before the switch."""
    stage = paths[0].with_name(f"switch{TEMPORARY}")
    fresh = [path.with_name(path.name + TEMPORARY) for path in paths]
    settle(paths[0].parent)
    try:
        yield fresh
        before(fresh)
        with writing(paths[0].parent):
            (stage / "old").mkdir(parents=True)
            for path in filter(Path.exists, paths):
                shutil.copy2(path, stage / "old" / path.name)
        _switch(paths, fresh, stage)
    finally:
        settle(paths[0].parent)
        for path in fresh:
            with contextlib.suppress(OSError):
                path.unlink()


def _switch(paths: Sequence[Path], fresh: Sequence[Path], stage: Path) -> None:
    touched = set()
    try:
        if _can_link(stage):
            for path, new in zip(paths, fresh, strict=True):
                with writing(path):
                    _link(stage / "new" / path.name, new, stage)
                    _link(path, stage / "now" / path.name, stage)
                touched.add(path)
            _link(stage / "now", stage / "new", stage)
        for path, new in zip(paths, fresh, strict=True):
            with writing(path):
                os.replace(new, path)
            touched.add(path)
    except BaseException:
        for path in touched:
            old = stage / "old" / path.name
            os.replace(old, path) if old.exists() else path.unlink()
        raise


def _can_link(stage: Path) -> bool:
    """Without links the files are renamed in turn, and a run's marker shows up a mix."""
    (stage / "new").mkdir()
    with contextlib.suppress(OSError):
        (stage / "now").symlink_to("old", target_is_directory=True)
    return (stage / "now").is_symlink()


def _link(place: Path, to: Path, stage: Path) -> None:
    (stage / "link").symlink_to(os.path.relpath(to, place.parent), to.is_dir())
    os.replace(stage / "link", place)


def settle(folder: Path) -> None:
    """Makes plain files of any links that a kill has left."""
    if not (stage := folder / f"switch{TEMPORARY}").exists():
        return
    for path in [*folder.glob("*"), *folder.glob("*/*")]:
        if path.is_symlink() and stage.name in os.readlink(path):
            os.replace(path.resolve(), path) if path.exists() else path.unlink()
    shutil.rmtree(stage)
