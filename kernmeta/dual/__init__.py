"""The inner problem, solved in the dual: one unknown for each support row and output."""

from kernmeta.dual.solve import solve_dual

__all__ = ["solve_dual"]
