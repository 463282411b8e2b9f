"""Compiles SMUDA's programs before their turn, by running them on models that are all zeros."""

import functools

import jax
import numpy as np

from msda_jax.core.problem import SAMPLE_ROWS, Problem
from msda_jax.engine.cpu.compiling import Warmup
from msda_jax.engine.devices import is_lone_cpu
from msda_jax.engine.loop import compile_job
from msda_jax.engine.phases import Workspace
from msda_jax.methods.smuda.phases import AdaptRequest, adapt_job, rows_if_shared
from msda_jax.model.member import Member
from msda_jax.model.scaling import fit_scaler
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
    own, shape = request.source, request.architecture
    scaler = functools.partial(fit_scaler, own.x, problem.config.scaling, own.release)

    def adaptation() -> None:
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), expected_shapes(shape))
        label = None if own.classes else (0.0, 1.0)
        member = Member(own.name, own.classes, shape, scaler(), zeros, label)
        site = placed(Site(member, curves={}, **summarise(request, member)), source, problem)
        shared = rows_if_shared(source, problem)
        wanted = AdaptRequest(site, problem.target, problem.config, problem.seed, shared)
        compile_job(adapt_job(wanted), workspace.layout)

    return [lambda: compile_job(source_job(request, scaler()), workspace.layout), adaptation]
