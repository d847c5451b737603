"""Encoders, which map inputs to embeddings. Flax is used here only."""

from kernmeta.encoders.base import Encoder, as_encoder, from_flax, identity, starting_from
from kernmeta.encoders.ckn import CKN, Layer, learn_ckn
from kernmeta.encoders.convnets import conv3, conv4, resnet12
from kernmeta.encoders.dense import mlp

__all__ = [
    "CKN",
    "Encoder",
    "Layer",
    "as_encoder",
    "conv3",
    "conv4",
    "from_flax",
    "identity",
    "learn_ckn",
    "mlp",
    "resnet12",
    "starting_from",
]
