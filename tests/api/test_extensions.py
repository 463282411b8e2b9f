"""Users' own encoders, losses, callbacks and methods."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import msda_jax
from msda_jax.core.release import Release
from tests.fixtures import toy


class Small(nn.Module):
    width: int = 8
    activation: Callable = nn.relu

    @nn.compact
    def __call__(self, x, *, train):
        x = nn.BatchNorm(use_running_average=not train)(nn.Dense(self.width)(x))
        return nn.Dropout(0.1, deterministic=not train)(self.activation(x))


def mean_gap(key, x, y):
    return jnp.sum((x.mean(axis=0) - y.mean(axis=0)) ** 2)


@pytest.mark.parametrize("method", ["smuda", "cmda-ot", "decision", "auto"])
def test_an_encoder_trains_resumes_and_loads(method, tmp_path):
    def run():
        return toy.adapt(toy.sources(2), toy.target(), method, encoder=Small(), out=tmp_path)

    first, second = run(), run()
    assert first.summary["accuracy"] > 0.95
    assert second.summary["phases"]["computed"] == 0
    if method != "auto":
        assert {z.shape for z in first.model.embeddings(toy.target()).values()} == {(90, 8)}
    found = msda_jax.load_model(tmp_path, encoder=Small()).predict(toy.target())
    np.testing.assert_array_equal(found.probabilities, first.predictions.probabilities)


def test_another_encoder_is_refused_by_a_model_and_retrained_in_a_run(tmp_path):
    toy.adapt(toy.sources(1), toy.target(), encoder=Small(), out=tmp_path)
    for other, message in [
        (None, "not stored"),
        (Small(9), "differs"),
        (Small(8, nn.elu), "differs"),
    ]:
        with pytest.raises(msda_jax.InputError, match=message):
            msda_jax.load_model(tmp_path, encoder=other)
    again = toy.adapt(toy.sources(1), toy.target(), encoder=Small(8, nn.elu), out=tmp_path)
    assert again.summary["phases"] == {"computed": 3, "reused": 0}


def test_an_encoders_batch_norm_takes_the_targets_statistics():
    target = toy.target(shift=3)
    (member,) = toy.adapt(toy.sources(1), target, encoder=Small()).model.ensemble.members
    dense = member.variables["params"]["encoder"]["Dense_0"]
    hidden = (
        member.scaler(Release().rows(target.x, only_far=True)) @ dense["kernel"] + dense["bias"]
    )
    stats = member.variables["batch_stats"]["encoder"]["BatchNorm_0"]
    np.testing.assert_allclose(stats["mean"], hidden.mean(axis=0), atol=0.01)
    np.testing.assert_allclose(stats["var"], hidden.var(axis=0), rtol=0.01)


def test_a_bundle_with_an_encoder_may_have_its_columns_in_another_order(tmp_path):
    first, second = toy.sources(2)
    moved = toy.changed(second, x=np.roll(second.x, 2, 1), features=np.roll(second.features, 2))
    msda_jax.export(moved, bundle := tmp_path / "z.msda", config="quick", encoder=Small())
    summary = toy.adapt([first, bundle], toy.target(), encoder=Small()).summary
    assert summary["scores"]["source_accuracy"]["z"] > 0.95
    with pytest.raises(msda_jax.InputError, match=r"z\.msda.*encoder="):
        toy.adapt([bundle], toy.target())


def test_a_loss_is_used_and_a_changed_one_adapts_again(tmp_path):
    def run(scale):
        return toy.adapt(
            toy.sources(1),
            toy.target(),
            discrepancy=lambda *given: 0 * mean_gap(*given) + scale,
            out=tmp_path,
        ).summary

    assert set(run(7.0)["curves"]["site0: adaptation"]["discrepancy"]) == {7}
    assert [run(scale)["phases"]["computed"] for scale in (7.0, 8.0)] == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": Small}, "linen module"),
        ({"encoder": nn.Dense(3)}, "train"),
        ({"discrepancy": lambda key, x, y: x - y}, "scalar, but"),
        ({"discrepancy": lambda x, y: 0.0}, "key, x, y"),
        ({"discrepancy": mean_gap, "method": "decision"}, "does not use discrepancy"),
        ({"method": msda_jax.Method("idle", lambda *_: [])}, "one Outcome"),
        ({"seed": 1.5}, "whole number"),
    ],
)
def test_a_wrong_part_is_named(options, message):
    with pytest.raises(msda_jax.InputError, match=message):
        toy.adapt(toy.sources(1), toy.target(), **options)


def test_a_callback_sees_every_step_and_changes_nothing():
    events = []
    watched = toy.adapt(toy.sources(2), toy.target(), callback=events.append)
    for phase, steps in {"train": 60, "adapt": 20}.items():
        own = [e for e in events if (e.phase, e.source) == (phase, "site1")]
        assert [event.step for event in own] == list(range(1, steps + 1))
    curve = watched.summary["curves"]["site1: adaptation"]["discrepancy"]
    assert [event.metrics["discrepancy"] for event in own] == pytest.approx(curve, abs=1e-5)
    np.testing.assert_equal(
        toy.parameters(watched), toy.parameters(toy.adapt(toy.sources(2), toy.target()))
    )


def test_a_dict_is_a_config_and_numpy_integers_are_integers(tmp_path):
    config = {
        "preset": "quick",
        "adapt": {"steps": np.int64(7)},
        "network.widths": np.array([32, 16]),
    }
    result = toy.adapt(toy.sources(1), toy.target(), config=config, seed=np.int64(2), out=tmp_path)
    expected = toy.adapt(toy.sources(1), toy.target(), config=toy.config(adapt__steps=7), seed=2)
    np.testing.assert_equal(toy.parameters(result), toy.parameters(expected))
    assert toy.results(tmp_path)["seed"] == 2


def nearest_means(problems, workspace, sign=1):
    def member(source):
        centre, spread = source.x.mean(axis=0), source.x.std()
        z = (source.x - centre) / spread
        means = np.array([z[source.y == c].mean(axis=0) for c in range(len(source.classes))])
        kernel = 5 * sign * means.T / spread
        bias = -2.5 * (means**2).sum(axis=1) - centre @ kernel
        return msda_jax.linear_member(source.name, source.classes, kernel, bias)

    def outcome(problem):
        weights = {source.name: 1 / len(problem.sources) for source in problem.sources}
        members = tuple(map(member, problem.sources))
        model = msda_jax.Ensemble(problem.classes, members, np.array(list(weights.values())))
        return msda_jax.Outcome(model, model, weights)

    return list(map(outcome, problems))


MEANS = msda_jax.Method("means", nearest_means, needs_rows=True)


def test_the_check_tells_a_sound_method_from_a_broken_one():
    msda_jax.check_method(MEANS)
    with pytest.raises(AssertionError, match="backwards must learn an easy task"):
        msda_jax.check_method(
            msda_jax.Method("backwards", functools.partial(nearest_means, sign=-1))
        )


def test_an_installed_method_reaches_the_command(msda, tmp_path, monkeypatch):
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[msda_jax.methods]\nmeans = {__name__}:MEANS\n")
    monkeypatch.syspath_prepend(tmp_path)
    status, out, _ = msda(
        "adapt", *toy.flags(tmp_path), "--method", "means", "--out", tmp_path / "r"
    )
    assert (status, out.split()[0]) == (0, "means")
    assert "means on target" in (tmp_path / "r/report.html").read_text()


def test_a_method_has_keys_of_its_own():
    def run(problems, workspace):
        return [nearest_means([p], workspace, p.config.signed.sign)[0] for p in problems]

    signed = msda_jax.Method("signed", run, settings={"sign": msda_jax.Setting(1, at_least=-1)})
    rows = msda_jax.sweep(
        toy.sources(), toy.target(), methods=signed, grid={"signed.sign": [1, -1]}
    )
    assert [row["accuracy"] > 0.9 for row in rows] == [True, False]
    with pytest.raises(msda_jax.InputError, match=r"signed\.sign must be at least -1"):
        toy.adapt(toy.sources(), toy.target(), signed, config={"signed": {"sign": -2}})


@pytest.mark.parametrize("evidence", ["rehearsal", "label-free"])
def test_auto_weighs_a_users_candidates(evidence):
    backwards = msda_jax.Method("backwards", functools.partial(nearest_means, sign=-1))
    config = toy.config(auto__evidence=evidence, auto__methods=())
    found = toy.adapt(
        toy.sources(), toy.target(), "auto", config=config, candidates=[MEANS, backwards]
    ).summary
    assert found["candidates"]["means"]["score"] > -0.02
    assert found["scores"]["candidate_accuracy"]["means"] > 0.95
    assert found["candidates"]["backwards"]["share"] == 0
    assert found["accuracy"] > 0.95


@pytest.mark.parametrize("method", ["auto", "smuda", "cmda-ot"])
def test_the_callers_arrays_are_never_written_to(method, tmp_path):
    domains = []
    for j, domain in enumerate([*toy.sources(), toy.target()]):
        x = domain.x.copy()
        x[:, j], x[::7, 4], x[3, 5] = np.nan, np.nan, 1e9
        x.flags.writeable = False
        domains.append(toy.changed(domain, x=x))
    *sources, target = domains
    result = toy.adapt(sources, target, method)
    assert list(result.model.predict(target).labels) == list(result.predictions.labels)
    msda_jax.export(sources[0], tmp_path / "site.msda", config="quick")
    assert all(np.isnan(domain.x[:, j]).all() for j, domain in enumerate(domains))
