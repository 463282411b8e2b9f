"""Turns free text into rows."""

import functools
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.numpy

from msda_jax.core.arrays import group
from msda_jax.core.columns import HASHED
from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import fingerprint
from msda_jax.data.tables.free_text import UNSPACED
from msda_jax.engine.compilation import compilation_cache
from msda_jax.nn.backbones import bert
from msda_jax.nn.backbones.backbone import model_file

_BATCH_TOKENS = 1024
_SHORTEST = 16
_LONGEST = 256
_HASHED_COLUMNS = 2048
_SIGN = "\ue000"  # Marks a token that is one sign. No script uses it.


def embed_texts(texts: Sequence[str], model: str, digest: str | None = "") -> np.ndarray:
    """`digest` is an `Intake`'s, which the model must still match. An empty one matches any."""
    if digest and digest != digest_of(model):
        raise InputError(f"{model}: its weights or settings have changed since they were used.")
    if model == HASHED:
        return _hashed(texts, digest is not None)
    return _encoded(tuple(texts), model, digest is not None)


@functools.lru_cache(maxsize=1)
def _weights_digest(file: Path, changed: int) -> str:
    return fingerprint(np.memmap(file, np.uint8, "r"))


def digest_of(model: str) -> str:
    if model == HASHED:
        return "any script"
    file = model_file(model, "model.safetensors")
    return f"{_weights_digest(file, file.stat().st_mtime_ns)} {bert.pooling_of(model)}"


def _hashed(texts: Sequence[str], any_script: bool) -> np.ndarray:
    """The scaling that every column gets later supplies the inverse document frequency."""
    from sklearn.feature_extraction.text import HashingVectorizer

    hashing = HashingVectorizer(
        n_features=_HASHED_COLUMNS, binary=True, alternate_sign=False, dtype=np.float32
    )
    if not any_script:
        return hashing.transform(texts).toarray()
    lower = pc.utf8_lower(pa.array(texts, pa.string()))
    marked = pc.replace_substring_regex(lower, f"({UNSPACED})", rf" {_SIGN}\1 ")
    tokens = pc.split_pattern_regex(marked, rf"[^\pL\pM\pN_{_SIGN}]+").to_pylist()
    return hashing.set_params(analyzer=_terms).transform(tokens).toarray()


def _terms(tokens: Sequence[str]) -> list[str]:
    """Words of two letters or more. In a script without spaces, each sign and each pair."""
    pairs = [a + b for a, b in itertools.pairwise(tokens) if a[:1] == b[:1] == _SIGN]
    return [token for token in tokens if len(token) > 1] + pairs


@functools.lru_cache(maxsize=8)  # In a sweep, each domain is a source and also a target.
@compilation_cache()
def _encoded(texts: tuple[str, ...], model: str, as_declared: bool) -> np.ndarray:
    tokenizer, program, weights, longest = _loaded(model, as_declared)
    each = [np.ravel(encoding.ids)[:longest] for encoding in map(tokenizer.encode, texts)]
    lengths = [min(max(2 ** (len(ids) - 1).bit_length(), _SHORTEST), longest) for ids in each]
    embeddings = dict[int, Any]()
    for same in group(lengths):
        length = lengths[same[0]]
        for start in range(0, len(same), size := _BATCH_TOKENS // length):
            rows = same[start : start + size]
            tokens = np.full((size, length), -1, np.int32)
            for place, row in zip(tokens, rows, strict=False):
                place[: len(each[row])] = each[row]
            with jax.default_matmul_precision("highest"):
                embeddings.update(
                    zip(
                        rows,
                        np.asarray(program({"params": weights}, tokens.clip(0), tokens >= 0)),
                        strict=False,
                    )
                )
    return np.stack([embeddings[row] for row in range(len(texts))])


@functools.lru_cache(maxsize=1)
def _loaded(model: str, as_declared: bool) -> tuple[Any, Any, Any, int]:
    try:
        import tokenizers
    except ImportError:
        raise InputError(f'{model} needs the text extra: pip install ".[text]".') from None
    config = json.loads(model_file(model, "config.json").read_bytes())
    if config.get("model_type") != "bert":
        raise InputError(f"{model}: only sentence encoders built on BERT are supported.")
    if as_declared:
        bert.check_config(model, config)
    module = bert.SentenceEncoder(
        config["num_attention_heads"],
        config["num_hidden_layers"],
        config.get("layer_norm_eps", 1e-12),
        bert.pooling_of(model) if as_declared else "mean",
    )
    weights = bert.convert(safetensors.numpy.load_file(model_file(model, "model.safetensors")))
    longest = min(_LONGEST, len(weights["embeddings.position_embeddings.weight"]))
    settings = json.loads(model_file(model, "tokenizer.json").read_bytes()) | {"padding": None}
    settings["truncation"] = {
        "max_length": longest,
        "strategy": "LongestFirst",
        "stride": 0,
        "direction": "Right",
    }
    return (
        tokenizers.Tokenizer.from_str(json.dumps(settings)).compile(),
        jax.jit(module.apply),
        jax.device_put(weights),
        longest,
    )
