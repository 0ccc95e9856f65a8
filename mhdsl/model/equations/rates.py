"""One subject's rates, as steps that read its states and its constants.

A constant is a part of a rate that does not change with time, such as `ka[j] / V[j]`. The model computes
those once for each subject, so a subject's system carries only the parameters that reach it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import sympy
from sympy import Add, Expr, Mul, S, Symbol

from mhdsl.errors import ModelError
from mhdsl.functions.logic import is_condition
from mhdsl.functions.primitive import Less, LessEqual, Where
from mhdsl.ir.equations import System
from mhdsl.ir.evaluator import Evaluator, NotSupplied
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import (
    Element,
    Reduction,
    Smallest,
    Total,
    array_and_indices,
    new_index,
    parts_of,
    symbols_of,
)
from mhdsl.ir.steps import Loop, Loops, Rows, Step, loops_of
from mhdsl.model.checked import CheckedModel
from mhdsl.model.equations.parts import InitialValue, Part, Parts
from mhdsl.model.equations.switches import Freezer, earliest, is_linear
from mhdsl.model.scope import located

Guards = tuple[Expr, ...]  # conditions on the data, the outermost first

MOST_STATES = 500  # that are solved together
MOST_EXACT_STATES = 100  # beyond this, the exponential of a full matrix takes too long


def _lengths(evaluator: Evaluator, shape: Sequence[Expr]) -> list[Expr]:
    """As numbers, if the data is there."""
    try:
        return [S(evaluator.integer(length)) for length in shape]
    except NotSupplied:
        return list(shape)


def is_exact(evaluator: Evaluator, parts: Parts) -> bool:
    """Whether the rates are linear in the states, with coefficients that only the switches change."""
    states, moment = parts.shapes.keys(), sympy.Dummy(real=True)
    freezer = Freezer(parts.time, moment, states, lambda _: False)
    held = {x: sympy.Dummy(real=True) for rate in parts.rates for x in rate.value.atoms(InitialValue)}
    bodies = (freezer.frozen(rate.value.xreplace(held))[0] for rate in parts.rates)
    outer = 1 if by_subject(evaluator, parts) else 0
    size = Add(*(Mul(*_lengths(evaluator, shape[outer:])) for shape in parts.shapes.values()))
    is_small = not size.is_number or size <= MOST_EXACT_STATES
    return bool(is_small) and all(parts.time not in symbols_of(x) and is_linear(x, states) for x in bodies)


def by_subject(evaluator: Evaluator, parts: Parts) -> bool:
    """Whether the first index tells apart systems that never read each other."""
    indexed = {state: _lengths(evaluator, shape)[0] for state, shape in parts.shapes.items() if shape}

    def keeps_apart(rate: Part) -> bool:
        reads = [
            part for part in parts_of(rate.value) if isinstance(part, Element) and part.args[0] in indexed
        ]
        if not rate.indices:
            return not reads
        first, others = rate.indices[0], sympy.Tuple(*rate.indices[1:])
        is_counter = first in rate.rows.indices and first not in symbols_of(others)
        return is_counter and all(read.args[1] == first for read in reads)

    return len(set(indexed.values())) == 1 and all(map(keeps_apart, parts.rates))


def flat(indices: Sequence[Expr], lengths: Sequence[int]) -> Expr:
    """The place of an element, counted from 0."""
    return Add(*((index - 1) * math.prod(lengths[axis + 1 :]) for axis, index in enumerate(indices)))


class Rates:
    """A state with no index, beside others that have one for the subject, is solved with each subject."""

    def __init__(self, model: CheckedModel, parts: Parts) -> None:
        self.model, self.parts, self.evaluator = model, parts, model.evaluator
        whole = {state: tuple(map(self.evaluator.integer, shape)) for state, shape in parts.shapes.items()}
        self.is_split = by_subject(self.evaluator, parts)
        count = next(shape[0] for shape in whole.values() if shape) if self.is_split else 1
        self.subjects = Loop(new_index("j"), S.One, S(count))
        self.lengths = {state: shape[1:] if self.is_split else shape for state, shape in whole.items()}
        *starts, self.size = np.cumsum([0, *map(math.prod, self.lengths.values())]).tolist()
        self.starts = dict(zip(whole, starts, strict=True))
        if self.size > MOST_STATES:
            message = f"this system has {self.size:,} states that read each other; the limit is {MOST_STATES}"
            hint = "subjects are solved apart if they are the first index, and none reads another"
            raise ModelError(message, parts.rates[0].span, hint)
        self.moment = sympy.Dummy("moment", real=True)
        self.changing = {parts.time, self.moment, *whole}
        self.constants: dict[tuple[Expr, Loops], Symbol] = {}

    def place(self, state: Symbol, indices: Sequence[Expr]) -> tuple[Expr | None, Expr]:
        """The subject of an element, or None if all share it; and its place in a subject, from 0."""
        subject, *own = indices if self.is_split and indices else (None, *indices)
        return subject, self.starts[state] + flat(own, self.lengths[state])

    def system(self, number: int, exactly: bool, has_unknown_times: bool) -> System:
        time, states = self.parts.time, self.lengths.keys()
        freezer = Freezer(time, self.moment, states, self._is_fixed)
        vector, steps, switches = sympy.Dummy("rates", real=True), [], []
        in_pieces = len(self.parts.rates) > len(states)
        for rate in self.parts.rates:
            with located(rate.span):
                loops, body = self._of_a_subject(rate)
                body, own = freezer.frozen(self._listed(body, (self.subjects, *loops)))
                switches.append(self._reading_constants(Rows(loops).reduce(earliest(own), Smallest), (), ()))
                index, body = (
                    self.place(rate.state, rate.indices)[1] + 1,
                    self._reading_constants(body, loops, ()),
                )
                steps.append(Step(vector, (index,), Rows(loops), body, rate.span, accumulates=in_pieces))
        evaluator, next_switch = self.evaluator.branch(), earliest(tuple(switches))
        shapes = {state: tuple(map(S, lengths)) for state, lengths in self.lengths.items()}
        shapes |= {
            constant: tuple(loop.length for loop in loops) for (_, loops), constant in self.constants.items()
        }
        shapes |= {vector: (S(self.size),), time: (), self.moment: ()}
        evaluator.shapes.update(shapes)
        evaluator.varying.update(shapes)
        unknown = {constant for (value, _), constant in self.constants.items() if not self._is_fixed(value)}
        return System(
            number, evaluator, time, self.moment, tuple(states), tuple(self.constants.values()), tuple(steps),
            next_switch, exactly,
            has_unknown_times or not unknown.isdisjoint(symbols_of(next_switch)),
        )  # fmt: skip

    def steps_for_constants(self, inputs: Symbol, offset: int) -> list[Step]:
        """They fill each subject's row of the inputs, after the offset."""
        steps = []
        for value, loops in self.constants:
            lengths = [int(loop.length) for loop in loops]
            place = offset + 1 + flat([loop.symbol - loop.low + 1 for loop in loops], lengths)
            rows = Rows((self.subjects, *loops))
            steps.append(Step(inputs, (self.subjects.symbol, place), rows, value, self.parts.rates[0].span))
            offset += math.prod(lengths)
        return steps

    def _is_fixed(self, node: Expr) -> bool:
        return self.evaluator.is_fixed(node) and self.changing.isdisjoint(symbols_of(node))

    def _numbered(self, loop: Loop) -> Loop:
        return Loop(loop.symbol, *(S(self.evaluator.integer(end)) for end in loop[1:]))

    def _of_a_subject(self, rate: Part) -> tuple[Loops, Expr]:
        """The loops within a subject, and a body that is 0 wherever the statement does not hold."""
        if not Rows(rate.rows.loops).rectangular:
            raise ModelError("the ranges of a rate cannot depend on each other", hint="pick rows with `if`")
        loops, condition = tuple(map(self._numbered, rate.rows.loops)), rate.rows.condition
        if not (self.is_split and rate.indices):
            return loops, Where(condition, rate.value, S.Zero)
        j, low, high = next(loop for loop in loops if loop.symbol == rate.indices[0])
        if (low, high) != self.subjects[1:]:
            condition *= LessEqual(low, j) * LessEqual(j, high)
        body = Where(condition, rate.value, S.Zero).xreplace({j: self.subjects.symbol})
        return tuple(loop for loop in loops if loop.symbol != j), body

    def _listed(self, node: Expr, loops: Loops) -> Expr:
        """A sum that picks its terms by subject, or has ragged ends, runs over a list of its own terms."""
        if self.changing.isdisjoint(symbols_of(node)) or not node.args:
            return node
        if not isinstance(node, Reduction):
            within = (*loops, *map(self._numbered, loops_of(node)))
            return node.func(*(self._listed(part, within) for part in node.args))
        body, k, low, high = node.args
        tests = (
            Mul.make_args(body.args[0]) if isinstance(body, Where) and body.args[2] == node.identity else ()
        )
        tests += tuple(filter(is_condition, Mul.make_args(body))) if isinstance(node, Total) else ()
        condition = Mul(*filter(self._is_fixed, tests))
        if self.subjects.symbol not in symbols_of(condition):
            condition = S.One
        outer = tuple(loop for loop in loops if loop.symbol in symbols_of(sympy.Tuple(condition, low, high)))
        if not outer:
            inner = self._numbered(Loop(k, low, high))
            return node.func(self._listed(body, (*loops, inner)), *inner)
        table, least = self._table(outer, Loop(k, low, high), condition)
        inner = Loop(new_index(k.name), S.One, S(self.evaluator.shape(table)[-1]))
        term = Element(table, *(loop.symbol - loop.low + 1 for loop in outer), inner.symbol)
        body = body.xreplace(dict.fromkeys(Mul.make_args(condition), S.One)).xreplace({k: term + least - 1})
        return node.func(Where(Less(0, term), self._listed(body, (*loops, inner)), node.identity), *inner)

    def _table(self, outer: Loops, loop: Loop, condition: Expr) -> tuple[Symbol, int]:
        """The values of a counter at each outer row, counted from its least value; and then zeros."""
        grid, lengths = self.evaluator.grid(Rows((*outer, loop), condition)), [int(o.length) for o in outer]
        places = flat([o.symbol - o.low + 1 for o in outer], lengths)
        rows, values = (grid.flat(self.evaluator.at(x, grid)).astype(np.intp) for x in (places, loop.symbol))
        columns, least = np.arange(len(rows)) - np.searchsorted(rows, rows), int(values.min(initial=1))
        table = np.zeros((math.prod(lengths), columns.max(initial=0) + 1))
        table[rows, columns] = values - least + 1
        return self.model.constant("terms", table.reshape(*lengths, -1), integer=True), least

    def _reading_constants(self, node: Expr, loops: Loops, guards: Guards) -> Expr:
        """The data meet the guards wherever the node is used."""

        def visit(part: Expr, *conditions: Expr) -> Expr:
            return self._reading_constants(part, (*loops, *loops_of(node)), (*guards, *conditions))

        if self._is_shared_data(node) or (node in self.changing and not node.args):
            return node
        if self.changing.isdisjoint(symbols_of(node)):
            return self._constant(node, loops, guards)
        if isinstance(node, Element):
            return self._element(node, loops, guards)
        if isinstance(node, Where) and self._is_fixed(test := node.args[0]):
            return Where(visit(test), visit(node.args[1], test), visit(node.args[2], 1 - test))
        if node.is_Pow and self._is_root_of_a_state(node):
            base = visit(node.base)
            return Where(Less(0, base), base ** visit(node.exp), S.Zero)
        if not (node.is_Add or node.is_Mul):
            return node.func(*map(visit, node.args))
        groups: dict[object, list[Expr]] = defaultdict(list)
        for part in node.args:
            is_constant = self.changing.isdisjoint(symbols_of(part)) and not self._is_shared_data(part)
            groups[_used(loops, part) if is_constant else part].append(part)
        return node.func(*(visit(node.func(*group)) for group in groups.values()))

    def _is_shared_data(self, node: Expr) -> bool:
        return self._is_fixed(node) and self.subjects.symbol not in symbols_of(node)

    def _is_root_of_a_state(self, power: Expr) -> bool:
        """A state that runs out, or has yet to fill, may be a little below 0 at a stage of a step."""
        moving = [f for f in Mul.make_args(power.base) if not self.changing.isdisjoint(symbols_of(f))]
        if len(moving) != 1 or array_and_indices(moving[0])[0] not in self.lengths:
            return False
        if power.exp.is_integer or power.exp.is_negative:
            return False
        if self._is_fixed(power.exp) and not self.evaluator.has_counters(power.exp):
            return bool(self.evaluator.at(power.exp, Grid()) % 1 and self.evaluator.at(power.exp, Grid()) > 0)
        return not self._is_fixed(power.exp)

    def _element(self, node: Element, loops: Loops, guards: Guards) -> Expr:
        """A state; or an array whose index changes, which is then a constant all along that axis."""
        array, indices = array_and_indices(node)
        if array in self.lengths:
            own = indices[1:] if self.is_split else indices
            return Element(array, *(self._reading_constants(index, loops, guards) for index in own))
        moves = [not self.changing.isdisjoint(symbols_of(index)) for index in indices]
        axes = [Loop(new_index("k"), S.One, S(length)) for length in self.evaluator.shape(array)]
        whole = Element(array, *(a.symbol if m else i for a, m, i in zip(axes, moves, indices, strict=True)))
        pairs = [
            (axis, index) for axis, index, is_moving in zip(axes, indices, moves, strict=True) if is_moving
        ]
        read = self._reading_constants(whole, (*loops, *(axis for axis, _ in pairs)), guards)
        return read.xreplace({axis.symbol: self._reading_constants(at, loops, guards) for axis, at in pairs})

    def _constant(self, node: Expr, loops: Loops, guards: Guards) -> Expr:
        counters = {self.subjects.symbol, *Rows(loops).indices} & symbols_of(node)
        value = node
        for guard in (guard for guard in reversed(guards) if not counters.isdisjoint(symbols_of(guard))):
            value = Where(guard, value, S.Zero)
        used = _used(loops, value)
        if (value, used) not in self.constants:
            facts = {
                fact: True for fact in ("integer", "positive", "nonnegative") if getattr(value, f"is_{fact}")
            }
            self.constants[value, used] = sympy.Dummy(f"c{len(self.constants):04}", real=True, **facts)
        return Element(self.constants[value, used], *(loop.symbol - loop.low + 1 for loop in used))


def _used(loops: Loops, node: Expr) -> Loops:
    return tuple(loop for loop in loops if loop.symbol in symbols_of(node))
