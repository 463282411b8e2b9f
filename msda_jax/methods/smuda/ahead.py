"""Compiles SMUDA's programs before their turn, by running them on models that are all zeros."""

import jax
import numpy as np

from msda_jax.core.problem import SAMPLE_ROWS, Problem
from msda_jax.engine.compilation import Warmup
from msda_jax.engine.cpu.lanes import is_lone_cpu
from msda_jax.engine.loop import compile_task
from msda_jax.engine.phases import Workspace
from msda_jax.methods.smuda.phases import adapt_jobs, request_for
from msda_jax.nn.network import expected_shapes
from msda_jax.sites.site import Site
from msda_jax.sites.training import SiteRequest, placed, source_job, summarise


def compile_tasks(problem: Problem, workspace: Workspace) -> list[Warmup]:
    """Has none if the sources are trained, or if the rows would take longer than the compiler."""
    sources = problem.raw_sources
    # A user's code may not be safe to trace in two threads.
    if problem.encoder is not None or problem.discrepancy is not None or not is_lone_cpu():
        return []
    if not sources or max(len(problem.target.x), *(len(s.x) for s in sources)) > SAMPLE_ROWS:
        return []
    source = max(sources, key=lambda source: len(source.x))
    request = SiteRequest(source.own, problem.config, problem.seed)
    if workspace.find(request.slot) is not None:
        return []
    layout = workspace.layout

    def training() -> None:
        compile_task(source_job(request).task, layout)

    def adaptation() -> None:
        shapes = expected_shapes(request.architecture)
        member = request.member(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))
        (summary,) = summarise([(request, member)], layout)
        site = placed(Site(member, curves={}, **summary), source, problem)
        (job,) = adapt_jobs([request_for(problem, site, source)], layout)
        compile_task(job.task, layout)

    return [training, adaptation]
