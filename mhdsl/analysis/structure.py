"""What can be read off an expression in the coordinates: its degree, its range and its smoothness."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl import functions
from mhdsl.functions.incomplete import LogGammaP, LogGammaQ, LogStudentCdf
from mhdsl.functions.integrals import LogBesselI0
from mhdsl.functions.logic import Larger, Present, Smaller
from mhdsl.functions.primitive import Comparison, Equal, Less, LessEqual, Weighted, Where
from mhdsl.ir.evaluator import NUMPY
from mhdsl.ir.indexed import (
    Choose,
    Element,
    Largest,
    LogSumExp,
    Operand,
    Reduction,
    Smallest,
    Total,
    array_and_indices,
    symbols_of,
)
from mhdsl.ir.operations import Operation
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Loop, Rows
from mhdsl.passes.joint import Joint
from mhdsl.sampling.target import Floats
from mhdsl.transforms.structured import SIMPLEX

Fact = TypeVar("Fact")

TINY = math.ulp(0.0)  # as a lower end, it stands for "above 0"
POSITIVE = (sympy.exp, functions.Softplus, functions.Sigmoid, functions.Phi)
NEGATIVE = (functions.LogPhi, functions.Log1mExpExp)
INCREASING = (
    *POSITIVE, *NEGATIVE, sympy.log, sympy.atan, sympy.sinh, sympy.tanh, sympy.asinh, functions.Log1p,
    functions.Expm1, functions.Erf, functions.LogSoftplus, functions.InverseSoftplus, functions.LogAddExp,
    Larger, Smaller,
)  # fmt: skip
EVEN = (sympy.Abs, functions.Magnitude, sympy.cosh, functions.Log1pSquare)  # and increasing from 0


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    def size(self) -> Range:
        return Range(max(self.low, -self.high, 0.0), max(-self.low, self.high))

    def times(self, other: Range) -> Range:
        ends = [math.copysign(max(abs(a * b), TINY), a * b) if a and b else 0.0 for a in self for b in other]
        return Range(min(ends), max(ends))


def hull(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return Range(min(lows), max(highs))


def inside(node: Reduction, rows: Rows) -> Rows:
    """The rows of a reduction's body."""
    return rows.within(Loop(*node.args[1:]))


def branches(node: Where | Choose, rows: Rows) -> list[tuple[Expr, Rows]]:
    """The options of a choice that the data make, each with the rows that take it."""
    key, *options = node.args
    if isinstance(node, Where):
        return [(options[0], rows.where(1 - Equal(key, 0))), (options[1], rows.where(Equal(key, 0)))]
    return [(option, rows.where(Equal(key, k))) for k, option in enumerate(options, 1)]


