"""A checked model as a list of expressions over rows, to be read or rewritten."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sympy import Expr, S, Symbol

from mhdsl.distributions.base import Family
from mhdsl.errors import Span
from mhdsl.functions.primitive import Where
from mhdsl.ir.array import Array
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.indexed import Choose, Node, Operand, Reduction, symbols_of
from mhdsl.ir.operations import Operation
from mhdsl.ir.steps import Rows, Step, loops_of
from mhdsl.model.checked import CheckedModel, SampleSite, Variable


class Term(NamedTuple):
    """The right side of an `=`, one argument of a distribution, a `factor`, or the condition of a `for`."""

    body: Expr
    rows: Rows
    span: Span | None
    gives: Variable | None = None
    places: tuple[tuple[Expr, Expr], ...] = ()  # the subscript and length of each axis that it fills


def terms_of(model: CheckedModel) -> list[Term]:
    found: list[Term] = []

    def collect(term: Term) -> Expr:
        found.append(term)
        return term.body

    rewritten(model, collect)
    return list(dict.fromkeys(found))


def rewritten(model: CheckedModel, rule: Callable[[Term], Expr]) -> CheckedModel:
    """The model with a new body for each term. Ranges and left sides stay as they are."""

    def rows(term: Term) -> Rows:
        return Rows(term.rows.loops, rule(term._replace(body=term.rows.condition)))

    def definition(step: Step) -> Step:
        variable = model.variables[step.array.name]
        places = tuple(zip(step.indices, variable.shape, strict=True))
        term = Term(step.body, step.rows, step.span, variable, places)
        return replace(step, rows=rows(term), body=rule(term))

    def sample_site(site: SampleSite) -> SampleSite:
        places = tuple(zip(site.indices, site.variable.shape, strict=True))
        term = Term(S.One, site.element_rows, site.span, site.variable, places)
        if site.distribution.shape:  # its arguments have their own indices along the event
            event = {loop.symbol for loop in site.event}
            outer = tuple(place for place in places if event.isdisjoint(symbols_of(place[0])))
            term = term._replace(rows=site.rows, places=outer)
        distribution, support = _within((site.distribution, site.support), term, rule)
        chosen = Rows(site.rows.loops, rows(term).condition)
        return replace(site, rows=chosen, distribution=distribution, support=support)

    definitions, old, evaluator = list(map(definition, model.definitions)), model.evaluator, Evaluator()
    sites = list(map(sample_site, model.sites))
    factors = [replace(f, body=rule(Term(f.body, f.rows, f.span))) for f in model.factors]
    evaluator.values = {array: values for array, values in old.values.items() if array not in old.steps}
    evaluator.shapes, evaluator.varying = dict(old.shapes), set(old.varying)
    for step in definitions:
        evaluator.define(step)
    return replace(model, evaluator=evaluator, definitions=definitions, sites=sites, factors=factors)


def on_data(model: CheckedModel, data: Mapping[str, ArrayLike]) -> Evaluator:
    """Evaluates the model with these values in place of its own."""
    evaluator = rewritten(model, lambda term: term.body).evaluator
    evaluator.values.update({model.variables[name].symbol: np.asarray(data[name], float) for name in data})
    return evaluator


def _within(value: Any, term: Term, rule: Callable[[Term], Expr]) -> Any:
    """A distribution, or a part of one, with the rule applied to every expression in it."""
    if isinstance(value, Expr):
        return rule(term._replace(body=value))
    if isinstance(value, tuple):
        return tuple(_within(item, term, rule) for item in value)
    if isinstance(value, Array):
        operand = value.operand()
        axes = tuple(zip(operand.bound, operand.shape, strict=True))
        rows = term.rows.within(*loops_of(operand))
        body = rule(term._replace(body=operand.args[0], rows=rows, places=term.places + axes))
        return value if body == operand.args[0] else Array(value.shape, Operand(body, *operand.args[1:]).at)
    if is_dataclass(value) and not isinstance(value, type | Family):
        names = [field.name for field in fields(value) if field.name != "shape"]
        return replace(value, **{name: _within(getattr(value, name), term, rule) for name in names})
    return value


def summed_indices(node: Expr) -> set[Symbol]:
    """Those that a sum or a whole-array operation runs over."""
    if isinstance(node, Operation):
        return {index for operand in node.operands for index in operand.bound}
    return set(node.bound) if isinstance(node, Reduction) else set()


def summand(body: Expr) -> Expr:
    """The `x[k]` of `sum(x[k] for k in 1:N if ...)`."""
    return body.args[1] if isinstance(body, Where) and body.args[2].is_number else body


def leaves(expression: Expr) -> Iterator[Expr]:
    """The symbols, reads, sums and matrix operations that an expression does arithmetic on."""
    if expression.is_Symbol or (isinstance(expression, Node) and not isinstance(expression, Choose)):
        yield expression
    else:
        for argument in expression.args:
            yield from leaves(argument)
