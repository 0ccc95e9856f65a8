"""From a system and its readings to ordinary steps, one of which is a `Solution`.

It is solved once for the readings that the density needs, and apart from that for any others. So a forecast
neither slows the sampler nor changes its draws.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl.ir.array import Array
from mhdsl.ir.equations import Solver, expected_steps
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, array_and_indices, new_index, rewrite, symbols_of
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.model import hooks
from mhdsl.model.checked import CheckedModel
from mhdsl.model.equations.checks import Checks, require_after_start, two_starts
from mhdsl.model.equations.events import Events, Floats, Schedule, are_jumps, known, spans_of
from mhdsl.model.equations.parts import InitialValue, Part, Parts
from mhdsl.model.equations.rates import Rates, is_exact
from mhdsl.model.points import Call
from mhdsl.model.readings import Reading, Readings, Unresolved

TAPE_MARGIN = 10  # times the expected steps. A subject that needs more is solved again for its gradient.
LARGEST_TAPE = 1 << 22  # doubles


Purpose = str | Call


def _purpose(call: Call) -> Purpose:
    """A derived reading at an unknown time is solved alone, since that time may come from other readings."""
    if call.in_density.any():
        return "density"
    return "derived" if all(call.is_fixed) else call


class Use(NamedTuple):
    """The calls of one state that one solution serves."""

    events: Symbol  # for each of the state's points, its place in the solution
    calls: list[Call]


class Lowering:
    def __init__(self, parts: Parts, number: int) -> None:
        self.parts, self.number = parts, number
        self.readings: dict[Symbol, Readings] = {}
        self.solutions: dict[Purpose, Symbol] = {}
        self.uses: dict[tuple[Purpose, Symbol], Use] = {}  # by the solution and the state
        # For the page: a reading and the indices of its place, by the table of places; and what was added.
        self.places: dict[Symbol, tuple[Reading, tuple[Expr, ...]]] = {}
        self.steps: list[Step] = []
        self.is_exact = False
        # For pictures: each element of a state, at the first and the last time that it is followed.
        self.ends: dict[Symbol, Floats] = {}

    def value(self, reading: Reading, readings: Readings) -> Expr:
        call, model = readings.call(reading), readings.model
        purpose = _purpose(call)
        if purpose not in self.solutions:
            self.solutions[purpose] = model.helper("solution", S.One, varies=True)
        if (key := (purpose, reading.function)) not in self.uses:
            self.uses[key] = Use(model.helper("event", S.One, integer=True), [])
        if call not in self.uses[key].calls:
            self.uses[key].calls.append(call)
        table, indices = array_and_indices(place := readings.place(reading))
        self.places[table] = reading, indices
        return Element(self.solutions[purpose], Element(self.uses[key].events, place))

    def finish(self, model: CheckedModel) -> None:
        """Every state's parts and readings are in."""
        parts, span, before = self.parts, self.parts.rates[0].span, len(model.definitions)
        self.is_exact = is_exact(model.evaluator, parts)
        if model.dataset is None:
            read = parts.symbols & model.evaluator.shapes.keys()
            body = Unresolved(*sorted(read, key=Symbol.sort_key))
            for solution in self.solutions.values():
                model.define(Step(solution, (S.One,), Rows(), body, span))
        else:
            _Writer(model, self).write()
        self.steps = model.definitions[before:]


