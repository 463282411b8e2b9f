"""Runs the tutorial's code as it is written."""

import re
import shlex
from pathlib import Path

from tests import toy

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()


def test_the_tutorial_runs(msda, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", PAGE, re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *words = shlex.split(line, comments=True)
            status, _, errors = msda(*words)
            assert (program, status) == ("msda", 0), errors
    demo, labelled = toy.results("runs/demo"), toy.results("runs/gentoo")
    assert demo["accuracy"] > demo["unadapted_accuracy"] + 0.2
    assert demo["verdict"]["outcome"] == "helped"
    assert demo["columns"]["unlabelled_rows"]
    assert len(labelled["target_labels"]) == 20
    assert names["probabilities"][:, 1].round().tolist() == [0, 1]
    assert sorted(path.stem for path in Path("runs/demo/data").iterdir()) == [
        "blurred",
        "dim",
        "noisy",
        "tilted",
    ]
