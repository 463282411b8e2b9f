"""The one guard on writing.

A file is replaced only if this product wrote it, for the same job, and it has not changed since.
Anything else needs `overwrite`, and an input is never replaced. A run lists its own files in its
marker; all others are listed in the cache.
"""

import contextlib
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msda_jax.core.cache import cache_folder
from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.paths import exists, fetched, is_at, located
from msda_jax.files.remote import uploaded
from msda_jax.files.writing import MARKER, RUN_FILES, write_bytes

_HINT = "Choose another name, or pass --overwrite."


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_not_an_input(out: object, inputs: Iterable[Any]) -> None:
    if any(is_at(str(out), str(spec)) for spec in inputs if isinstance(spec, str | os.PathLike)):
        raise InputError(f"{out}: is an input, which is never overwritten. Choose another name.")


def check_replaceable(
    shown: object, present: str, written: Collection[str], same_job: bool = True
) -> None:
    """`present` is the digest of what is there, and `written` those of what we wrote there."""
    if not written:
        raise InputError(f"{shown}: exists, and msda has no record of writing it. {_HINT}")
    if present not in written:
        raise InputError(f"{shown}: has been changed since msda wrote it. {_HINT}")
    if not same_job:
        raise InputError(f"{shown}: holds the result of another job. {_HINT}")


class Output:
    """A file or a URL to write. Making one checks it, so that no work is done in vain.

    Args:
        job: Names the work that it is the result of.
        inputs: What that work reads.
    """

    def __init__(
        self, place: Any, job: Sequence[Any], inputs: Iterable[Any] = (), overwrite: bool = False
    ) -> None:
        self.place = place
        self.overwrite = overwrite
        self.job = fingerprint([None if part is None else str(part) for part in job])
        self.entry = cache_folder("written") / fingerprint(located(place))
        check_not_an_input(place, inputs)
        self._check()

    def _check(self) -> None:
        if os.path.isdir(place := located(self.place)):
            raise InputError(f"{self.place}: is a folder, and a file's name is needed.")
        name = Path(place).name
        if name.lower() in RUN_FILES and exists(place.removesuffix(name) + MARKER):
            raise InputError(f"{self.place}: this is the run's own file. Choose another name.")
        if self.overwrite or not exists(self.place):
            return
        job, *written = self.entry.read_text().split() or [""] if self.entry.is_file() else [""]
        present = digest_of(Path(fetched(self.place)))
        check_replaceable(self.place, present, written, job == self.job)

    @contextlib.contextmanager
    def opened(self) -> Iterator[Path]:
        """Yields the path at which to write it."""
        self._check()  # The work may have taken hours.
        with uploaded(self.place) as path:
            yield path
            digest = digest_of(path)
        with contextlib.suppress(OSError):  # Without the entry, the file is merely kept safe.
            write_bytes(self.entry, f"{self.job} {digest}".encode())
