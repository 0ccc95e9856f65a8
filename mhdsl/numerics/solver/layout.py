"""Where the solver keeps things, and how it calls the system.

Forwards, it leaves a record of each step on a tape. Backwards, it takes the adjoint of each step in turn,
which gives the derivatives in every constant for about the cost of one more solution.
"""

from __future__ import annotations

from mhdsl.numerics.solver.system import CONSTANTS, IS_EXACT, RATES_AT, SCRATCH_SIZE, STATES, Doubles, _system
from mhdsl.numerics.vectors import copy

VALUES, GRADIENT = 0, 2  # modes, as in `sampling.target`

# A record is of the start of a step, after any events at that instant. Switches are set by its moment.
TIME, MOMENT, NEXT_EVENT, IS_IMPLICIT, STATE = 0, 1, 2, 3, 4
STAGES = STATE + STATES  # the rates at each stage of the step
RECORD_SIZE = STAGES if IS_EXACT else STAGES + 7 * STATES

# The working space starts with the system's position, gradient, settings and scratch.
POINT = 0
SLOPES = POINT + STATES + CONSTANTS
AT_TIME = SLOPES + STATES + CONSTANTS
AT_MOMENT, SEEDS = AT_TIME + 1, AT_TIME + 2
SCRATCH = SEEDS + STATES
RATES = SCRATCH + RATES_AT
ADJOINT = SCRATCH + SCRATCH_SIZE  # of the state
CONSTANTS_ADJOINT = ADJOINT + STATES
METHOD_SPACE = CONSTANTS_ADJOINT + CONSTANTS


def _rates(time: float, work: Doubles, data: Doubles) -> None:
    """From POINT to RATES."""
    work[AT_TIME] = time
    _system(work[POINT:], work[SLOPES:], data, work[AT_TIME:], work[SCRATCH:], VALUES)


def _slopes(time: float, work: Doubles, data: Doubles) -> None:
    """SLOPES is the product of SEEDS and the derivatives of the rates at POINT."""
    work[AT_TIME] = time
    _system(work[POINT:], work[SLOPES:], data, work[AT_TIME:], work[SCRATCH:], GRADIENT)


def _add_constants_adjoint(work: Doubles) -> None:
    for i in range(CONSTANTS):
        work[CONSTANTS_ADJOINT + i] += work[SLOPES + STATES + i]


def rates_of(state: Doubles, time: float, work: Doubles, data: Doubles) -> None:
    """For the rare calls, which are not worth inlining."""
    copy(work[POINT:], state, STATES)
    _rates(time, work, data)


def pull_back(time: float, work: Doubles, data: Doubles) -> None:
    _slopes(time, work, data)
    _add_constants_adjoint(work)


def jacobian(time: float, matrix: int, width: int, work: Doubles, data: Doubles) -> None:
    """At POINT, into the rows that start at `work[matrix]`."""
    for i in range(STATES):
        for j in range(STATES):
            work[SEEDS + j] = 0.0
        work[SEEDS + i] = 1.0
        _slopes(time, work, data)
        for j in range(STATES):
            work[matrix + i * width + j] = work[SLOPES + j]
