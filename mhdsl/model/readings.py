"""A name that stands for a function: a process, a spline, or a state of a differential equation.

A call such as `f[g](x)` is first an opaque `Reading`. Once every statement is known, `resolve` finds the
points at which each function is read, and the function puts ordinary arrays in place of its readings.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import numpy as np
import sympy
from sympy import Expr, Symbol

from mhdsl.errors import ModelError, Span
from mhdsl.ir.array import Array
from mhdsl.ir.indexed import Element, Node, parts_of
from mhdsl.ir.reads import Read, visits
from mhdsl.ir.steps import Step
from mhdsl.model.blame import Blame, first_row
from mhdsl.model.checked import CheckedModel, Variable
from mhdsl.model.expressions import Elaborator
from mhdsl.model.points import Reading, Readings, Visit
from mhdsl.model.reads import ReadChecker
from mhdsl.model.scope import Locals, if_known, located
from mhdsl.model.subscripts import subscripts
from mhdsl.model.terms import rewritten, terms_of
from mhdsl.syntax import tree

__all__ = ["Reading", "Readings", "UnknownFunction", "Unresolved", "functions_of", "resolve"]


class Unresolved(Node):
    """The body of a step that holds what a function depends on, until the function is lowered."""


class UnknownFunction(ABC):
    """Its variable has the shape of its indices, and is defined by `Unresolved` steps."""

    is_in_order = False  # whether it is a Markov chain that runs from left to right, to be integrated out

    def __init__(self, variable: Variable) -> None:
        self.variable = variable
        self.inputs = np.empty((0, 1))  # the indices and inputs at which it is read, where they are data
        self.copies: dict[Symbol, Symbol] = {}  # unknown arrays of the fit, and what holds each in prediction

    def read(self, elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
        """Indices and inputs are paired row by row. With no indices, every element is read."""
        name, symbol, lengths = self.variable.name, self.variable.symbol, self.variable.shape
        if node.named:
            raise ModelError(f"`{name}` takes no named arguments", node.named[0][0].span)
        chosen, span = self.variable.array(), node.function.span
        if node.indices:
            span = Span(span.source, span.start, span.source.text.index("]", node.indices[-1].span.end) + 1)
            shape, at = subscripts(elaborator, tree.Index(span, node.function, node.indices), lengths, local)
            chosen = Array(shape, lambda *place: Element(symbol, *at(*place)))
        with elaborator.indexing(None):
            inputs = [(elaborator.value(argument, local), argument.span) for argument in node.arguments]
        elaborator.scope.continuous.add(symbol)
        return elaborator.elementwise(Reading, node.span, [(chosen, span), *inputs])

    def suited(self, readings: Mapping[str, Readings], fitted: UnknownFunction | None) -> UnknownFunction:
        """Itself, or the same function in a form that suits where each of the model's functions is read."""
        return self

    def prepare(self, model: CheckedModel, readings: Readings, fitted: UnknownFunction | None) -> None:  # noqa: B027
        """Make the arrays that `value` reads."""

    @abstractmethod
    def value(self, reading: Reading, readings: Readings) -> Expr:
        """What takes the place of a reading. `lower` then gives the arrays that it reads."""

    @abstractmethod
    def lower(
        self, model: CheckedModel, readings: Readings, steps: Sequence[Step], fitted: UnknownFunction | None
    ) -> None:
        """Add to the model what the `Unresolved` steps stand for. In prediction, `fitted` is the fit's."""


def functions_of(model: CheckedModel) -> dict[str, UnknownFunction]:
    return {name: found for name, found in model.functions.items() if isinstance(found, UnknownFunction)}


