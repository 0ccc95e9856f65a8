"""The joint density, rearranged to be read: names are kept, long parts get names, and sums come apart.

It is all steps and sums that an Evaluator can compute, so the page can be checked by its numbers.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

import sympy
from sympy import Add, Expr, S, Symbol

from mhdsl.derivation.elements import by_element
from mhdsl.derivation.gradient import Share, Shares, gathered_steps
from mhdsl.derivation.nodes import Slope, is_index
from mhdsl.derivation.tidy import collected, summed, tidy
from mhdsl.errors import Span
from mhdsl.functions import LogAddExp, LogSubtractExp
from mhdsl.functions.logic import Floor, wall_condition
from mhdsl.functions.primitive import Comparison, Where
from mhdsl.functions.root import Root
from mhdsl.ir.array import over
from mhdsl.ir.graphs import components
from mhdsl.ir.indexed import (
    Choose,
    Element,
    LogSumExp,
    Node,
    Operand,
    new_index,
    parts_of,
    rewrite,
    size_of,
    symbols_of,
)
from mhdsl.ir.operations import Cholesky, Forward
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.model.checked import Variable
from mhdsl.model.distributions import Mixture
from mhdsl.passes.inline import inline
from mhdsl.passes.joint import Joint, Summed, Term
from mhdsl.passes.marginalise import marginalise
from mhdsl.transforms.structured import CHOLESKY, LOG

LONG_PART = 24  # nodes; a longer sum inside a function would be repeated in every derivative


def _kept_by_name(joint: Joint) -> set[Symbol]:
    """Arrays that read better by name. Those that hide a discrete unknown must be inlined to sum it out."""
    discrete = {block.coordinate for block in joint.blocks if block.integer}

    def inputs(array: Symbol) -> list[Symbol]:
        return [symbol for step in joint.evaluator.steps.get(array, ()) for symbol in symbols_of(step.body)]

    for group in components([step.array for step in joint.steps] if discrete else [], inputs):
        if any(symbol in discrete for array in group for symbol in inputs(array)):
            discrete.update(group)
    kept = {step.array for step in joint.model.definitions}
    for block in joint.blocks:
        site = block.site
        is_tied = site.structure and site.structure.helper not in (LOG, CHOLESKY)  # those cancel if inlined
        has_moving_ends = not joint.evaluator.is_fixed(sympy.Tuple(*site.support))
        if is_tied or has_moving_ends or any(step.body.has(Root) for step in block.steps):
            kept.add(site.variable.symbol)
    return kept - discrete


class Worked:
    def __init__(self, joint: Joint, sampled: Collection[Symbol]) -> None:
        """`joint` is in the user's own variables. Whole numbers that are not `sampled` are summed out."""
        self.joint = marginalise(inline(replace(joint, stored=joint.stored | _kept_by_name(joint))), sampled)
        self.shapes = dict(self.joint.evaluator.shapes)
        self.varying = set(self.joint.evaluator.varying)
        self.names = {*joint.model.variables, *(symbol.name for symbol in self.shapes)}
        self.order = {variable.symbol: variable.span.start for variable in joint.model.variables.values()}
        self._numbers = itertools.count(1)
        steps = (*joint.steps, *self.joint.steps)
        self._roots = {step.body: step.left for step in steps if step.body.has(Root)}
        self.parts: list[Step] = []  # long parts of the terms, under new names
        # For each unknown that is summed out, under their labels.
        self.tables: dict[Symbol, dict[str, list[Step]]] = defaultdict(dict)
        self._renamed: dict[Symbol, Symbol] = {}
        for unknown in self.joint.summed:
            self._tabulate(unknown)
        self.terms = self._merged([term for term in self.joint.terms if wall_condition(term.body) is None])

    def unused(self, name: str) -> Symbol:
        """A symbol for the page's own use."""
        choices = itertools.chain([name], (f"{name}_{k}" for k in itertools.count()))
        return Symbol(next(choice for choice in choices if choice not in self.names), real=True)

    def _is_fixed(self, node: Expr) -> bool:
        return symbols_of(node).isdisjoint(self.varying)

    def _new_array(self, name: str, shape: tuple[Expr, ...]) -> Symbol:
        if name[1:2] == "_" and name[0] in self.names:  # b_z could be read as b[z]
            name = name[0].upper() + name[1:]
        array = self.unused(name)
        self.names.add(array.name)
        self.varying.add(array)
        self.shapes[array] = shape
        return array

    def _tabulate(self, unknown: Summed) -> None:
        name, lines = unknown.variable.name, self.tables[unknown.variable.symbol]
        for letter, label, table in (("a", "each state", unknown.single), ("b", "each move", unknown.pair)):
            if table is not None:
                self._renamed[table] = self._new_array(f"{letter}_{name}", self.shapes[table])
                steps = (step for step in unknown.shares if step.array == table)
                shares = [Share(s.rows, s.indices, self._readable(s.body, s.rows)) for s in steps]
                lines[label] = list(gathered_steps(self._renamed[table], shares, self.shapes[table]))
        if (message := unknown.message) is not None:
            self._renamed[message.array] = array = self._new_array(f"m_{name}", self.shapes[message.array])
            body = message.body
            if isinstance(body, Forward):
                body = self._forward(unknown.variable, message.rows, body)
            lines["their sum"] = [replace(message, array=array, body=tidy(body).xreplace(self._renamed))]

    def _forward(self, unknown: Variable, chains: Rows, node: Forward) -> Expr:
        """The forward algorithm, as the recurrence that it is."""
        single, pair = (tidy(operand).xreplace(self._renamed) for operand in node.operands)
        (length, states), outer = single.shape, chains.indices
        shape = (states, *(loop.high for loop in chains.loops), length)
        alpha = self._new_array(f"forward_{unknown.name}", shape)
        k, t = new_index("k"), new_index("t")
        rows = chains.within(Loop(k, S.One, states))
        when = S.One if pair.shape[0] == 1 else t
        arriving = over(states, lambda j: Element(alpha, j, *outer, t - 1) + pair.at(when, j, k), LogSumExp)
        self.tables[unknown.symbol]["forward"] = [
            Step(alpha, (k, *outer, S.One), rows, single.at(S.One, k)),
            Step(alpha, (k, *outer, t), rows.within(Loop(t, S(2), length)), single.at(t, k) + arriving),
        ]
        return over(states, lambda j: Element(alpha, j, *outer, length), LogSumExp)

    def _merged(self, terms: list[Term]) -> list[Term]:
        """One term for each statement and set of rows."""
        groups: dict[tuple[int, Rows], list[Term]] = defaultdict(list)
        for term in terms:
            if isinstance(term.body, Forward) and term.site is not None:
                body = self._forward(term.site.variable, term.rows, term.body)
            else:
                body = self.settled(term, term.body)
            groups[term.span.start, term.rows].append(replace(term, body=body))
        return [
            replace(found[0], body=self._readable(Add(*(term.body for term in found)), rows))
            for (_, rows), found in groups.items()
        ]

    def without_roots(self, body: Expr) -> Expr:
        """With a variable that has no closed form in its coordinate under its own name."""
        return body.xreplace(self._roots)

    def settled(self, term: Term, body: Expr) -> Expr:
        """Without the cases of a distribution's formula that this data never meets."""
        model, body = self.joint.model, tidy(body)
        mixture = term.site is not None and isinstance(term.site.distribution, Mixture)
        if model.dataset is None or not (mixture or term.kind in ("censored", "normaliser")):
            return body
        grid, known = model.evaluator.grid(term.rows), {}
        for test in (part for part in parts_of(body) if isinstance(part, Comparison)):
            simple = all(isinstance(p, Comparison | Floor | Element) for p in parts_of(test) if p.is_Function)
            if simple and all(s in grid.indices or s in model.evaluator.values for s in symbols_of(test)):
                verdicts = model.evaluator.at(test, grid)
                if grid.size and verdicts.min() == verdicts.max():
                    known[test] = S(int(verdicts.min()))
        return tidy(body.xreplace(known))

    def _readable(self, body: Expr, rows: Rows) -> Expr:
        body = tidy(self.without_roots(body).xreplace(self._renamed))
        if not Rows(rows.loops).rectangular:
            return body
        return self._with_named_parts(self._with_named_matrices(body, rows), rows)

    def _with_named_matrices(self, body: Expr, rows: Rows) -> Expr:
        def named(node: Expr) -> Expr:
            if not (isinstance(node, Operand) and len(node.shape) == 2 and node.shape[1] != 1):
                return node
            entry, free = node.args[0], set(filter(is_index, symbols_of(node)))
            is_short = entry.is_Atom or isinstance(entry, Element | Choose | Cholesky | Where)
            if is_short or not free <= set(rows.indices):
                return node
            loops = (Loop(index, S.One, length) for index, length in zip(node.bound, node.shape, strict=True))
            return Operand(self._name(entry, (rows if free else Rows()).within(*loops), "M"), *node.args[1:])

        return rewrite(body, named)

    def _with_named_parts(self, body: Expr, rows: Rows) -> Expr:
        done: dict[Expr, Expr] = {}

        def is_long(node: Expr, parent: Expr) -> bool:
            if isinstance(parent, LogAddExp | LogSubtractExp):
                return size_of(node) > LONG_PART // 2 and not isinstance(node, LogAddExp)
            if not node.is_Add or parent.is_Add or size_of(node) <= LONG_PART:
                return False
            reads = {p for p in parts_of(node) if isinstance(p, Element) and p.args[0] in self.varying}
            return max(len(reads), len(symbols_of(node) & self.varying)) > 2

        def visit(node: Expr, parent: Expr) -> Expr:
            if size_of(node) <= LONG_PART // 2 or self._is_fixed(node):
                return node
            if node not in done:
                closed = isinstance(node, Node | Where | Root)
                short = node if closed else node.func(*(visit(part, node) for part in node.args))
                done[node] = self._name(short, rows) if node is not body and is_long(short, parent) else short
            return done[node]

        return visit(body, S.Zero)

    def _name(self, part: Expr, rows: Rows, letter: str = "r") -> Expr:
        array = self._new_array(f"{letter}{next(self._numbers)}", tuple(loop.high for loop in rows.loops))
        self.parts.append(Step(array, rows.indices, rows, part))
        return self.parts[-1].left

    @cached_property
    def walls(self) -> list[tuple[Expr, Rows]]:
        """The conditions outside which the density is zero, each once."""
        found: dict[tuple[Expr, Rows], None] = {}
        for term in self.joint.terms:
            if (condition := wall_condition(tidy(term.body))) is not None:
                ends = (end for loop in term.rows.loops for end in (loop.low, loop.high))
                used = symbols_of(sympy.Tuple(condition, term.rows.condition, *ends))
                loops = tuple(loop for loop in term.rows.loops if loop.symbol in used)
                found[condition, Rows(loops, term.rows.condition)] = None
        return list(found)

    @cached_property
    def steps(self) -> list[Step]:
        tied = {b.helper: len(b.site.rows.loops) for b in self.joint.blocks if b.helper}
        own: list[Step] = []
        for step in (s.with_body(tidy(s.body)) for s in self.joint.steps if s.array not in self._renamed):
            own += by_element(step, tied[step.array]) if step.array in tied else [step]
        tables = (step for lines in self.tables.values() for steps in lines.values() for step in steps)
        return [*own, *self.parts, *tables]

    @cached_property
    def totals(self) -> list[Expr]:
        """The log density: a sum for each statement, and then whatever no coordinate changes."""
        by_statement: dict[Span, list[Expr]] = defaultdict(list)
        constants = []
        for term in self.terms:
            fixed, varying = sympy.sift(Add.make_args(term.body), self._is_fixed, binary=True)
            constants += [summed(part, term.rows) for part in fixed]
            by_statement[term.span].append(summed(Add(*varying), term.rows))
        totals = (tidy(Add(*parts)) for parts in (*by_statement.values(), constants))
        return [collected(total, self.varying) for total in totals if total != 0]

    @cached_property
    def slopes(self) -> list[Step]:
        """The derivative in each array on the way back from the terms, and then in each coordinate."""
        varying = self.varying | {Slope.along(array) for array in self.varying}
        return [step.with_body(collected(step.body, varying)) for step in self._slopes()]

    def _slopes(self) -> Iterator[Step]:
        steps: dict[Symbol, list[Step]] = defaultdict(list)
        for step in self.steps:
            steps[step.array].append(step)
        coordinates = dict.fromkeys(block.coordinate for block in self.joint.blocks if not block.integer)

        def inputs(expressions: list[Expr]) -> list[Symbol]:
            found = {symbol for expression in expressions for symbol in symbols_of(expression) & self.varying}
            return sorted(found, key=lambda symbol: symbol.name)

        def reads(array: Symbol) -> list[Symbol]:
            return inputs([step.body for step in steps[array]])

        active: dict[Symbol, None] = {}
        for group in components(inputs([term.body for term in self.terms]), reads):
            if any(array in coordinates or any(s in active for s in reads(array)) for array in group):
                active |= dict.fromkeys(array for array in group if not array.is_integer)
        shares = Shares(active)
        for term in self.terms:
            shares.add(term.body, term.rows)
        for array in active:
            for step in steps[array]:
                shares.add(step.body, step.rows, Element(Slope.along(array), *step.indices))
        for array in [*(a for a in reversed(active) if a not in coordinates), *coordinates]:
            found = [share._replace(weight=self.without_roots(share.weight)) for share in shares.of[array]]
            yield from gathered_steps(Slope.along(array), found, self.shapes[array])
