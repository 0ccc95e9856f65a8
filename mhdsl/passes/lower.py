"""Break steps into ones that a simple loop can run, each doing only the work that differs from row to row.

Afterwards a body is scalar arithmetic on reads, or one Total of such, or one Operation on whole arrays.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import cache, reduce

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl.errors import Span
from mhdsl.functions.primitive import Equal, Less, LessEqual, Where
from mhdsl.functions.root import Root
from mhdsl.ir.evaluator import is_prefix
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import (
    Choose,
    Element,
    Largest,
    LogSumExp,
    Operand,
    Reduction,
    Total,
    array_and_indices,
    is_read,
    parts_of,
    size_of,
    symbols_of,
)
from mhdsl.ir.operations import LowerSolve, MatrixProduct, Operation
from mhdsl.ir.schedule import schedule
from mhdsl.ir.stable import log_of
from mhdsl.ir.steps import Loops, Rows, Step, as_operand
from mhdsl.machine.threads import one_blas_thread
from mhdsl.model.scope import located
from mhdsl.passes.costs import (
    BLAS_SIDE,
    FEWEST_GATHERED,
    FEWEST_TABULATED,
    LARGEST_FUSED,
    LONG_LOOP,
    MANY_ROWS,
    MOST_CACHED,
    MOST_UNROLLED,
    MOST_UNROLLED_NODES,
    MOST_UNROLLED_NODES_OF_MANY,
    MOST_UNROLLED_RAGGED,
    across_rows,
    is_costly,
    is_costly_along,
    is_repeated,
    loops_used,
)
from mhdsl.passes.differentiate import finite
from mhdsl.passes.flatten import TOTAL, Program
from mhdsl.passes.workspace import Workspace, row_count


def _at(array: Symbol, loops: Loops) -> Expr:
    return Element(array, *Rows(loops).indices)


def lower(program: Program) -> Program:
    lowering = Lowering(program.workspace)
    with one_blas_thread():
        for step in (*program.steps, *_fused(program.terms)):
            with located(step.span):
                lowering.add(step)
    steps = tuple(step for step in lowering.steps if step.array != TOTAL)
    return replace(program, steps=steps, terms=tuple(step for step in lowering.steps if step.array == TOTAL))


def order(program: Program) -> Program:
    return replace(program, order=tuple(schedule(program.steps, program.workspace.evaluator)))


def _fused(terms: Sequence[Step]) -> Iterator[Step]:
    """Terms over the same rows share a loop, while its body stays small."""
    batches: dict[Loops, list[list[Step]]] = {}
    for term in terms:
        alike = batches.setdefault(term.rows.loops, [])
        if not alike or sum(size_of(step.body) for step in (*alike[-1], term)) > LARGEST_FUSED:
            alike.append([])
        alike[-1].append(term)
    for batch in (batch for alike in batches.values() for batch in alike):
        yield batch[0].with_body(sympy.Add(*(step.body for step in batch)))


class Lowering:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.evaluator, self.is_fixed = workspace, workspace.evaluator, workspace.is_fixed
        self.steps: list[Step] = []
        self._arrays: dict[tuple[Expr, Loops, bool], Symbol] = {}
        self._results: dict[tuple[Expr, Loops], Symbol] = {}
        self._columns: dict[tuple[Expr, Loops], Symbol] = {}
        self._gathers: dict[tuple[Expr, Loops], Expr] = {}
        self._span: Span | None = None  # of the step being added
        self.lower = cache(self._lower)

    def add(self, step: Step) -> None:
        """The step's loops are the workspace's."""
        self._span, loops = step.span, step.rows.loops
        indices = tuple(self._index(index, loops) for index in step.indices)
        body = step.body
        if not step.accumulates and row_count(loops) >= FEWEST_GATHERED and is_costly(body):
            arrays = symbols_of(body) & self.evaluator.varying
            if recurring := {array for array in arrays if step.array in self.evaluator.ancestors(array)}:
                body = self._ahead_of(recurring, body, loops)
        whole = None if step.accumulates else self._inner_loop(body, loops)
        body = self._gathered(self.lower(body, loops), loops) if whole is None else whole
        self.steps.append(replace(step, indices=indices, body=body))

    def _ahead_of(self, recurring: Set[Symbol], node: Expr, loops: Loops) -> Expr:
        """A recurrence cannot vectorise, so costly parts that do not read it get loops of their own."""
        if self.is_fixed(node) or not is_costly(node) or isinstance(node, Reduction | Operation | Root):
            return node
        if recurring.isdisjoint(symbols_of(node)):
            return self.stored(node, loops)
        return node.func(*(self._ahead_of(recurring, argument, loops) for argument in node.args))

    def stored(self, expression: Expr, loops: Loops) -> Expr:
        """A read of scratch that holds the expression, computed only along the loops that it depends on."""
        used = loops_used(loops, expression)
        return _at(self._array(expression, used), used)

    def _array(self, expression: Expr, loops: Loops, triangular: bool = False) -> Symbol:
        own, expression = self.workspace.like(loops, expression)
        key = expression, own, triangular
        if key not in self._arrays:
            body = self._inner_loop(expression, own)
            if body is None:
                body = self._gathered(self._parts(expression, own), own)
            array = array_and_indices(body)[0]
            is_whole_result = (
                isinstance(expression, Operation) and not self.is_fixed(body) and body == _at(array, own)
            )
            if not (is_whole_result and self.evaluator.shape(array) == tuple(loop.high for loop in own)):
                array = self.workspace.spanning(own)
                self._emit(_at(array, own), own, body, triangular)
            self._arrays[key] = array
        return self._arrays[key]

    def _emit(self, left: Expr, loops: Loops, body: Expr, triangular: bool = False) -> None:
        self.steps.append(
            Step(*array_and_indices(left), Rows(loops), body, self._span, triangular=triangular)
        )

    def _lower(self, node: Expr, loops: Loops) -> Expr:
        """What is left of a node in these loops, once all that can leave them has steps of its own."""
        if self.is_fixed(node) or isinstance(node, Operation):
            return self._parts(node, loops)
        if is_read(node):
            is_gather = any(index.has(Element) for index in node.args[1:])
            is_shared = is_gather and loops[-1:] == loops_used(loops, node)[-1:] and is_repeated(node, loops)
            return self.stored(node, loops) if is_shared else self._parts(node, loops)
        if node.is_Add and node.could_extract_minus_sign():  # so that f(x) and g(-x) share x
            return -self.lower(-node, loops)
        used = loops_used(loops, node)
        if len(used) < len(loops) and (not used or is_costly(node) or is_repeated(node, loops)):
            return self.stored(node, loops)
        if is_costly(node) and (table := self._tabulated(node, loops)) is not None:
            return table
        return self.stored(node, loops) if self._is_loop(node, loops) else self._parts(node, loops)

    def _parts(self, node: Expr, loops: Loops) -> Expr:
        """The node itself stays in these loops."""
        if self.is_fixed(node):
            return self._data(node, loops)
        if isinstance(node, Element):
            return Element(node.args[0], *(self._index(index, loops) for index in node.args[1:]))
        if isinstance(node, Reduction):
            return self._reduction(node, loops)
        if isinstance(node, LowerSolve) and self._is_worth_inverting(node, loops):
            return self.lower(node.by_inverse(self.evaluator.integer(node.shape[0]) <= MOST_UNROLLED), loops)
        if isinstance(node, Operation):
            return self._operation(node, loops)
        if isinstance(node, Where) and self.is_fixed(node.args[0]):
            holds = self.evaluator.at(node.args[0], self.workspace.grid(loops_used(loops, node.args[0]))) != 0
            if np.all(holds) or not np.any(holds):
                return self.lower(node.args[1 if np.all(holds) else 2], loops)
        if isinstance(node, Choose):
            options = list(enumerate(node.args[1:], 1))
            return self.lower(_choice(node.args[0], options), loops)
        if isinstance(node, Root):
            return self._root(node, loops)
        if node.is_Pow and not (node.exp.is_Rational and node.exp.q <= 2):
            # Apart, since (dose / k)^n has no derivative through its base at a dose of 0.
            factors = node.base.as_independent(*self.evaluator.varying & symbols_of(node.base), as_Add=False)
            if all(self._is_non_negative(factor, loops) for factor in factors):
                return self.lower(_by_logarithms(factors, node.exp), loops)
        arguments = self._grouped(node, loops) if node.is_Add or node.is_Mul else node.args
        return node.func(*(self.lower(argument, loops) for argument in arguments)) if node.args else node

    def _grouped(self, node: Expr, loops: Loops) -> list[Expr]:
        """Terms or factors, with those that can leave the loop together put together."""
        indices = frozenset(loop.symbol for loop in loops)
        groups: dict[tuple[frozenset[Symbol], bool], list[Expr]] = {}
        alone = []
        for argument in node.args:
            used = symbols_of(argument) & indices
            fixed = self.is_fixed(argument) and (bool(used) or not loops)
            if (used == indices and not fixed) or (node.is_Mul and argument == -1):
                alone.append(argument)
            else:
                groups.setdefault((used, fixed), []).append(argument)
        if len(groups) == 1 and not alone:
            return list(node.args)
        return alone + [node.func(*group) for group in groups.values()]

    def _is_non_negative(self, base: Expr, loops: Loops) -> bool:
        if base.is_extended_nonnegative or not self.is_fixed(base):
            return bool(base.is_extended_nonnegative)
        return not np.any(self.evaluator.at(base, self.workspace.grid(loops)) < 0)

    def _data(self, node: Expr, loops: Loops) -> Expr:
        """A number, or a read of a column that is computed now."""
        if node.is_Number:
            return node
        if not symbols_of(node):
            return sympy.Float(float(self.evaluator.at(node, Grid())))
        used = loops_used(loops, node)
        is_lagged = isinstance(node, Element) and len(node.args) == 2 and len(used) > 1
        if is_lagged and (index := self._affine(node.args[1], loops)) is not None:
            return Element(node.args[0], index)  # y[t - k] needs no table of its own
        own, node = self.workspace.like(used, node)
        if (node, own) not in self._columns:
            grid = self.workspace.grid(own)
            values = np.broadcast_to(self.evaluator.at(node, grid), grid.shape)
            self._columns[node, own] = self.workspace.column(values)
        return _at(self._columns[node, own], used)

    def _affine(self, index: Expr, loops: Loops) -> Expr | None:
        """The index as a whole number plus whole multiples of the counters, if it is that."""
        symbols = Rows(loops).indices
        constant, terms = index.as_independent(*symbols, as_Add=True) if symbols else (index, S.Zero)
        linear = (term.as_coeff_Mul() for term in sympy.Add.make_args(terms))
        if self.is_fixed(constant) and (terms == 0 or all(c.is_Integer and s in symbols for c, s in linear)):
            return terms + int(np.nan_to_num(self.evaluator.at(constant, Grid()), posinf=0, neginf=0))
        return None

    def _index(self, index: Expr, loops: Loops) -> Expr:
        affine = self._affine(index, loops)
        if affine is not None:
            return affine
        return self._data(index, loops) if self.is_fixed(index) else self.stored(index, loops)

    def _tabulated(self, node: Expr, loops: Loops) -> Expr | None:
        """If rows differ only in one whole number, such as a group, compute each case once and look it up."""
        data = (part for part in parts_of(node) if isinstance(part, Element) and self.is_fixed(part))
        keys = (read for read in data if loops_used(loops, read) and symbols_of(read) <= symbols_of(node))
        key = next(keys, None)
        if key is None or row_count(loops) < FEWEST_TABULATED:
            return None
        case = sympy.Dummy(integer=True)
        general = node.xreplace({key: case})
        if loops_used(loops, general) or not is_costly_along(general, case):
            return None
        values = self.evaluator.at(key, self.workspace.grid(loops))
        low, count = np.min(values), np.ptp(values) + 1
        if not (count <= row_count(loops) / 2 and np.all(values == np.floor(values))):
            return None
        (table,) = self.workspace.loops(int(count))
        array = self._array(general.xreplace({case: table.symbol + int(low) - 1}), (table,))
        return Element(array, self._index(key - int(low) + 1, loops))

    def _gathered(self, body: Expr, loops: Loops) -> Expr:
        """A loop that scatters adjoints cannot vectorise, so costly ones leave that to a loop of its own."""
        if row_count(loops) < FEWEST_GATHERED or not is_costly(body):
            return body

        def gather(node: Expr) -> Expr:
            reads = [part for part in parts_of(node) if isinstance(part, Element) and not self.is_fixed(part)]
            indices = (index for read in reads for index in read.args[1:])
            if not any(index.has(Element) and loops[-1].symbol in symbols_of(index) for index in indices):
                return node
            if is_costly(node) or not (node.is_Add or node.is_Mul or is_read(node)):
                return node.func(*map(gather, node.args))
            if node.could_extract_minus_sign():
                return -gather(-node)
            if (node, loops) not in self._gathers:
                self._gathers[node, loops] = _at(self.workspace.spanning(loops), loops)
                self._emit(self._gathers[node, loops], loops, node)
            return self._gathers[node, loops]

        return gather(body)

    def _extent(self, node: Reduction, loops: Loops) -> tuple[int, bool]:
        """The greatest number of terms, and whether some rows have fewer."""
        low, high, longest = self.evaluator.span(node, self.workspace.grid(loops))
        return longest, bool(np.any(high - low + 1 != longest))

    def _is_unrolled(self, node: Reduction, loops: Loops) -> bool:
        longest, ragged = self._extent(node, loops)
        is_long = row_count(loops_used(loops, node)) >= MANY_ROWS
        most = MOST_UNROLLED_RAGGED if ragged and not is_long else MOST_UNROLLED
        most_nodes = MOST_UNROLLED_NODES_OF_MANY if is_long else MOST_UNROLLED_NODES
        return longest <= most and (longest - 1) * size_of(node.args[0]) <= most_nodes

    def _is_loop(self, node: Expr, loops: Loops) -> bool:
        """Whether this is a sum that gets an inner loop of its own."""
        if not isinstance(node, Total) or self.is_fixed(node) or self._is_unrolled(node, loops):
            return False
        return not is_prefix(node, Rows(loops).indices) and self._as_product(node, loops) is None

    def _inner_loop(self, node: Expr, loops: Loops) -> Expr | None:
        """The lowered Total, if the node is such a sum and needs all of these loops."""
        if not self._is_loop(node, loops) or loops_used(loops, node) != loops:
            return None
        body, index, low, high = node.args
        longest, ragged = self._extent(node, loops)
        (inner,) = self.workspace.loops(longest, depth=len(loops))
        reads = (part for part in parts_of(body) if isinstance(part, Element) and not self.is_fixed(part))
        is_data_by_row = (
            not any(loops_used(loops[-1:], read) for read in reads) and row_count(loops) <= MOST_CACHED
        )
        is_across = (is_costly(body) or is_data_by_row) and not ragged
        nested = across_rows(loops, inner) if is_across else (*loops, inner)
        body = self.lower(body.xreplace({index: inner.symbol + low - 1}), nested)
        count = self._index(high - low + 1, loops) if ragged else longest
        return Total(body, inner.symbol, 1, count, evaluate=False)

    def _as_product(self, node: Reduction, loops: Loops) -> Expr | None:
        """Σ_k left(i, k) right(k, j) as a product of matrices, if it is that and they are large."""
        body, k, low, high = node.args
        if len(loops) != 2 or low != 1 or not isinstance(node, Total):
            return None
        (i, _, rows), (j, _, columns) = loops
        longest, ragged = self._extent(node, loops)
        left, right = body.as_independent(j, as_Add=False)
        is_separate = i not in symbols_of(right) and j in symbols_of(right)
        if ragged or min(rows, columns, longest) < BLAS_SIDE or not is_separate:
            return None
        m, n = sympy.Dummy(integer=True), sympy.Dummy(integer=True)
        first = Operand(left.xreplace({i: m}), m, rows, k, high)
        second = Operand(right.xreplace({j: n}), k, high, n, columns)
        return MatrixProduct(first, second, i, j)

    def _reduction(self, node: Reduction, loops: Loops) -> Expr:
        if self._is_unrolled(node, loops):
            longest, ragged = self._extent(node, loops)
            terms = [_term(node, S(position), ragged) for position in range(1, longest + 1)]
            return self.lower(reduce(type(node).combine, terms) if terms else node.identity, loops)
        if isinstance(node, LogSumExp) and not is_prefix(node, Rows(loops).indices):
            return self._log_sum(node, loops)
        product = self._as_product(node, loops)
        return self._running(node, loops) if product is None else self._operation(product, loops)

    def _log_sum(self, node: LogSumExp, loops: Loops) -> Expr:
        """m + log Σ exp(x - m) takes one logarithm. It is the same for any m, so m needs no adjoint."""
        longest, ragged = self._extent(node, loops)
        (inner,) = self.workspace.loops(longest, depth=len(loops))
        term = self.stored(_term(node, inner.symbol, ragged), across_rows(loops, inner))
        k = sympy.Dummy(integer=True)
        term = term.xreplace({inner.symbol: k})
        shift = self.stored(finite(Largest(term, k, 1, longest)), loops)
        self.workspace.constants.add(array_and_indices(shift)[0])
        return shift + sympy.log(self.lower(Total(sympy.exp(term - shift), k, 1, longest), loops))

    def _running(self, node: Reduction, loops: Loops) -> Expr:
        """A recurrence, in which row k + 1 of an array holds the first k terms."""
        body, _, low, high = node.args
        (longest, ragged), prefix = self._extent(node, loops), is_prefix(node, Rows(loops).indices)
        used = loops_used(loops, body if prefix else node)
        lengths = [int(loop.high) for loop in used]
        running = self.workspace.temporary([longest + 1, *lengths])
        start, own = self.workspace.loops(*lengths), self.workspace.loops(longest, *lengths)
        self._emit(Element(running, 1, *Rows(start).indices), start, node.identity)
        (k, *at), position = Rows(own).indices, sympy.Dummy(integer=True)
        renamed = {position: k} | dict(zip(Rows(used).indices, at, strict=True))
        term = _term(node, position, ragged and not prefix).xreplace(renamed)
        if row_count(own[1:]) < LONG_LOOP and row_count(own) >= FEWEST_GATHERED:
            term = self._ahead_of({running}, term, (*own[1:], own[0]))
        term = self.lower(term, own)
        self._emit(Element(running, k + 1, *at), own, type(node).combine(Element(running, k, *at), term))
        last = self._index(high - low + 2, loops) if prefix else S(longest + 1)
        return Element(running, last, *Rows(used).indices)

    def _is_worth_inverting(self, node: LowerSolve, loops: Loops) -> bool:
        """Whether the matrix is data, or serves many rows. Products with its inverse then vectorise."""
        lower, right = node.operands
        shared = row_count(loops_used(loops, right)) // row_count(loops_used(loops, lower))
        return self.is_fixed(lower) or shared >= max(
            FEWEST_GATHERED, 2 * self.evaluator.integer(node.shape[0])
        )

    def _operation(self, node: Operation, loops: Loops) -> Expr:
        """One call for each row of the loops that the operands depend on."""
        whole = node.func(*node.operands, evaluate=False)
        batch = loops_used(loops, whole)
        outer, whole = self.workspace.like(batch, whole)

        def axes_of(shape: Iterable[Expr]) -> Loops:
            return self.workspace.loops(*map(self.evaluator.integer, shape), depth=len(outer))

        operands = []
        for name, operand in zip(node.takes, whole.args, strict=True):
            axes = axes_of(operand.shape)
            own, body = loops_used(outer, operand) + axes, operand.at(*Rows(axes).indices)
            if name in node.tables and self.is_fixed(body):
                read = self._data(body, own)
            else:
                read = _at(self._array(body, own, name in node.triangles), own)
            operands.append(as_operand(read, axes))
        call = node.func(*operands, *node.counts, evaluate=False)
        if (call, outer) not in self._results:
            for shape in call.work:  # each call has its own, which no step writes
                axes = axes_of(call.lengths[letter] for letter in shape)
                operands.append(as_operand(_at(self.workspace.spanning(outer + axes), outer + axes), axes))
            own = outer + axes_of(call.shape)
            result = self._results[call, outer] = self.workspace.spanning(own)
            self._emit(_at(result, own), own, node.func(*operands, *node.counts, evaluate=False))
        indices = (self._index(index, loops) for index in node.indices)
        return Element(self._results[call, outer], *Rows(batch).indices, *indices)

    def _root(self, node: Root, loops: Loops) -> Expr:
        unknown = node.args[2]

        def visit(part: Expr) -> Expr:
            if unknown not in symbols_of(part):
                return self.lower(part, loops)
            return part.func(*map(visit, part.args)) if part.args else part

        return Root(*map(visit, node.args), evaluate=False)


def _term(node: Reduction, position: Expr, ragged: bool) -> Expr:
    """Counted from 1. If it is `ragged`, some rows have ended before this."""
    body, index, low, high = node.args
    value = body.xreplace({index: position + low - 1})
    return Where(LessEqual(position, high - low + 1), value, node.identity) if ragged else value


def _by_logarithms(factors: tuple[Expr, ...], power: Expr) -> Expr:
    """A power of a product of factors that are not negative, in a form that vectorises."""
    positive = sympy.Mul(*(Less(0, factor) for factor in factors))
    of_zero = Where(Less(power, 0), S.Infinity, Equal(power, 0))
    return Where(positive, sympy.exp(power * sympy.Add(*map(log_of, factors)), evaluate=False), of_zero)


def _choice(index: Expr, options: list[tuple[int, Expr]]) -> Expr:
    """A balanced tree of comparisons."""
    if len(options) == 1:
        return options[0][1]
    middle = len(options) // 2
    test = Equal(index, options[0][0]) if middle == 1 else LessEqual(index, options[middle - 1][0])
    return Where(test, _choice(index, options[:middle]), _choice(index, options[middle:]))
