"""Places where our use of a library has to match what the library does."""

import functools
import http.server
import importlib.util
import io
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import fsspec
import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

import msda_jax
from msda_jax.core.columns import Extractor
from msda_jax.data import tfds
from msda_jax.data.images.sets import decode
from msda_jax.methods.auto.learners import Effort, Labelled, fit_linear
from msda_jax.nn.backbones.backbone import load_backbone
from tests.cases import run, three, ward
from tests.vision import record


@pytest.mark.filterwarnings("error")
def test_the_linear_learner_has_its_penalty_with_no_deprecated_argument():
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(60, 40)), np.arange(60) % 2
    root = (10 / z.var(axis=0).sum()) ** 0.5  # Shrinking the rows is the same as a penalty.

    found = fit_linear([Labelled(z, y, np.ones(60))], 2, Effort(100, 100, 1))

    expected = LogisticRegression(tol=1e-8).fit(root * z, y).coef_[0] * root
    np.testing.assert_allclose(found.kernel[:, 1], expected, atol=0.01)


@pytest.mark.parametrize("place", ["memory://b/run[a]", "memory://b/kept", "file://{}/new/run"])
def test_a_run_in_a_store(place, tmp_path):
    fsspec.filesystem("memory").pipe_file("b/kept/.gitkeep", b"")

    result = run(three(ward), ward(9), out=(place := place.format(tmp_path)))

    found = msda_jax.load_model(place).predict(ward(9))
    np.testing.assert_array_equal(found.probabilities, result.predictions.probabilities)


def test_a_signed_url(tmp_path):
    ward(0).to_csv(tmp_path / "site.csv")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        found = msda_jax.read_domain(f"http://127.0.0.1:{server.server_port}/site.csv?sig=abc")
        server.shutdown()

    assert (found.name, found.x.shape) == ("site", (200, 3))


def test_a_photo_is_framed_as_its_backbone_says(tmp_path):
    shutil.copytree(record.FOLDER / "basic", folder := tmp_path / "backbone")
    own = {"crop_pct": 0.95, "interpolation": "bicubic", "mean": [0.5] * 3, "std": [0.25] * 3}
    (folder / "config.json").write_text(
        json.dumps({"architecture": "resnet1", "pretrained_cfg": own})
    )
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(300, 600, 3), dtype="B"))
    photo.save(file := io.BytesIO(), "PNG")

    backbone, stored = (load_backbone(Extractor(str(folder), framed=f)) for f in (True, None))

    expected = photo.resize((470, 235), Image.Resampling.BICUBIC).crop((123, 6, 347, 230))
    np.testing.assert_array_equal(decode(file.getvalue(), "", backbone.framing), expected)
    assert backbone.weights["input/colours"].tolist() == [own["mean"], own["std"]]
    squashed = photo.resize((256, 256), Image.Resampling.BILINEAR).crop((16, 16, 240, 240))
    np.testing.assert_array_equal(decode(file.getvalue(), "", stored.framing), squashed)


def test_without_array_record_a_data_set_is_prepared_as_parquet(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    library = mock.Mock(**{"builder.return_value.is_prepared.return_value": False})

    builder = tfds._prepared_builder(library, "tfds:set", "set")

    assert builder.download_and_prepare.call_args.kwargs["file_format"] == "parquet"


def test_a_damaged_or_unwritable_compilation_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    code = """import jax
from msda_jax.engine.compilation import compilation_cache
with compilation_cache():
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    print(jax.jit(lambda x: x + 1)(1.0))"""

    def start(cache):
        monkeypatch.setenv("MSDA_CACHE", str(cache))
        assert (
            subprocess.check_output([sys.executable, "-W", "error::UserWarning", "-c", code])
            == b"2.0\n"
        )

    start(tmp_path)
    (entry,) = Path(tmp_path).glob("compiled/*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:40])
    start(tmp_path)
    assert entry.stat().st_size > 40
    start(entry)  # A file can hold no folder.
