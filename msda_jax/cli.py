"""The `msda` script's entry point."""

from msda_jax.apps.cli import main
from msda_jax.apps.cli.arguments import build_parser

__all__ = ["build_parser", "main"]
