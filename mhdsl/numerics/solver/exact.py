"""Exact steps for y' = A y + b: the state, with a 1 after it, is multiplied by exp(h [[A, b], [0, 0]])."""

from __future__ import annotations

import math

from mhdsl.numerics.exponential import exponential, exponential_adjoint
from mhdsl.numerics.matrices import fill
from mhdsl.numerics.solver.layout import (
    ADJOINT,
    AT_MOMENT,
    METHOD_SPACE,
    MOMENT,
    POINT,
    RATES,
    SEEDS,
    STATE,
    TIME,
    _rates,
    jacobian,
    pull_back,
)
from mhdsl.numerics.solver.system import STATES, Doubles
from mhdsl.numerics.vectors import copy

SIDE = STATES + 1
# The matrix is kept until the moment changes, and its exponential until the step does. Backwards, so are
# their adjoints. A kept moment of NaN and a kept step of 0 mean that there is none.
KEPT_MOMENT, KEPT_STEP, MATRIX = METHOD_SPACE, METHOD_SPACE + 1, METHOD_SPACE + 2
FLOW = MATRIX + SIDE * SIDE
MATRIX_ADJOINT = FLOW + SIDE * SIDE
FLOW_ADJOINT = MATRIX_ADJOINT + SIDE * SIDE
FLOW_SLOPE = FLOW_ADJOINT + SIDE * SIDE
SPARE = FLOW_SLOPE + SIDE * SIDE
EXCESS = SPARE + SIDE * SIDE
WORK_SIZE = EXCESS + SIDE


def _forget_matrix(work: Doubles) -> None:
    work[KEPT_MOMENT] = math.nan
    work[KEPT_STEP] = 0.0
    fill(work[MATRIX_ADJOINT:], 0.0, 2 * SIDE * SIDE)


def _is_another_step(record: Doubles, end: float, work: Doubles) -> int:
    """Evenly spaced times give steps that differ by rounding."""
    is_alike = abs(end - record[TIME] - work[KEPT_STEP]) < 1e-15 * abs(end) and work[KEPT_STEP] > 0.0
    if is_alike and record[MOMENT] == work[KEPT_MOMENT]:
        return 0
    return 1


def keep_flow(record: Doubles, end: float, work: Doubles, data: Doubles) -> None:
    if record[MOMENT] != work[KEPT_MOMENT]:
        work[KEPT_MOMENT] = record[MOMENT]
        work[AT_MOMENT] = record[MOMENT]
        fill(work[POINT:], 0.0, STATES)
        fill(work[MATRIX + STATES * SIDE :], 0.0, SIDE)
        jacobian(0.0, MATRIX, SIDE, work, data)
        _rates(0.0, work, data)
        for i in range(STATES):
            work[MATRIX + i * SIDE + STATES] = work[RATES + i]
    work[KEPT_STEP] = end - record[TIME]
    exponential(work[MATRIX:], work[KEPT_STEP], work[FLOW:], work[SPARE:], work[EXCESS:], SIDE)


def _exact_step(record: Doubles, following: Doubles, end: float, work: Doubles, data: Doubles) -> None:
    if _is_another_step(record, end, work) > 0:
        keep_flow(record, end, work, data)
    following[TIME] = end
    for i in range(STATES):
        total = work[FLOW + i * SIDE + STATES]
        for j in range(STATES):
            total += work[FLOW + i * SIDE + j] * record[STATE + j]
        following[STATE + i] = total


def settle_flow(moment: float, work: Doubles, data: Doubles) -> None:
    """Pass the flow's adjoint to the matrix; and that to the constants, unless the moment stays the same."""
    if work[KEPT_STEP] > 0.0:
        exponential_adjoint(
            work[MATRIX:], work[KEPT_STEP], work[FLOW:], work[SPARE:], work[EXCESS:], work[FLOW_SLOPE:],
            work[MATRIX_ADJOINT:], work[FLOW_ADJOINT:], SIDE,
        )  # fmt: skip
        fill(work[FLOW_ADJOINT:], 0.0, SIDE * SIDE)
        if moment != work[KEPT_MOMENT]:
            # With f the rates, b is f(0), and column j of A is f(unit j) - f(0).
            work[AT_MOMENT] = work[KEPT_MOMENT]
            for j in range(SIDE):
                fill(work[POINT:], 0.0, STATES)
                for i in range(STATES):
                    work[SEEDS + i] = work[MATRIX_ADJOINT + i * SIDE + j]
                if j < STATES:
                    work[POINT + j] = 1.0
                    for i in range(STATES):
                        work[MATRIX_ADJOINT + i * SIDE + STATES] -= work[SEEDS + i]
                pull_back(0.0, work, data)
            _forget_matrix(work)


def _exact_step_adjoint(record: Doubles, end: float, work: Doubles, data: Doubles) -> None:
    if _is_another_step(record, end, work) > 0:
        settle_flow(record[MOMENT], work, data)
        keep_flow(record, end, work, data)
    copy(work[SEEDS:], work[ADJOINT:], STATES)
    fill(work[ADJOINT:], 0.0, STATES)
    for i in range(STATES):
        work[FLOW_ADJOINT + i * SIDE + STATES] += work[SEEDS + i]
        for j in range(STATES):
            work[FLOW_ADJOINT + i * SIDE + j] += work[SEEDS + i] * record[STATE + j]
            work[ADJOINT + j] += work[SEEDS + i] * work[FLOW + i * SIDE + j]
