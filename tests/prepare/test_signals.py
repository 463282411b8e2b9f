"""Whole runs on recordings, sound and arrays of signals."""

import dataclasses
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import soundfile

import msda_jax
from msda_jax import Domain, InputError, ReadOptions
from msda_jax.data.signals.windows import resampled
from msda_jax.outputs import network_trial
from tests.fixtures import toy
from tests.fixtures.cases import is_honest
from tests.fixtures.recordings import PLAIN, adapted, session, tones, write_calls

FLAGS = ("--set", "auto.methods=()")


def unflattened(domain):
    return domain.x.reshape(-1, *domain.shape)


def onnx_outputs(msda, run, x):
    runtime = pytest.importorskip("onnxruntime")
    assert msda("convert", run, "--out", run / "m.onnx")[0] == 0
    graph = runtime.InferenceSession(run / "m.onnx")
    return np.vstack([graph.run(None, {"x": np.float32(rows)})[0] for rows in x])


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """One window alone often misleads."""
    folder = tmp_path_factory.mktemp("noisy")
    sources = {f"s{seed}": session(seed, bouts=18, noise=1.6) for seed in range(3)}
    session(3, noise=1.6).to_csv(folder / "t.csv", index=False)
    config = PLAIN | {"signals.front_end": "statistics"}
    return folder, sources, adapted(sources, folder / "t.csv", config=config, out=folder / "run")


def test_smoothing_gains_and_learns_no_order(noisy):
    folder, sources, result = noisy
    config = PLAIN | {"signals.front_end": "statistics", "signals.smoothing": False}

    rough = adapted(sources, folder / "t.csv", config=config)

    assert result.summary["accuracy"] > max(rough.summary["accuracy"] + 0.05, 0.9)
    assert (rough.summary["smoothing"], is_honest(result.summary, 0.03)) == (None, True)
    p = rough.predictions.probabilities
    times = np.arange(len(p)) / 2
    forwards = result.model.persistence(p, times)
    np.testing.assert_allclose(result.model.persistence(p[::-1], times)[::-1], forwards, atol=1e-5)


def test_a_run_writes_windows_segments_and_a_timeline(noisy, msda):
    folder, _, result = noisy
    windows = pd.read_csv(folder / "run/predictions.csv")
    segments = pd.read_csv(folder / "run/segments.csv")

    assert list(windows)[:4] == ["file", "start", "end", "prediction"]
    assert list(segments) == ["file", "start", "end", "prediction", "confidence"]
    assert [*segments.start, 180] == [0, *segments.end]
    at = np.searchsorted(segments.end, windows.start + 1)
    assert segments.prediction[at].tolist() == windows.prediction.tolist()
    assert "Timeline of" in (folder / "run/report.html").read_text()
    assert result.summary["importance"][0]["name"].startswith(("up ", "side "))

    again = ["--out", folder / "p.csv", "--segments", folder / "s.csv"]
    assert msda("predict", folder / "run", folder / "t.csv", *again)[0] == 0
    pd.testing.assert_frame_equal(pd.read_csv(folder / "p.csv"), windows, atol=1e-4)
    pd.testing.assert_frame_equal(pd.read_csv(folder / "s.csv"), segments, atol=1e-4)


def test_onnx_gives_the_windows_probabilities_before_smoothing(noisy, msda):
    folder, _, result = noisy
    x = session(3, noise=1.6)[["up", "side"]].to_numpy()
    windows = np.lib.stride_tricks.sliding_window_view(x, 50, axis=0)[::25].transpose(0, 2, 1)

    wanted = dataclasses.replace(result.model, persistence=None).predict(folder / "t.csv")

    got = onnx_outputs(msda, folder / "run", [windows])
    np.testing.assert_allclose(got, wanted.probabilities, atol=2e-3)
    np.testing.assert_allclose(got, result.model.predict(windows).probabilities, atol=2e-3)


def test_overlapping_windows_count_as_few_and_never_score_their_neighbours(noisy):
    folder, sources, result = noisy
    dense = result.model.predict(folder / "t.csv", ReadOptions(step=0.2)).estimate
    usual = result.predictions.estimate

    assert dense.high - dense.low > 0.8 * (usual.high - usual.low)
    assert result.summary["sources"]["s0"]["rows"] == 18 * 9
    label = session(3, noise=1.6).label[125]
    given = adapted(sources, folder / "t.csv", target_labels={5: label}).summary["scores"]
    assert given["labelled_rows"] == result.summary["scores"]["labelled_rows"] - 3


def test_a_new_run_leaves_no_old_segments(tmp_path):
    adapted([session(0), session(1)], session(2), out=tmp_path)
    assert (tmp_path / "segments.csv").exists()

    toy.adapt(toy.sources(), toy.target(), "auto", out=tmp_path, overwrite=True)

    assert not (tmp_path / "segments.csv").exists()


