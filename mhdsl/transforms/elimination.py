"""Solves several equations one variable at a time. If each step is one-to-one, so is the whole map."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import sympy
from sympy import Expr, Matrix, S, atan2, cos, oo, pi, sin

from mhdsl.functions.primitive import plain
from mhdsl.functions.record import record_of
from mhdsl.functions.root import Root
from mhdsl.ir.intervals import Range
from mhdsl.transforms.branch import REAL_LINE, VALUE, Interval, at_most
from mhdsl.transforms.elementary import function_branches
from mhdsl.transforms.factoring import factored
from mhdsl.transforms.monotone import Problem
from mhdsl.transforms.signs import enclose, interior_point


@dataclass(frozen=True)
class System:
    """Equations `value = expression`, and the open intervals that the unknowns and the values lie in."""

    equations: dict[Expr, Expr]
    unknowns: dict[Expr, Interval]
    targets: dict[Expr, Interval]


@dataclass(frozen=True)
class Solution:
    """Each unknown in terms of the values. It is a solution wherever all the margins are positive."""

    inverse: dict[Expr, Expr]
    margins: list[Expr]


def sweep(expression: Expr, box: dict[Expr, Interval]) -> Expr:
    """The expression with each symbol of the box replaced by a general point of its interval."""
    points = {symbol: interior_point(interval) for symbol, interval in box.items()}
    for _ in box:  # a bound may name another symbol of the box
        expression = expression.xreplace(points)
    return expression


def is_positive(expression: Expr, box: dict[Expr, Interval]) -> bool:
    """Whether the expression is shown to be positive throughout the box."""
    return any(form.is_extended_positive for form in _signable_forms(expression, box))


def is_almost_always_positive(expression: Expr, box: dict[Expr, Interval]) -> bool:
    """A smooth expression that is never negative vanishes everywhere or almost nowhere."""
    return any(
        form != 0 and (form.is_extended_nonnegative or enclose(form, Range()).low >= 0)
        for form in _signable_forms(expression, box)
    )


def _signable_forms(expression: Expr, box: dict[Expr, Interval]) -> Iterator[Expr]:
    yield expression
    yield (swept := sweep(expression, box))
    yield plain(swept).replace(lambda node: node.is_Add, factored)


def pythagorean(expression: Expr) -> Expr:
    """With 1 - cos² for each sin², so that factoring finds sin² + cos² = 1."""
    if not (expression.has(sin) and expression.has(cos)):
        return expression
    return expression.replace(lambda node: node.is_Add, _without_squared_sines)


def _without_squared_sines(total: Expr) -> Expr:
    expanded = sympy.expand_mul(total)
    squares = (
        power for power in expanded.atoms(sympy.Pow) if isinstance(power.base, sin) and power.exp.is_even
    )
    cosines = {power: (1 - cos(*power.base.args) ** 2) ** (power.exp / 2) for power in squares}
    return min(total, factored(expanded.xreplace(cosines)), key=sympy.count_ops)


def solved(system: System, slopes: Matrix, determinant: Expr) -> Solution | None:
    """The only solution, or None if there may be several."""
    solution = _eliminate(system) if slopes.has(*system.unknowns) else _linear(system, slopes, determinant)
    return solution and _with_margins(solution, _domain_margins(system))


def _domain_margins(system: System) -> list[Expr]:
    """What must be positive for each root, logarithm and the like to be real."""
    margins = []
    for node in sympy.Tuple(*system.equations.values()).atoms(sympy.Pow, sympy.Function):
        if node.has(*system.unknowns) and node.is_Pow and not node.exp.is_integer:
            margins.append(node.base)
        elif node.has(*system.unknowns) and len(node.args) == 1 and not record_of(node).period:
            branches = function_branches(node, REAL_LINE)
            margins += _gaps(node.args[0], (branches[0].domain[0], branches[-1].domain[1]))
    return margins


def _gaps(point: Expr, interval: Interval) -> list[Expr]:
    low, high = interval
    return [point - low] * (low != -oo) + [high - point] * (high != oo)


def _inside(system: System, unknowns: Iterable[Expr]) -> list[Expr]:
    return [gap for unknown in unknowns for gap in _gaps(unknown, system.unknowns[unknown])]


def _with_margins(solution: Solution, margins: list[Expr]) -> Solution:
    return replace(solution, margins=solution.margins + [gap.xreplace(solution.inverse) for gap in margins])


def _linear(system: System, slopes: Matrix, determinant: Expr) -> Solution:
    origin = dict.fromkeys(system.unknowns, S.Zero)
    offsets = Matrix([value - form.xreplace(origin) for value, form in system.equations.items()])
    inverse = dict(zip(system.unknowns, slopes.adjugate() * offsets / determinant, strict=True))
    return _with_margins(Solution(inverse, []), _inside(system, inverse))


def _eliminate(system: System) -> Solution | None:
    if not system.equations:
        return Solution({}, [])
    if solution := _through_angle(system) or _through_polar_pair(system):
        return solution
    pairs = [(v, u) for v, form in system.equations.items() for u in system.unknowns if form.has(u)]
    # An unknown that bounds another is eliminated after it.
    ends = sympy.Tuple(*system.unknowns.values())
    pairs = [(value, unknown) for value, unknown in pairs if not ends.has(unknown)]
    pairs.sort(key=lambda pair: (_is_coupled(system, pair[0]), sympy.count_ops(system.equations[pair[0]])))
    for value, unknown in pairs:
        if (step := _step(system, value, unknown)) is None:
            continue
        formula, margins = step
        if rest := _eliminate(_reduced(system, [value], {unknown: formula})):
            return _extended(rest, {unknown: formula}, margins + _inside(system, [unknown]))
    return None


def _step(system: System, value: Expr, unknown: Expr) -> tuple[Expr, list[Expr]] | None:
    """One equation solved for one unknown, whatever the others are, with the margins of its image."""
    # A wider interval proves as much, and spares SymPy the comparison of symbolic ends.
    wider = (S.Zero if unknown.is_positive else -oo, S.Zero if unknown.is_negative else oo)
    for interval in dict.fromkeys([wider, system.unknowns[unknown]]):
        problem = Problem.of(system.equations[value], unknown, interval, REAL_LINE)
        branch = problem.branch_if_any()
        if branch and not (branch.inverse.has(Root) and _is_coupled(system, value)):
            formula = problem.restore(branch.inverse).xreplace({VALUE: value})
            return formula, _gaps(value, problem.restore_ends(branch.image))
    return None


def _is_coupled(system: System, value: Expr) -> bool:
    return sum(system.equations[value].has(unknown) for unknown in system.unknowns) > 1


def _reduced(system: System, used: list[Expr], formulas: dict[Expr, Expr]) -> System:
    """The other equations in the other unknowns."""
    equations = {
        value: _tidied(form.xreplace(formulas))
        for value, form in system.equations.items()
        if value not in used
    }
    unknowns = {unknown: interval for unknown, interval in system.unknowns.items() if unknown not in formulas}
    return replace(system, equations=equations, unknowns=unknowns)


def _tidied(expression: Expr) -> Expr:
    """Sums in the shorter of their factored and their present form."""
    return pythagorean(expression).replace(
        lambda node: node.is_Add, lambda total: min(factored(total), total, key=sympy.count_ops)
    )


def _extended(rest: Solution, formulas: dict[Expr, Expr], margins: list[Expr]) -> Solution:
    found = {unknown: _tidied(formula.xreplace(rest.inverse)) for unknown, formula in formulas.items()}
    return _with_margins(replace(rest, inverse=rest.inverse | found), margins)


def _through_angle(system: System) -> Solution | None:
    """atan2(y, x) = value says that (x, y) = r (cos value, sin value) for some r > 0."""
    for value, form in system.equations.items():
        if isinstance(form, atan2) and len(set(form.args)) == 2 and set(form.args) <= set(system.unknowns):
            (y, x), radius = form.args, sympy.Dummy("r", positive=True)
            formulas = {x: radius * cos(value), y: radius * sin(value)}
            rest = _reduced(system, [value], formulas)
            if solution := _eliminate(replace(rest, unknowns=rest.unknowns | {radius: (S.Zero, oo)})):
                return _extended(solution, formulas, _gaps(value, (-pi, pi)) + _inside(system, formulas))
    return None


def _through_polar_pair(system: System) -> Solution | None:
    """(u, v) = R (cos a, sin a), with R > 0 and a within one turn, gives a and leaves R = hypot(u, v)."""
    for (u, across), (v, up) in itertools.permutations(system.equations.items(), 2):
        for cosine in across.atoms(cos):
            radius, (angle,) = across / cosine, cosine.args
            turn = _turn(angle, system)
            if turn is None or up != radius * sin(angle) or not is_positive(radius, system.unknowns):
                continue
            unknown, slope, (low, high) = turn
            middle = (low + high) / 2
            found = middle + atan2(v * cos(middle) - u * sin(middle), u * cos(middle) + v * sin(middle))
            formulas = {unknown: sympy.expand_mul((found - angle.xreplace({unknown: 0})) / slope)}
            length = sympy.Dummy("r", positive=True)
            rest = _reduced(replace(system, equations=system.equations | {length: radius}), [u, v], formulas)
            if solution := _eliminate(rest):
                hypotenuse = {length: sympy.sqrt(u**2 + v**2)}
                inverse = {key: formula.xreplace(hypotenuse) for key, formula in solution.inverse.items()}
                margins = [gap.xreplace(hypotenuse) for gap in solution.margins]
                sector = [] if high - low == 2 * pi else _gaps(found, (low, high))
                return _extended(Solution(inverse, margins), formulas, sector)
    return None


def _turn(angle: Expr, system: System) -> tuple[Expr, Expr, Interval] | None:
    """The one unknown that the angle is linear in, its slope, and its range, if that is at most one turn."""
    present = [unknown for unknown in system.unknowns if angle.has(unknown)]
    if len(present) != 1 or not ((slope := angle.diff(present[0])).is_number and slope.is_positive):
        return None
    low, high = (angle.xreplace({present[0]: end}) for end in system.unknowns[present[0]])
    fits = (high - low).is_number and at_most(high - low, 2 * pi)
    return (present[0], slope, (low, high)) if fits else None
