"""Splits an expression into monotone branches: by peeling its layers, and by calculus where it has none."""

from __future__ import annotations

import sympy
from sympy import Expr, S, exp, log, oo

from mhdsl.functions import Log1p
from mhdsl.functions.primitive import plain
from mhdsl.functions.record import REALS, record_of
from mhdsl.transforms.branch import POINT, VALUE, Branch, Interval, Undecided, at, at_most, between, joined
from mhdsl.transforms.elementary import (
    direction_of,
    function_branches,
    numeric_inverse,
    power_branches,
    rational_branches,
)
from mhdsl.transforms.factoring import factored
from mhdsl.transforms.signs import enclose, numeric_span, quick_sign_on, sign_on, symbolic_span

DEEPEST_DERIVATIVE = 2


def branches_of(expression: Expr, interval: Interval, depth: int = 0) -> list[Branch]:
    """The branches that make up the expression wherever it is defined in the interval, from left to right."""
    if expression == POINT:
        return [Branch(interval, interval, 1, POINT, VALUE)]
    if not expression.has(POINT):
        raise Undecided("it is constant on an interval")
    inner, outer = _peel(expression)
    if inner == POINT:
        return joined(_layer(expression, interval, depth))
    return joined(
        [
            first.then(second)
            for first in branches_of(inner, interval, depth)
            for second in branches_of(outer, first.image, depth)[:: first.direction]
        ]
    )


def _peel(expression: Expr) -> tuple[Expr, Expr]:
    """The largest inner expression through which alone POINT appears, and the outer function of it."""
    candidates = list(sympy.preorder_traversal(expression))[1:]
    stand_in = sympy.Dummy(real=True)
    if expression.is_Add or expression.is_Mul:
        constant, varying = expression.as_independent(POINT, as_Add=expression.is_Add)
        if varying not in (expression, POINT):
            return varying, expression.func(constant, POINT)
    for inner in candidates:
        if inner != POINT and inner.has(POINT):
            # `subs` also sees exp(-t) and exp(2 t) as powers of exp(t).
            is_exp = isinstance(inner, exp)
            outer = expression.subs(inner, stand_in) if is_exp else expression.xreplace({inner: stand_in})
            if not outer.has(POINT):
                return inner, outer.xreplace({stand_in: POINT})
    return POINT, expression


def _layer(expression: Expr, interval: Interval, depth: int) -> list[Branch]:
    """The branches of an expression that cannot be peeled further."""
    if expression.is_Add or expression.is_Mul:
        whole = rational_branches(expression)
    else:
        whole = _outermost(expression, interval)
    if whole is not None:
        return _within(whole, interval)
    return [
        branch
        for piece, smooth in _smooth_pieces(expression, interval)
        for branch in (
            _by_calculus(smooth, piece, depth) if smooth == expression else branches_of(smooth, piece, depth)
        )
    ]


def _within(branches: list[Branch], interval: Interval) -> list[Branch]:
    return [part for branch in branches if (part := branch.on(interval))]


def _outermost(node: Expr, arguments: Interval) -> list[Branch]:
    """The branches of the function or power at the top of the node, where its argument is in `arguments`."""
    if not node.is_Pow:
        return function_branches(node, symbolic_span(numeric_span(arguments)))
    if node.exp.is_integer and node.exp.is_even is None and not at_most(S.Zero, arguments[0]):
        raise Undecided("it raises a negative number to a power that may be odd or even")
    return power_branches(node.exp)


def _smooth_pieces(expression: Expr, interval: Interval) -> list[tuple[Interval, Expr]]:
    """The stretches between poles, kinks and gaps in the domain, each with a formula that is smooth there."""
    pieces = [(interval, expression)]
    while unresolved := [(i, kink) for i, (_, form) in enumerate(pieces) if (kink := _innermost_kink(form))]:
        index, kink = unresolved[0]
        piece, form = pieces[index]
        sides = _sides(kink.args[0], piece)
        pieces[index : index + 1] = [(side, form.xreplace({kink: way * kink.args[0]})) for side, way in sides]
    result = []
    for piece, form in pieces:
        stretches = [piece]
        for node in dict.fromkeys(sympy.postorder_traversal(form)):
            if node.has(POINT) and (node.is_Pow or node.is_Function):
                stretches = [part for stretch in stretches for part in _where_smooth(node, stretch)]
        result += [(stretch, _merge_logarithms(form)) for stretch in stretches]
    return result


def _innermost_kink(expression: Expr) -> Expr | None:
    nodes = sympy.postorder_traversal(expression)
    return next((node for node in nodes if isinstance(node, sympy.Abs) and node.has(POINT)), None)


