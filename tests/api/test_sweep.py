import dataclasses
import shutil
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.stats

import msda_jax
from msda_jax.methods import source_only
from msda_jax.storage.checkpoints import Checkpoints
from msda_jax.storage.chunks import in_chunks
from tests import fixtures
from tests.fixtures import toy


def test_a_sweep_trains_each_source_once_and_equals_single_runs(msda, tmp_path):
    paths = [toy.write(tmp_path, source) for source in toy.sources()]
    words = ["--source", *paths, "--config", "quick", "--method", "smuda", "--seeds", "0-1"]
    assert msda("sweep", *words, "--grid", "adapt.entropy=0,0.5", "--out", tmp_path / "run")[0] == 0
    rows = toy.table(tmp_path / "run/sweep.csv")
    assert len({(r["adapt.entropy"], r["seed"], r["target"]) for r in rows}) == len(rows) == 12
    with in_chunks(Checkpoints(tmp_path / "run")) as chunks:
        assert sum(slot.phase == "train" for slot in chunks.stored) == 6
    assert len(list(tmp_path.glob("run/checkpoints/*/*"))) < 18
    pair = [float(row["score"]) for row in (rows[2], rows[5])]
    assert float(rows[2]["spread"]) == pytest.approx(np.std(pair, ddof=1))
    alone = toy.adapt(paths[:2], paths[2], seed=1, config=toy.config(adapt__entropy=0.5))
    assert float(rows[-1]["mean_confidence"]) == pytest.approx(alone.predictions.confidence.mean())


@pytest.mark.parametrize(("method", "many"), [("smuda", 1), ("smuda", 1000), ("cmda-ot", 32)])
def test_more_steps_rounds_and_seeds_trace_nothing_new(method, many, monkeypatch):
    # From this many lanes on, outputs and distances have programs. Each side is checked by itself.
    monkeypatch.setattr("msda_jax.engine.inference.MANY_LANES", many)
    monkeypatch.setattr("msda_jax.sites.distances.MANY_LANES", many)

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


def test_a_killed_sweep_resumes(tmp_path):
    paths, events = [toy.write(tmp_path, source) for source in toy.sources()], []
    words = ["--config", "quick", "--method", "smuda", "--seeds", "0-39", "--out", tmp_path / "run"]
    with toy.start("sweep", "--source", *paths, *words, stderr=None) as process:
        while process.poll() is None and not list(tmp_path.glob("run/*/shared/chunk-" + "?" * 16)):
            time.sleep(0.02)
        process.kill()
    assert not (tmp_path / "run/sweep.csv").exists()

    rows = msda_jax.sweep(
        paths,
        methods=["smuda"],
        seeds=[0],
        config="quick",
        out=tmp_path / "run",
        callback=events.append,
    )

    assert sum(event.phase == "train" and event.step == 1 for event in events) < 3
    fresh = msda_jax.sweep(paths, methods=["smuda"], config="quick")
    assert [row["mean_confidence"] for row in rows] == [row["mean_confidence"] for row in fresh]


def test_an_ignored_setting_is_run_once_and_all_rows_share_one_unadapted_model():
    plain, counts = msda_jax.get_method("source-only"), []
    counted = dataclasses.replace(
        plain, run=lambda own, w: counts.append(len(own)) or plain.run(own, w)
    )
    config, target = toy.config(auto__metric="auc"), toy.target(shift=3, spread=2)

    rows = msda_jax.sweep(
        toy.sources(),
        target,
        methods=[counted, "cmda-ot"],
        grid={"client.steps": [5, 20]},
        config=config,
    )

    assert (counts, len(rows), len({row["unadapted_accuracy"] for row in rows})) == ([1], 4, 1)
    assert rows[0]["score"] == pytest.approx(
        toy.adapt(toy.sources(), target, "source-only").summary["scores"]["auc"]
    )


