import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import wasserstein_distance

from tests.fixtures import toy


def tables(folder, change):
    for seed, name in enumerate("abt"):
        frame = toy.clinic(name, seed, 400).drop(columns="site")
        (change(frame) if name == "t" else frame).to_csv(folder / f"{name}.csv", index=False)
    return ["--source", folder / "a.csv", folder / "b.csv", "--target", folder / "t.csv"]


def shift(msda, folder, change):
    status, out, errors = msda("shift", *tables(folder, change), "--out", folder / "shift.json")
    assert status == 0, errors
    return out, json.loads((folder / "shift.json").read_text())


@pytest.mark.parametrize("factor", [2.2, 0.01])
def test_a_unit_mix_up_ranks_first_and_is_named(msda, tmp_path, factor):
    out, found = shift(msda, tmp_path, lambda f: f.assign(age=f.age * factor, pulse=f.pulse + 25))
    assert [column["name"] for column in found["columns"][:2]] == ["age", "pulse"]
    assert f"age is {factor} times every source's" in out
    a, b, t = (pd.read_csv(tmp_path / f"{name}.csv").pulse for name in "abt")
    expected = wasserstein_distance(a, t) / np.mean([a.std(), b.std()])
    assert found["columns"][1]["distances"]["a"] == pytest.approx(expected, rel=0.02)
    assert found["columns"][1]["factor"] is None


def test_a_mix_up_is_found_in_a_column_that_is_mostly_zero(msda, tmp_path):
    rng = np.random.default_rng(0)
    for name, share, factor in (("a", 0.1, 1), ("b", 0.3, 1), ("t", 0.1, 2.2)):
        rain = factor * rng.gamma(9, size=900) * (rng.random(900) < share)
        heat = rng.normal(20 + 4 * (name == "t"), 3, 900)
        frame = pd.DataFrame({"heat": heat, "rain": rain, "label": np.arange(900) % 2})
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    a, b, t, out = (tmp_path / name for name in ("a.csv", "b.csv", "t.csv", "shift.json"))
    assert msda("shift", "--source", a, b, "--target", t, "--out", out)[0] == 0
    first = json.loads(out.read_text())["columns"][0]
    assert (first["name"], first["factor"]) == ("rain", pytest.approx(2.2, abs=0.2))


def test_gaps_new_categories_and_class_shares_are_shown(msda, tmp_path):
    def change(frame):
        return frame.assign(age=np.nan, pain=frame.pain.replace("dull", "burning"))[
            frame.label == "ill"
        ]

    out, found = shift(msda, tmp_path, change)
    assert "age is missing in 100% of the target" in out
    assert "no source has: burning" in out
    assert found["class_shares"]["sources"]["a"] == {"ill": 0.5, "well": 0.5}
    assert found["class_shares"]["target"] == {"ill": 1}


def test_a_run_reports_the_shift_and_warns_of_the_unit(msda, tmp_path):
    words = tables(tmp_path, lambda f: f.assign(age=f.age * 2.2))
    _, out, _ = msda("adapt", *words, "--config", "quick", "--out", tmp_path / "run")
    assert "Warning: age is 2.2 times" in out
    assert toy.results(tmp_path / "run")["shift"]["columns"][0]["name"] == "age"


def test_transform_removes_a_change_of_unit(msda, tmp_path):
    def harmonised(change, *more):
        assert (
            msda("transform", *tables(tmp_path, change), "--out", tmp_path / "out", *more)[0] == 0
        )
        return pd.read_csv(tmp_path / "out/t.csv")

    plain = harmonised(lambda f: f)
    assert {"age", "pain=sharp", "label"} <= set(plain)
    assert plain.notna().all(axis=None)
    np.testing.assert_allclose(
        harmonised(lambda f: f.assign(age=f.age * 2.2)).age, plain.age, atol=1e-4
    )
    assert harmonised(lambda f: f.assign(age=f.age * 2.2), "--scaling", "shared").age.mean() > 2
    assert (
        "never overwritten"
        in msda("transform", *tables(tmp_path, lambda f: f), "--out", tmp_path)[2]
    )
