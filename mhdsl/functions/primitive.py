"""Scalar functions that SymPy lacks, or would evaluate unstably. Each class is its own record."""

from __future__ import annotations

from functools import cache
from typing import Any, ClassVar

import numpy as np
import sympy
from mpmath.libmp import prec_to_dps
from sympy import Expr, S

from mhdsl.functions.record import REALS, RISES, UNIT, Interval, Record
from mhdsl.numerics import choices

_EXTRA_BITS = (40, 400, 4000)
_SLOW = 300  # the cost of a series or a quadrature, which those bits would make take minutes


class Primitive(Record, sympy.Function):  # type: ignore[misc]
    """A real function, with a definition and a derivative (`fdiff`)."""

    is_extended_real = True
    is_commutative = True

    @staticmethod
    def definition(*arguments: Any) -> Expr:
        """The same function in plain SymPy, which mpmath can evaluate."""
        raise NotImplementedError

    def _eval_evalf(self, precision: int) -> Expr | None:
        formula = self.definition(*self.args)
        value = formula._eval_evalf(precision)
        if value is None or not value.is_Number or any(p.cost >= _SLOW for p in self.atoms(Primitive)):
            return value
        # A definition may cancel, as log(1 + exp(-800)) does: add bits until two answers agree.
        for extra in _EXTRA_BITS:
            rough, value = value, formula._eval_evalf(precision + extra)
            if value.is_Float and rough.is_finite and abs(rough - value) * 2**precision < 16 * abs(value):
                break
        return value._eval_evalf(precision)


def plain(expression: Expr) -> Expr:
    """The expression with each primitive replaced by its definition."""
    while expression.has(Primitive):
        expression = expression.replace(lambda e: isinstance(e, Primitive), lambda e: e.definition(*e.args))
    return expression


class Unary(Primitive):
    """A primitive of one argument, which tells SymPy its limits, its inverse and its sign from its record."""

    nargs = 1
    domain: ClassVar[tuple[Interval, ...]] = (REALS,)
    exact: ClassVar[tuple[tuple[Any, Any], ...]] = ()  # pairs of argument and value, beside those limits

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        if isinstance(x, Unary) and not x.mirrors and _inverse_of(x.func) is cls:
            return x.args[0]
        if not x.is_Number:
            return None
        limits = zip(cls.branch or cls.domain[0], cls.image[:: cls.direction or 1], strict=True)
        known = (*cls.exact, *limits) if cls.direction else cls.exact
        return next((S(value) for at, value in known if at == (abs(x) if cls.mirrors else x)), None)

    def _eval_is_finite(self) -> bool | None:
        (x,), (low, high) = self.args, map(S, self.domain[0])
        if all(S(end).is_finite for end in self.image):
            return True
        gaps = (gap for end, gap in ((low, x - low), (high, high - x)) if end.is_finite)
        return (x.is_finite and all(gap.is_positive for gap in gaps)) or None

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return True if self.image[0] == 0 else None

    def _eval_is_extended_nonpositive(self) -> bool | None:
        return True if self.image[1] == 0 else None

    def _eval_is_extended_positive(self) -> bool | None:
        if self.image[0] == 0 and self.direction and not self.mirrors:
            return None if self.args[0].is_finite is False else True
        return self.args[0].is_extended_positive if self._keeps_sign() else None

    def _eval_is_extended_negative(self) -> bool | None:
        return self.args[0].is_extended_negative if self._keeps_sign() else None

    def _keeps_sign(self) -> bool:
        return self.direction == RISES and (0, 0) in self.exact


@cache
def _inverse_of(function: type[Unary]) -> type | None:
    """The function that undoes this one, if that is a single call."""
    y = sympy.Dummy(real=True)
    inverse = None if function.inverted is None else function.inverted(y)
    return type(inverse) if inverse is not None and inverse.args == (y,) else None


class Iterative(Primitive):
    """A function that its kernel computes by a series or by quadrature."""

    cost = 300.0
    # SymPy would find the sign of a number in mpmath, which is slow here and fails for large arguments.
    is_number = False

    def _eval_evalf(self, precision: int) -> Expr | None:
        # Sums and integrals have only the public `evalf`.
        return None if self.free_symbols else self.definition(*self.args).evalf(prec_to_dps(precision))


