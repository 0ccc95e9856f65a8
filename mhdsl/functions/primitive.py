"""Scalar functions that SymPy lacks, or would evaluate unstably."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import sympy
from sympy import Expr, S

_EXTRA_BITS = (40, 400, 4000)
_SLOW = 300  # the cost of a series or a quadrature, which those bits would make take minutes


class Primitive(sympy.Function):  # type: ignore[misc]
    """A real function that declares its derivative (`fdiff`) and how each back end computes it."""

    kernel: ClassVar[str]  # "module.function" within mhdsl.numerics
    cost: ClassVar[float] = 1.0  # rough nanoseconds; a cost under 10 promises that a loop of it vectorises
    is_extended_real = True
    is_commutative = True

    @staticmethod
    def definition(*arguments: Any) -> Expr:
        """The same function in plain SymPy, which is printed and which mpmath can evaluate."""
        raise NotImplementedError

    @staticmethod
    def on_arrays(*arguments: Any) -> Any:
        """The same function in NumPy, with broadcasting."""
        raise NotImplementedError

    def log_complement(self) -> Expr | None:
        """If this is the logarithm of a probability p, that of 1 - p."""
        return None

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


class Comparison(Primitive):
    """Worth 1 or 0, so that conditions are ordinary numbers to SymPy."""

    sign: ClassVar[str]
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
    sign = "<"
    holds = staticmethod(lambda gap: gap.is_extended_positive)
    on_arrays = staticmethod(lambda left, right: np.less(left, right) * 1.0)


class LessEqual(Comparison):
    sign = "<="
    holds = staticmethod(lambda gap: gap.is_extended_nonnegative)
    on_arrays = staticmethod(lambda left, right: np.less_equal(left, right) * 1.0)


class Equal(Comparison):
    sign = "=="
    holds = staticmethod(lambda gap: gap.is_zero)
    on_arrays = staticmethod(lambda left, right: np.equal(left, right) * 1.0)


class Where(Primitive):
    """`Where(condition, a, b)`: a where the condition is not 0. The other branch has no effect."""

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
