"""Columns, cells and labels that would mislead a model."""

import numpy as np
import pytest

from tests.fixtures.cases import SEEDS, is_honest, line, run, three, ward


def treated(seed):
    frame = ward(seed)
    days = np.random.default_rng(seed).integers(5, 15, len(frame))
    return frame.assign(treated_days=np.where(frame.label == "ill", days, 0.0))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda days: days.where(days.index % 20 == 0),
        lambda days: 0 * days,
        lambda days: days.to_numpy()[::-1],
    ],
    ids=["empty", "zero", "shuffled"],
)
def test_a_column_that_leaks_in_the_sources_alone_is_not_leant_on(spoil):
    target = treated(9).assign(treated_days=lambda f: spoil(f.treated_days))

    summary = run(three(treated), target).summary

    assert summary["accuracy"] == pytest.approx(
        run(three(ward), ward(9)).summary["accuracy"], abs=0.02
    )
    assert is_honest(summary)
    assert "treated_days" in " ".join(summary["warnings"])


def test_the_same_column_is_used_where_it_holds():
    assert run(three(treated), treated(9)).summary["accuracy"] == 1


def test_a_record_number_in_sorted_sources_is_no_feature():
    def numbered(frame):
        return frame.assign(record=1000 + np.cumsum(np.random.default_rng(0).integers(1, 4, 200)))

    summary = run(
        [numbered(f.sort_values("label")) for f in three(ward)], numbered(ward(9))
    ).summary

    assert summary["accuracy"] > 0.64
    assert is_honest(summary)


def test_rare_large_values_that_tell_the_class_are_kept():
    def payments(seed, rows=200):
        rng = np.random.default_rng(seed)
        frame = ward(seed, rows, 0, ill=rng.random(rows) < 0.03)
        large, small = rng.uniform(2e4, 6e4, rows), rng.uniform(1, 100, rows)
        return frame.assign(amount=np.where(frame.label == "ill", large, small))

    assert run(three(payments), payments(9, 400)).summary["scores"]["recall"] == 1


def smokers(seed, mark="x"):
    frame = ward(seed)
    smokes = (frame.label == "ill") ^ (np.random.default_rng(seed).random(200) < 0.05)
    return frame.assign(smoker=np.where(smokes, mark, None))


def genotypes(seed):
    gene = np.random.default_rng(seed).choice(["AA", "Aa", "aa"], 200)
    return ward(seed, ill=gene == "Aa", gap=0).assign(gene=gene)


@pytest.mark.parametrize("marks", ["xxxx", "xXvx", [1] * 4, ["yes"] * 4])
def test_a_blank_tick_box_means_no(marks):
    *sources, target = (smokers(i, mark) for i, mark in enumerate(marks))

    assert run(sources, target).summary["accuracy"] > 0.91


def test_letter_case_counts_only_where_the_labels_say_so():
    def table(seed):
        return genotypes(seed).assign(sex=np.resize(["Male" if seed else "male", "Female"], 200))

    result = run(three(table), table(9))

    assert result.summary["accuracy"] == 1
    assert [len(c.levels) for c in result.model.reading.schema.kinds[-2:]] == [3, 2]


@pytest.mark.parametrize("make", [smokers, genotypes])
def test_onnx_reads_ticks_and_cased_categories_alike(make, tmp_path, msda):
    runtime = pytest.importorskip("onnxruntime")
    result = run(three(make), target := make(9), out=tmp_path / "run")
    assert msda("convert", tmp_path / "run", "--out", tmp_path / "m.onnx")[0] == 0

    session = runtime.InferenceSession(tmp_path / "m.onnx")
    feed = {
        i.name: target[i.name].fillna("").to_numpy(object if "string" in i.type else "f")[:, None]
        for i in session.get_inputs()
    }

    np.testing.assert_allclose(
        session.run(["probabilities"], feed)[0], result.predictions.probabilities, atol=1e-3
    )


@pytest.mark.parametrize("code", [-9999, 999, 1e9])
def test_a_code_for_no_label_is_not_learnt(code):
    def coded(seed):
        return line(seed).assign(label=lambda f: f.label.where(f.index % 50 > 0, code))

    summary = run(three(coded), line(9)).summary

    assert summary["rmse"] < 0.35
    assert "label_codes" in summary["warning_kinds"]


def test_whole_numbers_in_order_are_regression():
    def whole(seed):
        frame, noise = line(seed), np.random.default_rng(seed + 99).normal(size=200)
        return frame.assign(label=(50 + 10 * frame.u + noise).round().astype(int))

    assert run(three(whole), whole(9)).summary["rmse"] < 1.15


def test_the_target_among_the_sources_is_left_out():
    summary = run([*three(ward), ward(9)], ward(9)).summary

    assert summary["accuracy"] == run(three(ward), ward(9)).summary["accuracy"]
    assert "target_in_source" in summary["warning_kinds"]


@pytest.mark.parametrize("seed", SEEDS)
def test_far_labels_that_the_columns_foretell_are_learnt(seed):
    def claims(own):
        table = line(10 * seed + own, 400)
        large = 50_000 + 1000 * table.v
        return table.assign(label=large.where(table.u > 2.33, 100 + table.label))

    target = claims(9)
    summary = run(three(claims), target).summary

    assert summary["rmse"] < 0.9 * target.label.std()
    assert summary["scores"]["labelled_rows"] == 400
    assert summary["estimate"]["value"] > 1000
    assert min(summary["weights"].values()) > 0
