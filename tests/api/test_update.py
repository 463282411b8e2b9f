"""`update`: a finished run meets a new batch, a new source or new labels."""

import shutil

import numpy as np
import pandas as pd
import pytest

import msda_jax
from msda_jax.files.guard import digest_of
from tests import fixtures
from tests.fixtures import recordings, toy
from tests.fixtures.cases import line, ward

PLAIN = {"auto.methods": ()}


def digests(folder):
    return {path: digest_of(path) for path in folder.rglob("*") if path.is_file()}


def written(frame, path):
    path.parent.mkdir(exist_ok=True)
    frame.to_csv(path, index=False)
    return path


@pytest.fixture
def wards(tmp_path):
    """Writes a run, and returns the arguments that made it and a batch that has moved."""
    paths = [
        written(ward(i, gap=3, offset=i), tmp_path / f"{name}.csv") for i, name in enumerate("abc")
    ]
    target = written(ward(8, gap=3), tmp_path / "may.csv")
    made = {"config": PLAIN, "seed": 4, "coverage": 0.8, "recall": 0.9, "positive": "ill"}
    msda_jax.adapt(paths, target, out=tmp_path / "old", **made)
    return paths, made, written(ward(9, gap=3, offset=2.5), tmp_path / "june.csv")


def test_it_is_adapting_afresh_with_less_work(wards, tmp_path):
    paths, made, june = wards
    before = digests(tmp_path / "old")
    result = msda_jax.update(tmp_path / "old", june, tmp_path / "new")
    afresh = msda_jax.adapt(paths, june, **made)
    with pytest.warns(UserWarning, match="msda update"):
        stale = msda_jax.load_model(tmp_path / "old").predict(june)

    np.testing.assert_array_equal(
        result.predictions.probabilities, afresh.predictions.probabilities
    )
    for key in ("seed", "coverage", "operating_point", "config", "estimate"):
        assert result.summary[key] == afresh.summary[key]
    assert result.summary["phases"] == {"computed": 1, "reused": 1}
    assert result.summary["accuracy"] > stale.scores["accuracy"] + 0.1
    assert result.summary["update"]["changed"] == np.mean(stale.labels != afresh.predictions.labels)
    assert digests(tmp_path / "old") == before


def test_the_history_grows_and_needs_no_earlier_folder(wards, msda, tmp_path, monkeypatch):
    july = written(ward(10, gap=3, offset=3), tmp_path / "<july>.csv")
    msda("update", tmp_path / "old", wards[2], "--out", tmp_path / "new")
    shutil.rmtree(tmp_path / "old")
    monkeypatch.chdir(tmp_path / "new")
    status, summary, _ = msda("update", ".", july, "--out", tmp_path / "newer")
    results = toy.results(tmp_path / "newer")
    page = (tmp_path / "newer/report.html").read_text()

    assert status == 0
    assert [batch["target"] for batch in results["update"]["history"]] == ["may", "june", "<july>"]
    assert results["phases"] == {"computed": 1, "reused": 1}
    for words in ("of the answers differ", "Of no known class: from", "Estimate: from", "Weights"):
        assert words in summary
    assert "Over the batches" in page
    assert "<july>" not in page
    assert str(tmp_path) not in page + (tmp_path / "newer/results.json").read_text()


def test_missing_and_altered_sources_are_named(wards, tmp_path):
    (a, b, c), _, june = wards
    written(pd.read_csv(a)[::-1].assign(label="ill"), a)
    moved = b.rename(tmp_path / "elsewhere.csv")
    pd.read_csv(c).to_csv(c, index=False, sep=";")  # The same rows, saved another way.

    with pytest.raises(msda_jax.InputError, match=r"altered: 'a'; missing: 'b'\. Nothing is at.*b"):
        msda_jax.update(tmp_path / "old", june, tmp_path / "new")
    assert not (tmp_path / "new").exists()
    result = msda_jax.update(tmp_path / "old", june, tmp_path / "new", source=[a, moved])
    assert list(result.weights) == ["a", "b", "c"]


def test_a_new_source_with_an_old_ones_file_name_joins_it(wards, tmp_path):
    more = written(ward(5, gap=3), tmp_path / "north/a.csv")
    msda_jax.update(tmp_path / "old", wards[2], tmp_path / "new", source=more)
    result = msda_jax.update(tmp_path / "new", wards[2], tmp_path / "newer")
    assert list(result.weights) == ["a", "b", "c", "north/a"]
    assert result.summary["update"]["changed"] == 0


