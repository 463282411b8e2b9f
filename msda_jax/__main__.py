import sys

from msda_jax.cli import main

sys.exit(main())
