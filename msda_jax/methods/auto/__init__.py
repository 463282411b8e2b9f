"""The default method: runs several candidates, and blends them."""

from msda_jax.core.problem import TASKS
from msda_jax.methods.auto.label_free import run
from msda_jax.methods.protocol import Method

METHOD = Method("auto", run, uses=("validation", "encoder", "discrepancy"), tasks=TASKS)