def test_a_new_source_is_the_only_one_trained(tmp_path):
    *old, more = (toy.write(tmp_path, source) for source in toy.sources())
    msda_jax.export(old[0], bundle := tmp_path / "site0.msda", config="quick")
    toy.adapt([bundle, old[1]], toy.target(), out=tmp_path / "old")
    result = msda_jax.update(tmp_path / "old", toy.target(), tmp_path / "new", source=[more])

    assert result.summary["method"] == "smuda"
    assert result.summary["phases"]["computed"] == 3
    assert len(result.weights) == 3


def test_labels_add_up_and_follow_their_rows(wards, tmp_path):
    may = pd.read_csv(tmp_path / "may.csv")
    labels = {n: may.label[n - 1] for n in (1, 2)}
    first = msda_jax.update(tmp_path / "old", may, tmp_path / "new", target_labels=labels)
    more = {5: may.label[195]}
    second = msda_jax.update(tmp_path / "new", may[::-1], tmp_path / "newer", target_labels=more)

    assert first.summary["target_labels"] == [1, 2]
    assert first.summary["phases"]["computed"] == 0
    assert second.summary["target_labels"] == [5, 199, 200]
    assert not msda_jax.update(tmp_path / "new", wards[2], tmp_path / "x").summary["target_labels"]


def test_a_batch_in_the_sources_own_file_never_becomes_a_source(tmp_path):
    sites = [line(i).assign(site=name) for i, name in enumerate(["a", "b", "may", "june"])]
    path = written(pd.concat(sites[:3]), tmp_path / "all.csv")
    labels = {1: 0.25}
    msda_jax.adapt(path, "may", domain_column="site", out=tmp_path / "old", target_labels=labels)
    written(pd.concat(sites), path)

    for i, batch in enumerate(["june", written(line(7), tmp_path / "july.csv"), "may"]):
        result = msda_jax.update(tmp_path / "old", batch, tmp_path / f"new{i}")
        assert list(result.weights) == ["a", "b"]
    assert result.summary["target_labels"] == [1]


def test_sources_in_memory_are_given_again(tmp_path):
    toy.adapt(toy.sources(), toy.target(), "auto", out=tmp_path / "old", classes=["cat", "dog"])
    with pytest.raises(msda_jax.InputError, match="missing: 'site0', 'site1', 'site2'"):
        msda_jax.update(tmp_path / "old", toy.target(), tmp_path / "new")
    result = msda_jax.update(tmp_path / "old", toy.target(), tmp_path / "new", source=toy.sources())
    assert result.model.classes == ("cat", "dog")


@pytest.mark.parametrize("out", ["old", "old/inner", "link"])
def test_the_old_run_is_no_place_for_the_new(out, wards, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "old")
    with pytest.raises(msda_jax.InputError, match="never changes the old run"):
        msda_jax.update(tmp_path / "old", wards[2], tmp_path / out, overwrite=True)


def test_recordings_are_not_read_again_until_they_change(tmp_path, monkeypatch):
    files = [written(recordings.session(i), tmp_path / f"p{i}/day.csv") for i in range(3)]
    folders = [file.parent for file in files]
    recordings.adapted(folders, recordings.session(3), out=tmp_path / "old")
    afresh = recordings.adapted(folders, recordings.session(4))
    with monkeypatch.context() as patch:
        patch.setattr("msda_jax.api.update.read_sources", None)
        msda_jax.update(tmp_path / "old", recordings.session(5), tmp_path / "new")
        result = msda_jax.update(tmp_path / "new", recordings.session(4), tmp_path / "newer")

    np.testing.assert_array_equal(
        result.predictions.probabilities, afresh.predictions.probabilities
    )
    assert (tmp_path / "newer/segments.csv").exists()
    written(recordings.session(7), files[1])
    with pytest.raises(msda_jax.InputError, match="altered: 'p1'"):
        msda_jax.update(tmp_path / "newer", recordings.session(4), tmp_path / "newest")


@pytest.mark.parametrize(("version", "name"), [("v1", "auto"), ("v2", "auto"), ("v3", "smuda")])
def test_a_released_run_is_updated_once_its_sources_are_named(version, name, tmp_path):
    run = fixtures.RELEASED / version / name
    data = fixtures.RELEASED / version / "data"
    target = data / f"{toy.results(run)['target']['name']}.csv"
    names = list(toy.results(run)["weights"])
    with pytest.raises(msda_jax.InputError, match=f"missing: '{names[0]}'"):
        msda_jax.update(run, target, tmp_path / "new")

    paths = [next(data.glob(f"{source}.*")) for source in names]
    result = msda_jax.update(run, target, tmp_path / "new", source=paths)
    assert len(result.summary["update"]["history"]) == 2
    assert result.summary["accuracy"] > toy.results(run)["accuracy"] - 0.05
