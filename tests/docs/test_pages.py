import re
import runpy
import shlex

import numpy as np
import pandas as pd
import pytest

import msda_jax
from msda_jax.apps.cli.arguments import build_parser
from tests import fixtures
from tests.fixtures import toy


def test_the_api_reference_lists_the_public_names_and_each_imports():
    page = (fixtures.ROOT / "docs/api.md").read_text()
    listed = re.findall(r"^::: (.*)\.(\w+)$", page, re.MULTILINE)
    assert sorted(name for _, name in listed) == msda_jax.__all__
    assert all(getattr(msda_jax, name).__module__ == module for module, name in listed)


DOCS = fixtures.ROOT / "docs"


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(DOCS / "generate.py"))["pages"]().items():
        assert path.read_text() == text, "run python docs/generate.py"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def commands(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if line.startswith("msda ") and "..." not in line:
            yield shlex.split(line, comments=True)[1:]


@pytest.mark.parametrize("page", ["../README.md", *sorted(p.name for p in DOCS.glob("*.md"))])
def test_every_command_in_the_docs_has_valid_flags(page):
    for words in commands(page):
        assert build_parser().parse_args(words).command == words[0]


def test_the_python_in_the_usage_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b, c, target = domains = [*toy.sources(), toy.target()]
    for name, domain in zip(["a", "b", "c", "target", "new"], [*domains, target], strict=True):
        toy.write(tmp_path, toy.changed(domain, name=name))
    msda_jax.export(c, "c.msda", config="quick")
    frame = pd.concat(toy.clinic(f"clinic{i}", i) for i in (2, 3, 4)).rename(
        columns={"label": "ill"}
    )
    names = {"frame": frame, "xa": a.x, "ya": a.y, "xb": b.x, "yb": b.y, "xt": target.x}
    names |= {"X": np.r_[a.x, b.x, target.x], "y": np.r_[a.y, b.y, target.y]}
    names["ids"] = np.repeat([1, 2, -1], [len(a.x), len(b.x), len(target.x)])
    for code in blocks("usage.md", "python"):
        exec(code, names)
    assert names["result"].summary["accuracy"] > 0.95
    assert names["model"].score(target.x, target.y) > 0.95


@pytest.mark.parametrize("page", ["../README.md", "scaling.md"])
def test_the_pure_functions_run_as_shown(page):
    a, b, target = *toy.sources(2), toy.target()
    names = {
        "xa": a.x,
        "ya": np.arange(90) % 3,
        "xb": b.x,
        "yb": np.arange(99) % 3,
        "x_target": target.x,
    }
    exec(blocks(page, "python")[0], names)
    assert np.mean(names["probabilities"].argmax(axis=2) == np.arange(90) % 3) > 0.95


def test_the_config_file_in_the_docs_loads(tmp_path):
    (tmp_path / "c.toml").write_text(blocks("configuration.md", "toml")[0])
    assert msda_jax.load_config(tmp_path / "c.toml").adapt.discrepancy == "sinkhorn"
