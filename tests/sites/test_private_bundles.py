"""Differential privacy: the sensitivity, the noise, the ledger, and what the target makes of it."""

import json

import numpy as np
import pytest
from scipy.stats import beta, norm

import msda_jax
from msda_jax.core.problem import Source
from msda_jax.outputs import private_bundle
from msda_jax.sites.moments import drawn_source, fit_moments
from msda_jax.sites.private import noise
from msda_jax.sites.private.statistics import Plan, statistics
from msda_jax.storage.bundle import load_bundle
from tests.fixtures import toy
from tests.fixtures.cases import ward

QUICK = {"config": {"auto.methods": ()}}


def site(seed, rows=400):
    return ward(seed, rows, gap=2.5, offset=seed).assign(
        ward=np.resize(["east", "west", "north"], rows)
    )


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.setenv("MSDA_LEDGER", str(tmp_path / "ledger"))
    msda_jax.schema(site(9), ["ill", "well"], tmp_path / "schema.json")

    def export(frame, name="a", epsilon=3, **given):
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
        msda_jax.export(
            tmp_path / f"{name}.csv",
            path := tmp_path / f"{name}.msda",
            epsilon=epsilon,
            schema=tmp_path / "schema.json",
            **given,
        )
        return path

    return export


@pytest.mark.parametrize("numbers", [1, 3, 300])
def test_no_neighbouring_table_moves_the_statistics_further(numbers):
    rng, plan, worst = np.random.default_rng(numbers), Plan(np.arange(numbers + 2) >= numbers, 1), 0
    for _ in range(1500):
        rows, added, classes = rng.integers(1, 40), rng.integers(1, 4), rng.integers(2, 4)
        x = rng.choice(
            [-1e9, 0, 1, 2, 1e9, np.nan], (rows + added, numbers), p=rng.dirichlet([0.3] * 6)
        )
        x = np.c_[
            np.repeat(x[:, :1], numbers, 1) if rng.random() < 0.5 else x,
            np.eye(3, 2)[rng.integers(3, size=len(x))],
        ]
        y, units = (
            rng.choice(classes, len(x), p=rng.dirichlet([0.3] * classes)),
            np.r_[rng.integers(rows, size=rows), [-1] * added],
        )
        x[rows:, :numbers] += rng.choice([0, 1e12])
        if rng.random() < 0.2:  # The worst case known: a lone class beyond all other rows.
            y = (units < 0).astype(int)
        gap = statistics(x, y, units, classes, plan) - statistics(
            x[:rows], y[:rows], units[:rows], classes, plan
        )
        worst = max(worst, np.linalg.norm(gap) / plan.sensitivity)
    assert 0.9 < worst <= 1 + 1e-9


@pytest.mark.parametrize("epsilon", [0.2, 1, 8])
def test_the_noise_is_enough_by_the_gaussian_mechanisms_exact_curve(epsilon):
    def delta(multiplier):
        return norm.cdf(0.5 / multiplier - epsilon * multiplier) - np.exp(epsilon) * norm.cdf(
            -0.5 / multiplier - epsilon * multiplier
        )

    multiplier = noise.multiplier_for(epsilon, 1e-5)

    assert delta(multiplier) < 1e-5 < delta(0.85 * multiplier)
    assert noise.noisy(np.zeros(4000), multiplier).std() == pytest.approx(multiplier, rel=0.08)


@pytest.mark.parametrize("noisy", [True, False])
def test_an_audit_with_a_planted_row_stays_below_the_claim_only_with_noise(
    noisy, export, monkeypatch
):
    calls, plain = [], site(0, 40).assign(label="well")
    monkeypatch.setattr(private_bundle, "noisy", lambda *given: calls.append(given) or given[0])
    planted = plain.reindex(range(41)).fillna(
        {"u": 99, "v": 99, "w": 99, "ward": "east", "label": "ill"}
    )
    export(plain, epsilon=1), export(planted, epsilon=1)
    (without, scale), (held, _) = calls
    trials, line = 1000, (held - without).ravel()

    def guesses(exact):
        tables = np.tile(exact.ravel(), (trials, 1))
        seen = noise.noisy(tables, scale) if noisy else tables
        return int(np.sum((seen - (held + without).ravel() / 2) @ line > 0))

    found, false = guesses(held), guesses(without)
    bound = np.log(
        (beta.ppf(1e-4, found, trials - found + 1) - 1e-5)
        / beta.ppf(1 - 1e-4, false + 1, trials - false)
    )
    assert bound < 1 if noisy else bound > 4


