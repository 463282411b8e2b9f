"""Text in any script, and sentence encoders as their own files declare them."""

import json
import string

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from scipy.special import erf

from msda_jax import InputError, ReadOptions
from msda_jax.prepare import sentences
from tests.fixtures.cases import run, three

SCRIPTS = {
    "Chinese": (
        "",
        ["这个", "电影", "今天", "我们", "觉得", "非常", "故事", "演员", "时间", "朋友"],
        ("好看", "无聊"),
    ),
    "Hindi": (
        " ",
        ["यह", "फिल्म", "आज", "हम", "बहुत", "कहानी", "समय", "दोस्त", "लगी", "थी"],
        ("भली", "बुरी"),
    ),
    "English": (
        " ",
        ["the", "film", "today", "we", "very", "story", "time", "friend", "felt", "was"],
        ("good", "bad"),
    ),
}


def remarks(seed, script="English"):
    (space, words, telling), rng = SCRIPTS[script], np.random.default_rng(seed)
    y = np.arange(120) % 2
    texts = [space.join(rng.permutation([*rng.choice(words, 6), telling[own]])) for own in y]
    return pd.DataFrame({"text": texts, "label": y})


@pytest.mark.parametrize("script", SCRIPTS)
def test_hashing_finds_the_telling_word_in_any_script(script):
    options = ReadOptions(text_model="hashed")
    result = run(three(remarks, script=script), remarks(9, script), options=options)
    assert result.summary["accuracy"] > 0.95


def test_a_model_with_no_digest_hashes_as_it_was_made():
    from sklearn.feature_extraction.text import HashingVectorizer

    texts = ["यह फिल्म बहुत", "It's a snake_case 42 test"]
    then = HashingVectorizer(n_features=2048, binary=True, alternate_sign=False).transform(texts)

    np.testing.assert_allclose(sentences.embed_texts(texts, "hashed", None), then.toarray(), 1e-6)
    np.testing.assert_allclose(sentences.embed_texts(texts, "hashed")[1], then.toarray()[1], 1e-6)


def test_transform_takes_text(msda, tmp_path):
    for seed, name in enumerate("at"):
        remarks(seed).to_csv(tmp_path / f"{name}.csv", index=False)
    words = (
        "--source",
        tmp_path / "a.csv",
        "--target",
        tmp_path / "t.csv",
        "--text-model",
        "hashed",
    )

    assert msda("transform", *words, "--out", tmp_path / "out")[0] == 0
    assert pd.read_csv(tmp_path / "out/t.csv").shape == (120, 2049)


WIDTH, VOCABULARY = 8, ["[UNK]", "[CLS]", "[SEP]", *string.ascii_lowercase]


def encoder(folder, positions=300, norms=("weight", "bias"), files=(), seed=0, **config):
    """Writes a BERT of one layer, and returns its weights."""
    rng, shapes = np.random.default_rng(seed), {}
    for name, rows in (("word", len(VOCABULARY)), ("position", positions), ("token_type", 2)):
        shapes[f"embeddings.{name}_embeddings.weight"] = rows, WIDTH
    dense = ["self.query", "self.key", "self.value", "output.dense"]
    for name in [*(f"attention.{own}" for own in dense), "intermediate.dense", "output.dense"]:
        shapes |= {f"encoder.layer.0.{name}.weight": (WIDTH, WIDTH)}
        shapes |= {f"encoder.layer.0.{name}.bias": (WIDTH,)}
    for name in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        shapes |= {f"{name}.LayerNorm.{own}": (WIDTH,) for own in norms}
    weights = {name: rng.normal(size=shape).astype("f") for name, shape in shapes.items()}
    marks = {"type": "BertProcessing", "sep": ["[SEP]", 2], "cls": ["[CLS]", 1]}
    pieces = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    pieces |= {"max_input_chars_per_word": 9, "vocab": {w: i for i, w in enumerate(VOCABULARY)}}
    tokenizer = {"version": "1.0", "added_tokens": [], "normalizer": None, "decoder": None}
    tokenizer |= {"pre_tokenizer": {"type": "BertPreTokenizer"}, "post_processor": marks}
    config |= {"model_type": "bert", "num_attention_heads": 1, "num_hidden_layers": 1}
    files = {"config.json": config, "tokenizer.json": tokenizer | {"model": pieces}, **dict(files)}
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(contents))
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return weights


def states(weights, text):
    """The same network in NumPy."""

    def dense(x, name):
        return (
            x @ weights[f"encoder.layer.0.{name}.weight"].T
            + weights[f"encoder.layer.0.{name}.bias"]
        )

    def norm(x, name):
        scale, shift = (own for key, own in weights.items() if key.startswith(f"{name}.LayerNorm"))
        return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * scale + shift

    word, place, kind = list(weights.values())[:3]
    tokens = [1, *[VOCABULARY.index(own) for own in text.split()][: len(place) - 2], 2]
    x = norm(word[tokens] + place[: len(tokens)] + kind[0], "embeddings").astype(float)
    q, k, v = (dense(x, f"attention.self.{name}") for name in ("query", "key", "value"))
    odds = np.exp(q @ k.T / WIDTH**0.5)
    x += dense(odds / odds.sum(1, keepdims=True) @ v, "attention.output.dense")
    hidden = dense(x := norm(x, "encoder.layer.0.attention.output"), "intermediate.dense")
    x += dense(hidden * (1 + erf(hidden / 2**0.5)) / 2, "output.dense")
    return norm(x, "encoder.layer.0.output")


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"files": {"1_Pooling/config.json": {"pooling_mode_cls_token": True}}},
        {"norms": ("gamma", "beta")},
        {"positions": 100},
    ],
    ids=["mean", "CLS", "old names", "few positions"],
)
def test_an_encoder_is_run_as_it_declares(given, tmp_path):
    weights, texts = encoder(tmp_path, **given), ["a b c", "x y " * 70]

    for text, found in zip(texts, sentences.embed_texts(texts, str(tmp_path)), strict=True):
        pooled = states(weights, text)[: 1 if "files" in given else None].mean(axis=0)
        np.testing.assert_allclose(found, pooled / np.linalg.norm(pooled), atol=1e-3)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ({"hidden_act": "relu"}, "relu"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"files": {"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}}, "max_tokens"),
        ({"files": {"modules.json": [{"type": "sentence_transformers.models.Dense"}]}}, "Dense"),
    ],
)
def test_one_that_cannot_be_is_refused_by_name(given, name, tmp_path):
    encoder(tmp_path, **given)
    with pytest.raises(InputError, match=name):
        sentences.embed_texts(["a"], str(tmp_path))


def test_a_model_notices_other_weights(tmp_path):
    encoder(tmp_path)
    model = run(three(remarks), remarks(9), options=ReadOptions(text_model=str(tmp_path))).model

    encoder(tmp_path, seed=1)

    with pytest.raises(InputError, match="have changed"):
        model.predict(remarks(5))
