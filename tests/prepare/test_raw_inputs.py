"""Pictures, signals and text as they lie."""

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from flax import nnx

import msda_jax
from msda_jax import Domain, InputError
from msda_jax.data import arrays, rasters
from msda_jax.prepare import intake
from msda_jax.prepare.sentences import embed_texts
from tests import fixtures
from tests.fixtures import toy
from tests.fixtures.toy import waves


def bars(seed, side=12, rows=80, colour=False):
    rng, y = np.random.default_rng(seed), np.arange(rows) % 2
    x = rng.integers(90, size=(rows, side, side), dtype="B")
    for picture, upright in zip(x, y, strict=True):
        start = rng.integers(side // 6, side - side // 3)
        (picture.T if upright else picture)[start : start + side // 6] += 160
    return Domain(f"p{seed}", np.stack([x, x // 2, x], axis=3) if colour else x, y)


def unflattened(domain):
    return domain.x.reshape(-1, *domain.shape)


def assert_onnx_agrees(msda, run, target):
    runtime = pytest.importorskip("onnxruntime")
    assert msda("convert", run, "--out", run / "m.onnx")[0] == 0
    x = unflattened(target).astype("f")
    (found,) = runtime.InferenceSession(run / "m.onnx").run(None, {"x": x})
    np.testing.assert_allclose(found, msda_jax.load_model(run).predict(x).probabilities, atol=2e-3)


def test_signals_get_a_network_that_beats_their_flat_columns(msda, tmp_path):
    sources, target = [waves(0), waves(1), waves(2)], waves(3)
    given = {"config": toy.config(signals__front_end="network"), "out": tmp_path}

    summary = toy.adapt(sources, target, "auto", **given).summary

    assert summary["columns"]["input"] == "signals, as 24 x 2"
    assert summary["accuracy"] > max(0.95, summary["scores"]["candidate_accuracy"]["own mean"])
    assert summary["estimate"]["value"] > 0.9
    assert toy.adapt(sources, target, "auto", **given).summary["phases"]["computed"] == 0
    assert_onnx_agrees(msda, tmp_path, target)
    flat = toy.adapt(sources[:2], target, "auto", input="table", config={"auto.methods": ()})
    assert "network adapted" not in flat.summary["candidates"]


def test_pictures_of_any_size_and_colour_from_a_bundle_too(msda, tmp_path):
    msda_jax.export(bars(0, rows=15), tmp_path / "a.msda", config="quick")
    second, target = bars(1, 18, colour=True), bars(2, 24, colour=True)
    second = Domain("first channels", np.moveaxis(unflattened(second), 3, 1), second.y)

    result = toy.adapt([tmp_path / "a.msda", second], target, out=tmp_path / "run")

    assert result.summary["accuracy"] > 0.95
    assert "consistency" in result.summary["curves"]["a: adaptation"]
    assert_onnx_agrees(msda, tmp_path / "run", target)


@pytest.mark.parametrize("method", ["decision", "cmda-ot"])
def test_the_other_methods_take_signals(method):
    config = toy.config(client__steps=60, client__learning_rate=0.05, transport__keep="never")
    sources = [
        toy.changed(s, x=(unflattened(s) - i) / (1 + i)) for i, s in enumerate(map(waves, range(3)))
    ]

    assert toy.adapt(sources[:2], sources[2], method, config=config).summary["accuracy"] > 0.9


class Linen(nn.Module):
    unscaled = True

    @nn.compact
    def __call__(self, x, *, train):
        assert x.shape[1:] == (24, 2)
        x = nn.relu(nn.Conv(16, 5)(x)).mean(axis=1)
        return nn.BatchNorm(not train)(x)


class Nnx(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.conv, self.norm = nnx.Conv(2, 16, 5, rngs=rngs), nnx.BatchNorm(16, rngs=rngs)

    def __call__(self, x):
        return self.norm(nnx.relu(self.conv(x)).mean(axis=1))


@pytest.mark.parametrize("kind", [Linen, Nnx])
def test_a_users_encoder_sees_the_signals_shape(kind, tmp_path):
    result = toy.adapt([waves(0), waves(1)], waves(2), encoder=kind(), out=tmp_path)

    assert result.summary["accuracy"] > 0.9
    assert (result.model.ensemble.members[0].scaler.factor == 1).all() == (kind is Linen)
    again = msda_jax.load_model(tmp_path, encoder=kind()).predict(waves(2))
    np.testing.assert_allclose(again.probabilities, result.predictions.probabilities, atol=1e-5)


def test_resizing_matches_pillow():
    from PIL import Image

    x = np.random.default_rng(0).random((50, 50), np.float32)

    found = rasters.resizing(50, 32) @ x @ rasters.resizing(50, 32).T

    np.testing.assert_allclose(
        found, Image.fromarray(x).resize((32, 32), Image.Resampling.BILINEAR), atol=1e-5
    )


def test_large_arrays_stay_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_MAPPED_CELLS", 0)
    monkeypatch.setattr(intake, "_SOURCE_CELLS", 0)
    np.savez_compressed(
        tmp_path / "big.npz", x=unflattened(whole := bars(0, rows=1500)), y=np.arange(1500)
    )
    domain = msda_jax.read_domain(tmp_path / "big.npz")

    entries, _, notices, _, every = intake.take_in_sources({"big": domain}, msda_jax.ReadOptions())

    assert (isinstance(domain.x, np.memmap), notices, len(every["big"])) == (True, [], 1500)
    np.testing.assert_allclose(
        entries["big"].x,
        rasters.resized(whole, rasters.PICTURE).x[entries["big"].y.astype(int)],
        atol=1e-6,
    )


def test_arrays_of_photos_go_through_the_backbone():
    options = msda_jax.ReadOptions(backbone=str(fixtures.BACKBONES / "basic"))

    result = toy.adapt([bars(0, 72, 12)], bars(1, 72, 12), "source-only", options=options)

    assert result.model.reading.schema.width == 16


def test_shapes_that_cannot_go_together_are_refused():
    with pytest.raises(InputError, match="a mix of image and signal"):
        toy.adapt([waves(0), bars(1)], waves(2))
    with pytest.raises(InputError, match="has 3 channels, not 2"):
        toy.adapt([waves(0)], np.zeros((9, 24, 3)))


def reviews(seed, rows=80):
    rng, good = np.random.default_rng(seed), np.arange(rows) % 2
    filler = rng.choice([f"word{chr(97 + i)}" for i in range(26)], (rows, 4))
    text = [
        f"{' '.join(own)}, it was {('awful', 'great')[g]}"
        for own, g in zip(filler, good, strict=True)
    ]
    return pd.DataFrame({"key": [f"k{seed}-{i}" for i in range(rows)], "note": text, "label": good})


def test_text_alone_is_used_and_hashed_when_offline(msda, tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "DEFAULT_TEXT_MODEL", str(tmp_path / "absent"))
    for seed, name in enumerate("abt"):
        reviews(seed).to_csv(tmp_path / f"{name}.csv", index=False)
    words = ["--source", tmp_path / "a.csv", tmp_path / "b.csv", "--target", tmp_path / "t.csv"]

    _, out, _ = msda("adapt", *words, "--set", "auto.methods=()", "--out", tmp_path / "run")

    assert "free text in 'note', through hashed TF-IDF" in out
    assert toy.results(tmp_path / "run")["importance"][0]["name"] == "note"
    (tmp_path / "new.csv").write_text("note\nit was great\nit was just awful\n")
    assert msda_jax.load_model(tmp_path / "run").predict(tmp_path / "new.csv").labels.tolist() == [
        "1",
        "0",
    ]


def test_text_beside_other_columns_is_used_when_named():
    a, b, target = (
        reviews(seed).assign(size=np.random.default_rng(seed).normal(size=80)) for seed in range(3)
    )
    given = {"options": msda_jax.ReadOptions(text_model="hashed"), "config": {"auto.methods": ()}}

    assert msda_jax.adapt([a, b], target, **given).summary["accuracy"] < 0.7
    assert msda_jax.adapt([a, b], target, text_column="note", **given).summary["accuracy"] > 0.95


@pytest.mark.usefixtures("real_data")
def test_the_sentence_encoder_matches_its_onnx_export():
    import huggingface_hub
    import onnxruntime
    import tokenizers

    original = "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["Great value!", "The plot was thin, and the acting worse. " * 3, ""]
    try:
        files = [
            huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
            for name in ("onnx/model.onnx", "tokenizer.json")
        ]
    except OSError:
        pytest.skip("Hugging Face cannot be reached")
    session, tokenizer = (
        onnxruntime.InferenceSession(files[0]),
        tokenizers.Tokenizer.from_file(files[1]).compile(),
    )

    for text, found in zip(texts, embed_texts(texts, original), strict=True):
        own = tokenizer.encode(text)
        ids = np.ravel(own.ids)[None, : np.sum(own.attention_mask)].astype(int)
        feed = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        mean = session.run(None, feed)[0][0].mean(axis=0)
        np.testing.assert_allclose(found, mean / np.linalg.norm(mean), atol=1e-4)
