"""The train steps, lowered and compiled for a TPU."""

import importlib.util
import os
import subprocess
import sys

import jax
import pytest

from msda_jax.apps import tpu_check


@pytest.mark.skipif(importlib.util.find_spec("libtpu") is None, reason="needs libtpu")
def test_the_tpu_check_compiles():
    command = [sys.executable, "-m", "msda_jax.tpu_check", "--runs", "1"]
    offline = os.environ | {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}
    ended = subprocess.run(command, capture_output=True, text=True, env=offline)
    assert "Every program fits" in ended.stdout
    assert "Traceback" not in ended.stderr


def test_the_tpu_checks_programs_lower_and_its_resnet_spreads_the_batch():
    programs = dict(tpu_check._programs(tuple(jax.devices()), 1))

    assert len(programs) == 5
    text = programs["ResNet-50, one lane on all"].as_text()
    assert "sharding_constraint" in text
    assert f"tensor<{tpu_check.PICTURES}x{tpu_check.CLASSES}xf32>" in text
