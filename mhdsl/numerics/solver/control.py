"""The size of each step, and whether it is explicit or implicit."""

from __future__ import annotations

import math

from mhdsl.numerics.choices import equals, larger, less, smaller, where
from mhdsl.numerics.matrices import fill
from mhdsl.numerics.solver.layout import (
    IS_IMPLICIT,
    POINT,
    RATES,
    STAGES,
    STATE,
    TIME,
    _rates,
    rates_of,
)
from mhdsl.numerics.solver.steps import CONTROL_SPACE, WEIGHTS, _explicit_step, implicit_step
from mhdsl.numerics.solver.system import IS_FORCED, STATES, Doubles, Table
from mhdsl.numerics.solver.tableaux import EXPLICIT, EXPLICIT_ERRORS, IMPLICIT_ERRORS

ACCURATE = 1e-9  # the tolerance, unless one is set
SAFETY, MOST_SHRINKING, MOST_GROWTH = 0.85, 0.2, 8.0
SHORTEST_STEP = 1e-14  # as a share of the time
IMPLICIT_COST = 5 + STATES / 2 + STATES * STATES / 100  # of a step, in explicit ones
STEP_LIMIT = 1000.0  # for a subject, times the fifth root of the tolerance
EVENT_SHARE = 0.03  # of that limit, which each event that is reached adds to it
IMPLICIT_SHARE = 8.0 if IMPLICIT_COST > 70 else 1 + IMPLICIT_COST / 10  # of the limit, for one step
FIRST_PATIENCE = 8  # steps that favour the other method, before it is tried

STEP, LONGEST_STEP, TOLERANCE = CONTROL_SPACE, CONTROL_SPACE + 1, CONTROL_SPACE + 2
PACE = CONTROL_SPACE + 3  # the fifth root of the tolerance, to which explicit steps are proportional
IS_STIFF, DOUBTS, PATIENCE = CONTROL_SPACE + 4, CONTROL_SPACE + 5, CONTROL_SPACE + 6
STEPS_LEFT, BONUS = CONTROL_SPACE + 7, CONTROL_SPACE + 8
EXPLICIT_STEP = CONTROL_SPACE + 9  # the last one
LARGEST_PEAK, PEAKS = CONTROL_SPACE + 10, CONTROL_SPACE + 11  # the largest size of each state so far
WORK_SIZE = PEAKS + STATES


def _begin_control(span: float, settings: Doubles, work: Doubles) -> None:
    """The settings are a share of the limit on steps, and the tolerance. Either is 0 for its default."""
    fill(work[STEP:], 0.0, WORK_SIZE - STEP)
    work[TOLERANCE] = where(settings[1], settings[1], ACCURATE)
    work[PACE] = math.pow(work[TOLERANCE], 0.2)
    work[STEPS_LEFT] = STEP_LIMIT * where(settings[0], settings[0], 1.0) / work[PACE]
    work[BONUS] = EVENT_SHARE * work[STEPS_LEFT]
    work[PATIENCE] = FIRST_PATIENCE
    work[LONGEST_STEP] = span
    if IS_FORCED:  # a long step could pass over a smooth pulse
        work[LONGEST_STEP] = 0.25 * work[PACE] * span


def _note_peaks(record: Doubles, work: Doubles) -> None:
    for i in range(STATES):
        work[PEAKS + i] = larger(work[PEAKS + i], abs(record[STATE + i]))
        work[LARGEST_PEAK] = larger(work[LARGEST_PEAK], work[PEAKS + i])


def _restart(record: Doubles, work: Doubles, data: Doubles) -> None:
    """At the start, or after a jump or a switch. The first step is a share of the shortest time scale."""
    rates_of(record[STATE:], record[TIME], work, data)
    _note_peaks(record, work)
    step = work[LONGEST_STEP]
    for i in range(STATES):
        record[STAGES + i] = work[RATES + i]
        if work[PEAKS + i] > 0.0:
            step = smaller(step, 2.0 * work[PACE] * work[PEAKS + i] / abs(work[RATES + i]))
    work[STEP] = larger(step, 100.0 * SHORTEST_STEP * abs(record[TIME]))


def _weigh(record: Doubles, work: Doubles) -> None:
    """An error is relative to the state, until that is a small share of its own peak or a tiny one of any.

    So the units do not matter. A state that has always been 0 can be no surer than the time is.
    """
    share = 100.0 * work[TOLERANCE]
    for i in range(STATES):
        size = larger(abs(record[STATE + i]), abs(work[POINT + i]))
        floor = share * (work[PEAKS + i] + share * share * work[LARGEST_PEAK]) + 1e-100
        rounding = equals(work[PEAKS + i], 0.0) * 1e-13 * abs(record[TIME] * record[STAGES + 6 * STATES + i])
        work[WEIGHTS + i] = 1.0 / (work[TOLERANCE] * (size + floor) + rounding)


def _squared_error(record: Doubles, h: float, errors: Table, count: int, work: Doubles) -> float:
    """In units of what is allowed."""
    _weigh(record, work)
    total = 0.0
    for i in range(STATES):
        error = 0.0
        for s in range(count):
            error += errors[s] * record[STAGES + s * STATES + i]
        error = h * error * work[WEIGHTS + i]
        total += error * error
    return total


