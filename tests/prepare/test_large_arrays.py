"""Sources of more pictures than are held in memory."""

import numpy as np
import pytest

import msda_jax
from msda_jax import Domain
from msda_jax.methods.pooled_network import METHOD
from msda_jax.prepare import intake, large_arrays
from msda_jax.sites.streams import Epochs
from tests.fixtures import toy

ROWS = 1600


def pictures(name, seed, rows=ROWS):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    x = rng.integers(128, size=(rows, 8, 8), dtype="B")
    x[y == 1, 3:5] += 120
    return Domain(name, x, y)


@pytest.fixture
def trained_on(monkeypatch):
    """Holds 1000 rows of a source, and lists the places of those that are streamed."""
    monkeypatch.setattr(intake, "_SOURCE_CELLS", 0)
    places = set()
    batches = Epochs.batches

    def listed(self, first, count):
        drawn = np.arange(first * self.batch, min(first + count, self.steps) * self.batch)
        places.update(self.every.places[self.order.take(drawn, mode="wrap")].tolist())
        return batches(self, first, count)

    monkeypatch.setattr(Epochs, "batches", listed)
    return places


@pytest.mark.parametrize("method", ["source-only", METHOD])
def test_every_row_is_trained_on_but_the_targets(method, trained_on):
    source = pictures("big", 0)
    target = source.subset(np.arange(60))
    config = toy.config(source__steps=2, source__batch=32, raw__steps=2, raw__adapt_steps=2)
    events = []
    result = msda_jax.adapt([source], target, method=method, config=config, callback=events.append)

    assert trained_on == set(range(60, ROWS))
    assert max(event.step for event in events) == -(-(ROWS - 60) // 32)
    assert result.summary["accuracy"] > 0.9
    assert "sampled_rows" not in result.summary["warning_kinds"]


def test_streamed_rows_keep_their_labels_and_pass_the_gate(monkeypatch):
    monkeypatch.setattr(intake, "_SOURCE_CELLS", 0)
    plain = pictures("big", 0, 1024)
    cells = plain.x.reshape(-1, 8, 8).copy()
    cells[:, 0, 0] = 0
    cells[7, 0, 0] = 255
    domain = Domain("big", cells, plain.y)
    every = intake.take_in_sources({"big": domain}, msda_jax.ReadOptions()).every["big"]
    whole = every.read(every.places)
    source = msda_jax.Source("big", whole[:2], np.arange(2), ("0", "1"))
    x, y = Epochs(source, every, 64, np.zeros(2, int)).batches(0, 16)

    assert x[..., 0].max() < whole[7, 0] / 2
    bright = x.reshape(1024, 32, -1)[:, 14:18].mean(axis=(1, 2)) > 0.5
    assert np.mean(bright == y.ravel()) > 0.99


def test_the_sample_holds_a_rare_class():
    domain = Domain("d", np.zeros((50_000, 1)), np.arange(50_000) > 5)
    assert set(range(6)) <= set(large_arrays.with_every_class(domain, 1000))
