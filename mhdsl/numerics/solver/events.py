"""Following each subject from its start, through its jumps, switches and readings; and back again.

An event has a time and a target: a reading of state i has the target i + 1, and a jump has -(i + 1). Those of
subject j are from `firsts[j]` to `firsts[j + 1]`, in order of time unless a time is unknown.
"""

from __future__ import annotations

import math

from mhdsl.numerics.choices import smaller
from mhdsl.numerics.matrices import fill
from mhdsl.numerics.solver.control import _adaptive_step, _begin_control, _restart
from mhdsl.numerics.solver.exact import _exact_step, _exact_step_adjoint, _forget_matrix, settle_flow
from mhdsl.numerics.solver.kernels import borrow, give_back, sort_by_time
from mhdsl.numerics.solver.layout import (
    ADJOINT,
    AT_MOMENT,
    AT_TIME,
    GRADIENT,
    IS_IMPLICIT,
    MOMENT,
    NEXT_EVENT,
    POINT,
    RATES,
    RECORD_SIZE,
    SCRATCH,
    SEEDS,
    SLOPES,
    STATE,
    TIME,
    VALUES,
    _add_constants_adjoint,
    rates_of,
)
from mhdsl.numerics.solver.steps import (
    EARLIER_ADJOINT,
    _between,
    _between_adjoint,
    _clear_stage_adjoints,
    _explicit_step_adjoint,
    implicit_step_adjoint,
)
from mhdsl.numerics.solver.system import (
    CONSTANTS,
    HAS_SWITCHES,
    HAS_UNKNOWN_TIMES,
    IS_EXACT,
    STATES,
    SWITCH_AT,
    Doubles,
    next_switch,
)
from mhdsl.numerics.vectors import copy

MOST_SWITCHES = 20_000
# A subject's inputs are its start, its initial state and its constants.
INPUTS = 1 + STATES + CONSTANTS


def _event(order: Doubles, place: int) -> int:
    if HAS_UNKNOWN_TIMES:
        place = int(order[place])
    return place


def _time_of(times: Doubles, order: Doubles, place: int, first: int, end: int) -> float:
    if first <= place < end:
        return times[_event(order, place)]
    return math.nan


def _just_after(time: float, span: float) -> float:
    """Late enough that rounding cannot put it before a switch at this time."""
    moment = 0.0
    if HAS_SWITCHES:
        moment = time + 1e-12 * abs(time) + 1e-15 * span
    return moment


def _switch_after(moment: float, work: Doubles, data: Doubles) -> float:
    work[AT_MOMENT] = moment
    time = math.inf
    if HAS_SWITCHES:
        next_switch(work[POINT:], work[SLOPES:], data, work[AT_TIME:], work[SCRATCH:], VALUES)
        time = work[SCRATCH + SWITCH_AT]
    return time


