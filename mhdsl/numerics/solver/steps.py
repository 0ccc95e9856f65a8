"""One step of either Runge-Kutta pair, and its adjoint."""

from __future__ import annotations

import math

from mhdsl.numerics.choices import where
from mhdsl.numerics.matrices import fill
from mhdsl.numerics.solver.kernels import factor, solve_factored
from mhdsl.numerics.solver.layout import (
    ADJOINT,
    METHOD_SPACE,
    POINT,
    RATES,
    SEEDS,
    SLOPES,
    STAGES,
    STATE,
    TIME,
    _add_constants_adjoint,
    _rates,
    _slopes,
    jacobian,
    pull_back,
)
from mhdsl.numerics.solver.system import STATES, Doubles, Table
from mhdsl.numerics.solver.tableaux import (
    DENSE,
    DIAGONAL,
    EXPLICIT,
    EXPLICIT_TIMES,
    IMPLICIT,
    IMPLICIT_TIMES,
)
from mhdsl.numerics.vectors import copy

MOST_ITERATIONS = 8  # of Newton's method, for one stage
NEWTON_ERROR = 0.05  # as a share of the error that a step may have

WEIGHTS = METHOD_SPACE  # 1 over the error that each state may have
EARLIER_ADJOINT = WEIGHTS + STATES  # of the state at the start of the step
STAGE_ADJOINTS = EARLIER_ADJOINT + STATES
NEWTON = STAGE_ADJOINTS + 7 * STATES  # I - h γ J
FACTORS = NEWTON + STATES * STATES
PIVOTS = FACTORS + STATES * STATES
CONTROL_SPACE = PIVOTS + STATES


def _stage_point(record: Doubles, h: float, row: Table, count: int, work: Doubles) -> None:
    """POINT is y + h Σ a k, over the first stages."""
    for i in range(STATES):
        work[POINT + i] = record[STATE + i]
    for j in range(count):
        for i in range(STATES):
            work[POINT + i] += h * row[j] * record[STAGES + j * STATES + i]


def _stage_point_adjoint(h: float, row: Table, count: int, adjoint: Doubles, earlier: Doubles) -> None:
    """`earlier` has the adjoints of the step's first state, and then of its stages."""
    for i in range(STATES):
        earlier[i] += adjoint[i]
    for j in range(count):
        for i in range(STATES):
            earlier[STATES + j * STATES + i] += h * row[j] * adjoint[i]


def _explicit_step(record: Doubles, h: float, work: Doubles, data: Doubles) -> None:
    """It fills the record's stages, and leaves the new state at POINT."""
    for s in (1, 2, 3, 4, 5, 6):
        _stage_point(record, h, EXPLICIT[7 * s :], s, work)
        _rates(record[TIME] + h * EXPLICIT_TIMES[s], work, data)
        for i in range(STATES):
            record[STAGES + s * STATES + i] = work[RATES + i]


def _explicit_stage_adjoint(record: Doubles, h: float, s: int, work: Doubles, data: Doubles) -> None:
    _stage_point(record, h, EXPLICIT[7 * s :], s, work)
    for i in range(STATES):
        work[SEEDS + i] = work[STAGE_ADJOINTS + s * STATES + i]
    _slopes(record[TIME] + h * EXPLICIT_TIMES[s], work, data)
    _add_constants_adjoint(work)
    _stage_point_adjoint(h, EXPLICIT[7 * s :], s, work[SLOPES:], work[EARLIER_ADJOINT:])


def _explicit_step_adjoint(record: Doubles, h: float, readings: int, work: Doubles, data: Doubles) -> None:
    _stage_point_adjoint(h, EXPLICIT[7 * 6 :], 6, work[ADJOINT:], work[EARLIER_ADJOINT:])
    if readings > 0:  # nothing else uses the last stage
        _explicit_stage_adjoint(record, h, 6, work, data)
    for s in (5, 4, 3, 2, 1, 0):
        _explicit_stage_adjoint(record, h, s, work, data)


def _dense_weight(s: int, x: float) -> float:
    return x * (DENSE[4 * s] + x * (DENSE[4 * s + 1] + x * (DENSE[4 * s + 2] + x * DENSE[4 * s + 3])))


def _between(record: Doubles, h: float, time: float, state: int) -> float:
    """A state within an explicit step."""
    total = 0.0
    for s in (0, 2, 3, 4, 5, 6):
        total += _dense_weight(s, (time - record[TIME]) / h) * record[STAGES + s * STATES + state]
    return record[STATE + state] + h * total


