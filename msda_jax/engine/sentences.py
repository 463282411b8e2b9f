"""Turns free text into rows."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from msda_jax.core.arrays import group
from msda_jax.core.columns import HASHED
from msda_jax.core.errors import InputError
from msda_jax.engine.compilation import compilation_cache
from msda_jax.nn.backbones import bert
from msda_jax.nn.backbones.backbone import model_file

_BATCH_TOKENS, _SHORTEST, _LONGEST = 1024, 16, 256
_HASHED_COLUMNS = 2048


def embed_texts(texts: Sequence[str], model: str) -> np.ndarray:
    return _hashed(texts) if model == HASHED else _encoded(tuple(texts), model)


def _hashed(texts: Sequence[str]) -> np.ndarray:
    """The scaling that every column gets later supplies the inverse document frequency."""
    from sklearn.feature_extraction.text import HashingVectorizer

    hashing = HashingVectorizer(
        n_features=_HASHED_COLUMNS, binary=True, alternate_sign=False, dtype=np.float32
    )
    return hashing.transform(texts).toarray()


@functools.lru_cache(maxsize=8)  # In a sweep, each domain is a source and also a target.
@compilation_cache()
def _encoded(texts: tuple[str, ...], model: str) -> np.ndarray:
    tokenizer, program, weights = _loaded(model)
    each = [np.ravel(own.ids)[:_LONGEST] for own in map(tokenizer.encode, texts)]
    lengths, found = (
        [max(2 ** (len(own) - 1).bit_length(), _SHORTEST) for own in each],
        dict[int, Any](),
    )
    for same in group(lengths):
        length = lengths[same[0]]
        for start in range(0, len(same), size := _BATCH_TOKENS // length):
            rows, tokens = same[start : start + size], np.full((size, length), -1, np.int32)
            for place, row in zip(tokens, rows, strict=False):
                place[: len(each[row])] = each[row]
            with jax.default_matmul_precision("highest"):
                found.update(
                    zip(
                        rows,
                        np.asarray(program({"params": weights}, tokens.clip(0), tokens >= 0)),
                        strict=False,
                    )
                )
    return np.stack([found[row] for row in range(len(texts))])


@functools.lru_cache(maxsize=1)
def _loaded(model: str) -> tuple[Any, Any, Any]:
    try:
        import tokenizers
    except ImportError:
        raise InputError(f'{model} needs the text extra: pip install ".[text]".') from None
    config = json.loads(model_file(model, "config.json").read_bytes())
    if config.get("model_type") != "bert":
        raise InputError(f"{model}: only sentence encoders built on BERT are supported.")
    module = bert.SentenceEncoder(
        config["num_attention_heads"], config["num_hidden_layers"], config["layer_norm_eps"]
    )
    settings = json.loads(model_file(model, "tokenizer.json").read_bytes()) | {"padding": None}
    settings["truncation"] = {
        "max_length": _LONGEST,
        "strategy": "LongestFirst",
        "stride": 0,
        "direction": "Right",
    }
    weights = bert.convert(safetensors.numpy.load_file(model_file(model, "model.safetensors")))
    return (
        tokenizers.Tokenizer.from_str(json.dumps(settings)).compile(),
        jax.jit(module.apply),
        jax.device_put(weights),
    )
