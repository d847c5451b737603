"""BERT sentence encoders such as MiniLM (Wang et al. 2020): a text becomes its mean token."""

import bisect
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from kernmeta import cpu
from kernmeta.encoders import transformer
from kernmeta.errors import InputError, require

_NAMES = {name: f"attention.self.{name}" for name in ("query", "key", "value")}
_NAMES |= {"mix": "attention.output.dense", "up": "intermediate.dense", "down": "output.dense"}
_NAMES |= {"norm1": "attention.output.LayerNorm", "norm2": "output.LayerNorm"}
_MIN_WIDTH = 64
# Only a text's first tokens are read, so a huge one need not be tokenized whole.
_CHARACTERS_A_TOKEN = 100


class _Batch(NamedTuple):
    """Rows of several texts each. `owners` numbers each token's text, and is -1 for padding."""

    tokens: Int[np.ndarray, "rows width"]
    positions: Int[np.ndarray, "rows width"]
    owners: Int[np.ndarray, "rows width"]


class Sentences:
    """Embeds strings."""

    FILES = ("sentence_bert_config.json", "1_Pooling/config.json", "tokenizer.json")

    def __init__(self, config: Mapping[str, Any], arrays: Mapping[str, np.ndarray]):
        if not config["pooling_mode_mean_tokens"]:
            raise InputError("its pooling is not the mean of the tokens")
        text = arrays["tokenizer.json"].tobytes().decode()
        self._tokenizer = require("tokenizers", "pretrained").Tokenizer.from_str(text)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(config["max_seq_length"])
        self._characters = _CHARACTERS_A_TOKEN * config["max_seq_length"]
        self._shape = transformer.Shape(
            config["num_attention_heads"], config["layer_norm_eps"], norm_first=False
        )
        stem = {
            "words": arrays["embeddings.word_embeddings.weight"],
            "positions": arrays["embeddings.position_embeddings.weight"]
            + arrays["embeddings.token_type_embeddings.weight"][0],
            "weight": arrays["embeddings.LayerNorm.weight"],
            "bias": arrays["embeddings.LayerNorm.bias"],
        }
        layers = transformer.layers(arrays, config["num_hidden_layers"], _NAMES)
        self._stem, self._layers = jax.device_put((stem, layers))

    def __call__(self, texts: Sequence[str]) -> Float[np.ndarray, "n d"]:
        encoded = self._tokenizer.encode_batch_fast([text[: self._characters] for text in texts])
        means = np.empty((len(texts), len(self._stem["bias"])), np.float32)

        def embed(batch: _Batch) -> tuple[np.ndarray, np.ndarray]:
            x = _tokens(self._stem, batch.tokens, batch.positions, self._shape.epsilon)
            for weights in self._layers:
                x = transformer.compiled_layer(weights, x, batch.owners, self._shape)
            real = batch.owners >= 0
            starts = np.flatnonzero(batch.positions[real] == 0)
            sums = np.add.reduceat(np.asarray(x)[real], starts)
            return batch.owners[real][starts], sums / np.diff(starts, append=real.sum())[:, None]

        for owners, found in cpu.in_parallel(embed, _packed([item.ids for item in encoded])):
            means[owners] = found
        return means


def _packed(texts: Sequence[list[int]]) -> Iterator[_Batch]:
    """Fills each row with the longest texts that fit, so that few shapes need little padding."""
    budget = 256 if jax.default_backend() == "cpu" else 8192
    waiting: dict[int, list[int]] = {}
    for index, text in enumerate(texts):
        waiting.setdefault(len(text), []).append(index)
    lengths, total = sorted(waiting), sum(map(len, texts))
    while lengths:
        width = max(_MIN_WIDTH, 1 << (lengths[-1] - 1).bit_length())
        shape = max(1, budget // width), width
        if total <= budget // 2:  # A text or two would be mostly padding.
            shape = 1, max(16, 1 << (total - 1).bit_length())
        batch = _Batch(*(np.full(shape, fill, np.int32) for fill in (0, 0, -1)))
        for row in range(shape[0]):
            used = 0
            while fitting := bisect.bisect_right(lengths, shape[1] - used):
                length = lengths[fitting - 1]
                index, place = waiting[length].pop(), (row, slice(used, used + length))
                batch.tokens[place], batch.owners[place] = texts[index], index
                batch.positions[place] = range(length)
                used += length
                if not waiting[length]:
                    lengths.remove(length)
        yield batch


@partial(jax.jit, static_argnames="epsilon")
def _tokens(stem: PyTree, tokens: Array, positions: Array, epsilon: float) -> transformer.Tokens:
    x = stem["words"][tokens] + stem["positions"][positions]
    return transformer.normalized(x, stem["weight"], stem["bias"], epsilon)
