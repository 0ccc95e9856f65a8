"""The arrays and loop indices of a program being lowered. Every loop runs from 1 to a known length."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, symbols_of
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Loop, Loops, Rows, Step


def row_count(loops: Sequence[Loop]) -> int:
    return math.prod(int(loop.high) for loop in loops)


def substituted(step: Step, loops: Loops, values: dict[Symbol, Expr]) -> Step:
    indices = tuple(index.xreplace(values) for index in step.indices)
    return replace(step, indices=indices, rows=Rows(loops), body=step.body.xreplace(values))


class Workspace:
    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator.branch()
        self.is_fixed = self.evaluator.is_fixed
        self._indices: dict[tuple[int, int], Symbol] = {}
        self._signed = cache(self._with_sign)
        self.constants: set[Symbol] = set()  # temporaries through which no derivative passes
        self._count = 0

    def loops(self, *lengths: int, depth: int = 0) -> Loops:
        """Loops of the same depth and length share an index, so that equal work is recognised."""
        keys = list(enumerate(lengths, depth))
        for key in keys:
            if key not in self._indices:
                self._indices[key] = sympy.Dummy(f"i{key[0]}", integer=True, positive=True)
        return tuple(Loop(self._indices[key], S.One, S(key[1])) for key in keys)

    def like(self, loops: Loops, expression: Expr) -> tuple[Loops, Expr]:
        """Outermost loops of the same lengths as these, and the expression in their indices."""
        own = self.loops(*(int(loop.high) for loop in loops))
        return own, expression.xreplace({a.symbol: b.symbol for a, b in zip(loops, own, strict=True)})

    def grid(self, loops: Loops) -> Grid:
        return self.evaluator.grid(Rows(loops))

    def column(self, values: Any, **assumptions: bool) -> Symbol:
        """An array of data."""
        symbol = self._new("column", **assumptions)
        self.evaluator.values[symbol] = np.asarray(values, float)
        return symbol

    def spanning(self, loops: Loops) -> Symbol:
        """A temporary with an element for each row."""
        return self.temporary([loop.high for loop in loops])

    def temporary(self, shape: Sequence[Expr]) -> Symbol:
        symbol = self._new("temporary")
        self.evaluator.shapes[symbol] = tuple(map(S, shape))
        self.evaluator.varying.add(symbol)
        return symbol

    def _new(self, kind: str, **assumptions: bool) -> Symbol:
        self._count += 1
        return sympy.Dummy(f"{kind}{self._count:05}", real=True, **assumptions)

    def with_signs(self, expression: Expr) -> Expr:
        """Tell SymPy which data is positive: logs then split, and some guards vanish."""
        has_roots = any(not power.exp.is_Integer for power in expression.atoms(sympy.Pow))
        if not (has_roots or expression.has(sympy.log, S.NegativeInfinity)):
            return expression
        data = (s for s in symbols_of(expression) if s in self.evaluator.values or s in self.evaluator.steps)
        unsigned = sorted((s for s in data if self.is_fixed(s) and not s.is_positive), key=Symbol.sort_key)
        return stabilise(expression.xreplace({symbol: self._signed(symbol) for symbol in unsigned}))

    def _with_sign(self, array: Symbol) -> Symbol:
        values = self.evaluator.array(array)
        least = np.fmin.reduce(values, None, initial=np.inf)
        if least < 0 or np.isinf(values).any():
            return array
        if least > 0:
            return self.column(values, positive=True, integer=array.is_integer)
        return self.column(values, nonnegative=True, integer=array.is_integer)

    def rectangular(self, step: Step) -> Step | None:
        """The step over plain loops, or None if it has no rows. Chosen rows become columns of indices."""
        grid = self.evaluator.grid(step.rows)
        if not grid.size:
            return None
        loops: Loops = ()
        values: dict[Symbol, Expr] = {}
        plain = step.rows.loops
        if not step.rows.rectangular:
            chosen, plain = step.rows.split(())
            # A vector or matrix at each chosen row stays whole, if that keeps the rows in order.
            if step.accumulates or chosen.loops + plain != step.rows.loops:
                return substituted(step, *self.listing(grid))
            loops, values = self.listing(self.evaluator.grid(chosen))
        for index, low, high in plain:
            first, length = self.evaluator.integer(low), self.evaluator.integer(high - low + 1)
            if length > 1:
                loops += self.loops(length, depth=len(loops))
                values[index] = loops[-1].symbol + first - 1
            else:
                values[index] = S(first)
        return substituted(step, loops, values)

    def listing(self, grid: Grid) -> tuple[Loops, dict[Symbol, Expr]]:
        """One loop over the rows of a grid, and each of the grid's indices in terms of it."""
        loops = self.loops(grid.size) if grid.size > 1 else ()
        values = {}
        for index, known in grid.indices.items():
            flat = grid.flat(known)
            steps = np.diff(flat)
            if not loops or np.all(steps == steps[0]):
                values[index] = S(int(flat[0])) + (int(steps[0]) * (loops[0].symbol - 1) if loops else 0)
            else:
                values[index] = Element(self.column(flat, integer=True), loops[0].symbol)
        return loops, values
