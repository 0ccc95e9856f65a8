"""What is worth storing, unrolling or reordering: the rules and sizes by which lowering chooses."""

from __future__ import annotations

from functools import lru_cache

from sympy import Expr, Symbol

from mhdsl.functions.primitive import Where
from mhdsl.functions.record import record_of
from mhdsl.ir.indexed import MEMO_SIZE, is_read, symbols_of
from mhdsl.ir.steps import Loop, Loops
from mhdsl.passes.workspace import row_count

MOST_UNROLLED, MOST_UNROLLED_RAGGED, MOST_UNROLLED_NODES = 12, 3, 160
MANY_ROWS, MOST_UNROLLED_NODES_OF_MANY = 256, 400  # a long loop repays more code
LONG_LOOP = 64  # rows; a shorter one spends much of its time in starting and ending
MOST_CACHED = 50_000  # numbers that surely stay in a cache from one pass to the next
LARGEST_FUSED = 250  # nodes
FEWEST_TABULATED, FEWEST_GATHERED = 16, 32  # rows
BLAS_SIDE = 24  # a matrix product goes to BLAS when every side is this long


def loops_used(loops: Loops, expression: Expr) -> Loops:
    return tuple(loop for loop in loops if loop.symbol in symbols_of(expression))


def is_repeated(node: Expr, loops: Loops) -> bool:
    """Whether each of its values is wanted at so many rows that even a cheap one is worth storing."""
    return row_count(loops) >= LONG_LOOP * row_count(loops_used(loops, node))


@lru_cache(MEMO_SIZE)
def is_costly(node: Expr) -> bool:
    """Whether it holds more than a few additions and multiplications."""
    if is_read(node) or not node.args:
        return False
    cheap = node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer and node.exp > 0)
    cheap = cheap or record_of(node).cost == 0
    return not cheap or any(map(is_costly, node.args))


def is_costly_along(node: Expr, index: Symbol) -> bool:
    """Whether it would still be costly once all that does not read the index had been computed."""
    if index not in symbols_of(node) or not is_costly(node):
        return False
    is_polynomial = node.is_Add or node.is_Mul or isinstance(node, Where)
    return not is_polynomial or any(is_costly_along(argument, index) for argument in node.args)


def across_rows(loops: Loops, inner: Loop) -> Loops:
    """A short sum goes outside a longer loop over rows. Arrays are laid out in this order, and run in it."""
    if loops and inner.high < min(LONG_LOOP, loops[-1].high):
        return (*loops[:-1], inner, loops[-1])
    return (*loops, inner)
