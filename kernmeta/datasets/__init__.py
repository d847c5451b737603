"""Files to NumPy arrays. Nothing here knows of learning."""

from kernmeta.datasets.sale import Sales, read_sales

__all__ = ["Sales", "read_sales"]
