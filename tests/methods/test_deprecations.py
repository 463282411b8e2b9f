"""Each method once, for the stage of CI in which a library's deprecation is an error."""

import pytest

from tests.fixtures import toy


@pytest.mark.parametrize("method", ["auto", "smuda", "cmda-ot", "decision"])
def test_a_whole_run(method, msda, tmp_path):
    assert (
        msda("adapt", *toy.flags(tmp_path), "--method", method, "--out", tmp_path / "run")[0] == 0
    )
    assert toy.results(tmp_path / "run")["accuracy"] > 0.95
