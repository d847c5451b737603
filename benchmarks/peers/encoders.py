"""The pretrained encoders in `transformers`, used as its manual advises."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers


def photos(name: str | Path, mean: Sequence[float], std: Sequence[float]) -> Callable:
    """Returns `embed(pixels, batch_size)`, for pictures that are already decoded and cropped."""
    model = transformers.AutoModel.from_pretrained(name)

    @torch.inference_mode()
    def embed(pixels: np.ndarray, batch_size: int) -> np.ndarray:
        x = ((torch.tensor(pixels) / 255 - torch.tensor(mean)) / torch.tensor(std)).movedim(3, 1)
        return torch.cat([model(batch).pooler_output for batch in x.split(batch_size)]).numpy()

    return embed


def sentences(name: str | Path, tokens: int) -> Callable:
    """Returns `embed(texts, batch_size)`. Texts are batched by length, to save padding."""
    model = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    @torch.inference_mode()
    def embed(texts: Sequence[str], batch_size: int) -> np.ndarray:
        ids = tokenizer(list(texts), truncation=True, max_length=tokens)["input_ids"]
        means = np.empty((len(texts), model.config.hidden_size), np.float32)
        order = np.argsort(list(map(len, ids)))
        for rows in np.split(order, range(batch_size, len(order), batch_size)):
            batch = tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="pt")
            mask = batch["attention_mask"][..., None]
            means[rows] = ((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)).numpy()
        return means

    return embed
