"""Convolutional kernel networks (Mairal 2016): encoders that can be fitted without labels."""

from kernmeta.encoders.ckn.exact import exact_kernel
from kernmeta.encoders.ckn.fitting import for_images, learn_ckn
from kernmeta.encoders.ckn.kmeans import spherical_kmeans
from kernmeta.encoders.ckn.layers import Layer, Network
from kernmeta.encoders.ckn.model import CKN, on_sphere

__all__ = [
    "CKN",
    "Layer",
    "Network",
    "exact_kernel",
    "for_images",
    "learn_ckn",
    "on_sphere",
    "spherical_kmeans",
]
