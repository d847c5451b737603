"""Sparse estimation: the Lasso path, path coding on a graph, and dictionaries."""

from kernmeta.sparse.dictionary import Dictionary, learn_dictionary
from kernmeta.sparse.lasso import Path, lasso_path
from kernmeta.sparse.path_coding import PathCoding

__all__ = ["Dictionary", "Path", "PathCoding", "lasso_path", "learn_dictionary"]
