import threading

import jax
import pytest

import msda_jax
from msda_jax import Method
from msda_jax.engine.cpu.lanes import is_lone_cpu
from msda_jax.methods import auto, smuda
from tests.fixtures import toy

pytestmark = pytest.mark.skipif(not is_lone_cpu(), reason="only a lone CPU compiles ahead")


@pytest.fixture
def lowered():
    names = []

    def listen(event, _, fun_name="", **__):
        names.extend([fun_name] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(
    "domains",
    [
        lambda: [*toy.sources(), toy.target(rows=300)],
        lambda: [toy.amounts(name, i, rows=200 + 200 * i) for i, name in enumerate("abc")],
        lambda: [toy.clinic("a", i).drop(columns=["patient", "site"]) for i in range(3)],
    ],
    ids=["classes", "values", "mixed table"],
)
def test_what_is_compiled_ahead_is_all_that_smuda_needs(domains, lowered):
    def run(problems, workspace):
        for task in smuda.METHOD.ahead(problems[0], workspace):
            task()
        assert lowered.count("jit(scan_steps)") == 2
        lowered.clear()
        outcomes = smuda.run(problems, workspace)
        assert not lowered
        assert not smuda.METHOD.ahead(problems[0], workspace)  # A resumed run compiles nothing.
        return outcomes

    *sources, target = domains()
    method = Method("spy", run, tasks=smuda.METHOD.tasks)
    toy.adapt(sources, target, method, config=toy.config(network__widths=(11, 7)))


def test_a_candidate_compiles_during_the_rehearsal_and_its_failure_there_is_harmless():
    started, rehearsing, order = threading.Event(), threading.Event(), []

    def task():
        started.set()
        order.append(rehearsing.wait(120))
        raise ValueError

    def callback(event):
        if event.phase == "rehearsal":
            order.append(started.wait(120))
            rehearsing.set()

    candidate = Method("slow", smuda.run, ahead=lambda *_: [task])
    result = toy.adapt(
        toy.sources(), toy.target(), "auto", candidates=[candidate], callback=callback
    )
    assert len(order) > 1
    assert all(order)
    assert result.summary["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("methods", "tasks"), [(("default",), 0), (("smuda",), 2), (("smuda", "decision"), 2)]
)
def test_a_method_that_may_not_join_is_not_compiled(methods, tasks):
    def run(problems, workspace):
        assert len(auto.METHOD.ahead(problems[0], workspace)) == tasks
        return smuda.run(problems, workspace)

    config = toy.config(auto__methods=methods)
    msda_jax.adapt(toy.sources(), toy.target(), method=Method("spy", run), config=config)
