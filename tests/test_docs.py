import re
from pathlib import Path

import msda_jax


def test_the_api_reference_lists_the_public_names_and_each_imports():
    page = (Path(__file__).parents[1] / "docs/api.md").read_text()
    listed = re.findall(r"^::: (.*)\.(\w+)$", page, re.MULTILINE)
    assert sorted(name for _, name in listed) == msda_jax.__all__
    assert all(getattr(msda_jax, name).__module__ == module for module, name in listed)
