"""Files to NumPy arrays. Nothing here knows of learning."""

from kernmeta.datasets.catalogue import read_tfds
from kernmeta.datasets.classic import read_cifar10, read_libsvm, read_mnist
from kernmeta.datasets.folders import Images, Splits, read_folder
from kernmeta.datasets.mini_imagenet import read_mini_imagenet
from kernmeta.datasets.omniglot import read_omniglot, read_omniglot_runs
from kernmeta.datasets.qmul import Faces, read_qmul
from kernmeta.datasets.sale import Sales, read_sales
from kernmeta.datasets.sequences import read_fasta

__all__ = [
    "Faces",
    "Images",
    "Sales",
    "Splits",
    "read_cifar10",
    "read_fasta",
    "read_folder",
    "read_libsvm",
    "read_mini_imagenet",
    "read_mnist",
    "read_omniglot",
    "read_omniglot_runs",
    "read_qmul",
    "read_sales",
    "read_tfds",
]
