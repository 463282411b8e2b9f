"""The one exception that callers need to catch."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


class InputError(ValueError):
    """Bad data, settings or files. The message names the cause and, where known, the way out."""


class TooFewError(InputError):
    """The data is too small for any model of it to pass the gate."""


@contextlib.contextmanager
def readable(path: Path) -> Iterator[None]:
    """Each format's library has its own errors for a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path}: cannot be read as {path.suffix or 'text'}: {error}") from error
