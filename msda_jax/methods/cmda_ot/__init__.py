"""CMDA-OT: "Collaborative Multi-source Domain Adaptation Through Optimal Transport".

| Paper | Code |
| --- | --- |
| Section 3.1, the framework | `federation` at the target, and `sites.client` at each source |
| Section 3.2, pseudo-labels | `clusters`, with `ops.hierarchical` |
| Class-regularised transport | `sites.transport`, with `ops.class_ot` |
| Section 3.3, keeping or dropping a transport | `validation` |
| Eq. 6, FedAvg and its weights | `averaging` |
| All of it as one function | `pure` |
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