def _between_adjoint(
    record: Doubles, h: float, time: float, state: int, adjoint: float, work: Doubles
) -> float:
    """Gives the adjoint of the time."""
    x = (time - record[TIME]) / h
    rate = 0.0
    work[EARLIER_ADJOINT + state] += adjoint
    for s in (0, 2, 3, 4, 5, 6):
        work[STAGE_ADJOINTS + s * STATES + state] += h * _dense_weight(s, x) * adjoint
        slope = DENSE[4 * s] + x * (
            2 * DENSE[4 * s + 1] + x * (3 * DENSE[4 * s + 2] + 4 * x * DENSE[4 * s + 3])
        )
        rate += slope * record[STAGES + s * STATES + state]
    return rate * adjoint


def factor_newton(time: float, h: float, work: Doubles, data: Doubles) -> float:
    """Factor I - h γ J at POINT. Gives a bound on the eigenvalues of h J."""
    jacobian(time, NEWTON, STATES, work, data)
    bound = 0.0
    for i in range(STATES):
        for j in range(STATES):
            entry = work[NEWTON + i * STATES + j]
            entry = where(entry - entry, 0.0, entry)  # as where √x has an infinite slope
            bound += abs(h * entry) / STATES
            work[NEWTON + i * STATES + j] = -h * DIAGONAL * entry
        work[NEWTON + i * STATES + i] += 1.0
    factor(work[NEWTON:], work[FACTORS:], work[PIVOTS:], STATES)
    return bound


def implicit_step(record: Doubles, h: float, tolerance: float, work: Doubles, data: Doubles) -> float:
    """As `_explicit_step`. Gives the bound of `factor_newton`, or NaN if a stage was not found."""
    copy(work[POINT:], record[STATE:], STATES)
    bound = factor_newton(record[TIME], h, work, data)
    for s in range(1, 6):
        stage = STAGES + s * STATES
        copy(record[stage:], record[stage - STATES :], STATES)
        iterations = 0
        change = math.inf
        while iterations < 2 or change > NEWTON_ERROR * NEWTON_ERROR:
            _stage_point(record, h, IMPLICIT[7 * s :], s + 1, work)
            _rates(record[TIME] + h * IMPLICIT_TIMES[s], work, data)
            for i in range(STATES):
                work[SEEDS + i] = work[RATES + i] - record[stage + i]
            solve_factored(work[FACTORS:], work[PIVOTS:], work[SEEDS:], STATES, 0)
            change = 0.0
            for i in range(STATES):
                record[stage + i] += work[SEEDS + i]
                allowed = 1.0 / work[WEIGHTS + i] + tolerance * abs(work[POINT + i])
                share = h * DIAGONAL * work[SEEDS + i] / allowed
                change += share * share
            iterations += 1
            if iterations > MOST_ITERATIONS or not change < math.inf:
                return math.nan
    _stage_point(record, h, IMPLICIT[7 * 5 :], 6, work)
    copy(record[STAGES + 6 * STATES :], record[STAGES + 5 * STATES :], STATES)
    return bound


def implicit_step_adjoint(record: Doubles, h: float, work: Doubles, data: Doubles) -> None:
    """A stage k solves k = f(z + h γ k), so its adjoint passes through (I - h γ J)⁻ᵀ."""
    _stage_point_adjoint(h, IMPLICIT[7 * 5 :], 6, work[ADJOINT:], work[EARLIER_ADJOINT:])
    for s in range(5, -1, -1):
        time = record[TIME] + h * IMPLICIT_TIMES[s]
        _stage_point(record, h, IMPLICIT[7 * s :], s + 1, work)
        if s > 0:
            factor_newton(time, h, work, data)
            solve_factored(work[FACTORS:], work[PIVOTS:], work[STAGE_ADJOINTS + s * STATES :], STATES, 1)
        copy(work[SEEDS:], work[STAGE_ADJOINTS + s * STATES :], STATES)
        pull_back(time, work, data)
        _stage_point_adjoint(h, IMPLICIT[7 * s :], s, work[SLOPES:], work[EARLIER_ADJOINT:])


def _clear_stage_adjoints(work: Doubles) -> None:
    fill(work[EARLIER_ADJOINT:], 0.0, 8 * STATES)
