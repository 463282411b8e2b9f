"""Runs the tutorial's code as it is written."""

import re
import shlex
from pathlib import Path

import pytest

from tests import fixtures
from tests.fixtures import toy

DOCS = fixtures.ROOT / "docs"


@pytest.fixture
def follow(msda, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def follow(page):
        names, text = {}, (DOCS / page).read_text()
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                exec(code, names)
                continue
            for line in code.replace("\\\n", "").splitlines():
                program, *words = shlex.split(line, comments=True)
                status, _, errors = msda(*words)
                assert (program, status) == ("msda", 0), errors
        return names

    return follow


def test_the_second_tutorial_lists_most_malignant_tumours(follow):
    names = follow("tutorial-decisions.md")
    malignant = names["data"].target[3::4] == 0

    assert malignant[names["flagged"].patient].sum() / malignant.sum() > 0.8
    assert len(toy.table("to-review.csv")) < 0.65 * len(malignant)


def test_the_tutorial_runs(follow):
    names = follow("tutorial.md")
    demo, labelled = toy.results("runs/demo"), toy.results("runs/gentoo")
    assert demo["accuracy"] > 0.93 > demo["unadapted_accuracy"] + 0.08
    assert demo["verdict"]["outcome"] == "helped"
    assert demo["columns"]["unlabelled_rows"]
    assert len(names["sheet"]) == 20
    assert len(labelled["target_labels"]) == sum(names["sheet"].label != "") > 15
    assert names["probabilities"][:, 1].round().tolist() == [0, 1]
    assert sorted(path.stem for path in Path("runs/demo/data").iterdir()) == [
        "blurred",
        "dim",
        "noisy",
        "tilted",
    ]


def test_the_tutorial_on_recordings_finds_what_the_new_person_did(follow):
    names = follow("tutorial-recordings.md")

    assert names["minutes"].tolist() == pytest.approx([1.5] * 3, abs=0.15)
    assert (names["answers"] == names["doing"][50::100]).mean() > 0.75
    assert len(toy.table("runs.csv")) == len(names["segments"]) < 15
