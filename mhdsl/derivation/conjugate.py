"""Full conditionals that are named distributions, read off the terms that mention a parameter."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import sympy
from sympy import Expr, Mul, S, Symbol, log, oo

from mhdsl.derivation.gradient import Share, Shares, gathered
from mhdsl.derivation.tidy import tidy
from mhdsl.functions.logic import wall_condition
from mhdsl.functions.primitive import Comparison, Equal, Where
from mhdsl.functions.record import record_of
from mhdsl.ir.indexed import (
    Element,
    Node,
    array_and_indices,
    new_index,
    parts_of,
    rewrite,
    size_of,
    symbols_of,
)
from mhdsl.ir.operations.cholesky import CholeskySlope
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Rows
from mhdsl.model.checked import SampleSite
from mhdsl.model.distributions import REAL_LINE, Interval, JointPart
from mhdsl.passes.inline import inline
from mhdsl.passes.joint import Joint, Term
from mhdsl.transforms.branch import at_most
from mhdsl.transforms.scalar import default_transform
from mhdsl.transforms.structured import SIMPLEX

LARGEST_TERM = 200  # nodes


class Conditional(NamedTuple):
    subject: Expr
    family: str
    arguments: dict[str, Expr]  # empty for a multivariate Normal, which is given by `natural`
    truncated: bool = False
    natural: tuple[tuple[Expr, ...], Expr, Expr] | None = None  # column indices, precision, precision × mean


class _Form(NamedTuple):
    family: str
    support: Interval
    statistics: tuple[Callable[[Expr], Expr], ...]  # the log density is linear in these
    arguments: Callable[..., dict[str, Expr]]  # from their coefficients
    power: int = 1  # of the parameter that has this distribution


def _gamma(family: str, second: str, power: int) -> _Form:
    """The density x^a exp(b x^power)."""

    def arguments(a: Expr, b: Expr) -> dict[str, Expr]:
        return {"shape": (a + 1) / power, second: -b}

    return _Form(family, (S.Zero, oo), (log, lambda x: x**power), arguments, abs(power))


_UNIT = (S.Zero, S.One)
_DIRICHLET = _Form("Dirichlet", _UNIT, (log,), lambda a: {"alpha": a + 1})
_FORMS = (
    _Form("Beta", _UNIT, (log, lambda x: log(1 - x)), lambda a, b: {"alpha": a + 1, "beta": b + 1}),
    _gamma("Gamma", "rate", 1),
    _gamma("InverseGamma", "scale", -1),
    _gamma("InverseGamma", "scale", -2),
    _gamma("Gamma", "rate", 2),
)


def on_original_scale(joint: Joint) -> Joint:
    """The density of the user's own variables, with named expressions written out."""
    own = {step for block in joint.blocks for step in block.steps}
    steps = tuple(step for step in joint.steps if step not in own)
    terms = tuple(term for term in joint.terms if not _is_of_coordinates(term))
    return inline(replace(joint, blocks=(), steps=steps, terms=terms))


def _is_of_coordinates(term: Term) -> bool:
    return term.kind in ("jacobian", "support") and term.site is not None and not term.site.observed


def conditionals(joint: Joint) -> dict[SampleSite, Conditional]:
    """For each parameter that other statements inform, and whose conditional has a name."""
    model = joint.model
    if len(model.sites) + len(model.factors) < 2:
        return {}
    original = on_original_scale(joint)
    mentions: dict[Symbol, list[Term]] = defaultdict(list)
    for term in original.terms:
        for symbol in symbols_of(term.body):
            mentions[symbol].append(term)
    sites: dict[Symbol, list[SampleSite]] = defaultdict(list)
    for site in model.priors:
        sites[site.variable.symbol].append(site)
    hidden = [step.left for step in original.steps if step.array in mentions]
    ends = [end for site in model.priors for end in site.support]
    # A parameter that acts through a recurrence, or that bounds another, has no such conditional.
    excluded = original.ancestors([*hidden, *ends]) if hidden or any(map(symbols_of, ends)) else set()
    found = {}
    for symbol, own in sites.items():
        site, terms = own[-1], mentions[symbol]
        if symbol in excluded or site.distribution.discrete or isinstance(site.distribution, JointPart):
            continue
        if any((d.support, d.structure) != (site.support, site.structure) for d in own):
            continue
        informed = any(term.site not in own and wall_condition(term.body) is None for term in terms)
        small = all(size_of(term.body) <= LARGEST_TERM for term in terms)
        if informed and small and (conditional := _conditional(site, terms)):
            found[site] = conditional
    return found


def _reads(body: Expr, array: Symbol) -> list[Expr]:
    return [part for part in parts_of(body) if isinstance(part, Element) and part.args[0] == array] or [array]


