"""Finds two points with the same value, to show the user why a map is not one-to-one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np
import sympy
from sympy import Expr, S

from mhdsl.functions.primitive import plain
from mhdsl.functions.root import root_on_arrays
from mhdsl.ir.bounded import GaveUp, bounded
from mhdsl.ir.intervals import Range
from mhdsl.transforms.branch import POINT, Interval
from mhdsl.transforms.signs import cells

ROUND_POINTS = (1, -1, 2, -2, 0.5, -0.5, 0, 3, -3, 0.25, -0.25, 10, -10)
JOINT_POINTS = (1.0, 2.0, 0.5, 0.25, -1.0, 3.0)
MOST_SETTINGS = 12
MOST_JOINT_POINTS = 50

Point = tuple[float, ...]


@dataclass(frozen=True)
class Collision:
    """Two points that give one value, at a setting of the other symbols."""

    points: tuple[float, float]
    value: float
    setting: dict[Expr, Expr]


def settings_of(
    expressions: Iterable[Expr], variables: Iterable[Expr] = (POINT,)
) -> Iterator[dict[Expr, Expr]]:
    """A few small values, within their assumptions, for the symbols other than the variables."""
    symbols = sorted(
        set().union(*(e.free_symbols for e in expressions)) - set(variables), key=sympy.default_sort_key
    )
    choices = [
        [S(v) for v in (2, -2, 1, -1, S.Half, 10) if sympy.check_assumptions(S(v), **_signs(symbol))]
        for symbol in symbols
    ]
    for values in itertools.islice(itertools.product(*choices), MOST_SETTINGS):
        yield dict(zip(symbols, values, strict=True))


def _signs(symbol: Expr) -> dict[str, bool]:
    return {fact: True for fact in ("nonnegative", "nonpositive", "integer") if getattr(symbol, f"is_{fact}")}


def _in_doubles(variables: list[Expr], expression: Expr) -> Callable[..., float]:
    """The expression as a function of floats, which gives NaN wherever it has no real value."""
    defined = plain(expression).xreplace({sympy.zoo: sympy.nan})
    compiled = sympy.lambdify(variables, defined, [{"exp": _guarded_exp}, "mpmath"])

    def evaluate(*point: float) -> float:
        try:
            with mpmath.workdps(30):
                return float(compiled(*map(mpmath.mpf, point)))
        except (ArithmeticError, ValueError, TypeError, NameError):
            return np.nan

    return evaluate


def _guarded_exp(exponent: Any) -> Any:
    if abs(exponent) < 1e15:
        return mpmath.exp(exponent)
    return mpmath.inf if exponent > 0 else mpmath.mpf(0)


def find_collision(expression: Expr, interval: Interval, target: Interval) -> Collision | None:
    """Two points of the interval with one value in the target, if a search finds them."""
    for setting in settings_of([expression, *interval, *target]):
        try:
            low, high, *limits = (float(end.xreplace(setting)) for end in (*interval, *target))
        except TypeError:
            continue
        numeric = expression.xreplace(setting)
        if low < high and not numeric.has(S.NaN, sympy.zoo):
            function = _in_doubles([POINT], numeric)
            for grid in _grids(numeric, low, high):
                if found := _search(function, [t for t in grid if low < t < high], *limits):
                    return Collision(*found, setting)
    return None


def _grids(expression: Expr, low: float, high: float) -> Iterator[list[float]]:
    """Round numbers and a spread of scales; then points that crowd where the slope's sign is in doubt."""
    steps = np.geomspace(1e-4, 1e4, 41)
    grid = [*ROUND_POINTS, *(low + steps), *(high - steps), *steps, *-steps]
    if np.isfinite(high - low):
        grid += list(np.linspace(low, high, 41))
    yield grid
    if not expression.has(sympy.Abs):
        try:
            partition = bounded(lambda: list(cells(expression.diff(POINT), Range(low, high))))
        except GaveUp:
            return
        yield grid + [float(end) for cell, _ in partition for end in cell]


def _search(
    function: Callable[[float], float], grid: list[float], lowest: float, highest: float
) -> tuple[tuple[float, float], float] | None:
    values = {float(point): function(point) for point in grid}
    points = np.array(sorted(values))
    heights = np.array([values[point] for point in points])
    lower, upper = np.minimum(heights[:-1], heights[1:]), np.maximum(heights[:-1], heights[1:])
    for point, value in values.items():
        if not lowest < value < highest:
            continue
        # Far out, equal doubles may only mean that the function has levelled off.
        twins = [other for other in points[heights == value] if other != point]
        if twins and (point in ROUND_POINTS or -point in twins) and abs(point) <= 3:
            return (point, float(min(twins, key=lambda other: abs(other + point)))), value
        crossings = np.flatnonzero((lower < value) & (value < upper))
        for cell in crossings[np.argsort(np.abs(points[crossings] - point))][:4]:
            other = _crossing(function, value, points[cell], points[cell + 1])
            if abs(function(other) - value) <= 1e-9 * (abs(value) or 1):  # not a pole or a jump
                return (point, other), value
    return None


def _crossing(function: Callable[[float], float], value: float, left: float, right: float) -> float:
    way = 1 if function(left) < value else -1
    return float(root_on_arrays(way * value, lambda t: way * function(float(t)), left, right))


def find_joint_collision(
    expressions: list[Expr], box: dict[Expr, Interval], targets: list[Interval]
) -> tuple[Point, Point, dict[Expr, Expr]] | None:
    """Two points with the same values, related by reordering, reflecting or a full turn, and the setting."""
    variables = list(box)
    ends = [end for interval in (*box.values(), *targets) for end in interval]
    setting = next(settings_of([*expressions, *ends], variables))
    functions = [_in_doubles(variables, form.xreplace(setting)) for form in expressions]
    limits = [_in_doubles(variables, end.xreplace(setting)) for end in ends]

    def values_at(point: Point) -> list[float] | None:
        values, bounds = [f(*point) for f in functions], [limit(*point) for limit in limits]
        within = zip(bounds[::2], (*point, *values), bounds[1::2], strict=True)
        return values if all(low < number < high for low, number, high in within) else None

    for point in itertools.islice(itertools.permutations(JOINT_POINTS, len(variables)), MOST_JOINT_POINTS):
        if values := values_at(point):
            for other in itertools.islice(_relatives(point), MOST_JOINT_POINTS):
                if other != point and (same := values_at(other)) and np.allclose(same, values, 1e-12, 1e-14):
                    return point, other, setting
    return None


def _relatives(point: Point) -> Iterator[Point]:
    for index in range(len(point)):
        yield (*point[:index], point[index] + 2 * np.pi, *point[index + 1 :])
    for order in itertools.permutations(point):
        yield from itertools.product(*((number, -number) for number in order))