def follow(
    inputs: Doubles, times: Doubles, amounts: Doubles, targets: Doubles, order: Doubles, values: Doubles,
    first: int, end: int, tape: Doubles, room: int, work: Doubles, data: Doubles, settings: Doubles,
) -> int:  # fmt: skip
    """One subject. Gives the number of records, which go round and round the tape if it lacks room."""
    fill(values[first:], math.nan, end - first)
    is_valid = inputs[0] == inputs[0]
    if HAS_UNKNOWN_TIMES:
        sort_by_time(order, times, first, end)
        for place in range(first, end):
            is_valid = is_valid and times[place] >= inputs[0]
    last = first - 1  # of the readings; nothing needs a later jump
    for place in range(first, end):
        if targets[_event(order, place)] > 0.0:
            last = place
    end = last + 1
    if end == first or not is_valid:
        return 0
    finish = times[_event(order, end - 1)]
    span = finish - inputs[0]
    copy(work[POINT + STATES :], inputs[1 + STATES :], CONSTANTS)
    if IS_EXACT:
        _forget_matrix(work)
    else:
        _begin_control(span, settings, work)

    record = tape
    record[TIME] = inputs[0]
    copy(record[STATE:], inputs[1:], STATES)
    stop = inputs[0]  # of the stretch over which the rates are smooth
    place = first
    jump = first
    count = 1
    slot = 0
    switches = 0
    while switches <= MOST_SWITCHES and record[TIME] == record[TIME]:
        while _time_of(times, order, place, first, end) <= record[TIME]:
            event = _event(order, place)
            if targets[event] < 0.0:
                record[STATE - 1 - int(targets[event])] += amounts[event]
            else:
                values[event] = record[STATE - 1 + int(targets[event])]
            place += 1
        record[NEXT_EVENT] = place
        if place == end:
            return count
        if record[TIME] >= stop:
            while jump < end - 1 and (jump < place or targets[_event(order, jump)] > 0.0):
                jump += 1
            stop = _switch_after(_just_after(record[TIME], span), work, data)
            if stop < times[_event(order, jump)]:
                switches += 1
            stop = smaller(stop, times[_event(order, jump)])
            if not IS_EXACT:
                _restart(record, work, data)
        record[MOMENT] = work[AT_MOMENT]
        count += 1
        slot += 1
        if slot == room:
            slot = 0
        following = tape[slot * RECORD_SIZE :]
        reading = times[_event(order, place)]
        if IS_EXACT:
            _exact_step(record, following, smaller(stop, reading), work, data)
        else:
            _adaptive_step(record, following, stop, reading, work, data)
            while times[_event(order, place)] < following[TIME]:
                event = _event(order, place)
                h = following[TIME] - record[TIME]
                values[event] = _between(record, h, times[event], int(targets[event]) - 1)
                place += 1
        record = following
    return -count


def weighted_rates(record: Doubles, moment: float, work: Doubles, data: Doubles) -> float:
    """Σ adjoint × rate: what is gained by following these rates a little longer."""
    work[AT_MOMENT] = moment
    rates_of(record[STATE:], record[TIME], work, data)
    total = 0.0
    for i in range(STATES):
        if work[ADJOINT + i] != 0.0:
            total += work[ADJOINT + i] * work[RATES + i]
    return total


def _switch_adjoint(record: Doubles, before: float, after: float, work: Doubles, data: Doubles) -> None:
    if _switch_after(before, work, data) == record[TIME]:
        gain = weighted_rates(record, before, work, data) - weighted_rates(record, after, work, data)
        work[AT_MOMENT] = before
        work[SEEDS] = gain
        next_switch(work[POINT:], work[SLOPES:], data, work[AT_TIME:], work[SCRATCH:], GRADIENT)
        _add_constants_adjoint(work)