class Structure:
    """Facts about a joint's expressions as the `moving` coordinates, by default all, range over the reals."""

    def __init__(self, joint: Joint, moving: Iterable[Symbol] | None = None) -> None:
        self.joint, self.evaluator = joint, joint.evaluator
        self.coordinates = set((block.coordinate for block in joint.blocks) if moving is None else moving)
        self.moving = self.coordinates | (self.evaluator.varying if moving is None else set())
        while reached := {s.array for s in joint.steps if not self.is_fixed(s.body)} - self.moving:
            self.moving |= reached
        # A recurrence is affine if assuming so bears itself out.
        self._affine = set(self.moving)
        self._degrees: dict[Expr, float] = {}
        while curved := {s.array for s in joint.steps if self.degree(s.body) > 1} & self._affine:
            self._affine -= curved
            self._degrees.clear()
        self._ranges: dict[tuple[Expr, Rows], Range] = {}
        self._facts: dict[tuple[str, Symbol], Any] = {}

    def is_fixed(self, node: Expr) -> bool:
        return symbols_of(node).isdisjoint(self.moving)

    def is_choice(self, node: Expr) -> bool:
        return isinstance(node, Where | Choose) and self.is_fixed(node.args[0])

    @cached_property
    def dimension(self) -> int:
        return sum(self.evaluator.grid(block.rows).size for block in self.joint.blocks)

    def values(self, fixed: Expr, rows: Rows) -> Floats:
        grid = self.evaluator.grid(rows)
        return grid.flat(self.evaluator.at(fixed, grid))

    def of_steps(self, array: Symbol, fact: Callable[[Expr, Rows], Fact], unknown: Fact) -> list[Fact]:
        """The fact for each step that writes an array. A recurrence reads itself as `unknown`."""
        key = fact.__name__, array
        if key not in self._facts:
            self._facts[key] = [unknown]
            self._facts[key] = [fact(step.body, step.rows) for step in self.evaluator.steps.get(array, ())]
        return list(self._facts[key])

    def degree(self, node: Expr) -> float:
        """As a polynomial, at most; infinite if it is not one."""
        if node not in self._degrees:
            self._degrees[node] = 0 if self.is_fixed(node) else self._degree(node)
        return self._degrees[node]

    def _degree(self, node: Expr) -> float:
        if node.is_Symbol or isinstance(node, Element):
            array, indices = array_and_indices(node)
            return 1 if array in self._affine and all(map(self.is_fixed, indices)) else math.inf
        degrees = [self.degree(argument) for argument in node.args]
        if node.is_Mul or isinstance(node, Weighted):
            return sum(degrees)
        if node.is_Pow and node.exp.is_Integer and node.exp > 0:
            return degrees[0] * int(node.exp)
        if isinstance(node, Operation) and node.linear_in is not None:
            return degrees[node.linear_in] if sum(degrees) == degrees[node.linear_in] else math.inf
        is_linear = node.is_Add or isinstance(node, Total | Operand) or self.is_choice(node)
        return max(degrees) if is_linear else math.inf

    def range(self, node: Expr, rows: Rows) -> Range:
        """Encloses the values at every row."""
        if (node, rows) not in self._ranges:
            with np.errstate(all="ignore"):
                low, high = map(float, self._range(node, rows))
            self._ranges[node, rows] = Range(low, high) if low <= high else Range()
        return self._ranges[node, rows]

    def _range(self, node: Expr, rows: Rows) -> Range:
        if self.is_fixed(node):
            values = np.array([float(node)]) if node.is_Number else self.values(node, rows)
            return Range(values.min(), values.max()) if values.size else Range(1.0, 1.0)
        if self.degree(node) == 1:
            return Range()
        if node.is_Symbol or isinstance(node, Element):
            array = array_and_indices(node)[0]
            if array in self.coordinates or self.evaluator.steps[array][0].accumulates:
                return Range()
            return hull(self.of_steps(array, self.range, Range()))
        if isinstance(node, Reduction):
            body = self.range(node.args[0], inside(node, rows))
            count = self.range(node.args[3] - node.args[2] + 1, rows)
            if isinstance(node, Total):
                return body.times(Range(max(count.low, 0), max(count.high, 0)))
            if count.low >= 1 and isinstance(node, LogSumExp):
                return Range(body.low, body.high + math.log(count.high))
            return body if count.low >= 1 and isinstance(node, Largest | Smallest) else Range()
        if isinstance(node, Where | Choose):
            options = branches(node, rows) if self.is_choice(node) else [(a, rows) for a in node.args[1:]]
            return hull(self.range(*option) for option in options)
        if isinstance(node, Less | LessEqual):
            gap = self.range(node.args[1] - node.args[0], rows)
            return Range(float(gap.low > 0 or (gap.low == 0 and isinstance(node, LessEqual))), 1.0)
        if isinstance(node, Comparison):
            return Range(0.0, 1.0)
        if isinstance(node, sympy.sin | sympy.cos):
            return Range(-1.0, 1.0)
        if node.is_Add or node.is_Mul or node.is_Pow or isinstance(node, (*INCREASING, *EVEN, Weighted)):
            return _combined(node, [self.range(argument, rows) for argument in node.args])
        return Range()

    def holds(self, condition: Expr, rows: Rows) -> bool:
        """Whether the condition is shown to hold whatever the coordinates are."""
        if isinstance(condition, Less) and isinstance(condition.args[0], sympy.Abs):
            gap, tolerance = condition.args[0].args[0], condition.args[1]
            if tolerance.is_positive and (self._is_whole(1 + gap) or self._is_whole(1 - gap)):
                return True
        return self.range(condition, rows).low > 0

    def _is_whole(self, total: Expr) -> bool:
        """Whether this is the sum of all the shares of a softmax, or of a simplex parameter."""
        shares = []
        for normaliser in total.atoms(LogSumExp):
            body, index, low, high = normaliser.args
            shares.append((sympy.exp(body - normaliser), index, low, high))
        for block in self.joint.blocks:
            if block.site.structure is SIMPLEX and block.helper and len(block.indices) == 1:
                index, low, high = block.site.event[0]
                shares.append((sympy.exp(Element(block.helper, index)), index, low, high))
        return any(_is_sum_of(total, *share) for share in shares)

    def assume(self, node: Expr, rows: Rows, known: Range) -> None:
        """Record a range that was found by other means."""
        self._ranges[node, rows] = known

    def flaws(self, node: Expr, rows: Rows) -> set[str]:
        """Why it may not be finite and continuously differentiable: `kink`, `jump` or `singularity`."""
        return set() if self.degree(node) < math.inf else set(self._flaws(node, rows))

    def _flaws(self, node: Expr, rows: Rows) -> Iterator[str]:
        if node.is_Symbol or isinstance(node, Element):
            for found in self.of_steps(array_and_indices(node)[0], self.flaws, set[str]()):
                yield from found
            return
        if isinstance(node, Where) and node.args[0] == Present(node.args[1]):
            yield from self.flaws(node.args[1], rows)
            return
        if isinstance(node, Reduction):
            parts = [(node.args[0], inside(node, rows))]
        elif self.is_choice(node):
            parts = branches(node, rows)
        elif node.is_Pow and isinstance(node.base, EVEN[:2]) and self.range(node.exp, rows).low > 1:
            parts = [(node.base.args[0], rows), (node.exp, rows)]  # |x|^p is smooth for p > 1
        else:
            parts = [(argument, rows) for argument in node.args]
        for part in parts:
            yield from self.flaws(*part)
        if isinstance(node, (*EVEN[:2], Larger, Smaller, Largest, Smallest)):
            yield "kink"
        elif isinstance(node, Comparison | Where | Choose):
            if not self.is_choice(node):
                yield "singularity" if node.has(S.Infinity, S.NegativeInfinity) else "jump"
        elif node.is_Pow:
            if not (node.exp.is_Integer and node.exp > 0) and not self._exceeds(node.base, 0, rows):
                least = self.range(node.exp, rows).low if self.range(node.base, rows).low >= 0 else 0
                yield from () if least > 1 else ("kink" if least > 0 else "singularity",)
        elif type(node) in _DEFINED_ABOVE:
            bounds = zip(node.args, _DEFINED_ABOVE[type(node)], strict=False)
            if not all(self._exceeds(argument, bound, rows) for argument, bound in bounds):
                yield "singularity"
        elif isinstance(node, functions.Log1mExp):
            if not self._exceeds(-node.args[0], 0, rows):
                yield "singularity"
        elif not (node.is_Add or node.is_Mul or isinstance(node, _SMOOTH)):
            yield "singularity"

    def _exceeds(self, node: Expr, bound: float, rows: Rows) -> bool:
        if self.range(node, rows).low > bound:
            return True
        if len(symbols_of(node)) != 1 or self.degree(node) > 20:
            return False
        polynomial = (node - bound).as_poly(*symbols_of(node))
        is_exact = polynomial is not None and (polynomial.domain.is_ZZ or polynomial.domain.is_QQ)
        return bool(is_exact and polynomial.LC() > 0 and not polynomial.count_roots())


