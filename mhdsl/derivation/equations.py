"""Differential equations on the page: their readings as written, their Jacobians and their sensitivities."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import sub

import sympy
from sympy import Add, Expr, Symbol

from mhdsl.derivation.gradient import Share, Shares, gathered
from mhdsl.derivation.layout import Phrase, Section, listed, say
from mhdsl.derivation.nodes import Derivative, Prime
from mhdsl.derivation.phrases import equation, over_rows
from mhdsl.derivation.tidy import summed, tidy
from mhdsl.functions.logic import Floor
from mhdsl.functions.primitive import Comparison
from mhdsl.ir.array import Array, each_element
from mhdsl.ir.indexed import Element, Operand, array_and_indices, parts_of, rewrite, symbols_of
from mhdsl.ir.operations.record import Operation, Partial
from mhdsl.ir.steps import Rows
from mhdsl.model.checked import CheckedModel
from mhdsl.model.equations.parts import InitialValue, Part
from mhdsl.model.equations.rates import by_subject
from mhdsl.model.equations.statements import Equations, State
from mhdsl.model.terms import rewritten
from mhdsl.passes.joint import Joint, reparameterise

EXACT = "exact: the rates are linear in the states, so each step multiplies them by a matrix exponential."
ADAPTIVE = (
    "steps of Dormand and Prince's pair of orders 5 and 4, or of an implicit pair where the system is stiff. "
    "After sampling, some draws are solved again more tightly, to check that the error does not matter."
)
OTHERS_ARE_ZERO = "The derivatives that are not listed are 0."
MOVING_TIMES = "At a start, jump or switch at time {}, each rises by (its rate before - its rate after) × {}."
BACKWARDS = "The gradient needs only weighted sums of them, and one pass back through the steps gives those."


class Trajectory(Operation):
    """`Trajectory(x[j], time, *parameters)` is x[j](time). Each operand is what it reads of a parameter."""

    def partials(self) -> Iterator[Partial]:
        state, time = self.args[:2]
        yield Partial(time, Rows(), Trajectory(Prime(state), time))
        for operand in self.operands:
            at, rows = each_element(*operand.shape)
            yield Partial(operand.at(*at), rows, Derivative(Trajectory(state, time), operand.at(*at)))


def systems_of(model: CheckedModel) -> list[Equations]:
    return list(dict.fromkeys(each.system for each in model.functions.values() if isinstance(each, State)))


def as_written(joint: Joint) -> Joint:
    """The same density, with each reading as itself and not as an element of a solution."""
    model, systems = joint.model, [_System(joint.model, system) for system in systems_of(joint.model)]
    hidden = {step for system in systems for step in system.lowering.steps}
    model = replace(model, definitions=[step for step in model.definitions if step not in hidden])

    def reading(node: Expr) -> Expr:
        found = (system.reading(node) for system in systems)
        return next((rewrite(own, reading) for own in found if own is not None), node)

    written = reparameterise(rewritten(model, lambda term: rewrite(term.body, reading)), True)
    return replace(written, stored=written.stored.union(*(system.parameters for system in systems)))


def sections(model: CheckedModel) -> Iterator[Section]:
    return (_System(model, system).section() for system in systems_of(model))


class _System:
    def __init__(self, model: CheckedModel, system: Equations) -> None:
        self.model, self.lowering = model, system.lowered
        self.parts = parts = self.lowering.parts
        self.is_split = by_subject(model.evaluator, parts)
        self.statements = [*parts.rates, *parts.initials, *parts.jumps]
        unknown = parts.symbols & model.evaluator.varying
        self.parameters = sorted((x for x in unknown if not x.is_integer), key=lambda x: x.name)
        self.any = Symbol(next(name for name in ("θ", "φ", "θ_0") if name not in model.variables), real=True)

    def _is_by_subject(self, parameter: Symbol) -> bool:
        """Whether each subject reads only its own elements."""
        reads = (
            (read.args[1:2], part.indices[:1])
            for part in self.statements
            for read in parts_of(sympy.Tuple(part.time, part.value))
            if isinstance(read, Element) and read.args[0] == parameter
        )
        has_axes = bool(self.model.evaluator.shapes[parameter])
        return self.is_split and has_axes and all(first == subject for first, subject in reads)

    def _operand(self, parameter: Symbol, indices: tuple[Expr, ...]) -> Operand:
        own = indices[:1] if self._is_by_subject(parameter) else ()
        shape = self.model.evaluator.shapes[parameter][len(own) :]
        return Array(shape, lambda *at: Element(parameter, *own, *at)).operand()

    def reading(self, node: Expr) -> Expr | None:
        """What an element of one of its solutions was written as."""
        if not (isinstance(node, Element) and node.args[0] in self.lowering.solutions.values()):
            return None
        table, key = array_and_indices(node.args[1].args[1])
        reading, own = self.lowering.places[table]
        shifts = (index.as_coeff_Add() for index in own)
        reading = reading.xreplace({rest: at - shift for (shift, rest), at in zip(shifts, key, strict=True)})
        return Trajectory(*reading.args[:2], *(self._operand(x, reading.indices) for x in self.parameters))

    def _written_out(self, value: Expr) -> Expr:
        """With the formula of each initial value that it reads."""

        def rule(node: Expr) -> Expr:
            if not isinstance(node, InitialValue):
                return node
            state, indices = array_and_indices(node.args[0])
            own = (Share(p.rows, p.indices, p.value) for p in self.parts.initials if p.state == state)
            return self._written_out(gathered(own, indices, self.parts.shapes[state]))

        return rewrite(value, rule)

    def _timed(self, value: Expr) -> Expr:
        """With each state as a function of the time."""
        reads = (x for x in parts_of(value) if array_and_indices(x)[0] in self.parts.shapes)
        return value.xreplace(
            {x: Trajectory(x, self.parts.time) for x in reads if x.args or not self.parts.shapes[x]}
        )

    def _shares(self, part: Part, arrays: Iterable[Symbol]) -> dict[Symbol, list[Share]]:
        shares = Shares(list(arrays))
        shares.add(self._written_out(part.value), Rows())
        return {array: shares.of[array] for array in shares.active if shares.of[array]}

    def _derivatives(self, top: Expr, part: Part, arrays: Iterable[Symbol]) -> Iterator[Phrase]:
        """Those that are not 0: in each element that is read, if those evidently differ."""
        for array, shares in self._shares(part, arrays).items():
            shape = self.parts.shapes.get(array) or self.model.evaluator.shapes.get(array, ())
            reads, rows = list(dict.fromkeys(share.indices for share in shares)), part.rows
            gaps = (map(sub, *pair) for pair in itertools.combinations(reads, 2))
            are_apart = all(any(gap.is_number and gap != 0 for gap in own) for own in gaps)
            if are_apart and not any(share.rows.loops for share in shares):
                for at in reads:
                    slope = Add(*(summed(s.weight, s.rows) for s in shares if s.indices == at))
                    yield equation(Derivative(top, Element(array, *at)), slope, rows)
            else:
                at, own = each_element(*shape)
                slope = gathered(shares, at, shape)
                yield equation(Derivative(top, Element(array, *at)), slope, rows.within(*own.loops))

    def _sensitivity(self, rate: Part) -> Phrase:
        shares = ((x, share) for x, own in self._shares(rate, self.parts.shapes).items() for share in own)
        weights: dict[tuple[Expr, Rows], Expr] = defaultdict(int)
        for state, share in shares:
            weights[Derivative(Element(state, *share.indices), self.any), share.rows] += share.weight
        terms = (summed(tidy(weight) * sensitivity, rows) for (sensitivity, rows), weight in weights.items())
        direct = Derivative(Prime(rate.left), self.any)
        change = say("({})′ = {}", Derivative(rate.left, self.any), tidy(Add(*terms, direct)))
        return say("{}{}", change, over_rows(rate.rows))

    def section(self) -> Section:
        parts = self.parts
        section = Section(f"The differential equations of {', '.join(state.name for state in parts.shapes)}")
        if self.is_split:
            section.aside = say("a system of its own for each value of the first index")

        def stated(part: Part, left: Expr) -> Phrase:
            return equation(
                Trajectory(left, part.time), self._timed(self._written_out(part.value)), part.rows
            )

        section.tell("rates", *(stated(rate, Prime(rate.left)) for rate in parts.rates))
        section.tell("start", *(stated(initial, initial.left) for initial in parts.initials))
        for k, jump in enumerate(parts.jumps):
            at, amount = Trajectory(jump.left, jump.time), tidy(self._written_out(jump.value))
            section.add("" if k else "jumps", "{} rises by {}{}", at, amount, over_rows(jump.rows))
        entries = [x for rate in parts.rates for x in self._derivatives(Prime(rate.left), rate, parts.shapes)]
        section.tell("Jacobian", *entries or [say("0")])
        if self.parameters:
            self._add_sensitivities(section)
        section.tell("method", EXACT if self.lowering.is_exact else ADAPTIVE)
        return section

    def _add_sensitivities(self, section: Section) -> None:
        parts, parameters = self.parts, self.parameters
        sentence = "for {} any element of {}. A rate's own derivative holds the states still."
        section.add("sensitivities", sentence, self.any, listed(parameters))
        section.tell("", *map(self._sensitivity, parts.rates))
        groups = {
            "  where": [(Prime(rate.left), rate) for rate in parts.rates],
            "  from": [(Trajectory(part.left, part.time), part) for part in parts.initials],
            "  rising by": [(Trajectory(part.left, part.time), part) for part in parts.jumps],
        }
        for label, own in groups.items():
            section.tell(label, *(x for top, part in own for x in self._derivatives(top, part, parameters)))
        section.tell("", OTHERS_ARE_ZERO)
        times = [part.time for part in (*parts.initials, *parts.jumps)]
        times += [x for rate in parts.rates for x in rate.value.atoms(Comparison, Floor) if x.has(parts.time)]
        if not symbols_of(sympy.Tuple(*times)).isdisjoint(parameters):
            tau = Symbol("τ", real=True)
            section.add("", MOVING_TIMES, tau, Derivative(tau, self.any))
        section.tell("", BACKWARDS)