def test_the_seed_decides_no_noise_and_the_ledger_adds_up(export, msda, tmp_path):
    first = load_bundle(export(site(0), seed=0)).site.sums
    words = ["--epsilon", 3, "--schema", tmp_path / "schema.json", "--out", tmp_path / "a.msda"]

    _, out, _ = msda("export", tmp_path / "a.csv", *words)

    assert not np.any(first == load_bundle(tmp_path / "a.msda").site.sums)
    assert "Spent in 2 export(s): epsilon 4.4" in out
    shown = msda("inspect", tmp_path / "a.msda")[1]
    assert "epsilon 3 and delta 1e-05 for each row" in shown
    assert shown.count(" array ") == 1


def test_values_outside_the_schema_leave_no_name_and_no_other_trace(export, monkeypatch):
    monkeypatch.setattr(private_bundle, "noisy", lambda exact, scale: exact)
    plain = site(0).assign(ward=lambda f: f.ward.mask(f.index < 20))
    odd = plain.assign(ward=plain.ward.fillna("isolation"), secret=7).reindex(range(401))
    odd = odd.fillna({"u": 1e9, "v": 0, "w": 0, "label": "plague"})

    with pytest.warns(UserWarning, match="extra column"):
        assert export(plain).read_bytes() == export(odd).read_bytes()


def test_a_group_is_one_unit(export, monkeypatch):
    monkeypatch.setattr(private_bundle, "noisy", lambda exact, scale: exact)
    frame, options = (
        site(0).assign(patient=range(400)),
        msda_jax.ReadOptions(group_column="patient"),
    )

    once, often = (
        load_bundle(export(frame.loc[frame.index.repeat(n)], options=options)).site
        for n in (1, 1 + frame.index % 9)
    )

    assert often.unit == "group"
    np.testing.assert_allclose(often.sums, once.sums, atol=1e-8)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--epsilon 3", "needs --schema"),
        ("--epsilon 0 --schema S", "above 0"),
        ("--epsilon -1 --schema S", "above 0"),
        ("--epsilon 1 --schema S --delta 0", "delta must"),
        ("--schema S", "Pass --epsilon"),
    ],
)
def test_an_export_that_cannot_be_private_is_refused(words, message, export, msda, tmp_path):
    words = [tmp_path / "schema.json" if word == "S" else word for word in words.split()]

    status, _, error = msda(
        "export", toy.write(tmp_path, toy.target()), *words, "--out", tmp_path / "a.msda"
    )

    assert (status, message in error, (tmp_path / "a.msda").exists()) == (2, True, False)


def test_the_target_rehearses_on_them_and_mixes_them_with_rows(export, tmp_path):
    bundles = [export(site(seed), f"s{seed}") for seed in range(3)]

    result = msda_jax.adapt(bundles, site(9), out=tmp_path / "run")

    summary = result.summary
    assert summary["accuracy"] > 0.85
    assert summary["estimate"]["value"] == pytest.approx(summary["accuracy"], abs=0.1)
    assert summary["scores"]["candidate_accuracy"]["private discriminant"] > 0.85
    assert summary["privacy"]["s0"] == {"epsilon": 3, "delta": 1e-5, "unit": "row"}
    assert "s0 is private, with epsilon 3" in (tmp_path / "run/report.html").read_text()
    np.testing.assert_array_equal(
        msda_jax.load_model(tmp_path / "run").predict(site(9)).labels, result.predictions.labels
    )
    msda_jax.export(tmp_path / "s1.csv", tmp_path / "plain.msda", config="quick", moments=True)
    mixed = msda_jax.adapt([bundles[0], tmp_path / "plain.msda", site(4)], site(9), **QUICK).summary
    assert (mixed["accuracy"] > 0.85, list(mixed["privacy"])) == (True, ["s0"])


def test_much_noise_lowers_the_estimate(export):
    bundles = [export(site(seed), f"s{seed}", 0.002) for seed in range(6)]

    assert msda_jax.adapt(bundles, site(9)).summary["estimate"]["low"] < 0.8


def test_a_schema_holds_names_alone(tmp_path):
    for name, frame in {"a": site(0), "b": site(1, 300).drop(columns="label")}.items():
        msda_jax.schema(frame, ["ill", "well"], tmp_path / name)

    assert (tmp_path / "a").read_text() == (tmp_path / "b").read_text()
    assert json.loads((tmp_path / "a").read_text())["columns"][3]["categories"] == [
        "east",
        "north",
        "west",
    ]


def test_rows_drawn_from_moments_keep_a_columns_skew():
    x = np.random.default_rng(0).lognormal(0, 1.5, (1000, 2))
    source = Source("a", x, np.arange(1000) % 2, ("no", "yes"))

    drawn = drawn_source(source, fit_moments(source), np.zeros(2), 0).x

    np.testing.assert_allclose(
        *(np.quantile(own, [0.1, 0.25, 0.5, 0.9], axis=0) for own in (drawn, x)), rtol=0.15
    )
