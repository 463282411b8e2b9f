"""CMDA-OT between machines, over Flower's Fleet API with its TLS and node authentication.

Only that API is served. Flower's stock programs also accept an app from the server and run it at
each site, and a site's rows should not be within reach of code that someone else sends.
"""

import importlib.util
import logging
import os

from msda_jax.core.errors import InputError

if importlib.util.find_spec("flwr") is None:
    raise InputError('This command needs Flower. In the project\'s folder: pip install ".[flwr]"')

# Flower reads these when it is imported.
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
os.environ.setdefault("FLWR_LOG_LEVEL", "CRITICAL")
logging.getLogger("flwr").propagate = False  # Orbax adds a root handler, which would print all.
