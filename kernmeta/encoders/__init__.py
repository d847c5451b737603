"""Encoders, which map inputs to embeddings. Flax is used here only."""

from kernmeta.encoders.base import Encoder, as_encoder, from_flax, identity
from kernmeta.encoders.dense import mlp

__all__ = ["Encoder", "as_encoder", "from_flax", "identity", "mlp"]