class Comparison(Primitive):
    """Worth 1 or 0, so that conditions are ordinary numbers to SymPy."""

    sign: ClassVar[str]
    takes, cost, image, flaw = ("a", "b"), 0.0, UNIT, "jump"
    is_integer = True
    is_nonnegative = True

    @staticmethod
    def holds(gap: Expr) -> bool | None:
        """Whether the comparison holds when right - left = gap, if SymPy's assumptions tell."""
        raise NotImplementedError

    @classmethod
    def eval(cls, left: Expr, right: Expr) -> Expr | None:
        if left == right:
            gap = S.Zero
        elif right.is_infinite or left.is_infinite:
            gap = right if right.is_infinite else -left
        else:
            gap = right - left
        verdict = cls.holds(gap)
        return None if verdict is None else S(int(verdict))

    def fdiff(self, argindex: int = 1) -> Expr:
        return S.Zero

    @classmethod
    def definition(cls, *arguments: Any) -> Expr:
        return sympy.Piecewise((1, sympy.Rel(*arguments, cls.sign)), (0, True))


class Less(Comparison):
    sign, kernel = "<", choices.less
    holds = staticmethod(lambda gap: gap.is_extended_positive)
    on_arrays = staticmethod(lambda left, right: np.less(left, right) * 1.0)


class LessEqual(Comparison):
    sign, kernel = "<=", choices.less_equal
    holds = staticmethod(lambda gap: gap.is_extended_nonnegative)
    on_arrays = staticmethod(lambda left, right: np.less_equal(left, right) * 1.0)


class Equal(Comparison):
    sign, kernel = "==", choices.equals
    holds = staticmethod(lambda gap: gap.is_zero)
    on_arrays = staticmethod(lambda left, right: np.equal(left, right) * 1.0)


class Where(Primitive):
    """`Where(condition, a, b)`: a where the condition is not 0. The other branch has no effect."""

    takes, kernel, cost, gates = ("condition", "a", "b"), choices.where, 0.0, True
    flaw = "jump"

    @classmethod
    def eval(cls, condition: Expr, chosen: Expr, otherwise: Expr) -> Expr | None:
        if condition.is_number and condition.is_zero is not None:
            return otherwise if condition.is_zero else chosen
        return chosen if chosen == otherwise else None

    def _eval_derivative(self, symbol: Expr) -> Expr:
        condition, chosen, otherwise = self.args
        return Where(condition, chosen.diff(symbol), otherwise.diff(symbol))

    def _both(self, fact: str) -> bool | None:
        return True if all(getattr(branch, fact) for branch in self.args[1:]) else None

    def _eval_is_extended_positive(self) -> bool | None:
        return self._both("is_extended_positive")

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return self._both("is_extended_nonnegative")

    def _eval_is_finite(self) -> bool | None:
        return self._both("is_finite")

    def _eval_is_integer(self) -> bool | None:
        return self._both("is_integer")

    @staticmethod
    def definition(*arguments: Any) -> Expr:
        condition, chosen, otherwise = arguments
        return sympy.Piecewise((chosen, sympy.Ne(condition, 0)), (otherwise, True))

    on_arrays = staticmethod(np.where)


class Weighted(Primitive):
    """`Weighted(w, a)` is w·a, and 0 where w is 0 whatever a is: this gives 0 log 0 = 0."""

    takes, kernel, cost, gates = ("w", "a"), choices.weighted, 0.0, True
    domain, textbook = (REALS, REALS), lambda weight, value: weight * value

    @classmethod
    def eval(cls, weight: Expr, value: Expr) -> Expr | None:
        if weight.is_zero:
            return S.Zero
        return weight * value if weight.is_number or (value.is_number and value.is_finite) else None

    def _eval_derivative(self, symbol: Expr) -> Expr:
        weight, value = self.args
        return weight.diff(symbol) * value + Weighted(weight, value.diff(symbol))

    @staticmethod
    def definition(*arguments: Any) -> Expr:
        weight, value = map(S, arguments)
        if weight.is_integer or value.has(S.NegativeInfinity):
            return sympy.Piecewise((0, sympy.Eq(weight, 0)), (weight * value, True))
        return weight * value

    on_arrays = staticmethod(lambda weight, value: np.where(weight == 0, 0.0, weight * value))
