"""A stretch on which an expression is continuous and strictly monotone, and how such stretches combine."""

from __future__ import annotations

from dataclasses import dataclass, replace

import sympy
from sympy import Expr, nan, oo, zoo

from mhdsl.functions.primitive import Less, Where
from mhdsl.transforms.factoring import factored

Interval = tuple[Expr, Expr]

# Every expression under study is written in POINT, and every inverse in VALUE.
POINT, VALUE = sympy.Dummy("t", real=True), sympy.Dummy("y", real=True)
REAL_LINE: Interval = (-oo, oo)


class Undecided(Exception):
    """The expression's shape could not be established. The argument says why."""


class UnknownSign(Undecided):
    """The shape depends on the sign of `coefficient`, which is free of the variable."""

    def __init__(self, coefficient: Expr) -> None:
        super().__init__("its shape depends on the signs of other quantities")
        self.coefficient = coefficient


def at(expression: Expr, point: Expr) -> Expr:
    """The expression with `point` in place of POINT."""
    return expression.xreplace({POINT: point})


def shown_interval(low: Expr, high: Expr) -> str:
    """An interval as the language writes it."""
    names = {-oo: "-inf", oo: "inf"}
    ends = (names.get(end, f"{float(end):g}" if end.is_Float else str(end)) for end in (low, high))
    return "({}, {})".format(*ends)


def at_most(left: Expr, right: Expr) -> bool:
    """Whether left <= right for all values of the symbols in them, as far as can be shown."""
    if left in (right, -oo) or right == oo:
        return True
    if left == oo or right == -oo:
        return False
    gap = right - left
    if gap.is_extended_nonnegative is not None:
        return bool(gap.is_extended_nonnegative)
    return bool(factored(gap).is_extended_nonnegative)


def overlap(first: Interval, second: Interval) -> Interval | None:
    """The intersection of two open intervals, or None if it is certainly empty."""
    if at_most(first[1], second[0]) or at_most(second[1], first[0]):
        return None
    (a, b), (c, d) = first, second
    low = a if at_most(c, a) else c if at_most(a, c) else sympy.Max(a, c)
    high = b if at_most(b, d) else d if at_most(d, b) else sympy.Min(b, d)
    return low, high


@dataclass(frozen=True)
class Branch:
    """`forward` maps the open interval `domain` onto `image`, and `inverse` maps it back."""

    domain: Interval
    image: Interval
    direction: int  # 1 if increasing, -1 if decreasing
    forward: Expr
    inverse: Expr

    @property
    def end_values(self) -> tuple[Expr, ...]:
        """The limits at the two ends of the domain, in the domain's order."""
        return self.image[:: self.direction]

    def on(self, interval: Interval) -> Branch | None:
        """The part whose points lie in the interval."""
        domain = overlap(self.domain, interval)
        if domain is None:
            return None
        start, end = (
            _mapped_end(new, old, value, self.forward, POINT)
            for new, old, value in zip(domain, self.domain, self.end_values, strict=True)
        )
        return replace(self, domain=domain, image=_oriented(start, end, self.direction))

    def into(self, interval: Interval) -> Branch | None:
        """The part whose values lie in the interval."""
        image = overlap(self.image, interval)
        return None if image is None else replace(self, domain=self._preimage(image), image=image)

    def then(self, outer: Branch) -> Branch:
        """The composition with a branch whose domain lies within this one's image."""
        return Branch(
            self._preimage(outer.domain),
            outer.image,
            self.direction * outer.direction,
            at(outer.forward, self.forward),
            self.inverse.xreplace({VALUE: outer.inverse}),
        )

    def _preimage(self, interval: Interval) -> Interval:
        start, end = (
            _mapped_end(new, old, point, self.inverse, VALUE)
            for new, old, point in zip(interval, self.image, self.domain[:: self.direction], strict=True)
        )
        return _oriented(start, end, self.direction)


def between(domain: Interval, start: Expr, end: Expr, direction: int, forward: Expr, inverse: Expr) -> Branch:
    """The branch that runs from `start` to `end`. An infinity of unknown sign takes it from the direction."""
    low, high = _oriented(start, end, direction)
    if low.has(nan) or high.has(nan):
        raise Undecided("its limits could not be found")
    return Branch(
        domain, (-oo if low.has(zoo) else low, oo if high.has(zoo) else high), direction, forward, inverse
    )


def joined(branches: list[Branch]) -> list[Branch]:
    """Neighbours that meet and run the same way, as the two halves of a cube do, become one branch."""
    result = branches[:1]
    for right in branches[1:]:
        left = result[-1]
        point, value = left.domain[1], left.end_values[1]
        if (point, value, left.direction) != (right.domain[0], right.end_values[0], right.direction):
            result.append(right)
            continue
        lower, upper = (left, right)[:: left.direction]
        result[-1] = Branch(
            (left.domain[0], right.domain[1]),
            (lower.image[0], upper.image[1]),
            left.direction,
            Where(Less(POINT, point), left.forward, right.forward),
            Where(Less(VALUE, value), lower.inverse, upper.inverse),
        )
    return result


def _mapped_end(new: Expr, old: Expr, limit: Expr, formula: Expr, symbol: Expr) -> Expr:
    """The formula at an end that may have moved inwards from `old`, where its limit is known."""
    if new == old:
        return limit
    if limit in REAL_LINE and isinstance(new, (sympy.Max, sympy.Min)) and old in new.args:
        # Whether the result is finite depends on which end wins.
        raise UnknownSign(next(rival for rival in new.args if rival != old) - old)
    return formula.xreplace({symbol: new})


def _oriented(start: Expr, end: Expr, direction: int) -> Interval:
    return (start, end) if direction > 0 else (end, start)
