import jax
import numpy as np
import pytest

import msda_jax
from tests import toy


def test_a_sweep_trains_each_source_once_and_equals_single_runs(msda, tmp_path):
    paths = [toy.write(tmp_path, source) for source in toy.sources()]
    words = ["--source", *paths, "--config", "quick", "--method", "smuda", "--seeds", "0-1"]
    assert msda("sweep", *words, "--grid", "adapt.entropy=0,0.5", "--out", tmp_path / "run")[0] == 0
    rows = toy.table(tmp_path / "run/sweep.csv")
    assert len({(r["adapt.entropy"], r["seed"], r["target"]) for r in rows}) == len(rows) == 12
    assert len(list(tmp_path.glob("run/checkpoints/sources/*/train-*"))) == 6
    alone = toy.adapt(paths[:2], paths[2], seed=1, config=toy.config(adapt__entropy=0.5))
    assert float(rows[-1]["mean_confidence"]) == pytest.approx(alone.predictions.confidence.mean())


@pytest.mark.parametrize("method", ["smuda", "cmda-ot"])
def test_more_steps_rounds_and_seeds_trace_nothing_new(method):
    def sweep(seeds, **overrides):
        config, target = toy.config(**overrides), toy.target(rows=90 + seeds)
        msda_jax.sweep(toy.sources(), target, methods=[method], seeds=range(seeds), config=config)

    events = []

    def note(event, _, **details):
        if "compile" in event:
            events.append((event, details))

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        sweep(1)
        assert any("trace" in event for event, _ in events)
        events.clear()
        sweep(3, source__steps=90, adapt__steps=55, client__steps=30, federation__rounds=4)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert events == []


def test_lanes_per_device_does_not_change_the_result():
    wide, narrow = (
        toy.adapt(toy.sources(), toy.target(), config=toy.config(compute__lanes_per_device=n))
        for n in (0, 1)
    )
    np.testing.assert_allclose(
        wide.predictions.probabilities, narrow.predictions.probabilities, atol=1e-3
    )
