import re
from pathlib import Path

import msda_jax


def test_the_api_reference_has_every_public_name():
    page = (Path(__file__).parents[1] / "docs/api.md").read_text()
    assert set(msda_jax.__all__) <= set(re.findall(r"^::: .*\.(\w+)$", page, re.MULTILINE))