def test_the_benchmarks_peers_get_the_front_ends_features(msda, tmp_path):
    for seed in range(3):
        session(seed).to_csv(tmp_path / f"s{seed}.csv", index=False)

    words = ["--window", 2, "--method", "auto", "--out", tmp_path / "out", *FLAGS]
    assert msda("benchmark", tmp_path, *words)[0] == 0

    assert pd.read_csv(tmp_path / "out/benchmark.csv").groupby("method").score.mean().median() > 0.9


def test_drift_names_a_channel(noisy):
    table = session(3, noise=1.6)

    with pytest.warns(UserWarning, match="'side (spread|mean)'"):
        assert noisy[2].model.predict(table.assign(side=table.side * 1000)).estimate is None


def test_sources_of_other_rates_and_bundles_of_recordings(tmp_path):
    session(0, rate=50).to_csv(tmp_path / "a.csv", index=False)
    options = ReadOptions(window=2)
    config = toy.config(signals__rate=25.0)
    msda_jax.export(tmp_path / "a.csv", tmp_path / "a.msda", options=options, config=config)
    sources = [tmp_path / "a.msda", session(1, rate=100)]

    result = adapted(sources, session(2), method="smuda", config=config)

    assert result.summary["accuracy"] > 0.95
    assert result.model.predict(session(2, rate=40)).scores["accuracy"] > 0.9


def test_onnx_resamples_as_scipy_does():
    from msda_jax.outputs.onnx import graph, signals, tensors

    runtime = pytest.importorskip("onnxruntime")
    x = np.random.default_rng(0).normal(9.8, 1, (1, 1, 203))
    for up, down in ((1, 2), (160, 441), (5, 4)):
        built = graph.Graph()
        y = signals._resampled(tensors.Tensor(built.input("x", graph.DOUBLE, 1, "time")), up, down)
        flat = y.value.then("Flatten")
        wanted = resampled(x[0].T, down, up).T
        model = built.serialised({"y": (flat, graph.DOUBLE, wanted.size)}, {})
        np.testing.assert_allclose(
            runtime.InferenceSession(model).run(None, {"x": x})[0], wanted, atol=1e-5
        )


def test_regression_is_smoothed_too():
    def effort(seed):
        table = session(seed, noise=1, order=["rest"] * 12)
        level = 2 + np.sin(table.time / 9 + seed)
        return table.assign(up=(table.up - 9.8) / (1 + seed / 10) * level, label=level)

    sources = [effort(seed) for seed in range(3)]
    smooth = adapted(sources, effort(3)).summary
    rough = adapted(sources, effort(3), config=PLAIN | {"signals.smoothing": False}).summary

    assert smooth["task"] == "regression"
    assert smooth["rmse"] < min(0.85 * rough["rmse"], 0.25)


@pytest.mark.parametrize("rate", [8000, 22_050])
def test_sounds_of_any_format_reach_onnx_as_raw_samples(msda, tmp_path, rate):
    sources = [
        write_calls(tmp_path / "a", 0, 44_100, "flac", channels=2, subtype="PCM_24"),
        write_calls(tmp_path / "b", 1, 8000, "ogg"),
    ]
    target = write_calls(tmp_path / "t", 2, rate, subtype="FLOAT")
    run = tmp_path / "run"

    assert msda("adapt", "--source", *sources, "--target", target, "--out", run, *FLAGS)[0] == 0

    table = pd.read_csv(run / "predictions.csv")
    assert toy.results(run)["accuracy"] == 1
    assert "8000 Hz, as cepstra" in toy.results(run)["columns"]["input"]
    assert not (run / "segments.csv").exists()
    clips = [soundfile.read(file, always_2d=True)[0][None] for file in table.file]
    np.testing.assert_allclose(onnx_outputs(msda, run, clips), table[["p_down", "p_up"]], atol=2e-3)


@pytest.mark.parametrize("kept", [0, 20, 44, 3000])
def test_a_broken_sound_is_named_and_nothing_is_written(msda, tmp_path, kept):
    source, target = (write_calls(tmp_path / name, 0) for name in "at")
    broken = target / "up/03.wav"
    broken.write_bytes(broken.read_bytes()[:kept])

    status, _, errors = msda(
        "adapt", "--source", source, "--target", target, "--out", tmp_path / "run"
    )

    assert (status, str(broken) in errors, (tmp_path / "run").exists()) == (2, True, False)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_target_in_another_unit(unit):
    summary = toy.adapt([tones(0), tones(1)], tones(2, unit=unit), "auto").summary

    assert summary["accuracy"] > 0.97


