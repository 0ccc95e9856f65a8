"""Put the rows of a term in an order in which reading parameters through indices costs least.

Rows that read `a[item[n]]` and `b[person[n]]` may fill most of a table of items by persons. A loop over that
table reads one `a` and consecutive `b`, so it vectorises. Otherwise, rows that share an index are spread out,
because each addition to an adjoint must wait for the last addition to the same one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sympy import Add, Expr, S, Tuple

from mhdsl.functions.primitive import Where
from mhdsl.functions.record import record_of
from mhdsl.ir.indexed import Element, LogSumExp, Reduction, is_read, parts_of, rewrite, symbols_of
from mhdsl.ir.operations import Operation
from mhdsl.ir.steps import Rows, Step
from mhdsl.model.scope import located
from mhdsl.passes.flatten import Program
from mhdsl.passes.workspace import Workspace, row_count

LEAST_SAVED, LEAST_SHARE_SAVED = 2000, 0.2  # exponentials, to repay compiling one more loop
LANES = 8  # far-apart stretches of the rows, which take turns
# In the units of a function's cost.
INDEXED_READ, LOOP_START = 4.0, 16  # the second is in rows


class Table(NamedTuple):
    """Where each row is."""

    outer: Any
    inner: Any

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.outer.max()) + 1, int(self.inner.max()) + 1

    @property
    def work(self) -> int:
        """In rows."""
        return self.shape[0] * (self.shape[1] + LOOP_START)


def reorder(program: Program, fewest_rows: int) -> Program:
    terms, sentences = [], []
    steps = [_spread_out(step, program.workspace, fewest_rows) for step in program.steps]
    for term in program.terms:
        if len(term.rows.loops) != 1 or row_count(term.rows.loops) < fewest_rows:
            terms.append(term)
            continue
        with located(term.span):
            merged = _Rows(term, program.workspace).with_nested_effects_added(steps)
            groups = _Rows(merged, program.workspace).by_length()
            terms += [_Rows(group, program.workspace).reordered() for group in groups]
        for group, new in zip(groups, terms[-len(groups) :], strict=True):
            if len(new.rows.loops) == 2 and term.span is not None:
                count, shape = row_count(group.rows.loops), [int(loop.high) for loop in new.rows.loops]
                table = f"a table of {shape[0]:,} by {shape[1]:,}"
                sentences.append(f"Line {term.span.line}: {count:,} terms are computed as {table}.")
    collapses = (*program.collapses, *dict.fromkeys(sentences))
    return replace(program, steps=tuple(steps), terms=tuple(terms), collapses=collapses)


def _spread_out(step: Step, workspace: Workspace, fewest_rows: int) -> Step:
    """The sums over groups wait on one another in the same way."""
    loops = step.rows.loops
    if not (step.accumulates and step.indices) or len(loops) != 1 or row_count(loops) < fewest_rows:
        return step
    both = _Rows(step.with_body(Tuple(*step.indices, step.body)), workspace).in_lanes(step.indices)
    return replace(both, indices=both.body.args[:-1], body=both.body.args[-1])


class _Rows:
    def __init__(self, term: Step, workspace: Workspace) -> None:
        self.term, self.workspace, self.evaluator = term, workspace, workspace.evaluator
        self.grid, (self.row,) = workspace.grid(term.rows.loops), term.rows.indices
        parts = (part for part in parts_of(term.body) if self.row in symbols_of(part))
        self.reads = [part for part in parts if isinstance(part, Element) and not workspace.is_fixed(part)]

    def with_nested_effects_added(self, steps: list[Step]) -> Step:
        """a[class[n]] + b[school[n]] is computed once for each class, by one more of the `steps`."""
        codes = cache(lambda column: _codes(self._values(column)))

        @cache
        def kinds(term: Expr) -> Any:
            return _joined([codes(column) for column in dict.fromkeys(self._columns(term))])

        @cache
        def added(effects: Expr, finest: Expr) -> Expr:
            examples = np.unique(kinds(finest), return_index=True)[1]
            table = self._at(examples, effects)
            array = self.workspace.spanning(table.rows.loops)
            steps.append(Step(array, table.rows.indices, table.rows, table.body, table.span))
            return Element(array, Element(self.workspace.column(kinds(finest) + 1, integer=True), self.row))

        def rule(node: Expr) -> Expr:
            effects = [term for term in node.args if node.is_Add and term.as_coeff_Mul()[1] in self.reads]
            effects = [term for term in effects if self._is_by_row(term)]
            for finest in effects if len(effects) > 1 else ():
                own = kinds(finest)
                nested = Add(*(term for term in effects if _joined([own, kinds(term)]).max() == own.max()))
                if nested.is_Add and 0 < own.max() < self.grid.size / 4:
                    sign = -1 if nested.could_extract_minus_sign() else 1
                    return rule(node - nested + sign * added(sign * nested, finest.as_coeff_Mul()[1]))
            return node

        return self.term.with_body(rewrite(self.term.body, rule))

    def by_length(self) -> list[Step]:
        """Each row of a loop pays for the longest log-sum-exp, so many shorter ones get their own loop."""
        sums = (part for part in parts_of(self.term.body) if isinstance(part, LogSumExp))
        ragged = [length for node in sums if self._is_column(length := node.args[3] - node.args[2] + 1)]
        if not ragged:
            return [self.term]
        lengths = self._values(ragged[0])
        limits, least = [lengths.max()], max(LEAST_SAVED, LEAST_SHARE_SAVED * lengths.sum())
        for length in np.unique(lengths)[::-1]:
            if np.sum(lengths <= length) * (limits[-1] - length) >= least:
                limits.append(length)
        group = np.searchsorted(limits[::-1], lengths)
        if np.bincount(group).min() < 2:
            return [self.term]
        return [self._at(np.flatnonzero(group == k), self.term.body) for k in range(len(limits))]

    def _at(self, rows: Any, body: Expr) -> Step:
        """A body over these rows, in this order. Each column of data is put in that order."""
        (loop,), columns = self.workspace.loops(len(rows)), dict.fromkeys(self._columns(body))
        moved = {column: self._read(column, self._values(column)[rows], loop.symbol) for column in columns}
        return replace(self.term, rows=Rows((loop,)), body=body.xreplace(moved))

    def _read(self, column: Expr, values: Any, *indices: Expr) -> Expr:
        return Element(self.workspace.column(values, integer=column.is_integer), *indices)

    def reordered(self) -> Step:
        columns = dict.fromkeys(column for read in self.reads for column in self._columns(read))
        keys = [self._values(column) for column in columns]
        if not keys or self.row in columns or self.term.body.has(Operation) or not np.isfinite(keys).all():
            return self.term
        table = min(_tables(keys), key=lambda table: table.work)
        cost = self._cost(self.term.body)
        if table.work * cost < 0.8 * self.grid.size * (cost + INDEXED_READ * len(self.reads)):
            return self._as_table(table)
        return self.in_lanes(list(columns))

    def in_lanes(self, indices: Sequence[Expr]) -> Step:
        """If rows that follow one another often share one of these."""
        keys = (self._values(index) for index in indices if self._is_column(index))
        if all(np.mean(key[1:] == key[:-1]) < 0.25 for key in keys):
            return self.term
        order = np.argsort(np.arange(self.grid.size) % -(-self.grid.size // LANES), kind="stable")
        return self._at(order, self.term.body)

    def _is_by_row(self, node: Expr) -> bool:
        """Whether it has one value for each row."""
        return self.row in symbols_of(node) and not self.evaluator.has_counters(node, but=[self.row])

    def _is_column(self, node: Expr) -> bool:
        return not isinstance(node, Tuple) and self.workspace.is_fixed(node) and self._is_by_row(node)

    def _columns(self, node: Expr) -> Iterator[Expr]:
        if self._is_column(node):
            yield node
        elif self.row in symbols_of(node):
            yield from (column for argument in node.args for column in self._columns(argument))

    def _values(self, column: Expr) -> Any:
        return self.grid.flat(self.evaluator.at(column, self.grid))

    def _cost(self, node: Expr) -> float:
        """Of one row. A function that does not vectorise counts for more."""
        if self.row not in symbols_of(node):
            return 0.0
        if is_read(node) or self.workspace.is_fixed(node):
            return 0.2
        inner = sum(map(self._cost, node.args))
        if isinstance(node, Reduction):
            is_known = all(self._is_column(self.row + end) for end in node.args[2:])
            return inner * (self.evaluator.span(node, self.grid)[2] if is_known else 2)
        own = 0.1 if node.is_Add or node.is_Mul or node.is_Pow else record_of(node).cost
        return inner + (own if own < 10 else 5 * own)

    def _as_table(self, table: Table) -> Step:
        """A cell that has no row computes some other row's data, and is then left out."""
        workspace, loops = self.workspace, self.workspace.loops(*table.shape)
        indices, rows = Rows(loops).indices, np.arange(self.grid.size)
        examples = [np.zeros(length, np.intp) for length in table.shape]  # a row at each value of each index
        for example, places in zip(examples, table, strict=True):
            example[places] = rows
        cells, present = np.repeat(examples[0][:, None], table.shape[1], axis=1), np.zeros(table.shape)
        cells[table], present[table] = rows, 1

        def moved(column: Expr) -> Expr:
            values = self._values(column)
            if np.all(values - table.inner == values[0] - table.inner[0]) and values[0] % 1 == 0:
                return indices[1] - 1 + int(values[0] - table.inner[0])
            for index, example, places in zip(indices, examples, table, strict=True):
                if np.array_equal(values[example][places], values):
                    return self._read(column, values[example], index)
            return self._read(column, values[cells], *indices)

        columns = dict.fromkeys(self._columns(self.term.body))
        body = self.term.body.xreplace({column: moved(column) for column in columns})
        if not present.all():
            body = Where(Element(workspace.column(present), *indices), body, S.Zero)
        return replace(self.term, rows=Rows(loops), body=body)


