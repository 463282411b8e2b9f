import sys

from msda_jax.apps.cli import command

sys.exit(command())
