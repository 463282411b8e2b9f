"""Mutates valid files. Only InputError may come out. MSDA_FUZZ sets the number of tries."""

import contextlib
import json
import os
import random
import resource
import signal

import numpy as np
import psutil
import pytest
import safetensors.numpy

import msda_jax
from msda_jax.apps.cli.text import describe
from msda_jax.core.settings import SETTINGS
from msda_jax.data.label_sheets import read_labels
from msda_jax.data.read import read
from msda_jax.storage import container
from msda_jax.storage.bundle import load_bundle
from tests import fixtures
from tests.fixtures import toy

TRIES = int(os.environ.get("MSDA_FUZZ", 200))
ODD = [
    None,
    True,
    -1,
    0,
    2,
    10**9,
    10**400,
    0.5,
    float("nan"),
    "",
    "x",
    [],
    {},
    [[]],
    {"tuple": []},
    {"dict": []},
    {"array": "array0"},
    {"array": "array3"},
    {"empty": [0, 10**12], "dtype": "f4"},
]
PIECES = [
    b"\0",
    b"\xff",
    b'"',
    b",",
    b";",
    b"\n",
    b"\r",
    b" ",
    b"=",
    b"[",
    b"/",
    b"..",
    b"-",
    b"1e999",
    b"9" * 5000,
    "²".encode(),
    b"nan",
]
pytestmark = pytest.mark.filterwarnings("ignore")


@contextlib.contextmanager
def capped():
    def late(*_):
        pytest.fail("took too long")

    before = signal.signal(signal.SIGVTALRM, late)
    signal.setitimer(signal.ITIMER_VIRTUAL, 60)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = psutil.Process().memory_info().vms
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**31, limits[1]))
    try:
        with contextlib.suppress(msda_jax.InputError):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from places(value)


def with_changed_outline(data, rng):
    """The checksum is made right again, so that the change reaches the parser."""
    arrays = safetensors.numpy.load(data)
    header = json.loads(
        json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]["msda"]
    )
    del header["sha256"]
    if rng.random() < 0.2:
        array = arrays[name := rng.choice(sorted(arrays))]
        arrays[name] = np.ascontiguousarray(
            rng.choice([array[:1], array[None], -array, array * np.nan, array.astype("i1")])
        )
    else:
        parent, key = rng.choice(list(places(header)))
        parent[key] = rng.choice(ODD)
    header["sha256"] = container._checksum(header, arrays)
    return safetensors.numpy.save(arrays, {"msda": json.dumps(header)})


def with_changed_bytes(data, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data = (
            data[:at] + rng.choice([*PIECES, b"", data[:at]]) + data[at + rng.choice([0, 1, 9]) :]
        )
    return data


@pytest.mark.parametrize(
    "name",
    [
        "v1/auto/model.msda",
        "v1/site0.msda",
        "v2-bundles/run/model.msda",
        "v2-bundles/a.msda",
    ],
)
def test_models_and_bundles(name, tmp_path):
    rng, data, path = (
        random.Random(0),
        (fixtures.RELEASED / name).read_bytes(),
        tmp_path / "changed.msda",
    )
    rows = fixtures.RELEASED / ("v2-bundles/t.csv" if "v2" in name else "v1/data/target.csv")
    for turn in range(TRIES):
        path.write_bytes((with_changed_outline if turn % 8 else with_changed_bytes)(data, rng))
        with capped():
            describe(path)
        with capped():
            if "model" in name:
                msda_jax.load_model(path).predict(rows).save(tmp_path / "out.csv")
            else:
                load_bundle(path)
                msda_jax.adapt([path], rows, method="source-only")


def test_list_files(tmp_path):
    rng, root = random.Random(0), fixtures.PHOTOS
    valid = b"".join(b"a/class%d/%d.png %d\n" % (i % 2, i, i % 2) for i in range(6))
    for _ in range(TRIES):
        (tmp_path / "list.txt").write_bytes(with_changed_bytes(valid, rng))
        with capped():
            read(str(tmp_path / "list.txt"), msda_jax.ReadOptions(image_root=str(root)))


def test_config_files_and_overrides(tmp_path):
    rng, keys = random.Random(0), {key: setting.default for key, setting in SETTINGS.items()}
    valid = b'preset = "quick"\n[adapt]\nsteps = 20\nentropy = 0.1\n[network]\nwidths = [8, 4]\n'
    for _ in range(TRIES):
        (tmp_path / "c.toml").write_bytes(with_changed_bytes(valid, rng))
        key, value = rng.choice(list(keys.items()))
        text = with_changed_bytes(str(value).encode(), rng).decode(errors="replace")
        for arguments in (
            [tmp_path / "c.toml"],
            [None, {key: text}],
            [{key: rng.choice(ODD)}],
            [text],
        ):
            with capped():
                msda_jax.load_config(*arguments)


@pytest.mark.parametrize(
    ("classes", "labels"), [(toy.CLASSES, b"cat dog owl"), ((), b"1.5 2 -3e2")]
)
def test_label_sheets(classes, labels, tmp_path):
    rng, target = random.Random(0), msda_jax.Domain("t", toy.target().x, ids={"key": np.arange(90)})
    valid = b"row,key,label\n" + b"".join(
        b"%d,%d,%s\n" % (i + 1, i, y) for i, y in enumerate(labels.split())
    )
    for _ in range(TRIES):
        (tmp_path / "s.csv").write_bytes(with_changed_bytes(valid, rng))
        with capped():
            given = read_labels(tmp_path / "s.csv", target, classes, msda_jax.ReadOptions())
            assert 0 <= given.rows.min() <= given.rows.max() < 90
            assert np.isfinite(given.truth).all()
