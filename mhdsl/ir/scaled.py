"""A value as mantissa · exp(scale), so that the logarithm of a probability survives its underflow."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from typing import NamedTuple

from sympy import Abs, Add, Expr, Mul, S, exp, log, oo

from mhdsl.functions import Difference
from mhdsl.functions.logic import Extreme, Larger
from mhdsl.functions.primitive import Weighted, Where
from mhdsl.functions.record import record_of
from mhdsl.ir.indexed import Choose, Largest, Prod, Total, new_index
from mhdsl.ir.stable import log_of


class Scaled(NamedTuple):
    mantissa: Expr  # of either sign
    scale: Expr = S.Zero

    @property
    def logarithm(self) -> Expr:
        return -oo if self.mantissa == 0 else log(self.mantissa) + self.scale

    @property
    def size(self) -> Expr:
        """The scale, for finding the largest of several terms."""
        return self.scale if self.mantissa.is_nonzero else Where(self.mantissa, self.scale, -oo)

    def relative_to(self, scale: Expr) -> Expr:
        """The mantissa that it would have at another scale."""
        return Weighted(self.mantissa, exp(Difference(self.scale, scale)))


def scaled(value: Expr, may_vanish: Callable[[Expr], bool]) -> Scaled:
    """`may_vanish` tells a term that may be exactly 0, as data may. Any other keeps a sum from underflow."""

    def visit(node: Expr) -> Scaled:
        if isinstance(node, exp) or (record_of(node).symmetric_cdf and record_of(node).logarithm):
            return Scaled(S.One, log_of(node))
        # A scale is a common factor of a product, of |x| and of max(x, 0).
        if isinstance(node, Mul | Abs) or (isinstance(node, Extreme) and 0 in node.args):
            mantissas, scales = zip(*map(visit, node.args), strict=True)
            return Scaled(node.func(*mantissas), Add(*scales))
        if node.is_Pow:
            base = visit(node.base)
            return Scaled(base.mantissa**node.exp, Weighted(node.exp, base.scale))
        if isinstance(node, Where | Choose):
            mantissas, scales = zip(*map(visit, node.args[1:]), strict=True)
            return Scaled(choice(node, mantissas), choice(node, scales))
        if isinstance(node, Prod | Total) and (term := visit(node.args[0])).scale != 0:
            return _reduced(node, term)
        return added(node) if node.is_Add else Scaled(node)

    def added(node: Expr) -> Scaled:
        """As in log-sum-exp, the largest scale is taken out."""
        parts = list(map(visit, node.args))
        floor = Add(*(part.mantissa for part in parts if part.scale == 0))
        terms = [part for part in parts if part.scale != 0]
        if not (terms and may_vanish(floor)):
            return Scaled(node)
        if floor != 0:
            terms.append(Scaled(floor))
        top = reduce(Larger, (term.size for term in terms))
        return Scaled(Add(*(term.relative_to(top) for term in terms)), top)

    return visit(value)


def choice(node: Where | Choose, options: Iterable[Expr]) -> Expr:
    """The same choice among other options."""
    first, *others = options
    return first if set(others) <= {first} else node.func(node.args[0], first, *others)


def _reduced(node: Prod | Total, term: Scaled) -> Scaled:
    _, index, low, high = node.args
    if isinstance(node, Prod):
        return Scaled(Prod(term.mantissa, index, low, high), Total(term.scale, index, low, high))
    other = new_index(index.name)
    top = Largest(term.size.xreplace({index: other}), other, low, high)
    return Scaled(Total(term.relative_to(top), index, low, high), top)
