"""`python -m msda_jax.tpu_check`."""

import sys

from msda_jax.apps.tpu_check import main

if __name__ == "__main__":
    sys.exit(main())
