"""The chain rule over indices: derivatives as sums, whatever the sizes are."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from sympy import Add, Expr, Mul, S, Symbol, exp

from mhdsl.derivation.tidy import FEW, summed, tidy
from mhdsl.functions.primitive import Equal, LessEqual, Where
from mhdsl.ir.array import Shape
from mhdsl.ir.indexed import (
    MEMO_SIZE,
    Choose,
    Element,
    LogSumExp,
    Prod,
    Reduction,
    Total,
    array_and_indices,
    new_index,
    symbols_of,
)
from mhdsl.ir.operations import Operation
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.passes.derivatives import partials


class Share(NamedTuple):
    """At each row, `weight` is added to the element with these indices."""

    rows: Rows
    indices: tuple[Expr, ...]
    weight: Expr


@lru_cache(MEMO_SIZE)
def _twin(index: Symbol) -> Symbol:
    """Another index, since a weight may hold the very sum that is being differentiated."""
    return new_index(index.name)


class Shares:
    """What each read of an active array adds to that array's derivative."""

    def __init__(self, active: Collection[Symbol]) -> None:
        self.active = active
        self.of: dict[Symbol, list[Share]] = defaultdict(list)

    def _varies(self, node: Expr) -> bool:
        return any(symbol in self.active for symbol in symbols_of(node))

    def add(self, node: Expr, rows: Rows, weight: Expr = S.One) -> None:
        """Differentiate the sum of weight × node over the rows, holding the weight fixed."""
        if weight == 0 or rows.condition == 0 or not self._varies(node):
            return
        if node.is_Symbol or isinstance(node, Element):
            array, indices = array_and_indices(node)
            self.of[array].append(Share(rows, indices, weight))
        elif isinstance(node, Where):
            self.add(node.args[1], rows.where(node.args[0]), weight)
            self.add(node.args[2], rows.where(1 - node.args[0]), weight)
        elif isinstance(node, Choose):
            for k, option in enumerate(node.args[1:], 1):
                self.add(option, rows.where(Equal(node.args[0], k)), weight)
        elif isinstance(node, Reduction):
            self._reduction(node, rows, weight)
        elif isinstance(node, Operation):
            for element, own, slope in node.partials():
                self.add(element, rows.within(*own.loops).where(own.condition), weight * slope)
        else:
            for operand, factors in partials(node, self._varies):
                self.add(operand, rows, Mul(weight, *factors))

    def _reduction(self, node: Reduction, rows: Rows, weight: Expr) -> None:
        body, index, low, high = node.args
        own = _twin(index) if _twin(index) not in rows.indices else new_index(index.name)
        body, rows = body.xreplace({index: own}), rows.within(Loop(own, low, high))
        if isinstance(node, LogSumExp | Prod):
            weight *= node / body if isinstance(node, Prod) else exp(body - node)
        elif not isinstance(node, Total):
            rows = rows.where(Equal(body, node))
        self.add(body, rows, weight)


def _solved(share: Share, target: Sequence[Expr], shape: Shape) -> tuple[Rows, Expr]:
    """The rows at which a share goes to the target element, with a loop solved for wherever one can be."""
    loops, condition, weight = list(share.rows.loops), share.rows.condition, share.weight
    indices = list(share.indices)
    for axis, (at, length) in enumerate(zip(target, shape, strict=True)):
        for loop in loops:
            rest = indices[axis] - loop.symbol
            others = [other for other in loops if other is not loop]
            bounds = any(loop.symbol in symbols_of(other.high - 2 * other.low) for other in others)
            moving = any(other.symbol in symbols_of(rest) for other in others)
            if loop.symbol in symbols_of(rest) or (bounds and moving):
                continue
            first, last = loop.low + rest, loop.high + rest
            if first == last:
                condition *= Equal(at, first)
            else:
                condition *= 1 if (first - 1).is_nonpositive else LessEqual(first, at)
                condition *= 1 if (last - length).is_nonnegative else LessEqual(at, last)
            known = {loop.symbol: at - rest}
            loops = [Loop(*(part.xreplace(known) for part in other)) for other in others]
            condition, weight, *indices = (part.xreplace(known) for part in (condition, weight, *indices))
            break
        else:
            condition *= Equal(indices[axis], at)
    tests = (factor.base if factor.is_Pow else factor for factor in Mul.make_args(condition))
    return Rows(tuple(loops), Mul(*tests)), weight


def gathered(shares: Iterable[Share], target: Sequence[Expr], shape: Shape) -> Expr:
    """The sum of the shares that go to one element."""
    weights: dict[Rows, list[Expr]] = defaultdict(list)
    for share in shares:
        rows, weight = _solved(share, target, shape)
        if rows.condition != 0:
            weights[rows].append(weight)
    return tidy(Add(*(summed(tidy(Add(*found)), rows) for rows, found in weights.items())))


def _general_index(shares: Sequence[Share], axis: int) -> Symbol:
    """A new index along an axis, named as the model names it."""
    return new_index(next((s.indices[axis].name for s in reversed(shares) if s.indices[axis].is_Dummy), "j"))


def gathered_steps(array: Symbol, shares: Sequence[Share], shape: Shape) -> Iterator[Step]:
    """One step for the general element, or one for each of a few elements that are read singly."""
    small = all(length.is_Integer for length in shape) and math.prod(shape) <= FEW
    if small and any(share.indices and all(index.is_Integer for index in share.indices) for share in shares):
        for at in itertools.product(*(map(S, range(1, length + 1)) for length in shape)):
            yield Step(array, at, Rows(), gathered(shares, at, shape))
    else:
        at = tuple(
            S.One if length == 1 else _general_index(shares, axis) for axis, length in enumerate(shape)
        )
        rows = Rows(tuple(Loop(k, S.One, length) for k, length in zip(at, shape, strict=True) if length != 1))
        yield Step(array, at, rows, gathered(shares, at, shape))