def _replaced(body: Expr, array: Symbol, value: Callable[[Expr], Expr]) -> Expr:
    return body.xreplace({read: value(read) for read in _reads(body, array)})


def _is_idle(wall: Expr, site: SampleSite) -> bool:
    """Whether a condition holds, or fails, whatever the parameter is."""
    array, free = site.variable.symbol, sympy.Dummy(real=True)
    inverse = default_transform(*site.support).inverse

    def unscaled(node: Expr) -> Expr:
        if not (isinstance(node, Comparison) and node.args[0] == 0):
            return node
        return node.func(0, Mul(*(f for f in Mul.make_args(node.args[1]) if not f.is_positive)))

    moved = _replaced(wall, array, lambda read: inverse(Element(free, *array_and_indices(read)[1])))
    return free not in symbols_of(rewrite(stabilise(moved), unscaled))


def _conditional(site: SampleSite, terms: list[Term]) -> Conditional | None:
    array, smooth = site.variable.symbol, []
    if site.structure not in (None, SIMPLEX):
        return None
    for term in terms:
        if (wall := wall_condition(term.body)) is None:
            smooth.append((term.rows, tidy(term.body)))
        elif not (site.structure or _is_idle(wall, site)):
            return None
    if any(
        record_of(p).flaw and not isinstance(p, Where) and array in symbols_of(p)
        for _, body in smooth
        for p in parts_of(body)
    ):
        return None
    plain = all(index.is_Dummy for index in site.indices)
    at = tuple(new_index(index.name if plain else "j") for index in site.indices)
    low, high = site.support
    for form in (_DIRICHLET,) if site.structure else _FORMS:
        fits = at_most(form.support[0], low) and at_most(high, form.support[1])
        if fits and (weights := _coefficients(form, site, smooth, at)) is not None:
            arguments = {name: tidy(value) for name, value in form.arguments(*weights).items()}
            if not any(value.is_nonpositive for value in arguments.values()):
                subject = Element(array, *at) ** form.power
                return Conditional(subject, form.family, arguments, site.support != form.support)
    return None if site.structure else _normal(site, smooth, at)


def _coefficients(
    form: _Form, site: SampleSite, terms: list[tuple[Rows, Expr]], at: tuple[Expr, ...]
) -> list[Expr] | None:
    """Of the form's statistics, if the log density is linear in them."""
    array = site.variable.symbol
    stand_ins = [sympy.Dummy(real=True) for _ in form.statistics]
    shares = Shares(stand_ins)
    for rows, body in terms:
        pairs = itertools.product(_reads(body, array), zip(form.statistics, stand_ins, strict=True))
        body = body.xreplace({of(read): Element(name, *read.args[1:]) for read, (of, name) in pairs})
        if array in symbols_of(body):
            return None
        shares.add(body, rows)
    if any(symbols_of(share.weight) & set(stand_ins) for found in shares.of.values() for share in found):
        return None
    return [gathered(shares.of[stand_in], at, site.variable.shape) for stand_in in stand_ins]


def _normal(site: SampleSite, terms: list[tuple[Rows, Expr]], at: tuple[Expr, ...]) -> Conditional | None:
    """If the gradient is linear, h - Λ x, the conditional has precision Λ and mean Λ⁻¹ h."""
    array, shape = site.variable.symbol, site.variable.shape
    first, second = Shares([array]), Shares([array])
    for rows, body in terms:
        first.add(body, rows)
    parts = (part for share in first.of[array] for part in parts_of(share.weight))
    if any(_is_curved(part) and array in symbols_of(part) for part in parts):
        return None
    slope = gathered(first.of[array], at, shape)
    second.add(slope, Rows(), S.NegativeOne)
    shares = second.of[array]
    if not shares or any(array in symbols_of(share.weight) for share in shares):
        return None
    shift = tidy(_replaced(slope, array, lambda _: S.Zero))
    subject, truncated = Element(array, *at), site.support != REAL_LINE

    if all(_is_diagonal(share, at) for share in shares):
        precision = gathered((share._replace(indices=()) for share in shares), (), ())
        if precision.is_nonpositive:
            return None
        mean = Mul(shift, 1 / precision, evaluate=not shift.is_Add or precision == 1)
        arguments = {"mean": mean, "precision": precision}
        return Conditional(subject, "Normal", arguments, truncated, ((), precision, shift))
    other = tuple(new_index("m") for _ in at)
    return Conditional(subject, "MvNormal", {}, truncated, (other, gathered(shares, other, shape), shift))


def _is_curved(node: Expr) -> bool:
    return isinstance(node, CholeskySlope) or (node.is_Function and not isinstance(node, Node | Where))


def _is_diagonal(share: Share, at: tuple[Expr, ...]) -> bool:
    tests = Mul.make_args(share.rows.condition)
    return all(i == own or Equal(i, own) in tests for i, own in zip(share.indices, at, strict=True))