_DEFINED_ABOVE: dict[type, tuple[float, ...]] = {
    sympy.log: (0,), functions.Log1p: (-1,), functions.InverseSoftplus: (0,), functions.LogGamma: (0,),
    functions.LogRising: (0, -TINY), LogGammaP: (0, 0), LogGammaQ: (0, 0), LogStudentCdf: (0,),
}  # fmt: skip
_SMOOTH = (*INCREASING, *EVEN, sympy.sin, sympy.cos, LogBesselI0, Weighted, Reduction, Operand)


def _is_sum_of(total: Expr, share: Expr, index: Symbol, low: Expr, high: Expr) -> bool:
    if isinstance(total, Total):
        return bool(total.args[2:] == (low, high) and total.args[0] == _at(share, index, total.args[1]))
    positions = range(low, high + 1) if low.is_Integer and high.is_Integer else ()
    return bool(total == sympy.Add(*(_at(share, index, S(k)) for k in positions)))


def _at(share: Expr, index: Symbol, value: Expr) -> Expr:
    """With the index given a value wherever it is free."""
    closed = {part: part for part in share.atoms(LogSumExp) if index in part.bound}
    return stabilise(share.xreplace({index: value, **closed}))


def _combined(node: Expr, parts: list[Range]) -> Range:
    if node.is_Add:
        return Range(sum(part.low for part in parts), sum(part.high for part in parts))
    if node.is_Mul or isinstance(node, Weighted):
        return reduce(Range.times, parts)
    if node.is_Pow:
        base = parts[0].size() if node.exp.is_even else parts[0]
        if base.low < 0:
            return Range()
        corners = np.power.outer([0.0 if end == TINY else end for end in base], parts[1])
        return Range(max(corners.min(), TINY if base.low > 0 else 0.0), corners.max())
    name = type(node).__name__
    function = getattr(node, "on_arrays", None) or NUMPY.get(name) or getattr(np, name)
    ends = np.array([part.size() for part in parts] if isinstance(node, EVEN) else parts)
    if isinstance(node, sympy.log | functions.InverseSoftplus):
        ends[ends == TINY] = 0.0
    low, high = function(*ends)
    if isinstance(node, POSITIVE):
        return Range(max(low, TINY), max(high, TINY))
    return Range(min(low, -TINY), min(high, -TINY)) if isinstance(node, NEGATIVE) else Range(low, high)
