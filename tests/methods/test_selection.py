"""Targets on which `auto` could choose wrongly, or claim too much for its choice."""

import re

import numpy as np
import pandas as pd
import pytest

import msda_jax
from msda_jax import InputError
from tests.fixtures import toy
from tests.fixtures.cases import SEEDS, run, three, ward


def holds(summary):
    estimate = summary["estimate"]
    return estimate["low"] <= summary[estimate["metric"]] <= estimate["high"]


def assert_harmless(summary):
    assert summary["accuracy"] > summary["unadapted_accuracy"] - 0.05
    assert holds(summary)


def mixed(seed, rows, share, **options):
    ill = np.random.default_rng(seed).permutation(rows) < share * rows
    return ward(seed, rows, 1.5, ill=ill, **options)


def field_task(real_data, item, place):
    from corpus.sets import data_sets

    (data,) = (own for own in data_sets(real_data) if own.name == item)
    tables = list(data.load().values())
    target = tables.pop(place)
    return msda_jax.adapt(dict(zip("abcd", tables, strict=False)), target).summary


def test_customers_who_churn_more_are_neither_evened_out_nor_all_flagged(real_data):
    summary = field_task(real_data, "wa_churn", 0)

    assert_harmless(summary)
    assert summary["accuracy"] > 0.63


@pytest.mark.parametrize("place", [0, -1])
def test_sources_that_are_nothing_alike_give_an_honest_range(real_data, place):
    assert holds(field_task(real_data, "covid_testing", place))


def enriched(seed):
    return [mixed(10 * seed + i, 400, 0.55) for i in range(3)], mixed(10 * seed + 9, 1000, 0.05)


@pytest.mark.parametrize("seed", range(6))
def test_a_class_that_is_rare_in_the_target_alone_keeps_its_risk(seed):
    found = run(*enriched(seed))
    told = found.model.predict(enriched(seed)[1]).probabilities[:, 0]

    assert told.mean() == pytest.approx(0.05, abs=0.04)
    assert found.summary["estimate"]["low"] < 0.97


def test_a_known_prevalence_is_met_and_must_name_its_class():
    found = run(*enriched(0), prevalence=0.05, positive="ill")

    assert found.predictions.probabilities[:, 0].mean() == pytest.approx(0.05, abs=0.002)
    with pytest.raises(InputError, match="--positive"):
        run(*enriched(0), prevalence=0.05)
    with pytest.raises(InputError, match="--positive"):
        run(*enriched(0)).model.predict(enriched(0)[1], prevalence=0.05)
    with pytest.raises(InputError, match="--positive"):
        run(three(mixed, rows=400, share=0.7), enriched(0)[1], prevalence=0.05)


@pytest.mark.parametrize("seed", SEEDS)
def test_offset_sources_do_not_even_out_an_uneven_target(seed):
    sources = [ward(10 * seed + i, gap=1.5, offset=i - 1) for i in range(3)]

    assert_harmless(run(sources, mixed(10 * seed + 9, 200, 0.05)).summary)


def test_case_control_sources_do_not_even_out_cardiac_surgery(real_data):
    def sampled(table):
        patients = table.drop_duplicates("patient").sample(frac=1, random_state=0)
        even = patients.groupby("label").head(patients.label.value_counts().min())
        return table[table.patient.isin(even.patient)]

    target, *sources = map(pd.read_csv, sorted((real_data / "icu").glob("*.csv")))

    summary = run(list(map(sampled, sources)), target, group_column="patient").summary

    assert_harmless(summary)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda u, rng: u.where(rng.random(len(u)) > 0.3, 0),
        lambda u, rng: u + 4 * rng.normal(size=len(u)),
        lambda u, rng: u + rng.choice([-4, 4], len(u)),
    ],
    ids=["zero for missing", "noise", "two sites"],
)
def test_spread_that_no_class_explains_widens_the_range(spoil, seed):
    sources = [ward(10 * seed + i, gap=4, offset=18 + 2 * i) for i in range(3)]
    target = ward(10 * seed + 9, gap=4, offset=20)

    summary = run(sources, target.assign(u=spoil(target.u, np.random.default_rng(seed)))).summary

    assert_harmless(summary)
    assert summary["rehearsal"]["unexplained"] > 0.7


def test_clear_gains_stand_where_the_target_bears_them_out():
    sources = [ward(i, gap=4, offset=18 + 2 * i) for i in range(3)]

    summary = run(sources, ward(9, gap=4, offset=23)).summary

    assert summary["accuracy"] > 0.95 > 0.75 > summary["unadapted_accuracy"]
    assert summary["estimate"]["low"] > 0.85


