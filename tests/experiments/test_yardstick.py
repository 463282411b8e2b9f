import math

import numpy as np
import pandas as pd
import pytest

from corpus.replay import keeping, rehearsal_at, replay
from corpus.scores import scored
from corpus.sets import DataSet, data_sets
from corpus.spoilers import SPOILERS, STRATUM
from corpus.tasks import NATURAL, run, score_of, tasks_of
from tests.fixtures.cases import line, ward


@pytest.mark.parametrize(
    ("stated", "error", "interval", "misleading"),
    [
        ((0.72, 0.6, 0.8), 2, 20, False),
        ((0.9, 0.85, 0.95), 20, 10 + 10 * 15, True),
        ((0.6, 0.5, 0.65), 10, 15 + 10 * 5, False),
        ((None, None, None), 20, 100, False),
    ],
)
def test_neither_width_nor_silence_is_free(stated, error, interval, misleading):
    found = scored(
        {"score": 0.7, **dict(zip(("value", "low", "high"), stated, strict=True))}, 0.73, False
    )

    assert (found["error"], found["interval score"]) == pytest.approx((error, interval))
    assert (found["misleading"], found["harm"]) == (misleading, True)


def test_regression_is_scored_on_the_log_of_its_error():
    found = scored({"score": 2, "value": 1, "low": 0.5, "high": 1}, 4, True)

    assert found["lead"] == found["error"] == pytest.approx(100 * math.log(2))
    assert found["interval score"] == pytest.approx(1100 * math.log(2))
    assert (found["misleading"], found["harm"]) == (True, False)


@pytest.mark.parametrize("spoil", SPOILERS)
def test_a_spoiler_changes_the_task_and_no_label(spoil):
    tables = [ward(seed, ill=np.arange(200) % 4 == 0) for seed in range(3)]
    *sources, target = before = [t.assign(**{STRATUM: 1 * (t.label == "ill")}) for t in tables]

    spoilt, new = spoil(sources, target, np.random.default_rng(0))

    assert not pd.concat([*spoilt, new]).equals(pd.concat(before))
    assert new.label.equals(target.label[new.index])


@pytest.mark.parametrize(("make", "task"), [(ward, "classification"), (line, "regression")])
def test_a_replay_gives_the_run_again(make, task, tmp_path):
    data = DataSet("toy", "suite", task, lambda: {f"d{i}": make(i, offset=i) for i in range(4)})
    first, *others = tasks_of(data)

    found = run(first, method=keeping(tmp_path / "kept"), config={"auto.methods": ()})
    labels, estimate = replay(*rehearsal_at(tmp_path / "kept"), False)

    assert [own.kind == NATURAL for own in others] == [True] * 2 + [False] * 3
    assert score_of(first, labels) == pytest.approx(found["score"], rel=1e-4)
    assert (estimate.low, estimate.high) == pytest.approx((found["low"], found["high"]), rel=1e-3)


def test_a_third_of_the_data_sets_is_held_out(real_data):
    sets = data_sets(real_data)

    assert (len(sets), sum(data.held_out for data in sets)) == (69, 22)
