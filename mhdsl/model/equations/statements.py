"""Reading the statements of one system: the shapes of its states, and what a reading of one means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from sympy import Expr, S, Symbol

from mhdsl.errors import ModelError, Span
from mhdsl.ir.array import Array, Shape, scalar
from mhdsl.ir.equations import Time
from mhdsl.ir.indexed import Element, parts_of, symbols_of
from mhdsl.ir.steps import Rows, Step
from mhdsl.model.checked import CheckedModel, Variable
from mhdsl.model.equations.lowering import Lowering
from mhdsl.model.equations.parts import LAST_RANK, TABLE_RANK, InitialValue, Part, Parts
from mhdsl.model.expressions import Elaborator
from mhdsl.model.left_sides import cover
from mhdsl.model.names import Reference
from mhdsl.model.readings import Reading, Readings, UnknownFunction, Unresolved
from mhdsl.model.scope import Locals, located
from mhdsl.syntax import tree

KINDS = (tree.Rate, tree.Initial, tree.Jump)  # in the order of `Parts.groups`
ShapeOf = Callable[[list[tuple[tree.Equation, Reference]]], Shape]  # that some left sides cover


class State(UnknownFunction):
    def __init__(self, variable: Variable, system: Equations) -> None:
        super().__init__(variable)
        self.system = system

    def read(self, elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
        """A reading's inputs are its time and its rank."""
        if len(node.arguments) != 1:
            hint = f"write `{self.variable.name}(time)`, or `{self.variable.name}[subject](time)`"
            raise ModelError("a state is a function of time alone", node.span, hint)
        readings = self.at(elaborator, node, local)
        if self.system.statement is None:
            return readings
        self.system.require_readable(node, readings.any_element().inputs[0])
        return readings.map(
            lambda r: r.args[0] if r.inputs[0] == self.system.time else InitialValue(r.args[0])
        )

    def at(self, elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
        return (
            super().read(elaborator, node, local).map(lambda r: Reading(*r.args, self.system.rank(r.args[1])))
        )

    def value(self, reading: Reading, readings: Readings) -> Expr:
        return self.system.lowering.value(reading, readings)

    def lower(
        self, model: CheckedModel, readings: Readings, steps: Sequence[Step], fitted: UnknownFunction | None
    ) -> None:
        system, lowering = self.system, self.system.lowering
        lowering.readings[self.variable.symbol] = readings
        for step in steps:
            kind, time, rank, value = step.body.args
            assert step.span is not None
            part = Part(step.array, step.indices, step.rows, time, rank, value, step.span)
            lowering.parts.groups[kind].append(part)
        if len(lowering.readings) == len(system.states):
            system.lowered = lowering
            lowering.finish(model)
            for state in system.states.values():
                if (ends := lowering.ends.get(state.variable.symbol)) is not None:
                    state.inputs = np.concatenate([ends, state.inputs[:, :-1].reshape(-1, ends.shape[1])])
            system.lowering = system.new_lowering()  # prediction may resolve the same statements again


class Equations:
    """The statements of states that read each other."""

    def __init__(
        self, elaborator: Elaborator, statements: Sequence[tree.Equation], shape_of: ShapeOf
    ) -> None:
        self.elaborator, self.scope, self.shape_of = elaborator, elaborator.scope, shape_of
        self.statements = sorted(statements, key=lambda statement: statement.span.start)
        rates = [statement for statement in self.statements if isinstance(statement, tree.Rate)]
        self.time = Time(rates[0].time.span.text, real=True)
        self.number = len(self.scope.model.functions) + 1
        self.statement: tree.Equation | None = None  # that is being read
        self.tables: list[Expr] = []  # the lengths of the columns that give the times of jumps
        self.states: dict[str, State] = {}
        self.scope.evaluator.shapes[self.time] = ()
        self.scope.evaluator.varying.add(self.time)
        self.scope.continuous.add(self.time)
        for rate in rates:
            if rate.name not in self.states:
                variable = Variable(Symbol(rate.name, real=True), (), "expression", rate.left.function.span)
                self.states[rate.name] = State(self.scope.declare(variable, varies=True), self)
                self._require_initial_value(rate)
        self.scope.model.functions.update(self.states)
        self._settle_shapes()
        for statement in self.statements:
            with located(statement.span):
                self.scope.define(self._step(statement))
        self.statement = None
        self.lowering = self.lowered = self.new_lowering()

    def new_lowering(self) -> Lowering:
        shapes = {state.variable.symbol: state.variable.shape for state in self.states.values()}
        return Lowering(Parts(self.time, shapes), self.number)

    def _own(self, name: str, kind: type[tree.Equation]) -> list[tree.Equation]:
        return [each for each in self.statements if each.name == name and isinstance(each, kind)]

    def _require_initial_value(self, rate: tree.Equation) -> None:
        if not self._own(rate.name, tree.Initial):
            hint = f"give its value at the start, as in `{rate.name}(0) = 0`"
            raise ModelError(f"`{rate.name}` has no initial value", rate.left.span, hint)

    def rank(self, time: Expr) -> Expr:
        """Its row, if the time is from a table that has jumps too."""
        for length, row in self._rows_of_tables(time):
            if length in self.tables:
                return TABLE_RANK * (1 + self.tables.index(length)) + row
        return S(LAST_RANK)

    def _rows_of_tables(self, time: Expr) -> list[tuple[Expr, Expr]]:
        evaluator = self.scope.evaluator
        reads = (part for part in parts_of(time) if isinstance(part, Element) and len(part.args) == 2)
        rows = (read.args for read in reads if evaluator.is_fixed(read) and not read.args[1].has(Element))
        return [(evaluator.shapes[column][0], row) for column, row in rows if column in evaluator.shapes]

    def require_readable(self, node: tree.Call, time: Expr) -> None:
        """Within its own system, a state is read at the time of the rate, or at the start."""
        name, written = node.function.name, "".join(node.arguments[0].span.text.split())
        starts = ("".join(initial.time.span.text.split()) for initial in self._own(name, tree.Initial))
        if time == self.time or (self.time not in symbols_of(time) and written in starts):
            return
        if self.time in symbols_of(time):
            message = (
                f"a rate can read `{name}` only at the time `{self.time.name}`: delays are not supported"
            )
            hint = "a chain of states, each filled by the one before, delays by a mean time"
        elif isinstance(self.statement, tree.Rate):
            message = f"a rate can read `{name}` only at the time `{self.time.name}`, or at the start"
            hint = f"write `{name}({self.time.name})`"
        else:
            message = f"`{name}` is part of this same system, so here it can be read only at the start"
            hint = "an initial value or a jump is made of data and parameters"
        raise ModelError(message, node.span, hint)

    def _settle_shapes(self) -> None:
        """From the indices on the left, or else from a right side or the labels that index a jump."""
        open_names = set(self.states)

        def settle(name: str, shape: Shape) -> None:
            if shape and name in open_names:
                open_names.remove(name)
                variable = replace(self.states[name].variable, shape=shape)
                self.states[name].variable = self.scope.declare(variable, varies=True)

        def by_indices(kind: type[tree.Equation]) -> None:
            for name in self.states:
                indexed = [(each, each.state) for each in self._own(name, kind) if each.left.indices]
                if indexed and name in open_names:
                    with located(indexed[0][0].span):
                        settle(name, self.shape_of(indexed))

        def by_values() -> None:
            count = None
            while count != len(open_names):
                count = len(open_names)
                for statement in (each for each in self.statements if each.name in open_names):
                    with suppress(ModelError):  # it may read a state whose shape is still open
                        settle(statement.name, self._suggested_shape(statement))

        by_indices(tree.Rate)
        by_indices(tree.Initial)
        by_values()
        if any(each.left.indices and each.name in open_names for each in self.statements):
            by_indices(tree.Jump)
            by_values()

    def _suggested_shape(self, statement: tree.Equation) -> Shape:
        local = self._begin(statement)[1]
        if isinstance(statement, tree.Jump):
            sizes = [self.elaborator.raw(index, local).labelled for index in statement.left.indices]
            if all(size in self.scope.variables for size in sizes):
                return tuple(self.scope.variables[str(size)].symbol for size in sizes)
            return ()
        value, time = (self.elaborator.value(node, local) for node in (statement.right, statement.time))
        return value.shape or time.shape

    def _begin(self, statement: tree.Equation) -> tuple[Rows, Locals]:
        self.statement = statement
        rows, local = self.elaborator.rows_of(statement)
        if isinstance(statement, tree.Rate):
            return rows, {**local, statement.time.span.text: scalar(self.time)}
        return rows, local

    def _step(self, statement: tree.Equation) -> Step:
        """It holds the statement in the model, until the system is lowered."""
        elaborator, state = self.elaborator, self.states[statement.name]
        rows, local = self._begin(statement)
        if isinstance(statement, tree.Jump):
            found = self._rows_of_tables(elaborator.value(statement.time, local).any_element())
            self.tables += [length for length, _ in found[:1] if length not in self.tables]
        left, right = state.at(elaborator, statement.left, local), elaborator.value(statement.right, local)
        covered = cover(self.scope, rows, left.shape)
        reading = left.at(*covered.positions)
        value = covered.element(right, statement.right.span, statement.left.span)
        for index in reading.indices:
            self.scope.require_fixed(index, "an index on the left", statement.left.span)
        _refuse_other_functions(value, self.time, statement.right.span)
        body = Unresolved(KINDS.index(type(statement)), *reading.inputs, value)
        return Step(state.variable.symbol, reading.indices, covered.rows, body, statement.span)


def _refuse_other_functions(value: Expr, time: Time, span: Span) -> None:
    for reading in value.atoms(Reading):
        if time in symbols_of(reading):
            name, now = reading.function.name, time.name
            hint = f"read it on a grid, as in `level = {name}(week)`, and write `level[floor({now} / 7) + 1]`"
            raise ModelError(f"`{name}` cannot be read at every time within a rate", span, hint)
