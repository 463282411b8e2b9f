"""Runs each config's own command, with few steps, on made-up data in the benchmark's layout."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image

from tests import fixtures
from tests.fixtures import toy

CONFIGS = Path(__file__).parents[2] / "configs"
SMALL = {
    "network.widths": "32,16",
    "finetune.batch": 2,
    "source.steps": 60,
    "source.learning_rate": 0.01,
    "adapt.steps": 2,
    "adapt.batch": 64,
    "adapt.projections": 16,
    "client.steps": 20,
}


def expanded(word):
    if not (found := re.search(r"\{(.*)\}", word)):
        return [word]
    return [word.replace(found[0], part) for part in found[1].split(",")]


def make_domain(path, rng):
    path.parent.mkdir(parents=True, exist_ok=True)
    y = np.arange(18) % 3
    if path.suffix == ".mat":
        x = 5 * np.eye(3, 4096)[y] + 0.1 * rng.random((18, 4096))
        return scipy.io.savemat(path, {"data": np.c_[x, y + 1]})
    lines = []
    for i, label in enumerate(y):
        if path.name.endswith("List.txt"):
            file = Path("imageclef", path.name[0], f"{i}.jpg")
            lines.append(f"/data/image-clef/{file.parent.name}/{file.name} {label}")
        elif path.suffix:
            file = Path("domainnet", path.stem.partition("_")[0], f"class{label}", f"{i}.jpg")
            lines.append(f"{file.relative_to('domainnet')} {label}")
        else:
            file = path / ("images" if "office31" in path.parts else "") / f"class{label}/{i}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(90, size=(8, 8, 3)) + 150 * (np.arange(3) == label)
        Image.fromarray(pixels.astype("B")).save(file)
    return path.write_text("\n".join(lines)) if lines else None


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("*.toml")), ids=lambda path: path.stem)
def test_a_configs_command_runs(config, msda, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs").symlink_to(CONFIGS)
    command = re.search(r"# Command: msda (.*)", config.read_text())[1]
    words = [part for word in shlex.split(command) for part in expanded(word)]
    rng = np.random.default_rng(0)
    for word in words[words.index("--source") + 1 : words.index("--out")]:
        if word != "--target":
            make_domain(Path(word), rng)
    settings = SMALL | {"finetune.steps": 2 * ("smuda" in words)}
    words = [fixtures.BACKBONES / "basic" if "timm/" in word else word for word in words]
    status, _, errors = msda(*words, *(f"--set={k}={v}" for k, v in settings.items()))
    assert status == 0, errors
    assert toy.results(words[-1])["accuracy"] > 0.8
