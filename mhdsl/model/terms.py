"""A checked model as a list of expressions over rows, to be read or rewritten."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple

from sympy import Expr, S

from mhdsl.distributions.base import Family
from mhdsl.errors import Span
from mhdsl.ir.array import Array
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.indexed import Operand, symbols_of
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
    named = {variable.symbol: variable for variable in model.variables.values()}

    def rows(term: Term) -> Rows:
        return Rows(term.rows.loops, rule(term._replace(body=term.rows.condition)))

    def definition(step: Step) -> Step:
        places = tuple(zip(step.indices, model.evaluator.shapes[step.array], strict=True))
        term = Term(step.body, step.rows, step.span, named.get(step.array), places)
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
