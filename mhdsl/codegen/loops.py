"""The loops of lowered steps, forwards and backwards, as lines of Python."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sympy import Expr, S, Symbol

from mhdsl.codegen.memory import Memory, integer_text
from mhdsl.codegen.printer import Printer
from mhdsl.functions.root import Root
from mhdsl.ir.indexed import Element, Total, array_and_indices, symbols_of
from mhdsl.ir.operations import Operation
from mhdsl.ir.scan import RESTS, Member, Scan
from mhdsl.ir.steps import Loop, Loops, Step
from mhdsl.numerics.choices import midway
from mhdsl.numerics.matrices import nonzero
from mhdsl.passes.differentiate import Reads, Tape, local
from mhdsl.passes.workspace import row_count

Lines = list[str]
TURN = Symbol("turn", integer=True)
SEED = local("seed")  # the adjoint of what a step writes
BISECTIONS = 66
SERIAL_PACE, VECTOR_PACE = 1.5, 0.3  # nanoseconds for each unit of the printer's cost


class Store(NamedTuple):
    target: str
    operator: str  # "=" or "+="
    value: Expr
    summed: bool  # the same target at every pass of the innermost loop, so it is kept in a register


class Body(NamedTuple):
    """What comes before, within and after the innermost loop."""

    before: Lines
    within: Lines
    after: Lines


def indented(lines: Iterable[str]) -> Lines:
    return [f"    {line}" for line in lines]


def counted(name: str, length: object, body: Lines, backwards: bool = False) -> Lines:
    limits = f"{length} - 1, -1, -1" if backwards else length
    return [f"for {name} in range({limits}):", *indented(body)]


class LoopWriter:
    """Where a method takes `recurring`, those are the arrays of the scan that the step is in."""

    def __init__(self, memory: Memory) -> None:
        self.memory, self.printer = memory, Printer()
        self.cost = 0.0  # of one gradient, in nanoseconds
        self._tapes: dict[tuple[Expr, Expr], tuple[Tape, Expr]] = {}

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """For lines that a gradient does not run."""
        cost = self.cost
        yield
        self.cost = cost

    def term(self, step: Step, with_gradient: bool) -> Lines:
        """Add to `total`. A term's adjoint is 1, so its gradient is taken in the same pass."""
        (tape, result), loops = self._tape(step), step.rows.loops
        stores = [Store("total", "+=", result, summed=False)]
        if with_gradient:
            stores += self._scatter(tape.adjoints(result, S.One, gated=False), loops, set())
        return _nest(loops, self._body(step, tape, stores, set(), {}))

    def write(self, part: Step | Scan, backwards: bool) -> Lines:
        """The values, or `backwards` the adjoints."""
        if isinstance(part, Scan):
            return self._scan(part, backwards)
        return self._step(part, part.rows.loops, set(), backwards)

    def _step(self, step: Step, loops: Loops, recurring: Set[Symbol], backwards: bool) -> Lines:
        """Within the last of its `loops`. A scan sets the counters of the others."""
        if isinstance(step.body, Operation):
            calls = loops[: len(loops) - len(step.body.shape)]
            return _nest(calls, Body([], self._call(step, backwards), []))
        body = self._backward(step, recurring) if backwards else self._forward(step, recurring)
        return _nest(loops, body, backwards and bool(recurring))

    def _scan(self, scan: Scan, backwards: bool) -> Lines:
        recurring = {member.step.array for member in scan.members}
        if len(scan.members) == 1 and np.all(np.diff(scan.members[0].rows) == 1):
            step = _outermost_first(scan.members[0])
            return self._step(step, step.rows.loops, recurring, backwards)
        lines: Lines = []
        for member in reversed(scan.members) if backwards else scan.members:
            if body := self._step(_outermost_first(member), member.inner, recurring, backwards):
                lines += self._in_its_turn(member, body)
        return counted(TURN.name, scan.turns, lines, backwards) if lines else []

    def _in_its_turn(self, member: Member, body: Lines) -> Lines:
        """Set the outer counters: from the turn if they keep step with it, and otherwise from the data."""
        workspace, turns = self.memory.workspace, np.flatnonzero(member.rows != RESTS)
        first, last = turns[0], turns[-1]

        def column(values: np.ndarray) -> str:
            turn = Loop(TURN, S.One, S(len(values)))
            return f"int({self.memory.value(Element(workspace.column(values), TURN), (turn,))})"

        grid, counters = workspace.grid(member.outer.loops), []
        for index in member.outer.indices:
            values = grid.flat(grid.indices[index])[member.rows] - 1
            pace = np.unique(np.diff(values[first : last + 1]))
            if len(pace) <= 1:
                linear = int(values[first]) + int(pace.sum()) * (TURN - first)
                counters.append(f"{index.name} = {integer_text(linear)}")
            else:
                counters.append(f"{index.name} = {column(values)}")
        if len(turns) == len(member.rows):
            return counters + body
        is_stretch = len(turns) == last - first + 1
        runs = f"{first} <= {TURN.name} <= {last}" if is_stretch else f"{column(member.rows)} >= 0"
        return [f"if {runs}:", *indented(counters + body)]

    def _tape(self, step: Step) -> tuple[Tape, Expr]:
        key = step.left, step.body
        if key not in self._tapes:
            tape = Tape(self.memory.moves, self.memory.is_finite)
            scalar = step.body.args[0] if isinstance(step.body, Total) else step.body
            self._tapes[key] = tape, tape.value(scalar)
        return self._tapes[key]

    def _loops(self, step: Step) -> Loops:
        """With the loop of a Total, at its longest."""
        if not isinstance(step.body, Total):
            return step.rows.loops
        longest = self.memory.evaluator.span(step.body, self.memory.workspace.grid(step.rows.loops))[2]
        return (*step.rows.loops, Loop(step.body.args[1], S.One, S(longest)))

    def _forward(self, step: Step, recurring: Set[Symbol]) -> Body:
        tape, result = self._tape(step)
        loops, adds = self._loops(step), step.accumulates or isinstance(step.body, Total)
        summed = adds and bool(loops) and loops[-1].symbol not in symbols_of(step.left)
        store = Store(self.memory.value(step.left, loops), "+=" if step.accumulates else "=", result, summed)
        return self._body(step, tape, [store], recurring, {})

    def _backward(self, step: Step, recurring: Set[Symbol]) -> Body:
        tape, result = self._tape(step)
        tape.reads[SEED] = step.left
        stores = self._scatter(tape.adjoints(result, SEED, gated=True), self._loops(step), recurring)
        # The step's own value need not be computed again.
        is_stored = not step.accumulates and not isinstance(step.body, Total) and result in tape.assignments
        return self._body(step, tape, stores, recurring, {result: step.left} if is_stored else {})

    def _scatter(self, adjoints: dict[Expr, Expr], loops: Loops, recurring: Set[Symbol]) -> list[Store]:
        return [
            Store(self.memory.adjoint(read, loops), "+=", value, _is_steady(read, loops, recurring))
            for read, value in adjoints.items()
        ]

    def _body(
        self, step: Step, tape: Tape, stores: Sequence[Store], recurring: Set[Symbol], known: Reads
    ) -> Body:
        if not stores:
            return Body([], [], [])
        loops, memory, is_total = self._loops(step), self.memory, isinstance(step.body, Total)
        reads, assignments = tape.needed((store.value for store in stores), known)
        body, cost = Body([], [], []), self.printer.cost
        for symbol, read in reads.items():
            source = memory.adjoint(read, loops) if symbol == SEED else memory.value(read, loops)
            lines = body.before if _is_steady(read, loops, set() if is_total else recurring) else body.within
            lines.append(f"{symbol.name} = {source}")
        body.within.extend(self._assignments(assignments))
        for number, store in enumerate(stores):
            value = self.printer.doprint(store.value)
            if store.summed:
                body.before.append(f"sum{number} = 0.0")
                body.within.append(f"sum{number} += {value}")
                body.after.append(f"{store.target} {store.operator} sum{number}")
            else:
                body.within.append(f"{store.target} {store.operator} {value}")
        is_serial = recurring or row_count(loops) < 8 or any("int(" in store.target for store in stores)
        work = self.printer.cost - cost + 0.1 * (len(reads) + len(stores))
        self.cost += row_count(loops) * work * (SERIAL_PACE if is_serial else VECTOR_PACE)
        if not is_total:
            return body
        count = memory.number(step.body.args[3], step.rows.loops)
        inner = counted(loops[-1].symbol.name, f"int({count})" if "[" in count else count, body.within)
        return Body([], [*body.before, *inner, *body.after], [])

    def _assignments(self, assignments: dict[Symbol, Expr]) -> Lines:
        lines: Lines = []
        for symbol, node in assignments.items():
            if isinstance(node, Root):
                lines += self._bisection(symbol, node)
            else:
                lines.append(f"{symbol.name} = {self.printer.doprint(node)}")
        return lines

    def _bisection(self, symbol: Symbol, root: Root) -> Lines:
        level, increasing, unknown, low, high = root.args
        show, call = self.printer.doprint, self.printer.call
        value = show(increasing.xreplace({unknown: local("middle")}))
        self.printer.cost += 20 * BISECTIONS
        halve = [
            f"middle = {call(midway, 'below', str(symbol))}",
            f"excess = {value} - ({show(level)})",
            # Overflow gives NaN only far out, or hard against an end at 0.
            "if excess >= 0.0 or (excess != excess and (middle > 1.0 or -1.0 < middle < 0.0)):",
            f"    {symbol} = middle",
            "else:",
            "    below = middle",
        ]
        return [f"below = {show(low)}", f"{symbol} = {show(high)}", *counted("halving", BISECTIONS, halve)]

    def _call(self, step: Step, backwards: bool) -> Lines:
        """See `Operation` for the order of the arguments."""
        node, memory, call = step.body, self.memory, self.printer.call
        batch = step.rows.loops[: len(step.rows.loops) - len(node.shape)]

        def pointer(read: Expr, rank: int, shift: int = 0) -> str:
            array, indices = array_and_indices(read)
            name, offset = memory.place(array)
            return f"{name}[{memory.address(array, indices[: len(indices) - rank], batch, offset + shift)}:]"

        arrays = [(operand.args[0], len(operand.shape)) for operand in node.operands]
        moving = [*arrays[: len(node.takes)], (step.left, len(node.shape))]
        values = [pointer(*array) for array in (*moving, *arrays[len(node.takes) :])]
        lengths = [int(length) for length in node.lengths.values()]
        if not backwards:
            lines = [call(node.kernel, *values, *map(str, lengths))]
        elif node.adjoint is None:
            return []
        else:
            named = zip([*node.takes, "result"], moving, strict=True)
            adjoints = [pointer(*a, memory.adjoint_shift) for name, a in named if name not in node.tables]
            # A result that nothing used may be NaN, and must not spoil the gradient.
            used = call(nonzero, adjoints[-1], str(math.prod(node.shape)))
            lines = [f"if {used} > 0:", f"    {call(node.adjoint, *values, *adjoints, *map(str, lengths))}"]
        self.cost += row_count(batch) * node.cost(*lengths)
        return lines


def _nest(loops: Loops, body: Body, backwards: bool = False) -> Lines:
    before, lines, after = body
    for loop in reversed(loops if lines else ()):
        lines = [*before, *counted(loop.symbol.name, loop.high, lines, backwards), *after]
        before, after = [], []
    return [*before, *lines, *after]


def _outermost_first(member: Member) -> Step:
    return replace(member.step, rows=member.outer.within(*member.inner))


def _is_steady(read: Expr, loops: Loops, recurring: Set[Symbol]) -> bool:
    """Whether it is the same element, with the same value, at every pass of the innermost loop."""
    return bool(loops) and loops[-1].symbol not in symbols_of(read) and recurring.isdisjoint(symbols_of(read))
