import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

import published
import ranks
from tests.fixtures import toy

SCRIPTS = Path(ranks.__file__).parent


@pytest.fixture
def run(tmp_path, monkeypatch):
    for data in toy.sources():
        toy.write(tmp_path / "data" / "toy", data)

    def run(script):
        out = tmp_path / "out"
        monkeypatch.setattr(
            sys, "argv", [script, "--quick", f"--data={tmp_path / 'data'}", f"--out={out}"]
        )
        runpy.run_path(str(SCRIPTS / f"{script}.py"), run_name="__main__")
        return out

    return run


@pytest.mark.parametrize(
    ("script", "table", "column"),
    [
        ("paper_tables", "toy", "mean"),
        ("ablations", "terms", "toy"),
        ("auto_study", "outcomes", "auto"),
    ],
)
def test_a_quick_run_writes_its_results_and_a_second_resumes(run, capsys, script, table, column):
    out = run(script)
    assert pd.read_csv(out / f"{table}.csv")[column].between(85, 100).all()
    assert "| " in (out / "results.md").read_text()
    assert any(out.glob("*.png"))
    assert "Running" in capsys.readouterr().err
    if script == "paper_tables":
        run(script)
        assert "Running" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Office-Caltech10", [6, 4.1, 4.1, 3.1, 1.7, 2]), ("VLCS", [6.8, 6.2, 4.6, 4, 3, 2.4, 1])],
)
def test_the_papers_tables_give_its_mean_ranks(name, expected):
    scores = published.CMDA_OT_TABLES[name]
    assert ranks.compare(scores).rankdf.meanrank[scores.columns].tolist() == pytest.approx(expected)


def test_a_multiplied_column_mostly_ranks_first(run):
    total = pd.read_csv(run("unit_mixups") / "mixups.csv", index_col="set").loc["all"]
    assert total["trials"] == 12
    assert total["first"] > 6