def resolve(model: CheckedModel, fitted: CheckedModel | None, simulated: Set[Symbol]) -> CheckedModel:
    """The model with no readings. Each function then adds the arrays and statements that it stands for."""
    _check_readings(model)
    functions, calls = functions_of(model), _calls(model, simulated)
    model = replace(model, evaluator=model.evaluator.branch(), variables=dict(model.variables))
    readings = {name: Readings(model, functions[name].variable, calls[name], simulated) for name in functions}
    kept = functions_of(fitted) if fitted else {}
    functions = {name: f.suited(readings, kept.get(name)) for name, f in functions.items()}
    model.functions = dict(functions)
    for name, function in functions.items():
        if (table := readings[name].table) is not None:
            function.inputs = table[np.isfinite(table).all(1)]
        with located(function.variable.span):
            function.prepare(model, readings[name], kept.get(name))

    def resolved(node: Expr) -> Expr:
        """The value of a reading may hold those in its inputs."""
        found = ((reading, reading.function.name) for reading in _readings_in(node))
        return node.xreplace({r: resolved(functions[name].value(r, readings[name])) for r, name in found})

    for call in (call for own in readings.values() for call in own.calls.values()):
        call.inputs = tuple(map(resolved, call.reading.inputs))
    model = rewritten(model, lambda term: resolved(term.body))
    steps = {name: model.evaluator.steps.pop(f.variable.symbol, []) for name, f in functions.items()}
    for name, function in functions.items():
        del model.variables[name], model.evaluator.shapes[function.variable.symbol]
        model.evaluator.varying.remove(function.variable.symbol)
        model.definitions = [step for step in model.definitions if step not in steps[name]]
        readings[name].model = model
    for name, function in functions.items():
        with located(function.variable.span):
            function.lower(model, readings[name], steps[name], kept.get(name))
    model.sites.sort(key=lambda site: site.span.start)
    model.definitions.sort(key=lambda step: step.span.start if step.span else 0)
    return model


def _readings_in(node: Expr) -> list[Reading]:
    return [part for part in parts_of(node) if isinstance(part, Reading)]


def _check_readings(model: CheckedModel) -> None:
    """While the indices and inputs are still as they were written."""
    checker = ReadChecker(model)
    for term in terms_of(model):
        if term.body.has(Reading):
            with if_known(term.span):
                checker.check(term.body, term.rows, gaps_allowed=True)
    others = [(p.span, p.distribution.dependencies) for p in model.proposals]
    others += [(s.span, sympy.Tuple(*part.interval)) for s in model.sites for part in s.censored]
    for span in (span for span, expression in others if expression.has(Reading)):
        raise ModelError("a function cannot be read here", span, "name its value with `=`, and use the name")


def _calls(model: CheckedModel, simulated: Set[Symbol]) -> dict[str, list[Visit]]:
    """Each reading of each function, with the rows that make it."""
    found: dict[str, list[Visit]] = {name: [] for name in model.functions}
    evaluator, checker, blame = model.evaluator, ReadChecker(model), Blame(model, model.evaluator)
    for term in terms_of(model):
        for reading in _readings_in(term.body):
            found[reading.function.name].append(Visit(reading, term.span))
    in_density = terms_of(replace(model, definitions=[]))
    for term in (*in_density, *terms_of(replace(model, sites=[], factors=[]))):
        with if_known(term.span):
            is_needed = term in in_density
            parts = visits(term.body, evaluator.grid(term.rows), evaluator, evaluator.varying)
            for visit in (v for part in parts for v in (checker.followed(part) if is_needed else [part])):
                if isinstance(visit.node, Reading):
                    if is_needed and simulated.isdisjoint(
                        evaluator.ancestors(sympy.Tuple(*visit.node.inputs))
                    ):
                        _require_inputs(blame, visit)
                    found[visit.node.function.name].append(Visit(visit.node, term.span, visit, is_needed))
    return found


def _require_inputs(blame: Blame, visit: Read) -> None:
    reading, grid, active, _ = visit
    for part in filter(blame.evaluator.is_fixed, (*reading.indices, *reading.inputs)):
        wrong = active & ~np.isfinite(blame.evaluator.at(part, grid))
        if grid.size and np.any(wrong):
            if any(symbol.name in blame.gappy for symbol in blame.evaluator.ancestors(part)):
                raise blame.missing(part, grid, wrong)
            where = blame.where(part, first_row(grid, wrong))
            message = f"an input of `{reading.function.name}` is not a finite number{where}"
            raise blame.kind(part)(message, hint="correct or remove that row")
