"""DECISION (Ahmed et al. 2021).

`objective` has its loss, and `phases` trains all the source models and their weights on it.
"""

from msda_jax.core.settings import FEDERATED
from msda_jax.methods.decision.phases import run
from msda_jax.methods.protocol import Method

METHOD = Method("decision", run, uses=("encoder",), ignores=FEDERATED)
