"""Do less work for the same sum: sufficient statistics, repeated rows, and QR factors of squares.

A term is a sum of parts, each a weight that comes from data times a function of the parameters. Rows at
which that function is the same share one evaluation. A square that is linear in the data is replaced, for
each such group of rows, by the R of a QR factorisation, which has no more rows than columns.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy import Add, Expr, Mul, S

from mhdsl.functions import ExpRemainder
from mhdsl.functions.primitive import Weighted, Where
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, Operand, Total, symbols_of
from mhdsl.ir.steps import Loop, Loops, Rows, Step, loops_of
from mhdsl.machine.threads import one_blas_thread
from mhdsl.model.scope import located
from mhdsl.passes.flatten import Program
from mhdsl.passes.products import without_zero_columns
from mhdsl.passes.quadratic import QuadraticForms
from mhdsl.passes.workspace import Workspace, row_count, substituted

FEWEST_ROWS = 16  # below this, the loop is cheaper than the analysis
LEAST_SAVING = 0.6  # of the rows may remain: a collapsed loop reads its parameters through indices
MOST_COLUMNS = 2000
QR_ROWS = 8192  # factorised at a time
MOST_HELD = 1 << 22  # elements of a design matrix that is computed at once

Key = tuple[Expr, Loops]  # data that the parameters' function reads, and the sums that it is under
ROW = sympy.Dummy("row", integer=True)  # of a collapsed step


class Part(NamedTuple):
    weight: Expr
    rest: Expr
    guarded: bool  # a weight of 0 must silence an infinite rest

    @property
    def value(self) -> Expr:
        return self.weighted(self.weight)

    def weighted(self, weight: Expr) -> Expr:
        return Weighted(weight, self.rest) if self.guarded else weight * self.rest


@dataclass(frozen=True)
class Groups:
    first: Any  # a row of each group
    member: Any  # the group of each row


def collapse(program: Program) -> Program:
    program, sentences = without_zero_columns(program), []

    def pieces(step: Step) -> list[Step]:
        if not step.accumulates:
            return [step]
        collapser = Collapser(program.workspace, step)
        with located(step.span):
            found = collapser.steps()
        is_guard = isinstance(step.body, Where) or step.array.is_integer
        if collapser.methods and step.span is not None and not is_guard:
            methods = " and ".join(dict.fromkeys(collapser.methods))
            sentences.append(f"Line {step.span.line}: {collapser.count:,} terms are computed from {methods}.")
        return found

    with one_blas_thread():
        steps = tuple(piece for step in program.steps for piece in pieces(step))
        terms = tuple(piece for term in program.terms for piece in pieces(term))
    return replace(program, steps=steps, terms=terms, collapses=(*program.collapses, *sentences))


class Collapser:
    def __init__(self, workspace: Workspace, step: Step) -> None:
        self.workspace, self.evaluator, self.step = workspace, workspace.evaluator, step
        self.indices, self.count = frozenset(step.rows.indices), row_count(step.rows.loops)
        self.methods: list[str] = []

    def steps(self) -> list[Step]:
        """Accumulating steps with the same total."""
        if not self.step.rows.loops:
            return [self.step]
        by_keys: dict[tuple[Key, ...] | None, list[Part]] = {}
        found: list[Step] = []
        for part in map(self._part, Add.make_args(self.step.body)):
            if (factored := self._factorised(part) or self._averaged(part) or self._summed(part)) is not None:
                found.append(factored)
            else:
                by_keys.setdefault(self._keys(part.rest), []).append(part)
        remaining = []
        for keys, parts in by_keys.items():
            groups = self._groups(keys)
            if groups is None or (keys and len(groups.first) > LEAST_SAVING * self.count):
                remaining += [part.value for part in parts]
            else:
                found.append(self._merged(parts, groups))
                if keys and any(part.rest != 1 and not part.rest.has(S.NegativeInfinity) for part in parts):
                    self.methods.append(f"{len(groups.first):,} distinct rows")
        if not remaining and not self.methods and self.count >= FEWEST_ROWS:
            self.methods.append("their sums")
        return found + ([self.step.with_body(Add(*remaining))] if remaining else [])

    def _part(self, term: Expr) -> Part:
        weights: list[Expr] = []
        others: list[Expr] = []
        guarded = False
        for factor in Mul.make_args(term):
            if isinstance(factor, Weighted) and self.workspace.is_fixed(factor.args[0]):
                weights.append(factor.args[0])
                factor, guarded = factor.args[1], True
            if self.workspace.is_fixed(factor) and not guarded:
                weights.append(factor)
            else:
                others.append(factor)
        return Part(Mul(*weights), Mul(*others), guarded)

    def _keys(self, *expressions: Expr, loops: Loops = ()) -> tuple[Key, ...] | None:
        """What must be equal at two rows for the expressions, and the step's target, to be the same."""
        found: dict[Key, None] = {}

        def visit(node: Expr, around: Loops) -> bool:
            symbols = symbols_of(node)
            if symbols.isdisjoint(self.indices):
                return True
            if self.workspace.is_fixed(node) and not isinstance(node, Operand):  # a key is a number
                found[node, tuple(loop for loop in around if loop.symbol in symbols)] = None
                return True
            if inner := loops_of(node):
                is_ragged = any(self.evaluator.has_counters(end) for _, *ends in inner for end in ends)
                return not is_ragged and visit(node.args[0], (*around, *inner))
            return all(visit(argument, around) for argument in node.args)

        complete = all(visit(expression, loops) for expression in (*expressions, *self.step.indices))
        return tuple(sorted(found, key=lambda key: key[0].sort_key())) if complete else None

    def _range(self, loop: Loop) -> range:
        return range(self.evaluator.integer(loop.low), self.evaluator.integer(loop.high) + 1)

    def _columns(self, expression: Expr, loops: Loops, grid: Grid) -> Iterator[Any]:
        for values in itertools.product(*map(self._range, loops)):
            fixed = {loop.symbol: np.float64(value) for loop, value in zip(loops, values, strict=True)}
            yield grid.flat(self.evaluator.at(expression, grid.with_values(fixed)))

    def _groups(self, keys: tuple[Key, ...] | None) -> Groups | None:
        if keys == ():
            return Groups(np.zeros(1, np.intp), np.zeros(self.count, np.intp))
        if keys is None or self.count < FEWEST_ROWS or self.indices <= {expression for expression, _ in keys}:
            return None
        grid = self._grid()
        member, count = np.zeros(self.count, np.intp), 1
        for column in (column for key in keys for column in self._columns(*key, grid)):
            values, codes = np.unique(column, return_inverse=True)
            if len(values) > LEAST_SAVING * self.count:
                return None
            pairs, member = np.unique(member * len(values) + codes, return_inverse=True)
            if (count := len(pairs)) > LEAST_SAVING * self.count:
                return None
        first = np.zeros(count, np.intp)
        first[member] = np.arange(self.count)
        return Groups(first, member)

    def _grid(self) -> Grid:
        return self.workspace.grid(self.step.rows.loops)

    def _values(self, data: Expr) -> Any:
        grid = self._grid()
        return grid.flat(self.evaluator.at(data, grid))

    def _column(self, values: Any, *indices: Expr) -> Expr:
        """A read of data that has a first axis for the rows of a collapsed step."""
        return Element(self.workspace.column(values), ROW, *indices)

    def _at_rows(self, rows: Any, body: Expr) -> Step:
        """A step over some of the rows."""
        loops, values = self.workspace.listing(self._grid().take(rows))
        values[ROW] = loops[0].symbol if loops else S.One
        return substituted(self.step.with_body(body), loops, values)

    def _merged(self, parts: list[Part], groups: Groups) -> Step:
        count = len(groups.first)

        def total(part: Part) -> Expr:
            if count == 1 and symbols_of(part.weight).isdisjoint(self.indices):
                return part.value * self.count
            weights = self._values(part.weight)
            sums = weights.sum(keepdims=True) if count == 1 else np.bincount(groups.member, weights, count)
            return part.weighted(self._column(sums))

        return self._at_rows(groups.first, Add(*map(total, parts)))

    def _averaged(self, part: Part) -> Step | None:
        """With E(x) = exp(x) - 1 - x and c = log mean exp(d), mean E(d + s) = E(c + s) + mean E(d - c)."""
        remainders = [factor for factor in Mul.make_args(part.rest) if isinstance(factor, ExpRemainder)]
        if part.guarded or len(remainders) != 1 or self.count < FEWEST_ROWS:
            return None
        terms, factor = Add.make_args(remainders[0].args[0]), part.rest / remainders[0]
        data = Add(*filter(self.workspace.is_fixed, terms))
        shift = Add(*(term for term in terms if not self.workspace.is_fixed(term)))
        groups = self._groups(self._keys(factor, shift))
        if groups is None:
            return None
        weights, values = self._values(part.weight), self._values(data)
        if not (np.all(weights < 0) and np.isfinite(weights + values).all()):
            return None
        totals, centres = np.bincount(groups.member, weights), np.full(len(groups.first), -np.inf)
        np.maximum.at(centres, groups.member, values)
        for _ in range(2):  # the second pass takes up the rounding of the first
            excess = np.bincount(groups.member, weights * np.expm1(values - centres[groups.member]))
            centres += np.log1p(excess / totals)
        spread = np.bincount(groups.member, weights * ExpRemainder.on_arrays(values - centres[groups.member]))
        if len(groups.first) > 1:
            self.methods.append(f"{len(groups.first):,} distinct rows")
        total, centre, rest = map(self._column, (totals, centres, spread))
        return self._at_rows(groups.first, factor * (total * ExpRemainder(centre + shift) + rest))

    def _summed(self, part: Part) -> Step | None:
        """Σ_k x[n, k] b[k, class[n]] needs only each class's sums of x."""
        if part.guarded or self.count < FEWEST_ROWS or not isinstance(part.rest, Total):
            return None
        product, *others = QuadraticForms(self.indices, self.evaluator).linear(part.rest).products
        keys = self._keys(product.parameters, loops=product.loops)
        if others or len(product.loops) != 1 or not keys:
            return None
        groups, (loop,), weights = self._groups(keys), product.loops, self._values(part.weight)
        if groups is None:
            return None
        columns = self._columns(product.data, product.loops, self._grid())
        sums = np.transpose([np.bincount(groups.member, weights * column) for column in columns])
        if not sums.size:
            return None
        self.methods.append(f"the sums of {len(groups.first):,} groups of rows")
        data = self._column(sums, loop.symbol - loop.low + 1)
        return self._at_rows(groups.first, Total(data * product.parameters, *loop))

    def _factorised(self, part: Part) -> Step | None:
        if part.guarded or self.count < FEWEST_ROWS:
            return None
        form = QuadraticForms(self.indices, self.evaluator).find(part.rest)
        if form is None:
            return None
        products = form.products
        shapes = [tuple(len(self._range(loop)) for loop in product.axes) for product in products]
        width = sum(map(math.prod, shapes))
        if width > min(MOST_COLUMNS, LEAST_SAVING * self.count):
            return None
        loops = tuple(dict.fromkeys(loop for p in products for loop in p.around + p.loops))
        groups = self._groups(self._keys(form.template, *(p.parameters for p in products), loops=loops))
        if groups is None or np.minimum(np.bincount(groups.member), width).sum() > LEAST_SAVING * self.count:
            return None
        weights = self._values(part.weight)
        if not np.all(weights <= 0):
            return None

        def design(rows: Any) -> Any:
            chosen = self._grid().take(rows)
            columns = [column for p in products for column in self._columns(p.data, p.axes, chosen)]
            return np.array(columns).T * np.sqrt(-weights[rows])[:, None]

        factor, group = _factor_groups(design, groups.member, width)
        if not len(factor) or not np.isfinite(factor).all():
            return None
        each = " for each group" if len(groups.first) > 1 else ""
        self.methods.append(f"the {len(factor):,} rows of a QR factor{each}")
        sums, start = {product.slot: S.Zero for product in products}, 0
        for product, shape in zip(products, shapes, strict=True):
            columns = factor[:, start : start + math.prod(shape)].reshape(len(factor), *shape)
            data = self._column(columns, *(loop.symbol - loop.low + 1 for loop in product.axes))
            sums[product.slot] += Rows(product.loops).reduce(data * product.parameters)
            start += math.prod(shape)
        return self._at_rows(groups.first[group], -form.template.xreplace(sums))


