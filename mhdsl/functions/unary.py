"""What primitives of one argument share: exact values, inverses and signs."""

from __future__ import annotations

from typing import Any, ClassVar

from sympy import Expr, S

from mhdsl.functions.primitive import Primitive


class Unary(Primitive):
    """A primitive of one argument, with its exact values and the function that it undoes."""

    nargs = 1
    exact: ClassVar[tuple[tuple[Any, Any], ...]] = ()  # pairs of argument and value
    undoes: ClassVar[str] = ""  # a class name, since each of a pair names the other
    finite_on_reals: ClassVar[bool] = True

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        if isinstance(x, Unary) and type(x).__name__ == cls.undoes:
            return x.args[0]
        return next((S(value) for argument, value in cls.exact if x == argument), None)

    def _eval_is_finite(self) -> bool | None:
        return True if self.finite_on_reals and self.args[0].is_finite else None


class PositiveUnary(Unary):
    """Positive on the reals; the limit at an infinity may be 0."""

    is_extended_nonnegative = True

    def _eval_is_extended_positive(self) -> bool | None:
        return None if self.args[0].is_finite is False else True


class SignPreserving(Unary):
    """Has the sign of its argument."""

    def _eval_is_extended_positive(self) -> Any:
        return self.args[0].is_extended_positive

    def _eval_is_extended_negative(self) -> Any:
        return self.args[0].is_extended_negative