def _sides(argument: Expr, interval: Interval, depth: int = 0) -> list[tuple[Interval, int]]:
    """The stretches on which the argument keeps one sign, with that sign, from left to right."""
    if sign := quick_sign_on(argument, interval):
        return [(interval, sign)]
    halves = [((-oo, S.Zero), -1), ((S.Zero, oo), 1)]
    return [
        (part.domain, sign)
        for branch in branches_of(argument, interval, depth)
        for half, sign in halves[:: branch.direction]
        if (part := branch.into(half))
    ]


def _where_smooth(node: Expr, interval: Interval) -> list[Interval]:
    """The stretches on which the node's argument, itself smooth, avoids the node's singularities."""
    is_smooth = record_of(node).domain == (REALS,) and not record_of(node).flaw
    if is_smooth or (node.is_Pow and node.exp.is_integer and node.exp.is_positive):
        return [interval]
    argument = node.args[0]
    values = symbolic_span(enclose(argument, numeric_span(interval)))
    domains = [branch.domain for branch in _outermost(node, values)]
    for low, high in domains:
        above = low == -oo or low < values[0] or (argument - low).is_positive
        if above and (high == oo or values[1] < high):
            return [interval]
    edges = {edge for domain in domains for edge in domain}
    stretches: list[Interval] = []
    for branch in branches_of(argument, interval):
        for part in filter(None, map(branch.into, domains[:: branch.direction])):
            if stretches and stretches[-1][1] == part.domain[0] and part.end_values[0] not in edges:
                stretches[-1] = (stretches[-1][0], part.domain[1])  # the argument only turned round
            else:
                stretches.append(part.domain)
    return stretches


def _merge_logarithms(expression: Expr) -> Expr:
    """log a - log b as log(a/b), which can be peeled. The two agree wherever the first is defined."""
    terms = [term.as_independent(POINT, as_Add=False) for term in sympy.Add.make_args(expression)]
    if len(terms) != 2 or not all(isinstance(function, (log, Log1p)) for _, function in terms):
        return expression
    (weight, first), (other_weight, second) = terms[:: -1 if terms[0][0].could_extract_minus_sign() else 1]
    if other_weight not in (weight, -weight):
        return expression
    a, b = (function.args[0] + int(isinstance(function, Log1p)) for function in (first, second))
    return weight * log(a * b ** (other_weight / weight))


def _by_calculus(expression: Expr, interval: Interval, depth: int) -> list[Branch]:
    """The branches of a smooth expression, from the sign of its slope."""
    slope = expression.diff(POINT)
    if sign := quick_sign_on(slope, interval):
        stretches = [(interval, sign)]
    else:
        stretches = _signs_of_product(factored(slope), interval, depth)
    branches = []
    for stretch, direction in stretches:
        start, end = _limit(expression, stretch[0], "+"), _limit(expression, stretch[1], "-")
        inverse = numeric_inverse(expression, stretch, direction)
        branches.append(between(stretch, start, end, direction, expression, inverse))
    return branches


def _signs_of_product(product: Expr, interval: Interval, depth: int) -> list[tuple[Interval, int]]:
    """The stretches on which a product keeps one sign, with that sign."""
    if product == 0:
        raise Undecided("it is constant on an interval")
    stretches = [(interval, 1)]
    for factor in sympy.Mul.make_args(product):
        if factor.is_Pow and factor.exp.is_odd:
            factor = factor.base
        stretches = [
            (part, sign * other)
            for stretch, sign in stretches
            for part, other in _signs_of_factor(factor, stretch, depth)
        ]
    return stretches


def _signs_of_factor(factor: Expr, interval: Interval, depth: int) -> list[tuple[Interval, int]]:
    if not factor.has(POINT):
        return [(interval, direction_of(factor))]
    # Dividing by an exponential keeps the sign, and can rid the tails of 0·∞.
    for scale in (S.One, *sorted(factor.atoms(exp), key=sympy.default_sort_key)[:1]):
        if sign := sign_on(sympy.Add(*(term / scale for term in sympy.Add.make_args(factor))), interval):
            return [(interval, sign)]
    for symbol in sorted(factor.free_symbols - {POINT}, key=sympy.default_sort_key):
        direction_of(symbol)
    if depth >= DEEPEST_DERIVATIVE:
        raise Undecided("its slope could not be shown to keep one sign")
    return _sides(factor, interval, depth + 1)


def _limit(expression: Expr, point: Expr, side: str) -> Expr:
    value = at(expression, point)
    if value.has(S.NaN, sympy.AccumBounds) or (value.has(oo, -oo, sympy.zoo) and not value.is_Atom):
        try:
            value = sympy.limit(plain(expression), POINT, point, side)
        except (NotImplementedError, ValueError, TypeError, sympy.PoleError) as failure:
            raise Undecided("its limits could not be found") from failure
    if value.has(sympy.Limit, sympy.AccumBounds, sympy.I):
        raise Undecided("its limits could not be found")
    return sympy.zoo if value.is_infinite else value