class _Writer:
    def __init__(self, model: CheckedModel, lowering: Lowering) -> None:
        self.model, self.evaluator, self.lowering = model, model.evaluator, lowering
        written, self.span = lowering.parts, lowering.parts.rates[0].span
        self.initials = {x: model.helper(f"{x.name}_0", *n, varies=True) for x, n in written.shapes.items()}
        groups = (list(map(self._with_initials, group)) for group in written.groups)
        self.parts = Parts(written.time, written.shapes, *groups)
        self.checks = Checks(model, self.parts)
        self.rates = Rates(model, self.parts)
        self.subjects = self.rates.subjects

    def _with_initials(self, part: Part) -> Part:
        def rule(node: Expr) -> Expr:
            return node.args[0].xreplace(self.initials) if isinstance(node, InitialValue) else node

        return part._replace(time=rewrite(part.time, rule), value=rewrite(part.value, rule))

    def write(self) -> None:
        model, checks, lowering = self.model, self.checks, self.lowering
        checks.require_each_once(self.parts.rates, "rate")
        checks.require_each_once(self.parts.initials, "initial value")
        for part in self.parts.initials:
            checks.require_values(part, self.evaluator.grid(part.rows))
            model.define(Step(self.initials[part.state], part.indices, part.rows, part.value, part.span))
        start, starts = self._start()
        jumps = [self._jumps(part) for part in self.parts.jumps]
        readings = {key: self._readings(key[1], use) for key, use in lowering.uses.items()}
        for part, events in zip(self.parts.jumps, jumps, strict=True):
            require_after_start(part.state, events, starts)
        for (_, state), own in readings.items():
            for events in own:
                require_after_start(state, events, starts)
        every = [events for own in readings.values() for events in own]
        spans = spans_of(starts, every)
        checks.require_rates(self.rates, spans)
        lowering.ends = {state: self._ends(state, spans) for state in self.parts.shapes}

        times = np.concatenate([starts, *(events.times for events in (*every, *jumps))])
        system = self.rates.system(lowering.number, lowering.is_exact, bool(np.isnan(times).any()))
        solver, inputs = hooks.write_solver(system), self._inputs(start, system.size(system.constants))
        for purpose, solution in lowering.solutions.items():
            uses = {use.events: readings[key] for key, use in lowering.uses.items() if key[0] == purpose}
            self._solve(solution, solver, inputs, uses, jumps)

    def _ends(self, state: Symbol, spans: Floats) -> Floats:
        shape = tuple(map(self.evaluator.integer, self.parts.shapes[state]))
        elements = np.argwhere(np.ones(shape)) + 1
        own = spans[elements[:, 0] - 1 if self.rates.is_split and shape else np.zeros(len(elements), int)]
        ends = np.concatenate([np.column_stack([elements, times]) for times in own.T])
        return np.compress(np.isfinite(ends[:, -1]), ends, axis=0)

    def _start(self) -> tuple[Expr, Floats]:
        """In terms of the subject; and its value for each, which is NaN if it is unknown."""
        first, subject = self.parts.initials[0], self.subjects.symbol
        if all(self.evaluator.is_fixed(part.time) for part in self.parts.initials):
            starts = np.full(int(self.subjects.high), np.nan)
            for part in self.parts.initials:
                grid, subjects, _ = self._for_each_subject(part, self.evaluator.grid(part.rows))
                times, places = known(part.time, grid, self.evaluator), subjects.astype(int) - 1
                is_new = np.isnan(starts[places])
                starts[places[is_new]] = times[is_new]
                if np.any(starts[places] != times):
                    raise two_starts(first, part)
            return Element(self.model.constant("starts", starts), subject), starts
        found = []
        for part in self.parts.initials:
            own = self.rates.place(part.state, part.indices)[0]
            found.append(part.time.xreplace({own: subject}) if own in part.rows.indices else part.time)
            if found[-1] != found[0] or symbols_of(found[-1]) & set(part.rows.indices):
                raise two_starts(first, part)
        return found[0], np.full(int(self.subjects.high), np.nan)

    def _for_each_subject(self, part: Part, grid: Grid) -> tuple[Grid, Floats, Floats]:
        """The rows, repeated if all subjects share the state; with the subject and the place of each."""
        subject, place = self.rates.place(part.state, part.indices)
        if subject is None:
            subject, grid = self.subjects.symbol, self.evaluator.within(grid, [self.subjects])
        grid = grid.take(np.arange(grid.size))
        return grid, known(subject, grid, self.evaluator), known(place, grid, self.evaluator)

    def _jumps(self, part: Part) -> Events:
        grid = self.evaluator.grid(part.rows)
        grid = grid.take(np.flatnonzero(grid.flat(are_jumps(part.value, grid, self.evaluator))))
        self.checks.require_values(part, grid)
        grid, subjects, places = self._for_each_subject(part, grid)
        times, ranks = (known(value, grid, self.evaluator) for value in (part.time, part.rank))
        return Events(subjects, -1 - places, times, ranks, grid, part.time, part.value, part.span)

    def _readings(self, state: Symbol, use: Use) -> list[Events]:
        """For each call, those of its points that no earlier call has."""
        readings, found = self.lowering.readings[state], []
        assert readings.table is not None
        indices, point = [new_index("i") for _ in self.parts.shapes[state]], new_index("p")
        subject, place = self.rates.place(state, indices)
        subject = S.One if subject is None else subject  # every subject has the same copy
        unknown, is_new = self._unknown_times(readings, use), np.ones(len(readings.table), bool)
        for call in use.calls:
            points = np.unique(readings.points(call))
            points = points[is_new[points]]
            is_new[points] = False
            *columns, times, ranks = readings.table[points].T
            grid = Grid({point: points + 1.0, **dict(zip(indices, columns, strict=True))}, points.shape)
            subjects, places = known(subject, grid, self.evaluator), known(place, grid, self.evaluator)
            grid, time = Grid({point: points + 1.0}, points.shape), Element(unknown, point, 1)
            found.append(Events(subjects, 1 + places, times, ranks, grid, time, S.Zero, call.span))
        return found

    def _unknown_times(self, readings: Readings, use: Use) -> Symbol:
        array = sympy.Dummy("times", real=True)
        if readings.has_unknown_inputs:
            self.evaluator.shapes[array] = (S(len(readings.in_density)), S.One)
            self.evaluator.varying.add(array)
            for step in readings.unknown_inputs(array, use.calls):
                self.model.define(step)
        return array

    def _inputs(self, start: Expr, constants: int) -> Symbol:
        """Each subject's start, initial state and constants."""
        rates, j = self.rates, self.subjects.symbol
        inputs = self.model.helper("inputs", self.subjects.high, S(1 + rates.size + constants), varies=True)
        steps = [Step(inputs, (j, S.One), Rows((self.subjects,)), start, self.span)]
        for state, lengths in rates.lengths.items():
            rows = Rows((self.subjects, *(Loop(new_index("i"), S.One, S(n)) for n in lengths)))
            indices = rows.indices[len(rows.indices) - len(self.parts.shapes[state]) :]
            place, value = rates.place(state, indices)[1], Element(self.initials[state], *indices)
            steps.append(Step(inputs, (j, 2 + place), rows, value, self.span))
        for step in (*steps, *rates.steps_for_constants(inputs, 1 + rates.size)):
            self.model.define(step)
        return inputs

    def _solve(
        self,
        solution: Symbol,
        solver: Solver,
        inputs: Symbol,
        uses: dict[Symbol, list[Events]],
        jumps: list[Events],
    ) -> None:
        model, evaluator, subjects = self.model, self.evaluator, int(self.subjects.high)
        schedule = Schedule(model, [*(events for own in uses.values() for events in own), *jumps], subjects)
        places = iter(schedule.places)
        for array, own in uses.items():
            points = np.concatenate([next(iter(events.grid.indices.values())) for events in own]).astype(int)
            numbers = np.ones(points.max(initial=1))
            numbers[points - 1] = np.concatenate([next(places) for _ in own])
            evaluator.values[array], evaluator.shapes[array] = numbers, (S(len(numbers)),)
        steps = TAPE_MARGIN * expected_steps(subjects, schedule.count, 1)
        records = 2 + int(min(steps, LARGEST_TAPE / solver.record_size))
        arrays = inputs, schedule.times, schedule.amounts, schedule.targets, schedule.firsts
        tables = model.constant("known", solver.data), model.constant("settings", [0, 0])
        operands = (_whole(array, evaluator.shapes[array]).operand() for array in (*arrays, *tables))
        event = Loop(new_index("e"), S.One, S(schedule.count))
        body = solver.operation(*operands, records * solver.record_size, solver.work_size, event.symbol)
        evaluator.shapes[solution] = (S(schedule.count),)
        model.define(Step(solution, (event.symbol,), Rows((event,)), body, self.span))


def _whole(array: Symbol, shape: tuple[Expr, ...]) -> Array:
    return Array(shape, lambda *at: Element(array, *at))