def test_two_readings_that_fit_alike_are_named_with_the_rows_that_decide(tmp_path):
    """With classes so near, the spread cannot tell fewer ill from a lower site."""
    sources = [ward(i, 400, gap=1, offset=0.5 * (i - 1)) for i in range(3)]
    target = ward(9, 60, gap=1, ill=0)

    summary = run(sources, target, out=tmp_path).summary

    rows = summary["rehearsal"]["deciding_rows"]
    assert "two_readings" in summary["warning_kinds"]
    assert summary["suggested_rows"][:5] == rows
    assert summary["verdict"]["outcome"] == "unclear"
    assert all(str(row) in " ".join(summary["warnings"]) for row in rows[:3])


def test_a_fold_shares_no_patient_with_its_training_rows():
    """The rows tell who the patient is, and nothing else of the label."""

    def visits(seed, first):
        own = np.random.default_rng(first)
        traits, ill = own.normal(size=(60, 8)), own.permutation(60) % 2
        patient = np.arange(240) % 60
        x = traits[patient] + 0.1 * np.random.default_rng(seed + 1).normal(size=(240, 8))
        table = pd.DataFrame(x, columns=list("stuvwxyz"))
        return table.assign(patient=first + patient, label=ill[patient])

    summary = run(three(visits, first=0), visits(9, 100), group_column="patient").summary

    assert summary["estimate"]["value"] < 0.65
    assert holds(summary)


def test_each_subgroup_is_estimated_from_its_own_rows_in_the_folds():
    def table(seed):
        frame = ward(seed, 600, gap=0)
        sex = np.random.default_rng(seed + 99).choice(["F", "M"], 600)
        told = (frame.label == "ill") - 0.5
        return frame.assign(sex=sex, u=frame.u * (1 + (sex == "M")) + 3 * told * (sex == "F"))

    women, men = run(three(table), table(9), subgroup="sex").summary["subgroups"]["sex"]

    assert women["estimates"]["auc"]["value"] > 0.9 > 0.62 > men["estimates"]["auc"]["value"]
    for level in (women, men):
        for name in ("auc", "accuracy"):
            expected = level["estimates"][name]
            assert expected["low"] - 0.01 < level["scores"][name] < expected["high"] + 0.01


@pytest.mark.parametrize("seed", range(12))
def test_a_verdicts_words_agree_with_its_figures(seed):
    rng = np.random.default_rng(seed)
    gap, apart, offset = rng.choice([1, 4]), rng.choice([0, 2]), rng.choice([0, 5])
    sources = [ward(seed + i, gap=gap, offset=apart * (i - 1)) for i in range(3)]
    target = ward(99, gap=gap, offset=offset, ill=rng.random(200) < rng.choice([0.03, 0.5]))
    asked = [{}, {"recall": 0.8}, {"target_labels": {1: target.label[0]}}][seed % 3]

    summary = run(sources, target, **asked).summary

    outcome, reason, evidence = summary["verdict"].values()
    assert outcome != "hurt"
    if outcome == "helped":
        assert evidence["gain"] > 0
        assert "rehearsal" not in reason or np.mean(evidence["gains"]) > 0
        assert "kept" not in reason
    if re.search(r"model was kept\.", reason):
        assert summary["accuracy"] == summary["unadapted_accuracy"]


def test_a_budget_leaves_out_the_network_for_signals():
    def signals(seed):
        y, time = np.arange(60) % 2, np.arange(32)
        noise = np.random.default_rng(seed).normal(size=(60, 32, 2))
        return noise + np.sin(time * (1 + y[:, None]) / 2)[..., None], y

    summary = run(three(signals), signals(9)[0], config={"auto.budget": 0.001}).summary

    assert "signal" in summary["columns"]["input"].lower()
    assert not [name for name in summary["candidates"] if "network" in name]


def test_smuda_joins_when_it_is_asked_for_by_name():
    plain, asked = (
        toy.adapt(toy.sources(shift=0), toy.target(shift=0), "auto", config=config).summary
        for config in ("quick", toy.config(auto__methods="smuda"))
    )

    assert ["smuda" in own["candidates"] for own in (plain, asked)] == [False, True]


def test_the_blend_is_chosen_by_auc_if_that_is_the_metric():
    """The ill are never the likelier class, and only a curved learner can rank them."""

    def table(seed):
        frame = ward(seed, 1000, gap=0)
        risk = np.where(abs(frame.u) > 1, 0.25, 0.01)
        return frame.assign(label=np.random.default_rng(seed + 99).random(1000) < risk)

    linear = [
        sum(facts["share"] for name, facts in summary["candidates"].items() if "linear" in name)
        for metric in ("accuracy", "auc")
        for summary in [run(three(table), table(9), config={"auto.metric": metric}).summary]
    ]

    assert linear[0] > 0.2 > 0.01 > linear[1]
