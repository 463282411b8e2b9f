"""Each method once, with no use of anything that a library has deprecated."""

import pytest

from tests import toy


# scikit-learn blames its own lines for our arguments.
@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("method", ["auto", "smuda", "cmda-ot", "decision"])
def test_a_whole_run(method, msda, tmp_path):
    assert (
        msda("adapt", *toy.flags(tmp_path), "--method", method, "--out", tmp_path / "run")[0] == 0
    )
    assert toy.results(tmp_path / "run")["accuracy"] > 0.95
