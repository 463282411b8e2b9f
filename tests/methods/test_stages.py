"""Given the same rows and keys, the pure functions and `adapt` agree stage by stage."""

import jax
import numpy as np
import pytest

import msda_jax
from msda_jax.core.arrays import shuffled
from msda_jax.core.fingerprints import key_for
from msda_jax.engine.pure import traced_config
from msda_jax.methods.cmda_ot import pure as cmda_ot
from msda_jax.methods.smuda import pure as smuda
from tests.fixtures import toy

NAMES = ("site0", "site1", "site2")
PADDING = 7


def close(found, expected, tolerance):
    for pair in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(*pair, atol=tolerance)


def lane(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def host_order(key, mask):
    """Is `real_first`, with the host's shuffle."""

    def order(key, mask):
        return np.resize(shuffled(np.asarray(key), int(mask.sum())), len(mask)).astype("i")

    shape = jax.ShapeDtypeStruct(mask.shape, np.int32)
    return jax.pure_callback(order, shape, key, mask, vmap_method="sequential")


def host_keys(*purpose):
    return np.stack([key_for(0, name, *purpose) for name in NAMES])


def both(method, module, keys, settings, monkeypatch):
    """Returns the pure stages, `adapt`'s result, and its phases. The gate keeps every value."""
    config = {"preset": "quick", "gmm.min_rows": 1, **settings}
    sources = [toy.domain(n, i, rows=84 + 3 * i, shift=1, spread=1) for i, n in enumerate(NAMES)]
    seen = {}

    def run(problems, workspace):
        seen.update(problem=problems[0], results=workspace.results)
        return msda_jax.get_method(method)(problems, workspace)

    target = toy.target(shift=2, spread=1)
    result = msda_jax.adapt(sources, target, method=msda_jax.Method("spy", run), config=config)
    phases = {(slot.phase, slot.source): value for slot, value in seen["results"].items()}

    problem = seen["problem"]
    own = (source.own if method == "smuda" else source for source in problem.sources)
    stacked = msda_jax.stack_sources([(source.x, source.y) for source in own])
    x = np.pad(problem.target.x.astype("f"), [(0, PADDING), (0, 0)])
    mask = np.arange(len(x)) < len(target.x)
    monkeypatch.setattr(module, "real_first", host_order)

    def stages(*arrays):
        return module.run_stages(*arrays, 3, traced_config(config, {}))

    with jax.default_matmul_precision("highest"):
        return jax.jit(stages)(keys, stacked, x, mask), result, phases


@pytest.fixture(scope="module", params=[{}, {"adapt.diversity": 0.3, "scaling": "standard"}])
def of_smuda(request):
    keys = smuda.Keys(*map(host_keys, ("start", "train", "samples", "adapt")))
    with pytest.MonkeyPatch.context() as monkeypatch:
        return both("smuda", smuda, keys, request.param | {"ensemble.threshold": 0.8}, monkeypatch)


@pytest.mark.parametrize(("stage", "phase"), [("trained", "train"), ("adapted", "adapt")])
def test_smudas_networks(stage, phase, of_smuda):
    stages, _, phases = of_smuda
    for i, name in enumerate(NAMES):
        network, member = lane(getattr(stages, stage), i), phases[phase, name]["member"]
        close(network["scaler"], member.scaler.scaling._asdict(), 1e-5)
        close(network["variables"], member.variables, 1e-3)


def test_smudas_gmms(of_smuda):
    stages, _, phases = of_smuda
    for i, name in enumerate(NAMES):
        close(lane(stages.gmm, i), phases["gmm", name]["gmm"], 1e-3)


def test_smudas_weights_and_predictions(of_smuda):
    stages, result, _ = of_smuda
    assert len(set(result.weights.values())) > 1
    close(stages.weights, np.array(list(result.weights.values())), 1e-6)
    close(stages.probabilities[:-PADDING], result.predictions.probabilities, 1e-3)


@pytest.fixture(scope="module", params=["gated", "always"])
def of_cmda_ot(request):
    rounds = np.stack([host_keys("client", number) for number in (1, 2)])
    shared = (key_for(0, "clusters"), key_for(0, "shared start"))
    keys = cmda_ot.Keys(*shared, host_keys("client", "probe"), rounds)
    # The host keeps robustly scaled rows in half precision once they are transported.
    settings = {"transport.keep": request.param, "transport.eta": (0, 0.1), "scaling": "standard"}
    with pytest.MonkeyPatch.context() as monkeypatch:
        return both("cmda-ot", cmda_ot, keys, settings, monkeypatch)


def test_cmda_ots_pseudo_labels(of_cmda_ot):
    stages, result, phases = of_cmda_ot
    named = np.array(result.summary["validation"]["cluster_classes"])
    expected = named[phases["clusters", None]["labels"]]
    assert np.array(toy.CLASSES)[stages.labels[: len(expected)]].tolist() == expected.tolist()


def test_cmda_ots_transports_score_alike(of_cmda_ot):
    stages, result, _ = of_cmda_ot
    expected = [
        [facts["score_original"], *(point["score"] for point in facts["grid"])]
        for facts in result.summary["sources"].values()
    ]
    assert np.ptp(expected) > 0.05
    close(stages.scores, np.array(expected), 1e-6)


def test_cmda_ots_rounds_and_predictions(of_cmda_ot):
    stages, result, phases = of_cmda_ot
    weights = [facts["round_weights"] for facts in result.summary["sources"].values()]
    close(stages.weights, np.transpose(weights), 1e-6)
    close(stages.params["variables"], phases["round002", None]["models"]["site0"], 1e-3)
    close(stages.probabilities[:-PADDING], result.predictions.probabilities, 1e-3)
