"""Several targets in one call."""

import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import msda_jax
from tests.fixtures import toy
from tests.fixtures.cases import line, ward

PLAIN = {"auto.methods": ()}


def written(tmp_path, **frames):
    for name, frame in frames.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    return [tmp_path / f"{name}.csv" for name in frames]


@pytest.fixture
def sources(tmp_path):
    return written(tmp_path, **{name: ward(i, gap=3) for i, name in enumerate("abc")})


@pytest.mark.parametrize("method", ["auto", "smuda"])
def test_each_is_as_if_alone_and_the_sources_work_is_done_once(method, sources):
    targets = {f"t{i}": ward(7 + i, gap=3, offset=i) for i in range(3)}
    options = {"method": method, "config": toy.config(auto__methods=())}
    events = []
    results = msda_jax.adapt(sources, targets, callback=events.append, **options)
    alone = msda_jax.adapt(sources, targets["t2"], **options)

    np.testing.assert_allclose(
        results["t2"].predictions.probabilities, alone.predictions.probabilities, atol=1e-3
    )
    own = [(e.source, e.step) for e in events if e.phase in ("train", "rehearsal")]
    assert 0 < len(own) == len(set(own))
    assert [result.summary["phases"]["computed"] for result in results.values()] == [0] * 3


def test_bad_targets_are_named_and_the_rest_are_ranked(sources, msda, tmp_path):
    frames = {"hard": ward(8, gap=1, offset=1), "<easy>": ward(9, gap=3), "lone": ward(7)[:1]}
    targets = [*written(tmp_path, **frames), tmp_path / "gone.csv"]
    out = tmp_path / "out"
    words = ["adapt", "--source", *sources, "--set", "auto.methods=[]", "--out", out]
    status, table, errors = msda(*words, "--target", *targets)
    page = (out / "report.html").read_text()

    assert status == 2
    assert "lone failed" in errors
    assert "gone failed" in errors
    assert table.index("<easy>") < table.index("hard")
    assert page.index("_easy_/report.html") < page.index("hard/report.html") < page.index("lone")
    assert "<easy>" not in page
    assert msda(*words, "--target", *targets[:2])[0] == 0

    shutil.rmtree(out / "_shared")
    updated = msda_jax.update(out / "hard", targets[0], tmp_path / "again")
    assert updated.summary["phases"] == {"computed": 0, "reused": 2}
    assert updated.summary["update"]["changed"] == 0


def test_targets_in_the_sources_own_file_are_no_sources(tmp_path):
    sites = ["a", "b", "../may", "june"]
    table = pd.concat([line(i).assign(site=name) for i, name in enumerate(sites)])
    named = {name: name for name in sites[2:]}
    results = msda_jax.adapt(table, named, domain_column="site", out=tmp_path / "out")

    assert [list(result.weights) for result in results.values()] == [["a", "b"]] * 2
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    highs = [results[name].summary["estimate"]["high"] for name in results.ranked()]
    assert highs == sorted(highs)


def test_what_cannot_be_done_is_refused(sources, tmp_path):
    targets = {"may": ward(8), "june": ward(9)}
    msda_jax.adapt(sources, ward(8), config=PLAIN, out=tmp_path / "one")
    for target, options, message in [
        (targets, {"out": tmp_path / "one"}, "a run of its own"),
        (targets, {"target_labels": {1: "ill"}}, "belong to one target"),
        (targets | {"May": ward(7)}, {"out": tmp_path / "new"}, "share its folder"),
        ([tmp_path / "x.csv", tmp_path / "y.csv"], {}, "No target could"),
    ]:
        with pytest.raises(msda_jax.InputError, match=message):
            msda_jax.adapt(sources, target, config=PLAIN, **options)


def test_the_pure_function_trains_no_source_again_for_more_targets():
    sources = msda_jax.stack_sources([(np.ones((30, 4)), np.arange(30) % 2)] * 2)

    def scans(count):
        def run(x, mask):
            key = jax.random.key(0)
            return msda_jax.smuda(key, sources, x, target_mask=mask, num_classes=2, config="quick")

        program = jax.make_jaxpr(jax.vmap(run))(np.ones((count, 9, 4)), np.ones((count, 9), bool))
        found = (e for e in program.eqns if e.primitive.name == "scan")
        return {e.params["length"]: [v.aval.shape for v in e.outvars] for e in found}

    few, many = scans(3), scans(7)
    assert few[60] == many[60]
    assert few[20] != many[20]
