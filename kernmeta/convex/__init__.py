"""The proximal problem in the primal, for many rows: a mean loss plus a penalty around a centre."""

from kernmeta.convex.acceleration import Envelope, catalyst, quickening
from kernmeta.convex.front import SOLVERS, Minimum, minimize, moreau_envelope
from kernmeta.convex.majorization import Surrogate, smm
from kernmeta.convex.penalties import Penalty, group_lasso
from kernmeta.convex.problems import Problem, problem
from kernmeta.convex.solvers import Iterate, Solver, fista, ista
from kernmeta.convex.stochastic import miso, saga, svrg
from kernmeta.primal import solve_primal

__all__ = [
    "SOLVERS",
    "Envelope",
    "Iterate",
    "Minimum",
    "Penalty",
    "Problem",
    "Solver",
    "Surrogate",
    "catalyst",
    "fista",
    "group_lasso",
    "ista",
    "minimize",
    "miso",
    "moreau_envelope",
    "problem",
    "quickening",
    "saga",
    "smm",
    "solve_primal",
    "svrg",
]
