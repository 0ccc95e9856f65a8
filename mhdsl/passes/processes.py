"""Integrate out the dense Gaussian processes that a Normal likelihood reads, and draw them afterwards.

A row is a square -w (d + Σ k f)² / 2, where each f is a process at one point. Rows that read the same points
in the same way are merged into a cell, with their mean d and a variance s = 1 / Σ w. The d of the cells are
then multivariate normal, with the covariance C = k K kᵀ + diag(s). Cells that share no function are in
separate blocks.

A draw from the prior becomes one from the posterior when it is moved by its regression on the residuals.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy
from numpy.typing import ArrayLike
from sympy import Add, Expr, S, Symbol, log, sqrt

from mhdsl.functions.primitive import Equal, Where
from mhdsl.ir.affine import AffineForms, NotAffine
from mhdsl.ir.array import Array, Shape, log_diagonal, sum_of_squares
from mhdsl.ir.graphs import components
from mhdsl.ir.indexed import Element, Total, array_and_indices, new_index, symbols_of
from mhdsl.ir.operations import Cholesky, LowerSolve
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.model.points import Floats, Integers, distinct_rows
from mhdsl.model.processes.base import over
from mhdsl.model.processes.dense import MOST_POINTS, Dense
from mhdsl.model.processes.kernels import ROUNDING
from mhdsl.passes.joint import Joint, Marginal, Term
from mhdsl.passes.latent import chain_coefficients
from mhdsl.passes.squares import Unsuited

GRADIENTS = 100  # for a draw, if the coefficients are sampled, over those that the hyperparameters alone need


class Read(NamedTuple):
    """slope × process[place], at each row."""

    process: Dense
    slope: Expr
    place: Expr


def integrate_processes(joint: Joint) -> Joint:
    """`joint` has been inlined. Each likelihood takes as many of its processes as it is linear in."""
    # A Markov chain gains far more from its own sparse integral, which a dense one would spoil.
    chains = chain_coefficients(joint)
    for term in (term for term in joint.terms if chains.isdisjoint(joint.ancestors([term.body]))):
        processes = [process for process in _candidates(joint) if _is_read_only_by(joint, process, term)]
        while processes:
            try:
                with suppress(Unsuited):
                    joint = _Integral(joint, term, processes).reduced()
                break
            except NotAffine as failure:
                kept = [process for process in processes if process.first not in failure.arrays]
                processes = kept if len(kept) < len(processes) else []
    return joint


def _candidates(joint: Joint) -> list[Dense]:
    sampled = {block.coordinate for block in joint.blocks}
    dense = (process for process in joint.model.functions.values() if isinstance(process, Dense))
    return [process for process in dense if process.coefficients.symbol in sampled and not process.fitted]


def _is_read_only_by(joint: Joint, process: Dense, term: Term) -> bool:
    if process.first not in symbols_of(term.body) or not (term.site and term.site.observed):
        return False
    own, steps = process.coefficients, (step.left for block in joint.blocks for step in block.steps)
    others = (t.body for t in joint.terms if t is not term and not (t.site and t.site.variable is own))
    proposals = (sympy.Tuple(p.variable.symbol, p.distribution.dependencies) for p in joint.model.proposals)
    read = joint.ancestors([*others, *steps, *proposals, *(symbols_of(term.body) - {process.first})])
    return own.symbol not in read


class _Integral:
    def __init__(self, joint: Joint, term: Term, processes: Sequence[Dense]) -> None:
        self.joint, self.evaluator, self.term, self.processes = joint, joint.evaluator, term, processes
        self.steps: list[Step] = []
        self.shapes: dict[Symbol, Shape] = {}
        self.tables: dict[Symbol, Floats] = {}
        self.noise: list[Symbol] = []
        forms = AffineForms(joint.evaluator.branch(), {process.first for process in processes})
        squares, self.rest = forms.squares(term.body, term.rows)
        discrete = {block.coordinate for block in joint.blocks if block.integer}
        if len(squares) != 1 or discrete & joint.ancestors([term.body]):
            raise Unsuited
        (self.square,), by_array = squares, {process.first: process for process in processes}
        slopes, self.offset = forms.affine(self.square.base, self.square.rows)
        if any(slope.rows.loops for slope in slopes):
            raise Unsuited
        self.reads = [
            Read(by_array[read.args[0]], Where(rows.condition, slope, 0), *array_and_indices(read)[1])
            for slope, read, rows in slopes
        ]
        self.grid = self.evaluator.grid(self.square.rows)

    def reduced(self) -> Joint:
        cells, blocks = self._cells()
        count, side = blocks.shape
        factors = (self.evaluator.shape(process.factored.array) for process in self.processes)
        cost_if_sampled = GRADIENTS * sum(math.prod(shape) * shape[-1] for shape in factors)
        if side > MOST_POINTS or count * side**3 > cost_if_sampled:
            raise Unsuited
        self.cells = over("ja", (S(count), S(side)))
        self.first_rows = np.unique(cells, return_index=True)[1][blocks]
        self.columns = {
            index: self._table(index.name, self.grid.flat(v)[self.first_rows])
            for index, v in self.grid.indices.items()
        }
        self.present = self._table("filled", blocks >= 0) if np.any(blocks < 0) else None
        self.are_distinct = len(self.reads) == 1 and len(set(self._places(self.reads[0]))) == cells.max() + 1
        gap, variance, scatter = self._merged(cells, blocks)
        a = self.cells.indices[1]
        self.variance = Array((S(side),), lambda k: variance.xreplace({a: k}))
        self.factor = Cholesky.of(Array((S(side), S(side)), self._covariance))
        distance = sum_of_squares(
            LowerSolve.of(self.factor, Array((S(side),), lambda k: gap.xreplace({a: k})))
        )
        body = Total(log(variance), a, 1, side) / 2 - log_diagonal(self.factor) - distance / 2
        integral = replace(self.term, kind="integral", rows=Rows(self.cells.loops[:1]), body=body)
        shown = tuple(self.steps)
        self._draw(gap)

        joint, effects = self.joint, tuple(process.coefficients.symbol for process in self.processes)
        kept = (replace(t, body=self.rest) if t is self.term else t for t in joint.terms)
        terms = [t for t in kept if t.body != 0 and symbols_of(t.body).isdisjoint(effects)]
        b = new_index("b")
        found = Marginal(effects, shown, self.cells, gap, b, self._covariance(a, b))
        return replace(
            joint,
            blocks=tuple(block for block in joint.blocks if block.coordinate not in effects),
            steps=(*joint.steps, *self.steps),
            terms=(*terms, *scatter, integral),
            shapes=joint.shapes | self.shapes,
            tables=joint.tables | self.tables,
            stored=joint.stored | {*effects, *self.shapes},
            integrated=(*joint.integrated, found),
            noise=(*joint.noise, *self.noise),
        )

    def _places(self, read: Read) -> Integers:
        """Of the points, from 0. A row that does not make the reading has a slope of 0, so any will do."""
        places = self.grid.flat(self.evaluator.at(read.place, self.grid))
        return np.asarray(np.nan_to_num(places, nan=1) - 1, np.intp)

    def _cells(self) -> tuple[Integers, Integers]:
        """The cell of each row; and the cells of each block, filled out with -1."""
        keys: list[ArrayLike] = [self._places(read) for read in self.reads]
        for factor in (factor for read in self.reads for factor in sympy.Mul.make_args(read.slope)):
            if self.evaluator.is_fixed(factor):
                keys.append(self.grid.flat(self.evaluator.at(factor, self.grid)))
            elif symbols_of(factor) & self.grid.indices.keys():
                keys.append(np.arange(self.grid.size))
        cells = distinct_rows(np.column_stack(keys))[1]
        firsts = np.unique(cells, return_index=True)[1]
        # Each cell is linked to the function, of some group, that it reads.
        links: dict[object, list[object]] = {cell: [] for cell in range(len(firsts))}
        for read in self.reads:
            assert read.process.points is not None
            groups = read.process.points[self._places(read)[firsts], : len(read.process.variable.shape)]
            for cell, group in enumerate(map(tuple, groups.tolist())):
                links[cell].append((read.process.first, group))
                links.setdefault((read.process.first, group), []).append(cell)
        found = [
            sorted(c for c in part if isinstance(c, int)) for part in components(links, links.__getitem__)
        ]
        blocks = np.full((len(found), max(map(len, found), default=0)), -1)
        for row, own in zip(blocks, found, strict=True):
            row[: len(own)] = own
        return cells, blocks

    def _merged(self, cells: Integers, blocks: Integers) -> tuple[Expr, Expr, list[Term]]:
        """The d and s of a cell, and the scatter of the rows about their cells' means."""
        weight, offset, cell = self.square.weight, self.offset, self.cells.indices[1]
        if cells.max() + 1 == len(cells):
            return self._in_cell(offset, cell, 0), self._in_cell(1 / weight, cell, 1), []
        rows, where = over("r", [S(len(cells))]), np.argwhere(blocks >= 0)
        where = where[np.argsort(blocks[blocks >= 0])][cells] + 1
        at = tuple(
            Element(self._table(name, column), *rows.indices)
            for name, column in zip(("block", "cell"), where.T, strict=True)
        )
        own = {
            i: Element(self._table(i.name, self.grid.flat(v)), *rows.indices)
            for i, v in self.grid.indices.items()
        }
        weight, offset, shape = weight.xreplace(own), offset.xreplace(own), tuple(map(S, blocks.shape))
        total = self._sum("weight", shape, at, rows, weight)
        mean = self._sum("mean", shape, at, rows, weight * offset / Element(total, *at))
        scatter = replace(self.term, rows=rows, body=-weight * (offset - Element(mean, *at)) ** 2 / 2)
        variance = self._in_cell(1 / Element(total, *self.cells.indices), cell, 1)
        return Element(mean, *self.cells.indices), variance, [scatter]

    def _in_cell(self, expression: Expr, cell: Expr, padding: int) -> Expr:
        """At the first row of a cell of the block. `padding` fills the block out."""
        at = self.cells.indices[0], cell
        value = expression.xreplace({index: Element(own, *at) for index, own in self.columns.items()})
        return value if self.present is None else Where(Element(self.present, *at), value, padding)

    def _read_by(self, read: Read, cell: Expr) -> tuple[Expr, Expr]:
        """The slope and the place."""
        places = self._table(f"p_{read.process.variable.name}", self._places(read)[self.first_rows] + 1)
        return self._in_cell(read.slope, cell, 0), Element(places, self.cells.indices[0], cell)

    def _covariance(self, a: Expr, b: Expr) -> Expr:
        """If each cell has a point of its own, all that is added to the kernel is on the diagonal."""
        total, diagonal = S.Zero, self.variance.at(a)
        for one, other in itertools.product(self.reads, repeat=2):
            if (process := one.process) is not other.process:
                continue
            (slope, p), (other_slope, q) = self._read_by(one, a), self._read_by(other, b)
            scale = slope * other_slope * process.kernel(*process.group(p)).amplitude ** 2
            if self.are_distinct:
                diagonal += ROUNDING * scale.xreplace({b: a})
                total += scale * process.correlation(p, q)
            else:
                total += scale * (process.correlation(p, q) + ROUNDING * Equal(p, q))
        return total + diagonal * Equal(a, b)

    def _draw(self, gap: Expr) -> None:
        """z = z₀ - amplitude² Lᵀ kᵀ α, where z₀ is from the prior and α = C⁻¹ (d + k L z₀ + noise)."""
        (j, a), (side,), b = self.cells.indices, self.variance.shape, new_index("b")
        priors, values = {}, {}
        for process in self.processes:
            rows, name = over("p", [process.count]), process.variable.name
            amplitude = process.kernel(*process.group(*rows.indices)).amplitude
            priors[process] = self._stored(
                f"prior_{name}", rows, amplitude * self._standard_normal(name, rows)
            )
            rows = over("p", [process.first_count])
            values[process] = self._stored(
                f"free_{name}", rows, process.factored.times(priors[process], *rows.indices)
            )
        reads = [(read.process, *self._read_by(read, a)) for read in self.reads]
        residual = gap + Add(*(slope * Element(values[process], p) for process, slope, p in reads))
        residual += sqrt(self.variance.at(a)) * self._standard_normal("cells", self.cells)
        whitened = LowerSolve.of(self.factor, Array((side,), lambda k: residual.xreplace({a: k})))
        # An upper triangle is a lower one, read from its end.
        upper = Array((side, side), lambda m, n: self.factor.at(side + 1 - n, side + 1 - m))
        solved = LowerSolve.of(upper, Array((side,), lambda k: whitened.at(side + 1 - k))).at(side + 1 - a)
        weights = self._stored("α", self.cells, solved)
        for process in self.processes:
            factored, effect = process.factored, process.coefficients.symbol
            pull = self._new(f"pull_{process.variable.name}", (*process.variable.shape, factored.side))
            for _, slope, p in (read for read in reads if read[0] is process):
                at = (*factored.group(p), factored.rank(p))
                self.steps.append(
                    Step(pull, at, self.cells, slope * Element(weights, j, a), self.term.span, True)
                )
            rows = over("p", [process.first_count])
            (p,), later = rows.indices, Rows((Loop(rows.indices[0], process.first_count + 1, process.count),))
            group, rank, prior = factored.group(p), factored.rank(p), Element(priors[process], p)
            shift = Total(factored.factor(*group, b, rank) * Element(pull, *group, b), b, rank, factored.side)
            body = prior - process.kernel(*group).amplitude ** 2 * shift
            self.steps += [
                Step(effect, (p,), rows, body, process.span),
                Step(effect, (p,), later, prior, process.span),
            ]

    def _table(self, name: str, values: ArrayLike) -> Symbol:
        """Of whole numbers. Equal ones have one name, so that a matrix can be seen to be symmetric."""
        values = np.asarray(values, float)
        symbol = next((s for s, known in self.tables.items() if np.array_equal(known, values)), None)
        symbol = sympy.Dummy(name, integer=True) if symbol is None else symbol
        self.tables[symbol] = values
        return symbol

    def _new(self, name: str, shape: Shape) -> Symbol:
        array = sympy.Dummy(name, real=True)
        self.shapes[array] = shape
        return array

    def _sum(self, name: str, shape: Shape, at: tuple[Expr, ...], rows: Rows, body: Expr) -> Symbol:
        self.steps.append(Step(self._new(name, shape), at, rows, body, self.term.span, accumulates=True))
        return self.steps[-1].array

    def _stored(self, name: str, rows: Rows, body: Expr) -> Symbol:
        array = self._new(name, tuple(loop.high for loop in rows.loops))
        self.steps.append(Step(array, rows.indices, rows, body, self.term.span))
        return array

    def _standard_normal(self, name: str, rows: Rows) -> Expr:
        self.noise.append(self._new(f"ε_{name}", tuple(loop.high for loop in rows.loops)))
        return Element(self.noise[-1], *rows.indices)
