import dataclasses
import io
import itertools
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import msda_jax
from msda_jax.core.columns import Extractor
from msda_jax.data.images.sets import decode
from msda_jax.data.read import read
from msda_jax.engine.phases import Workspace
from msda_jax.nn.backbones.backbone import load_backbone
from msda_jax.prepare.pictures import embedded
from tests import fixtures
from tests.fixtures import record_backbones as record
from tests.fixtures import toy

TINY = fixtures.BACKBONES / "basic"


def assert_matches_record(name, backbone, folder):
    # So much of the picture that the backbone's own crop is the recorded one.
    part = slice(10, 245) if name.startswith("timm") else slice(None)
    Image.fromarray(record.picture()[part, part]).save(folder / "picture.png")
    (found,) = msda_jax.embed_images(folder, msda_jax.ReadOptions(backbone=str(backbone))).x
    expected = json.loads((fixtures.BACKBONES / "features.json").read_text())[name]
    assert np.std(expected) > 0.01
    np.testing.assert_allclose(found[:128], expected, atol=1e-3)


@pytest.mark.parametrize("name", ["basic", "bottleneck", "dino", "gated", "vit"])
def test_small_backbones_match_timm_and_transformers(name, tmp_path):
    assert_matches_record(name, fixtures.BACKBONES / name, tmp_path)


@pytest.mark.usefixtures("real_data")
@pytest.mark.parametrize("name", [*record.PRETRAINED, record.VIT])
def test_pretrained_backbones_match_timm_and_transformers(name, tmp_path):
    try:
        assert_matches_record(name, name, tmp_path)
    except msda_jax.InputError as error:
        if "could not fetch" not in str(error):
            raise
        pytest.skip("Hugging Face cannot be reached")


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(0)
    colours = enumerate(["red", "green", "blue"])
    for domain, (channel, colour), i in itertools.product("abt", colours, range(6)):
        (folder := tmp_path / domain / colour).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(90, size=(8, 8, 3)) + 150 * (np.arange(3) == channel)
        Image.fromarray(pixels.astype("B")).save(folder / f"{i}.png")
    return ["--source", tmp_path / "a", tmp_path / "b", "--target", tmp_path / "t"]


def test_embed_adapt_and_predict_on_images(msda, photos, tmp_path):
    settings = ["--backbone", TINY, "--config", "quick", "--method", "source-only"]
    assert msda("adapt", *photos, *settings, "--out", tmp_path / "run")[0] == 0
    rows = toy.table(tmp_path / "run/predictions.csv")
    assert [row["path"] for row in rows] == sorted(map(str, tmp_path.glob("t/*/*")))
    assert toy.results(tmp_path / "run")["accuracy"] == 1
    assert msda("predict", tmp_path / "run", rows[7]["path"], "--out", tmp_path / "one.csv")[0] == 0
    assert toy.table(tmp_path / "one.csv") == [rows[7] | {"row": "1"}]
    status, _, progress = msda(
        "embed", tmp_path / "t", "--backbone", TINY, "--out", tmp_path / "t.npz"
    )
    assert (status, progress) == (0, "")  # All came from the cache.
    assert np.load(tmp_path / "t.npz")["x"].shape == (18, 16)


def test_a_run_keeps_its_backbone_when_the_default_changes(msda, photos, tmp_path, monkeypatch):
    default = "msda_jax.prepare.extractors.DEFAULT_BACKBONE"
    monkeypatch.setattr(default, str(TINY))
    msda("adapt", *photos, "--set", "auto.methods=[]", "--out", tmp_path / "run")
    monkeypatch.setattr(default, str(fixtures.BACKBONES / "dino"))
    updated = msda_jax.update(tmp_path / "run", tmp_path / "t", tmp_path / "new")
    assert {own.backbone for own in updated.model.reading.extractors.values()} == {str(TINY)}


def test_fine_tuning_gives_each_source_a_backbone_of_its_own(msda, photos, tmp_path):
    settings = ["--backbone", TINY, "--config", "quick", "--method", "source-only"]
    tuning = ["--set", "finetune.steps=3", "--set", "finetune.batch=2"]
    assert msda("adapt", *photos, *settings, *tuning, "--out", tmp_path / "run")[0] == 0
    model = msda_jax.load_model(tmp_path / "run")
    first, second = (own.tuned["conv1/kernel"] for own in model.reading.extractors.values())
    assert not np.array_equal(first, second)
    assert model.predict(tmp_path / "t/red").labels.tolist() == ["red"] * 6


def test_a_resnets_norms_follow_each_domain_and_the_model_keeps_the_targets(msda, tmp_path):
    rng, (first, second) = np.random.default_rng(0), (tmp_path / "light", tmp_path / "dark")
    for i in range(24):
        pixels = rng.integers(120, size=(8, 8, 3)) + 130 * (np.arange(3) == i % 2)
        for folder, gain in ((first, 1), (second, 0.4)):
            (folder / str(i % 2)).mkdir(parents=True, exist_ok=True)
            Image.fromarray((gain * pixels).astype("B")).save(folder / str(i % 2) / f"{i}.png")
    options, gaps = msda_jax.ReadOptions(backbone=str(TINY)), []
    for share in (0, 1):
        config = toy.config(backbone__follow=share)
        result = toy.adapt(
            [first], second, "source-only", config=config, options=options, out=tmp_path / "run"
        )
        extractor = dataclasses.replace(result.model.reading.extractors["light"], norms=None)
        light = embedded(read(str(first), options)[0], extractor, Workspace()).x
        gaps.append(
            np.linalg.norm(light - msda_jax.embed_images(second, like=tmp_path / "run").x)
            / np.linalg.norm(light)
        )

    assert gaps[1] < gaps[0] / 3
    model = msda_jax.load_model(tmp_path / "run")
    np.testing.assert_allclose(
        model.predict(second / "0").probabilities, result.predictions.probabilities[:12], atol=1e-5
    )
    with pytest.warns(UserWarning, match="--like"):
        model.predict(msda_jax.embed_images(second, options))


def test_a_photo_is_framed_as_its_backbone_says(tmp_path):
    shutil.copytree(fixtures.BACKBONES / "basic", folder := tmp_path / "backbone")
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
