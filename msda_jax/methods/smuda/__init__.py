"""SMUDA: Stan and Rostami, "Secure Domain Adaptation with Multiple Sources", Algorithm 1.

| Paper | Code |
| --- | --- |
| Source training | `sites.stages.source_task`, with `nn.steps.supervised_step` |
| Eq. 1, the GMM | `sites.stages.fit_source_gmm` |
| Eq. 2, the sliced distance | `discrepancies`, with `ops.sliced` |
| Eq. 4, the adaptation loss | `stages.align_task`, with `recipe` and `alignment` |
| Eq. 5, the source weights | `core.voting` |
| Those stages as one function | `pure` |
| The same as lanes with checkpoints | `phases`, `sites.training` and `methods.weighting` |

The parts in `sites` are those that DECISION and source-only also start from.
"""

from msda_jax.core.problem import TASKS
from msda_jax.core.settings import FEDERATED
from msda_jax.methods.protocol import Method
from msda_jax.methods.smuda.ahead import compile_tasks
from msda_jax.methods.smuda.phases import run

METHOD = Method(
    "smuda",
    run,
    uses=("encoder", "discrepancy"),
    tasks=TASKS,
    ignores=(*FEDERATED, "decision"),
    ahead=compile_tasks,
)
