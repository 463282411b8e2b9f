import sys

from msda_jax.apps.cli import main

sys.exit(main())
