"""The examples, run as a user would: in another folder and process."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests import fixtures

EXAMPLES = fixtures.ROOT / "examples"


def figures(name, folder, **environment):
    command = [sys.executable, shutil.copy(EXAMPLES / f"{name}.py", folder)]
    out = subprocess.check_output(command, text=True, cwd=folder, env=os.environ | environment)
    return [float(number) for number in re.findall(r"\d\.\d+", out.splitlines()[-1])]


def test_the_step_undoes_each_lanes_shift(tmp_path):
    before, after = figures("own_step", tmp_path, JAX_NUM_CPU_DEVICES="2")
    assert before > 1 > 0.2 > after


@pytest.mark.parametrize("name", ["own_encoder", "own_loss", "own_method"])
def test_each_seam_adapts(name, tmp_path):
    before, after = figures(name, tmp_path)
    assert after > max(0.9, before + 0.05)