def overshoot(record: Doubles, following: Doubles, time: float, work: Doubles, data: Doubles) -> float:
    """The squared error of the states that have crossed 0, if their rates there would not carry them across.

    No other estimate sees that in x' = -x / (K + x) with a tiny K, whose rate is -1 on both sides.
    """
    for i in range(STATES):
        work[POINT + i] = where(
            less(record[STATE + i] * following[STATE + i], 0.0), 0.0, following[STATE + i]
        )
    _rates(time, work, data)
    total = 0.0
    for i in range(STATES):
        beyond = (following[STATE + i] - work[POINT + i]) * work[WEIGHTS + i]
        if work[RATES + i] * beyond <= 0.0:
            total += beyond * beyond
    return total


def _is_held_back(record: Doubles, work: Doubles) -> int:
    """Whether a fast decay limits an explicit step. Its last two stages, at one time, estimate h λ."""
    rates = 0.0
    points = 0.0
    for i in range(STATES):
        gap = 0.0
        for s in range(6):
            gap += (EXPLICIT[7 * 6 + s] - EXPLICIT[7 * 5 + s]) * record[STAGES + s * STATES + i]
        gap = gap * work[WEIGHTS + i]
        change = (record[STAGES + 6 * STATES + i] - record[STAGES + 5 * STATES + i]) * work[WEIGHTS + i]
        points += gap * gap
        rates += change * change
    usual = smaller(15.0 * work[PACE], 2.5)  # accuracy alone keeps h λ below this
    if rates > usual * usual * points:
        return 1
    return 0


def _choose_method(doubt: float, h: float, work: Doubles) -> None:
    """Implicit steps are on trial, and each trial that fails doubles the wait for the next."""
    work[DOUBTS] = larger(work[DOUBTS] + doubt, 0.0)
    if work[IS_STIFF] == 0.0:
        if work[DOUBTS] >= work[PATIENCE]:
            work[IS_STIFF] = 1.0
            work[DOUBTS] = 0.0
            work[EXPLICIT_STEP] = h
    elif work[DOUBTS] >= FIRST_PATIENCE:
        work[IS_STIFF] = 0.0
        work[DOUBTS] = 0.0
        work[PATIENCE] = 2.0 * work[PATIENCE]
    elif doubt < 0.0:
        work[PATIENCE] = FIRST_PATIENCE


def _adaptive_step(
    record: Doubles, following: Doubles, stop: float, reading: float, work: Doubles, data: Doubles
) -> None:
    """Up to `stop`; an implicit step also ends at the next reading. The time is NaN if it gives up."""
    time = record[TIME]
    record[IS_IMPLICIT] = work[IS_STIFF]
    if work[IS_STIFF] > 0.0:
        stop = smaller(stop, reading)
    growth = MOST_GROWTH
    following[TIME] = math.nan
    error = math.inf
    while not error <= 1.0 and work[STEPS_LEFT] > 0.0 and work[STEP] > SHORTEST_STEP * abs(time):
        end = time + work[STEP]
        if time + 1.05 * work[STEP] >= stop:
            end = stop
        h = end - time
        doubt = -0.25
        if work[IS_STIFF] > 0.0:
            for i in range(STATES):
                work[POINT + i] = record[STATE + i]
                record[STAGES + 6 * STATES + i] = record[STAGES + i]
            _weigh(record, work)
            work[STEPS_LEFT] -= IMPLICIT_SHARE
            bound = implicit_step(record, h, work[TOLERANCE], work, data)
            error = _squared_error(record, h, IMPLICIT_ERRORS, 6, work) + 0.0 * bound
            change = SAFETY * math.pow(error, -1 / 8)
            if h < IMPLICIT_COST * work[EXPLICIT_STEP] or bound < IMPLICIT_COST * work[PACE]:
                doubt = 1.0
        else:
            work[STEPS_LEFT] -= 1.0
            _explicit_step(record, h, work, data)
            error = _squared_error(record, h, EXPLICIT_ERRORS, 7, work)
            change = SAFETY * math.pow(error, -1 / 10)
            if _is_held_back(record, work) > 0 and reading - time > IMPLICIT_COST * h:
                doubt = 1.0
        crossings = 0.0
        for i in range(STATES):
            following[STATE + i] = work[POINT + i]
            following[STAGES + i] = record[STAGES + 6 * STATES + i]
            crossings += less(record[STATE + i] * following[STATE + i], 0.0)
        if crossings > 0.0 and error <= 1.0:
            error += overshoot(record, following, end, work, data)
            change = where(less(1.0, error), 0.5, change)
        if not change > MOST_SHRINKING:
            change = MOST_SHRINKING
        step = smaller(h * smaller(change, growth), work[LONGEST_STEP])
        if change < 1.0 or step > work[STEP]:  # one that was cut short does not shorten the next
            work[STEP] = step
        growth = 1.0
        if error <= 1.0:
            following[TIME] = end
            _note_peaks(following, work)
            _choose_method(doubt, h, work)
            if end >= smaller(stop, reading):
                work[STEPS_LEFT] += work[BONUS]
