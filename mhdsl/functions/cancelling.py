"""A formula with two forms: the textbook's, and one for where the textbook's large terms cancel."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from sympy import Expr, S

from mhdsl.functions.primitive import Primitive

# Terms of size n log n cancel, so up to here the textbook form is right to about 1e-9.
LARGEST_SIZE = 10**6


def _is_small(size: Expr) -> bool:
    return bool(size.is_comparable and size <= LARGEST_SIZE)


class Cancelling(Primitive):
    """`Cancelling(textbook, rearranged, *sizes)`: the second form is needed where all the sizes are large.

    The `rearrange` pass chooses it. Everything else reads the first.
    """

    cost = 0.0
    definition = textbook = staticmethod(lambda textbook, *_: textbook)

    @classmethod
    def eval(cls, textbook: Expr, rearranged: Expr, *sizes: Expr) -> Expr | None:
        return textbook if any(map(_is_small, sizes)) else None

    @staticmethod
    def on_arrays(*arguments: Any) -> Any:
        textbook, rearranged, *sizes = arguments
        return np.where(reduce(np.minimum, sizes) > LARGEST_SIZE, rearranged, textbook)

    def _eval_derivative(self, symbol: Expr) -> Expr:
        return self.args[0].diff(symbol)


def cancelling(textbook: Expr, rearranged: Callable[[], Expr], *sizes: Expr) -> Expr:
    if any(_is_small(S(size)) for size in sizes):
        return textbook
    other = rearranged()
    is_at_an_edge = other.has(S.NaN, S.ComplexInfinity, S.ImaginaryUnit) or other.is_infinite
    return textbook if is_at_an_edge else Cancelling(textbook, other, *sizes)