def retrace(
    inputs: Doubles, times: Doubles, amounts: Doubles, targets: Doubles, order: Doubles,
    inputs_adjoint: Doubles, times_adjoint: Doubles, amounts_adjoint: Doubles, adjoint: Doubles,
    first: int, tape: Doubles, count: int, work: Doubles, data: Doubles,
) -> None:  # fmt: skip
    """The adjoint of `follow`. It takes the jumps back out of the records."""
    copy(work[POINT + STATES :], inputs[1 + STATES :], CONSTANTS)
    fill(work[ADJOINT:], 0.0, STATES + CONSTANTS)
    if IS_EXACT:
        _forget_matrix(work)
    place = int(tape[(count - 1) * RECORD_SIZE + NEXT_EVENT])
    span = tape[(count - 1) * RECORD_SIZE + TIME] - inputs[0]
    for slot in range(count - 1, -1, -1):
        record = tape[slot * RECORD_SIZE :]
        after = _just_after(record[TIME], span)
        while _time_of(times, order, place - 1, first, place) >= record[TIME]:
            place -= 1
            event = _event(order, place)
            state = int(abs(targets[event])) - 1
            if HAS_UNKNOWN_TIMES:
                times_adjoint[event] -= weighted_rates(record, after, work, data)
            if targets[event] < 0.0:
                record[STATE + state] -= amounts[event]
                amounts_adjoint[event] += work[ADJOINT + state]
            else:
                work[ADJOINT + state] += adjoint[event]
            if HAS_UNKNOWN_TIMES:
                times_adjoint[event] += weighted_rates(record, after, work, data)
        if slot > 0:
            earlier = tape[(slot - 1) * RECORD_SIZE :]
            if HAS_UNKNOWN_TIMES:
                _switch_adjoint(record, earlier[MOMENT], after, work, data)
            if IS_EXACT:
                _exact_step_adjoint(earlier, record[TIME], work, data)
            else:
                work[AT_MOMENT] = earlier[MOMENT]
                h = record[TIME] - earlier[TIME]
                readings = place - int(earlier[NEXT_EVENT])
                _clear_stage_adjoints(work)
                for _ in range(readings):
                    place -= 1
                    event = _event(order, place)
                    state = int(targets[event]) - 1
                    times_adjoint[event] += _between_adjoint(
                        earlier, h, times[event], state, adjoint[event], work
                    )
                if earlier[IS_IMPLICIT] > 0.0:
                    implicit_step_adjoint(earlier, h, work, data)
                else:
                    _explicit_step_adjoint(earlier, h, readings, work, data)
                copy(work[ADJOINT:], work[EARLIER_ADJOINT:], STATES)
    if IS_EXACT:
        settle_flow(math.nan, work, data)
    if HAS_UNKNOWN_TIMES:
        inputs_adjoint[0] -= weighted_rates(tape, _just_after(inputs[0], span), work, data)
    for i in range(STATES + CONSTANTS):
        inputs_adjoint[1 + i] += work[ADJOINT + i]


def solve(
    inputs: Doubles, times: Doubles, amounts: Doubles, targets: Doubles, firsts: Doubles, data: Doubles,
    settings: Doubles, values: Doubles, order: Doubles, counts: Doubles, tape: Doubles, work: Doubles,
    subjects: int, width: int, events: int, ends: int, data_size: int,
    settings_size: int, tape_size: int, work_size: int,
) -> None:  # fmt: skip
    """The kernel of `ir.equations.Solution`. Each subject's records stay on the tape if they fit."""
    used = 0
    for j in range(subjects):
        room = int(tape_size / RECORD_SIZE) - used
        count = follow(
            inputs[j * INPUTS :], times, amounts, targets, order, values, int(firsts[j]), int(firsts[j + 1]),
            tape[used * RECORD_SIZE :], room, work, data, settings,
        )  # fmt: skip
        counts[j] = count
        if 0 < count <= room - 2:
            used += count


def solve_adjoint(
    inputs: Doubles, times: Doubles, amounts: Doubles, targets: Doubles, firsts: Doubles, data: Doubles,
    settings: Doubles, values: Doubles, order: Doubles, counts: Doubles, tape: Doubles, work: Doubles,
    inputs_adjoint: Doubles, times_adjoint: Doubles, amounts_adjoint: Doubles, adjoint: Doubles,
    subjects: int, width: int, events: int, ends: int, data_size: int,
    settings_size: int, tape_size: int, work_size: int,
) -> None:  # fmt: skip
    used = 0
    for j in range(subjects):
        count = int(counts[j])
        first = int(firsts[j])
        own = tape[used * RECORD_SIZE :]
        is_kept = count <= int(tape_size / RECORD_SIZE) - used - 2
        if count < 0:
            fill(inputs_adjoint[j * INPUTS :], math.nan, INPUTS)
        if count > 0:
            if is_kept:
                used += count
            else:
                own = borrow(count * RECORD_SIZE)
                follow(
                    inputs[j * INPUTS :], times, amounts, targets, order, values, first, int(firsts[j + 1]),
                    own, count, work, data, settings,
                )  # fmt: skip
            retrace(
                inputs[j * INPUTS :], times, amounts, targets, order, inputs_adjoint[j * INPUTS :],
                times_adjoint, amounts_adjoint, adjoint, first, own, count, work, data,
            )  # fmt: skip
            if not is_kept:
                give_back(own)
