"""Sources that are mislabelled, or copies of each other."""

import numpy as np
import pandas as pd
import pytest

import msda_jax
from tests.fixtures import toy
from tests.fixtures.cases import SEEDS, is_honest, line, run, three, ward


@pytest.mark.parametrize("form", ["rows", "bundles"])
def test_a_source_with_random_labels_is_named_and_auto_drops_it(form, tmp_path):
    good, other = toy.sources(2, classes=toy.CLASSES[:2])
    sources = [good, toy.changed(other, y=np.random.default_rng(0).permutation(other.y))]
    if form == "bundles":
        for source in sources:
            msda_jax.export(source, tmp_path / f"{source.name}.msda", config="quick")
        sources = sorted(tmp_path.iterdir())
    for method in ("smuda", "auto"):
        summary = toy.adapt(sources, toy.target(classes=toy.CLASSES[:2]), method).summary
        assert [w.split()[0] for w in summary["warnings"] if "held-out" in w] == ["site1"]
    assert summary["weights"]["site1"] == 0


@pytest.mark.parametrize(
    "first",
    [[ward(0), ward(0)], [ward(0), ward(0)[:160]], [pd.concat([ward(0), ward(9)]), ward(2)]],
    ids=["twice", "mostly", "target"],
)
def test_shared_rows_never_score_a_model_that_trained_on_them(first):
    summary = run([*first, ward(1)], ward(9)).summary

    assert summary["estimate"]["value"] < 0.78
    assert is_honest(summary)
    assert min(facts["trust"] for facts in summary["sources"].values()) == 1


@pytest.mark.parametrize("seed", range(0, 60, 10))
def test_labels_that_are_noise_are_called_so(seed):
    summary = run([ward(seed + i, gap=0) for i in range(3)], ward(seed + 9, gap=0)).summary

    assert summary["verdict"]["outcome"] == "unclear"
    assert "no_skill" in summary["warning_kinds"]


def test_twin_sources_do_not_vouch_for_amazon(real_data):
    target, *sources = sorted((real_data / "office31-resnet50").glob("*.np*"))

    # The truth lies near the lower end, and machines round a score differently.
    assert is_honest(msda_jax.adapt(sources, target).summary, 0.01)


@pytest.mark.parametrize(("mean", "factor"), [(70, 2.2), (0, 2.2), (70, 0.001)])
def test_a_source_whose_labels_are_in_another_unit_is_left_out(mean, factor):
    def weighed(seed, unit=1):
        return line(seed).assign(label=lambda table: (table.label + mean) * unit)

    summary = run([weighed(0), weighed(1, factor), weighed(2)], weighed(9)).summary

    assert summary["rmse"] < 0.35
    assert [w.split()[0] for w in summary["warnings"] if "disagrees" in w] == ["b"]


def counted(seed):
    rng = np.random.default_rng(seed)
    levels = rng.integers(4, size=(3000, 3))
    ill = rng.random(3000) < (1 + levels[:, 0]) / 5
    rows = pd.DataFrame(np.array(list("pqrs"))[levels], columns=list("uvw"))
    return rows.assign(label=np.where(ill, "ill", "well")).value_counts().reset_index(name="n")


def test_tables_of_counts_are_no_copies_unless_they_are():
    summary = run(three(counted), counted(9), weight_column="n").summary
    twice = run([*three(counted), counted(0)], counted(9), weight_column="n").summary

    assert len(summary["rehearsal"]["folds"]) == len(twice["rehearsal"]["folds"]) == 3
    assert summary["estimate"]["value"] == pytest.approx(summary["accuracy"], abs=0.04)
    assert ["shared_rows" in own["warning_kinds"] for own in (summary, twice)] == [False, True]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_source_with_two_codes_swapped_is_named_though_it_is_the_largest(seed):
    def site(own, rows=200, codes="ABCDE"):
        y = np.arange(rows) % 5
        x = np.random.default_rng(10 * seed + own).normal(size=(rows, 5)) + 2.8 * np.eye(5)[y]
        return x, np.array(list(codes))[y]

    found = run([site(0, 600, "BACDE"), site(1), site(2)], site(9)[0])

    assert [w.split()[0] for w in found.summary["warnings"] if "disagrees" in w] == ["a"]
    assert np.mean(found.predictions.labels == site(9)[1]) > 0.87