def _factor_groups(design: Callable[[Any], Any], member: Any, width: int) -> tuple[Any, Any]:
    """The rows of each group's R factor, and the group of each. Groups of one size are done together."""
    order, sizes = np.argsort(member, kind="stable"), np.bincount(member)
    starts, factors, owners = np.cumsum(sizes) - sizes, [], []
    whole = design(order) if len(order) * width <= MOST_HELD else None

    def block(places: Any) -> Any:
        rows = design(order[places.ravel()]) if whole is None else whole[places.ravel()]
        return rows.reshape(*places.shape, width)

    for size in np.unique(sizes):
        groups = np.flatnonzero(sizes == size)
        for some in np.array_split(groups, min(len(groups), 1 + len(groups) * size // (8 * QR_ROWS))):
            factor: Any = np.empty((len(some), 0, width))
            for start in range(0, size, QR_ROWS):
                places = starts[some, None] + np.arange(start, min(size, start + QR_ROWS))
                factor = np.linalg.qr(np.concatenate([factor, block(places)], axis=1), mode="r")
            factors.append(factor.reshape(-1, width))
            owners.append(np.repeat(some, factor.shape[1]))
    factor, owner = np.concatenate(factors), np.concatenate(owners)
    kept = np.flatnonzero(factor.any(axis=1))
    return factor[kept], owner[kept]
