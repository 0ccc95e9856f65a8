"""What the solver calls that is not in its subset of Python. Numba compiles these, as it does any kernel."""

from __future__ import annotations

from mhdsl.machine.instructions import Doubles, allocate, not_inlined, release
from mhdsl.numerics.matrices import factor_lu, solve_lu


@not_inlined
def factor(matrix: Doubles, lu: Doubles, pivots: Doubles, size: int) -> None:
    factor_lu(matrix, lu, pivots, size)


@not_inlined
def solve_factored(lu: Doubles, pivots: Doubles, values: Doubles, size: int, transposed: int) -> None:
    solve_lu(lu, pivots, values, size, 1, transposed > 0)


def borrow(count: int) -> Doubles:
    return allocate(count)


def give_back(space: Doubles) -> None:
    release(space)


@not_inlined
def sort_by_time(order: Doubles, times: Doubles, first: int, end: int) -> None:
    """Put the numbers from `first` in `order[first:end]`, by Shell's method. Ties keep their order."""
    for i in range(first, end):
        order[i] = i
    gap = end - first
    while gap > 1:
        gap = max(1, gap * 5 // 11)
        for i in range(first + gap, end):
            moving, k = order[i], i
            while k >= first + gap and (times[int(order[k - gap])], order[k - gap]) > (
                times[int(moving)],
                moving,
            ):
                order[k] = order[k - gap]
                k -= gap
            order[k] = moving