def test_compare_chooses_without_the_targets_labels(msda, tmp_path):
    domains = toy.sources(shift=2, spread=2)
    words = ["--config", "quick", "--seeds", "0-1", "--out", tmp_path / "out"]

    status, out, _ = msda("compare", "--source", *(toy.write(tmp_path, d) for d in domains), *words)

    rows = toy.table(tmp_path / "out/compare.csv")
    assert list(rows[0])[:6] == [
        "discrepancy",
        "target",
        "seed",
        "accuracy",
        "seconds",
        "converged",
    ]
    swd, sinkhorn = np.reshape([float(row["accuracy"]) for row in rows], (2, 3, 2)).mean(axis=2)
    low, high = 100 * np.array(scipy.stats.ttest_rel(swd, sinkhorn).confidence_interval())
    assert (status, f"{low:+.1f} to {high:+.1f}" in out) == (0, True)
    assert (tmp_path / "out/report.html").read_text().count("<circle") == 6
    assert r"\begin{tabular}" in (tmp_path / "out/compare.tex").read_text()
    spoilt = toy.changed(domains[0], y=[*domains[0].y[:3], *np.roll(domains[0].y[3:], 1)])
    again = msda_jax.compare([spoilt, *domains[1:]], seeds=[0], config="quick").runs
    assert [row["setting"] for row in again[::3]] == [row["setting"] for row in rows[::6]]


def test_a_held_out_source_has_no_say_in_a_column_that_another_lacks():
    first, second, target = toy.sources()
    first = toy.changed(first, x=np.where(np.arange(6) == 2, np.nan, first.x))
    target, seen = toy.changed(target, x=target.x + 2 * (np.arange(6) == 2)), []

    def run(problems, workspace):
        seen.append(problems[0].sources[0].x[:, 2])
        return source_only.METHOD(problems, workspace)

    spy = msda_jax.Method("spy", run)
    msda_jax.sweep([first, second, target], [target], methods=[spy], config="quick")
    toy.adapt([first, second], target, spy)
    np.testing.assert_array_equal(*seen)
    np.testing.assert_allclose(seen[0], second.x[:, 2].mean(), atol=0.1)


def test_each_row_runs_the_discrepancy_that_it_names():
    def nothing(key, x, y):
        return 0 * (x.sum() + y.sum())

    def rows(grid, **given):
        given |= {"methods": "smuda", "config": "quick", "grid": grid}
        found = msda_jax.sweep(toy.sources(1), toy.target(shift=2), **given)
        return {row["adapt.discrepancy"]: row["mean_confidence"] for row in found}

    named = [{"adapt.discrepancy": name} for name in ("swd", "sinkhorn")]
    plain, mixed = rows(named), rows([*named, {}], discrepancy=nothing)

    assert mixed.pop("nothing") not in plain.values()
    assert mixed == plain
    with pytest.warns(UserWarning, match="your function is not run"):
        assert rows(named, discrepancy=nothing) == plain


def test_a_sweeps_target_is_not_seen_through_a_backbone_tuned_on_its_labels(tmp_path):
    photos = Path(shutil.copytree(fixtures.PHOTOS, tmp_path / "p"))

    seen = []
    watch = msda_jax.Method(
        "watch",
        lambda problems, workspace: (
            seen.extend(problems) or msda_jax.get_method("source-only")(problems, workspace)
        ),
    )

    def views():
        msda_jax.sweep(
            [photos / "a", photos / "t"],
            methods=[watch],
            config=toy.config(finetune__steps=3, finetune__batch=4, finetune__learning_rate=0.01),
            options=msda_jax.ReadOptions(backbone=str(fixtures.BACKBONES / "basic")),
        )
        target = next(problem.target for problem in seen[::-1] if problem.target.name == "a")
        return np.sort(np.stack([target.x, *target.views.values()]), axis=1)

    before = views()
    (photos / "a/class0/0.png").rename(photos / "a/class1/0.png")
    (photos / "a/class1/1.png").rename(photos / "a/class0/1.png")
    np.testing.assert_allclose(views(), before, atol=1e-6)
