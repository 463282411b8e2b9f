"""What the docs promise stays, and so do the predictions, until they are pinned again."""

import json

import numpy as np
import pytest

from tests.fixtures import pins


@pytest.mark.parametrize("part", ["signatures", "flags", "settings"])
def test_the_interface_is_as_pinned(part):
    assert pins.interface()[part] == json.loads(pins.INTERFACE.read_text())[part]


@pytest.mark.parametrize("run", pins.RUNS)
def test_a_run_predicts_as_pinned(run):
    gaps = abs(pins.predicted(run) - np.load(pins.PREDICTIONS)[run])

    # Processors round differently, which can move one row across a tree's threshold.
    assert gaps.mean() < 5e-4
    assert gaps.max() < 0.03
