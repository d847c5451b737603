"""Pretrained encoders' files at a tiny size and with random weights, so that tests need no hub."""

import json
import string

import numpy as np
import safetensors.numpy
import tokenizers

from kernmeta.encoders.pretrained import PHOTOS, TEXT

WIDTH = 16
COMMON = {"hidden_size": WIDTH, "num_attention_heads": 2, "num_hidden_layers": 2}
COMMON |= {"hidden_act": "gelu", "layer_norm_eps": 1e-6}


def _write(folder, files, tables, norms, layer, layer_norms):
    shapes = dict(tables)
    for index in range(COMMON["num_hidden_layers"]):
        norms = norms + [f"encoder.layer.{index}.{name}" for name in layer_norms]
        for name, shape in layer.items():
            name = f"encoder.layer.{index}.{name}"
            affine = {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
            shapes |= affine if shape[1:] else {name: shape}
    shapes |= {f"{name}.{part}": (WIDTH,) for name in norms for part in ("weight", "bias")}
    rng = np.random.RandomState(0)  # This generator's stream never changes.
    arrays = {
        name: np.float32(0.3 * rng.randn(*shape) + (name.removesuffix(".weight") in norms))
        for name, shape in shapes.items()
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    safetensors.numpy.save_file(arrays, folder / "model.safetensors", {"format": "pt"})
    return folder


def dinov2(root):
    config = COMMON | {"model_type": "dinov2", "patch_size": 4, "image_size": 28, "mlp_ratio": 2}
    preprocessor = {"crop_size": {"height": 12, "width": 12}, "size": {"shortest_edge": 12}}
    preprocessor |= {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4]}
    tables = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.mask_token": (1, WIDTH),
        "embeddings.position_embeddings": (1, 50, WIDTH),
        "embeddings.patch_embeddings.projection.weight": (WIDTH, 3, 4, 4),
        "embeddings.patch_embeddings.projection.bias": (WIDTH,),
    }
    parts = "attention.query", "attention.key", "attention.value", "output.dense"
    layer = {f"attention.{part}": (WIDTH, WIDTH) for part in parts}
    layer |= {"mlp.fc1": (2 * WIDTH, WIDTH), "mlp.fc2": (WIDTH, 2 * WIDTH)}
    layer |= {"layer_scale1.lambda1": (WIDTH,), "layer_scale2.lambda1": (WIDTH,)}
    files = {"config.json": config, "preprocessor_config.json": preprocessor}
    return _write(root / PHOTOS, files, tables, ["layernorm"], layer, ["norm1", "norm2"])


def minilm(root):
    letters = string.ascii_lowercase
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = tokenizers.BertWordPieceTokenizer({word: i for i, word in enumerate(words)})
    tokenizer.enable_padding(length=20)  # As the published file does, and we must undo.
    config = COMMON | {"model_type": "bert", "intermediate_size": 2 * WIDTH}
    files = {
        "config.json": config | {"vocab_size": len(words), "max_position_embeddings": 100},
        "sentence_bert_config.json": {"max_seq_length": 100},
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
        "tokenizer.json": json.loads(tokenizer.to_str()),
    }
    sizes = {"word": len(words), "position": 100, "token_type": 2}
    tables = {f"embeddings.{name}_embeddings.weight": (n, WIDTH) for name, n in sizes.items()}
    parts = "self.query", "self.key", "self.value", "output.dense"
    layer = {f"attention.{part}": (WIDTH, WIDTH) for part in parts}
    layer |= {"intermediate.dense": (2 * WIDTH, WIDTH), "output.dense": (WIDTH, 2 * WIDTH)}
    norms = ["attention.output.LayerNorm", "output.LayerNorm"]
    return _write(root / TEXT, files, tables, ["embeddings.LayerNorm"], layer, norms)
