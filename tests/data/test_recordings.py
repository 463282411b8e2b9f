"""Long tables and sound files, as they are cut and labelled."""

import numpy as np
import pandas as pd
import pytest
import soundfile

from msda_jax import InputError, ReadOptions, read_domain
from msda_jax.data import limits
from msda_jax.data.signals.windows import apart, window_classes
from tests.fixtures.recordings import call, session, write_calls

CUT = ReadOptions(window=2, time_column="time")


def cut(tmp_path, table, options=CUT, **saving):
    table.to_csv(tmp_path / "a.csv", index=False, **saving)
    return read_domain(tmp_path / "a.csv", options)


def samples(domain, rate=25):
    return np.vstack([block[: len(rows)] for rows, block in domain.signals.blocks(rate)])


def spans(table):
    runs = table[table.label != ""].groupby(table.time // 20)
    return pd.DataFrame(
        {"start": runs.time.min(), "end": runs.time.min() + 18, "label": runs.label.first()}
    )


def test_windows_are_those_of_a_sliding_view(tmp_path):
    table = session(0)
    domain = cut(tmp_path, table)

    wanted = np.lib.stride_tricks.sliding_window_view(table[["up", "side"]], 50, axis=0)[::25]
    np.testing.assert_allclose(samples(domain), wanted, atol=1e-5)
    assert domain.ids["start"].tolist() == list(range(179))
    assert domain.ids["end"].tolist() == list(range(2, 181))
    assert domain.y[:21].tolist() == [table.label[0]] * 17 + [""] * 3 + [table.label[500]]


def stamped(table):
    return table.assign(time=pd.Timestamp("2024-03-01 23:59") + pd.to_timedelta(table.time, "s"))


FORMS = {
    "timestamps": (stamped, CUT, {}),
    "whole seconds": (lambda t: t.assign(time=t.time // 1), CUT, {}),
    "rate": (lambda t: t.drop(columns="time"), ReadOptions(window=2, rate=25), {}),
    "rate beside a clock": (lambda t: t, ReadOptions(window=2, rate=25), {}),
    "an unnamed clock": (
        lambda t: t.rename(columns={"time": "Time (s)"}),
        ReadOptions(window=2),
        {},
    ),
    "newest first": (lambda t: t[::-1], CUT, {}),
    "semicolons": (lambda t: t.rename(columns=str.upper), CUT, {"sep": ";", "decimal": ","}),
    "a counter": (lambda t: t.assign(frame=np.arange(len(t)) % 256), CUT, {}),
    "a column of words": (lambda t: t.assign(device="left"), CUT, {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_a_recording_give_the_same_windows(tmp_path, form):
    change, options, saving = FORMS[form]
    clean = cut(tmp_path, session(0, bouts=3))

    domain = cut(tmp_path, change(session(0, bouts=3)), options, **saving)

    np.testing.assert_allclose(samples(domain), samples(clean), atol=2e-3)
    np.testing.assert_array_equal(domain.ids["start"], clean.ids["start"])
    assert domain.y.tolist() == clean.y.tolist()


def test_jitter_lost_samples_and_another_rate_leave_the_signal_as_it_was(tmp_path):
    rng = np.random.default_rng(0)
    time = np.arange(6000) / 100 + rng.uniform(-0.003, 0.003, 6000) * (np.arange(6000) > 0)
    table = pd.DataFrame({"time": time, "up": np.sin(2 * np.pi * time), "b": 1.0, "label": "a"})
    table.loc[rng.random(6000) < 0.02, "up"] = np.nan

    domain = cut(tmp_path, table[(rng.random(6000) > 0.05) | (time == 0)])

    wanted = np.sin(2 * np.pi * (domain.ids["start"][:, None] + np.arange(50) / 25))
    assert domain.signals.rates == [pytest.approx(100, rel=0.01)]
    np.testing.assert_allclose(samples(domain)[1:-1, 0], wanted[1:-1], atol=0.02)


def test_no_window_spans_a_gap_a_reset_or_two_files(tmp_path):
    table = session(0, bouts=3)
    table[(table.time < 21) | (table.time >= 24.5)].to_csv(tmp_path / "a.csv", index=False)
    pd.concat([table[:100]] * 2)[["side", "up", "time"]].to_csv(tmp_path / "b.csv.gz", index=False)
    table[:10].to_csv(tmp_path / "c.csv", index=False)

    domain = read_domain(tmp_path, CUT)

    start, end = domain.ids["start"], domain.ids["end"]
    second = domain.ids["file"] == str(tmp_path / "b.csv.gz")
    assert not np.any((start < 24.5) & (end > 21))
    assert start[second].tolist() == [0, 1, 2] * 2
    np.testing.assert_array_equal(samples(domain)[second][:3], samples(domain)[:3])
    assert "c.csv" in str(domain.notes[0])


BESIDE = {
    "a.labels.csv": lambda s, path: s.to_csv(path, index=False),
    "a_Annotations.csv": lambda s, path: s.rename(columns=str.title).to_csv(
        path, sep=";", index=False
    ),
    "a.txt": lambda s, path: s.to_csv(path, sep="\t", header=False, index=False),
    "labels.csv": lambda s, path: s.assign(file="a.csv").to_csv(path, index=False),
    "a_events.tsv": lambda s, path: pd.DataFrame(
        {"onset": s.start, "duration": 18, "trial_type": s.label}
    ).to_csv(path, sep="\t", index=False),
}


@pytest.mark.parametrize("name", BESIDE)
def test_labels_beside_a_recording_are_as_good_as_a_column(tmp_path, name):
    table = session(0, bouts=3)
    wanted = cut(tmp_path, table).y.tolist()
    BESIDE[name](spans(table), tmp_path / name)

    assert cut(tmp_path, table.drop(columns="label")).y.tolist() == wanted
    assert read_domain(tmp_path, CUT).y.tolist() == wanted
    assert cut(tmp_path, stamped(table).drop(columns="label")).y.tolist() == wanted


def test_window_classes_match_a_count():
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=200).repeat(rng.integers(1, 15, 200))
    first = np.arange(0, len(codes) - 20, 3)

    counts = np.array([np.bincount(codes[i : i + 20], minlength=3) for i in first])

    wanted = np.where(counts.max(axis=1) >= 18, counts.argmax(axis=1), -1)
    pure = (codes[first + 10] == wanted) | (wanted < 0)
    np.testing.assert_array_equal(window_classes(codes, first, 20)[pure], wanted[pure])
    assert apart(np.arange(8) / 2, np.arange(8) != 2).tolist() == [0, 3, 5, 7]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t[:0], CUT, "a.csv: .*no rows"),
        (lambda t: t[:20], CUT, "no stretch"),
        (lambda t: t.assign(time=t.time * 1000), CUT, "both in seconds"),
        (lambda t: t.assign(time=5), CUT, "never changes"),
        (lambda t: t.drop(columns="time"), CUT, "no column 'time'"),
        (lambda t: t.drop(columns="time"), ReadOptions(window=2), "--time-column or --rate"),
    ],
)
def test_a_recording_that_cannot_be_cut_is_refused(tmp_path, change, options, message):
    with pytest.raises(InputError, match=message):
        cut(tmp_path, change(session(0, bouts=3)), options)


def test_other_files_beside_a_recording_are_left_alone(tmp_path):
    wanted = cut(tmp_path, table := session(0, bouts=3)).y.tolist()
    spans(table).rename(columns={"label": "prediction"}).to_csv(tmp_path / "segments.csv")
    (tmp_path / "README.txt").write_text("Worn on the wrist.")
    assert read_domain(tmp_path, CUT).y.tolist() == wanted

    (tmp_path / "broken.csv").write_bytes(b"\0\1\2")

    assert read_domain(tmp_path / "a.csv", CUT).y.tolist() == wanted
    with pytest.raises(InputError, match=r"broken\.csv"):
        read_domain(tmp_path, CUT)


def test_labels_for_no_recording_are_refused(tmp_path):
    cut(tmp_path, table := session(0, bouts=3))
    spans(table).to_csv(tmp_path / "b.labels.csv", index=False)

    with pytest.raises(InputError, match=r"b\.labels\.csv: labels no recording"):
        read_domain(tmp_path, CUT)


def test_a_list_of_sounds_is_read_as_their_folders_are(tmp_path):
    folder = read_domain(write_calls(tmp_path / "a", 0))
    lines = [f"/elsewhere/a/{name}/{i:02}.wav {name}" for name in ("down", "up") for i in range(12)]
    (tmp_path / "a.txt").write_text("\n".join(lines))

    listed = read_domain(tmp_path / "a.txt")

    assert listed.ids["file"].tolist() == folder.ids["file"].tolist() == sorted(folder.ids["file"])
    assert listed.y.tolist() == folder.y.tolist() == ["down"] * 12 + ["up"] * 12


def test_a_long_sound_is_cut_and_takes_audacitys_labels(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", np.resize(call(0, 1), 48_000), 8000)
    (tmp_path / "a.txt").write_text("0.000000\t2.000000\tbird song\n3.000000\t6.000000\twind\n")
    monkeypatch.setitem(limits.LIMITS, "seconds in a clip", 5)

    domain = read_domain(tmp_path, ReadOptions(window=1, step=1))

    assert domain.y.tolist() == ["bird song"] * 2 + [""] + ["wind"] * 3
    with pytest.raises(InputError, match=r"a\.wav: 6 seconds.*--window"):
        read_domain(tmp_path)
