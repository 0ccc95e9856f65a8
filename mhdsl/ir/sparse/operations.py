"""The two operations on a sum of squares, |A x + c|². `rotations` explains their table and their work.

The operands are the values of the entries and the table. The counts are the columns of [A c], the size of
the work, and the cost of a factorisation.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from mhdsl.ir.operations import Operation
from mhdsl.ir.sparse import rotations
from mhdsl.ir.sparse.fronts import Elimination
from mhdsl.machine.kernels import on_pointers


class SparseIntegral(Operation):
    """The log of the integral of exp(-|A x + c|² / 2) over x."""

    takes, tables, counted, work = {"values": "v", "table": "t"}, ("table",), "nwc", ("w",)
    kernel, adjoint = staticmethod(rotations.log_integral), staticmethod(rotations.log_integral_adjoint)
    cost = staticmethod(lambda v, t, n, w, cost: cost)
    adjoint_cost = staticmethod(lambda v, t, n, w, cost: 2.5 * cost)


class SparseDraw(Operation):
    """The x that standard normal noise draws from that density, and then 1."""

    takes, tables = {"values": "v", "table": "t", "noise": "n"}, ("table",)
    counted, gives, work = "wc", "n", ("w",)
    kernel = staticmethod(rotations.draw)
    cost = staticmethod(lambda v, t, n, w, cost: cost)


def drawn(values: Any, elimination: Elimination, noise: Any) -> Any:
    """`SparseDraw`, on arrays."""
    result, work = np.empty(len(noise)), np.empty(elimination.space)
    on_pointers(rotations.draw)(values, elimination.table, noise, result, work, 0, 0, len(noise), 0, 0)
    return result