def test_channels_first_is_asked_about_and_then_the_same():
    def turned(domain):
        return Domain(domain.name, unflattened(domain).transpose(0, 2, 1), domain.y)

    *sources, target = map(turned, domains := [tones(seed) for seed in range(3)])

    with pytest.raises(InputError, match="--channels first"):
        msda_jax.adapt(sources, target)
    np.testing.assert_array_equal(
        msda_jax.adapt(sources, target, channels="first", config=PLAIN).predictions.probabilities,
        msda_jax.adapt(domains[:2], domains[2], config=PLAIN).predictions.probabilities,
    )


@pytest.mark.parametrize("front_end", ["best", "network"])
def test_longer_windows_are_not_stretched(front_end):
    config = toy.config(signals__front_end=front_end)

    result = toy.adapt([tones(0, 32), tones(1, 32)], tones(2, 64), "auto", config=config)

    assert result.summary["accuracy"] > 0.97
    assert result.model.predict(tones(3, 128)).scores["accuracy"] > 0.97


def test_signals_of_unequal_length_may_be_padded_with_nan():
    def padded(seed):
        domain = tones(seed)
        ends = np.random.default_rng(seed).integers(64, 129, (90, 1, 1))
        x = np.where(np.arange(128)[:, None] < ends, unflattened(domain), np.nan)
        return Domain(domain.name, x, domain.y)

    assert (
        msda_jax.adapt([padded(0), padded(1)], padded(2), config=PLAIN).summary["accuracy"] > 0.97
    )


def test_long_clips_need_little_memory():
    *sources, target = (
        Domain(d.name, np.float32(unflattened(d)[..., :1]), d.y)
        for d in (tones(seed, 480_000, rows=12) for seed in range(3))
    )

    tracemalloc.start()
    summary = msda_jax.adapt(sources, target, config=PLAIN).summary
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert summary["accuracy"] == 1
    assert peak < 300e6


def test_a_clock_is_no_feature():
    order = ["rest", "walk", "run"]  # The same protocol, so that the clock tells the label.
    sources = [session(seed, order=order) for seed in range(2)]
    target = session(2, order=order)

    result = msda_jax.adapt(sources, target, config=PLAIN)

    assert any(
        "'time' is a clock" in text and "--window" in text for text in result.summary["warnings"]
    )
    later = result.model.predict(target.assign(time=target.time + 100))
    np.testing.assert_array_equal(later.labels, result.predictions.labels)


def test_the_network_joins_only_where_it_may_gain_and_stays_if_it_does(monkeypatch):
    def spikes(seed):
        """Two shapes with one histogram and one spectrum, anywhere in the window."""
        rng = np.random.default_rng(seed)
        y = np.arange(160) % 2
        x = 0.1 * rng.normal(size=(160, 24, 2))
        for row, label in zip(x, y, strict=True):
            at = rng.integers(20)
            row[at : at + 4, 0] += rng.choice([-3, 3]) * np.array([1, 1, -1, 0])[:: 2 * label - 1]
        return Domain(f"s{seed}", x, y)

    config = toy.config(auto__methods=("default",), raw__steps=300)
    hard = toy.adapt([spikes(0), spikes(1)], spikes(2), "auto", config=config).summary
    monkeypatch.setattr(network_trial, "run_method", None)
    easy = toy.adapt([tones(0), tones(1)], tones(2), "auto", config=config).summary

    assert hard["columns"]["input"] == "signals, as 24 x 2"
    assert min(hard["accuracy"], easy["accuracy"]) > 0.9


def test_swapped_channels_are_noticed():
    def uneven(seed, order=(0, 1)):
        domain = tones(seed)
        x = unflattened(domain).copy()
        x[..., 1] = np.random.default_rng(seed).normal(size=x.shape[:2])
        return Domain(domain.name, x[..., order], domain.y)

    sources = [uneven(0), uneven(1)]
    swapped = msda_jax.adapt(sources, uneven(2, (1, 0)), config=PLAIN).summary

    assert (swapped["estimate"], "order 2, 1" in " ".join(swapped["warnings"])) == (None, True)
    assert msda_jax.adapt(sources, uneven(2), config=PLAIN).summary["estimate"]["value"] > 0.9


def test_a_target_with_its_channels_reversed_is_judged_honestly(real_data):
    *sources, target = map(msda_jax.read_domain, sorted((real_data / "raw/emg").iterdir()))
    target = Domain("reversed", unflattened(target)[..., ::-1], target.y)

    summary = msda_jax.adapt(sources, target, config=PLAIN).summary

    assert is_honest(summary, withheld="channels")
    assert summary["verdict"]["outcome"] == "unclear"


@pytest.mark.parametrize(("name", "options"), [("phones", {"window": 2.56}), ("speech", {})])
def test_real_recordings(real_data, name, options):
    target, *sources = sorted((real_data / "recordings" / name).iterdir())

    assert msda_jax.adapt(sources, target, config=PLAIN, **options).summary["accuracy"] > 0.95
