"""CMDA-OT: "Collaborative Multi-source Domain Adaptation Through Optimal Transport".

| Paper | Code |
| --- | --- |
| Section 3.1, the framework | `phases` at the target, and `sites.client` at each source |
| Section 3.2, pseudo-labels | `ops.clustering`, `sites.stages.name_clusters` and `stages.vote` |
| Class-regularised transport | `sites.stages.transport_block`, with `ops.class_ot` |
| Section 3.3, keeping or dropping a transport | `stages.chosen_option` |
| Eq. 6, FedAvg and its weights | `averaging` and `stages.round_merit` |
| Those stages as one function | `pure` |
"""

from msda_jax.core.problem import TASKS
from msda_jax.core.settings import SOURCE_FREE
from msda_jax.methods.cmda_ot.phases import federate
from msda_jax.methods.protocol import Method

METHOD = Method(
    "cmda-ot",
    federate,
    needs_rows=True,
    needs_one_space=True,
    uses=("validation", "encoder"),
    tasks=TASKS,
    ignores=(*SOURCE_FREE, "adapt", "decision"),
)
