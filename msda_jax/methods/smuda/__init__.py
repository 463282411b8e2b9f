"""SMUDA: Stan and Rostami, "Secure Domain Adaptation with Multiple Sources", Algorithm 1.

| Paper | Code |
| --- | --- |
| Source training | `sites.training`, with `nn.steps.supervised_step` |
| Eq. 1, the GMM | `sites.training`, with `ops.gmm.fit_gmm` |
| Eq. 2, the sliced distance | `discrepancies`, with `ops.sliced` |
| Eq. 4, the adaptation loss | `alignment`; `adaptation` runs it as a lane for each source |
| Eq. 5, the source weights | `methods.weighting` |
| All of it as one function | `pure` |

The parts in `sites` are those that DECISION and source-only also start from.
"""

from collections.abc import Sequence

from msda_jax.core.problem import TASKS, Problem
from msda_jax.core.settings import FEDERATED
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.outcome import Outcome
from msda_jax.methods.protocol import Method
from msda_jax.methods.smuda.ahead import compile_tasks
from msda_jax.methods.smuda.phases import adapt_sites, adapted_outcome
from msda_jax.methods.weighting import unadapted_outcome
from msda_jax.sites.training import sites_of


def run(problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
    sites = sites_of(problems, workspace)
    unadapted = list(map(unadapted_outcome, problems, sites))
    return list(
        map(adapted_outcome, problems, sites, unadapted, adapt_sites(problems, sites, workspace))
    )


METHOD = Method(
    "smuda",
    run,
    uses=("encoder", "discrepancy"),
    tasks=TASKS,
    ignores=(*FEDERATED, "decision"),
    ahead=compile_tasks,
)
