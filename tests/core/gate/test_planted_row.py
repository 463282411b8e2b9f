"""A marked row is in no shared file, and the search for it notices any missing use of the gate."""

import dataclasses
import importlib
import json
import pkgutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import msda_jax
from msda_jax.core.records import FORMS
from msda_jax.core.release import Release
from tests.core.gate import gate_uses, planting
from tests.core.gate.planting import Task
from tests.core.gate.searching import leaks

SOURCE = Task(regression=True, weights=True, gaps=True)
TARGET = Task(planted="t", weights=True, subgroups=True, labels=12)
HEAVY = Task(planted="t", weights=True, heavy_rows=5)
PATIENTS = Task(groups=True, rare_class=True, weights=True)
VISITS = Task(planted="t", groups=True, subgroups=True)
WIDE = Task(planted="t", columns=300, rows=30, labels=12)
NETWORKS = Task(route="source-only", regression=True, weights=True)
BUNDLES = Task(route="bundles", columns=100, rows=70, small_class=True, further=1e4)
GROUPED_BUNDLES = Task(route="bundles", columns=100, groups=True, small_class=True)
PICTURES = Task(route="source-only", columns=planting.SIDE**2, pictures=True, rare_class=True)

# The task in which the search finds a row once that use is taken out.
FOUND_IN = {
    "prepare/schema.py:typed_tables:over": PATIENTS,
    "prepare/gaps.py:filled_rows:rows": BUNDLES,
    "prepare/gaps.py:_typical:censored": SOURCE,
    "evaluate/shift_facts.py:shift_facts:over": PATIENTS,
    "evaluate/subgroups.py:subgroup_facts:disclosable": TARGET,
    "core/pooling.py:_released:over": PATIENTS,
    "core/pooling.py:_released:rows": SOURCE,
    "core/pooling.py:_released:censored": SOURCE,
    "core/pooling.py:_released:weights": SOURCE,
    "core/problem.py:released:rows": NETWORKS,
    "core/problem.py:released:censored": NETWORKS,
    "core/problem.py:released:weights": NETWORKS,
    "core/problem.py:released:rows:2": TARGET,
    "core/problem.py:released:weights:2": TARGET,
    "evaluate/conformal.py:fit_cutoffs:blurred": SOURCE,
    "evaluate/conformal.py:fit_cutoffs:blurred:2": TARGET,
    "evaluate/landmarks.py:__init__:groups": TARGET,
    "evaluate/graph.py:basis:rank": WIDE,
    "evaluate/shift.py:_summary:censored": SOURCE,
    "evaluate/shift.py:_summary:quantiles": SOURCE,
    "methods/auto/learners.py:__init__:groups": SOURCE,
    "methods/auto/normalisation.py:with_projection:rank": WIDE,
    "model/decision.py:operating_point:blurred": HEAVY,
    "model/filling.py:fit_imputer:rows": TARGET,
    "model/filling.py:fit_imputer:quantiles": SOURCE,
    "model/filling.py:fit_imputer:rank": WIDE,
    "model/reading.py:encode:over": VISITS,
    "model/scaling.py:fit_scaler:quantiles": SOURCE,
    "sites/moments.py:_factors:rank": GROUPED_BUNDLES,
    "sites/moments.py:released_by_class:rows": BUNDLES,
    "sites/moments.py:fit_moments:quantiles": BUNDLES,
    "outputs/report/page.py:render:groups": SOURCE,
    "outputs/report/page.py:_span:quantiles": SOURCE,
}
# The search cannot see these, so only the list below notices their absence.
UNSEEN = {
    # They act on thousands of rows, and guard against subtracting two means.
    "prepare/gaps.py:_typical:picks",
    "core/problem.py:sample:picks",
    "core/problem.py:sample:sample",
    "core/problem.py:_sampled:picks",
    "core/problem.py:_sampled:sample",
    "methods/auto/normalisation.py:pooled_sample:sample",
    "methods/auto/hypotheses.py:deciding_rows:picks",
    "model/filling.py:fit_imputer:picks",
    "model/member.py:calibrated:sample",
    "model/scaling.py:fit_scaler:sample",
    "model/scaling.py:fit_scaler:picks",
    "sites/moments.py:fit_moments:picks",
    "sites/moments.py:fit_moments:sample",
    "prepare/unknown_rows.py:find_unknown:picks",
    "evaluate/unknown/fitting.py:novelty:quantiles",
    "evaluate/drift.py:fit_profile:rank",
    "sites/streams.py:batches:rows",  # tests/prepare/test_large_arrays.py plants a cell for it.
    # Their results are sent to sites or used on the way, and are in no file.
    "methods/cmda_ot/summary.py:summary_of:groups",
    "model/outliers.py:outlier_limits:quantiles",
    "sites/private/reading.py:stand_ins:quantiles",
}
TASKS = [*dict.fromkeys(FOUND_IN.values()), PICTURES, *map(planting.random_task, range(16))]


@pytest.mark.parametrize("task", TASKS, ids=range(len(TASKS)))
def test_no_shared_file_holds_a_row(task, tmp_path):
    assert list(leaks(task, tmp_path)) == []


@pytest.mark.parametrize("use", FOUND_IN)
def test_a_row_is_found_without_any_one_use_of_the_gate(use, tmp_path):
    with gate_uses.without(use) as met:
        found = next(leaks(FOUND_IN[use], tmp_path), None)

    assert met
    assert found


def test_every_use_of_the_gate_is_listed():
    assert sorted(gate_uses.uses().values()) == sorted([*FOUND_IN, *UNSEEN])


def test_a_sample_leaves_out_many_rows_and_passes_the_gate_again():
    x = np.random.default_rng(0).normal(size=(101, 3))
    x[:, 0] = 0
    picks = Release().picks(101, 100)
    x[[picks[0], *np.setdiff1d(range(101), picks)[:4]], 0] = 37.25  # Five rows, and one is picked.

    assert len(picks) <= 70
    assert not Release().sample(x, 100)[:, 0].any()


DECLARED = tomllib.loads(Path(__file__).with_name("declared.toml").read_text())


def test_every_stored_field_is_declared_safe():
    for module in pkgutil.walk_packages(msda_jax.__path__, "msda_jax."):
        if ".apps" not in module.name and not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    declared = {name: set(" ".join(own.values()).split()) for name, own in DECLARED.items()}
    stored = {name: set(form.fields) for name, form in FORMS.items()}

    assert stored == {name: own for name, own in declared.items() if name[0].isupper()}
    assert {reason for own in DECLARED.values() for reason in own} == set(DECLARED["reasons"])


def test_every_part_of_a_model_and_of_the_results_is_declared_safe(tmp_path):
    tasks = [TARGET, SOURCE, dataclasses.replace(NETWORKS, route="cmda-ot")]
    each = [planting.run(task, 8, tmp_path / str(i)).results for i, task in enumerate(tasks)]
    models = [msda_jax.load_model(tmp_path / str(i) / "run") for i in range(len(tasks))]
    found = {
        "results": {key for results in each for key in results},
        "scores": {key for results in each for key in results["scores"]},
        "model": {key for model in models for key in (*vars(model), *model.notes)},
    }

    for name, keys in found.items():
        assert keys <= set(" ".join(DECLARED[name].values()).split()), json.dumps(sorted(keys))