def _tables(keys: Sequence[Any]) -> Iterator[Table]:
    """Along the inner index, one key may count upwards. Every other key stays the same."""
    codes = [_codes(key) for key in keys]
    together = _joined(codes)
    repeats = _repeats(together)
    yield Table(together, repeats)
    for k, key in enumerate(keys):
        if np.all(key % 1 == 0):
            yield Table(_joined([*codes[:k], *codes[k + 1 :], repeats]), (key - key.min()).astype(np.intp))


def _codes(values: Any) -> Any:
    """A number from 0 for each distinct value. Small whole numbers need no sorting."""
    if not (values.min() >= 0 and values.max() <= 8 * len(values) and np.all(values == np.floor(values))):
        return np.unique(values, return_inverse=True)[1]
    whole = values.astype(np.intp)
    return (np.cumsum(np.bincount(whole) > 0) - 1)[whole]


def _joined(codes: Sequence[Any]) -> Any:
    """A number from 0 for each combination that occurs."""
    joint = codes[0]
    for code in codes[1:]:
        joint = _codes(joint * (code.max() + 1) + code)
    return joint


def _repeats(codes: Any) -> Any:
    """How many earlier rows have the same code."""
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    repeats = np.empty_like(order)
    repeats[order] = np.arange(len(codes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return repeats
