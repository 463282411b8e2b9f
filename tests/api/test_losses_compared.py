"""The user's own discrepancies in `compare` and `sweep`."""

import sys

import pytest

import msda_jax
from tests.fixtures import toy

MODULE = """
def all_pairs(key, x, y):
    return ((x[:, None] - y) ** 2).sum(axis=2).min(axis=1).mean() / x.shape[1]
"""


def idle(key, x, y):
    return 0 * x.sum()


def test_compare_imports_a_loss_and_draws_its_cost(msda, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "my_losses.py").write_text(MODULE)
    paths = [toy.write(tmp_path, source) for source in toy.sources(2)]
    words = ["--source", *paths, "--config", "quick", "--seeds", 0, "--out", "out"]
    status, summary, errors = msda("compare", *words, "--discrepancy", "SWD", "my_losses:all_pairs")
    assert status == 0, errors
    page = (tmp_path / "out/report.html").read_text()

    assert "SWD less my_losses:all_pairs" in summary
    assert len({row["discrepancy"] for row in toy.table(tmp_path / "out/compare.csv")}) == 2
    assert page.count("<polyline") == 4
    assert r"my\_losses:all\_pairs" in (tmp_path / "out/compare.tex").read_text()
    assert "would not write again" in msda("compare", *words)[2]


def test_a_sweep_runs_each_loss():
    def pushed(key, x, y):
        return -(x**2).mean()

    config = toy.config(adapt__entropy=0, adapt__learning_rate=0.05)
    losses = ["swd", idle, pushed]
    rows = msda_jax.sweep(
        toy.sources(2), toy.target(), methods="smuda", config=config, discrepancy=losses
    )
    assert [row["adapt.discrepancy"] for row in rows] == ["swd", "idle", "pushed"]
    assert len({row["mean_confidence"] for row in rows}) == 3


@pytest.mark.parametrize(
    ("losses", "message"),
    [
        (["swd", "no_such_module:f"], "No module named"),
        (["swd", "math:pi"], "not 'math:pi'"),
        (["swd", "mmd"], "not 'mmd'"),
        ([idle, idle], "Two discrepancies"),
    ],
)
def test_a_bad_list_is_refused(losses, message):
    with pytest.raises(msda_jax.InputError, match=message):
        msda_jax.compare(toy.sources(), discrepancy=losses)
