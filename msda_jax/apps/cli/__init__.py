"""The `msda` command."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from msda_jax.core.errors import InputError


def command() -> int:
    """Is `main` for a process of its own, whose settings are therefore ours to choose."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # Idle, it would spin on XLA's cores.
    gc.set_threshold(200_000)  # Imports and tracing make many objects, and little garbage.
    sys.unraisablehook = _unraisable
    status = main()
    gc.freeze()  # Or all of them would be searched again on the way out.
    return status


def _unraisable(event: Any) -> None:
    """After a failed save, Orbax's other writes report to a loop that it has closed."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def main(argv: Sequence[str] | None = None) -> int:
    from msda_jax.apps.cli.arguments import build_parser

    args = build_parser().parse_args(argv)
    # Each import waits its turn, so that --help and a mistake are answered at once.
    from msda_jax.apps.cli import flags
    from msda_jax.engine import hosts

    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every console can show every label.
    status = 0
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            flags.check(args)
            hosts.start(args)
            from msda_jax.apps.cli import commands

            commands.run(args)
        except InputError as error:
            status = _fail(str(error), 2)
        except OSError as error:
            status = _fail(
                f"{error.filename}: {error.strerror}." if error.filename else str(error), 2
            )
        except MemoryError as error:
            status = _fail(f"out of memory. {error}", 2)
        except KeyboardInterrupt:
            status = _fail("interrupted. Run the same command again to resume.", 130)
    return hosts.leave(status)


def _fail(message: str, status: int) -> int:
    print(f"msda: {message}", file=sys.stderr)
    return status


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)
