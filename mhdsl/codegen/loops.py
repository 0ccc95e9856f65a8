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
from mhdsl.functions.record import record_of
from mhdsl.functions.root import Root
from mhdsl.ir.indexed import Element, Total, array_and_indices, symbols_of
from mhdsl.ir.operations import Operation
from mhdsl.ir.scan import RESTS, Member, Scan
from mhdsl.ir.steps import Loop, Loops, Rows, Step
from mhdsl.numerics.choices import midway
from mhdsl.numerics.matrices import nonzero
from mhdsl.passes.costs import LONG_LOOP, MOST_CACHED
from mhdsl.passes.differentiate import Reads, Tape, local
from mhdsl.passes.workspace import row_count

Lines = list[str]
TURN = Symbol("turn", integer=True)
SEED = local("seed")  # the adjoint of what a step writes
BISECTIONS = 66
MOST_KEPT = 20_000  # rows; with more, reading a value back is as slow as a vectorised exp
SERIAL_PACE, VECTOR_PACE = 1.5, 0.3  # nanoseconds for each unit of the printer's cost
LATENCY = 12  # nanoseconds that a recurrence waits for a function, with nothing else to do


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


class Reverse(NamedTuple):
    """What a step does backwards."""

    adjoints: dict[Expr, Expr]  # what it adds to the adjoint of each read
    known: Reads  # the values that it reads back, and does not compute again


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
        self.differentiated: Set[Symbol] = set()  # the arrays whose steps will be run backwards too
        self.reached: set[Symbol] = set()  # the arrays whose adjoints the lines so far add to
        self._tapes: dict[tuple[Expr, Expr], tuple[Tape, Expr]] = {}
        self._reverses: dict[tuple[Expr, Expr], Reverse] = {}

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
        return _nest(loops, self._body(step, loops, stores, set(), {}))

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
        if backwards and not self.memory.moves(step.left):
            return []
        is_recurrence = step.array in symbols_of(step.body)
        order = self._loops(step, may_interchange=bool(loops) and not (is_recurrence or step.triangular))
        body = self._backward(step, order, recurring) if backwards else self._forward(step, order, recurring)
        if _is_interchanged(step, order):
            loops = loops[:-1]
        if step.triangular and len(loops) > 1:
            loops = (*loops[:-1], loops[-1]._replace(high=Symbol(loops[-2].symbol.name) + 1))
        # The rows of a large matrix that were read last are the ones that a cache still holds.
        is_large = (
            isinstance(step.body, Total) and row_count(order) > MOST_CACHED and order[-1].high >= LONG_LOOP
        )
        return _nest(loops, body, backwards and (is_recurrence or is_large))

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

    def _loops(self, step: Step, may_interchange: bool) -> Loops:
        """With the loop of a Total, at its longest. It goes outside the last if more reads then vectorise."""
        loops = step.rows.loops
        if not isinstance(step.body, Total):
            return loops
        longest = self.memory.evaluator.span(step.body, self.memory.workspace.grid(loops))[2]
        inner = Loop(step.body.args[1], S.One, S(longest))
        if may_interchange and loops[-1].symbol not in symbols_of(step.body.args[3]):
            reads = [read for symbol, read in self._tape(step)[0].reads.items() if symbol != SEED]
            along_last, along_inner = (
                sum(self.memory.stride(read, loop.symbol) > 1 for read in reads)
                for loop in (loops[-1], inner)
            )
            if along_last < along_inner:
                return (*loops[:-1], inner, loops[-1])
        return (*loops, inner)

    def _reverse(self, step: Step, loops: Loops) -> Reverse:
        key = step.left, step.body
        if key not in self._reverses:
            tape, result = self._tape(step)
            tape.reads[SEED] = step.left
            least = 1 if row_count(loops) <= MOST_KEPT else 10
            costly = {s: s for s, node in tape.assignments.items() if _cost_of(node) >= least}
            adjoints = tape.adjoints(result, SEED, gated=True)
            is_stored = (
                not step.accumulates and not isinstance(step.body, Total) and result in tape.assignments
            )
            own = {result: step.left} if is_stored else {}
            wanted = tape.needed(adjoints.values(), costly | own)[0]
            kept = {symbol: self._kept(loops) for symbol in wanted if symbol in costly and symbol not in own}
            self._reverses[key] = Reverse(adjoints, kept | own)
        return self._reverses[key]

    def _kept(self, loops: Loops) -> Expr:
        """A place for one value from each row."""
        array = self.memory.workspace.spanning(loops)
        self.memory.allocate(array, "scratch")
        return Element(array, *Rows(loops).indices)

    def _forward(self, step: Step, loops: Loops, recurring: Set[Symbol]) -> Body:
        target, is_interchanged = self.memory.value(step.left, loops), _is_interchanged(step, loops)
        adds = step.accumulates or isinstance(step.body, Total)
        summed = adds and bool(loops) and loops[-1].symbol not in symbols_of(step.left)
        stores = [
            Store(target, "+=" if step.accumulates or is_interchanged else "=", self._tape(step)[1], summed)
        ]
        if step.array in self.differentiated and self.memory.moves(step.left):
            known = self._reverse(step, loops).known
            kept = ((symbol, read) for symbol, read in known.items() if read != step.left)
            stores += [Store(self.memory.value(read, loops), "=", symbol, False) for symbol, read in kept]
        body = self._body(step, loops, stores, recurring, {})
        if is_interchanged:
            body.within[:0] = counted(loops[-1].symbol.name, loops[-1].high, [f"{target} = 0.0"])
        return body

    def _backward(self, step: Step, loops: Loops, recurring: Set[Symbol]) -> Body:
        adjoints, known = self._reverse(step, loops)
        return self._body(
            step, loops, self._scatter(adjoints, _as_run(step, loops), recurring), recurring, known
        )

    def _scatter(self, adjoints: dict[Expr, Expr], loops: Loops, recurring: Set[Symbol]) -> list[Store]:
        self.reached.update(array_and_indices(read)[0] for read in adjoints)
        return [
            Store(self.memory.adjoint(read, loops), "+=", value, _is_steady(read, loops, recurring))
            for read, value in adjoints.items()
        ]

    def _body(
        self, step: Step, loops: Loops, stores: Sequence[Store], recurring: Set[Symbol], known: Reads
    ) -> Body:
        if not stores:
            return Body([], [], [])
        memory, is_total = self.memory, isinstance(step.body, Total)
        reads, assignments = self._tape(step)[0].needed((store.value for store in stores), known)
        body, cost, ranges = Body([], [], []), self.printer.cost, _as_run(step, loops)
        for symbol, read in reads.items():
            source = memory.adjoint(read, ranges) if symbol == SEED else memory.value(read, ranges)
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
        scatters = any("int(" in store.target and not store.summed for store in stores)
        is_serial = (recurring and not is_total) or row_count(loops) < 8 or scatters
        work = self.printer.cost - cost + 0.1 * (len(reads) + len(stores))
        rows = row_count(loops) / (2 if step.triangular else 1)
        self.cost += rows * work * (SERIAL_PACE if is_serial else VECTOR_PACE)
        if recurring and len(loops) == 1:
            self.cost += rows * LATENCY * sum(min(1, _cost_of(node)) for node in assignments.values())
        if not is_total:
            return body
        index, count = step.body.args[1].name, memory.number(step.body.args[3], step.rows.loops)
        count = f"int({count})" if "[" in count else count
        if _is_interchanged(step, loops):
            return Body([], counted(index, count, _nest(loops[-1:], body)), [])
        return Body([], [*body.before, *counted(index, count, body.within), *body.after], [])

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
            moving = [array for name, array in named if name not in node.tables]
            adjoints = [pointer(*array, memory.adjoint_shift) for array in moving]
            self.reached.update(array_and_indices(read)[0] for read, _ in moving)
            # A result that nothing used may be NaN, and must not spoil the gradient.
            used = call(nonzero, adjoints[-1], str(math.prod(node.shape)))
            lines = [f"if {used} > 0:", f"    {call(node.adjoint, *values, *adjoints, *map(str, lengths))}"]
        cost = node.adjoint_cost if backwards and node.adjoint_cost else node.cost
        self.cost += row_count(batch) * cost(*lengths)
        return lines


def _nest(loops: Loops, body: Body, backwards: bool = False) -> Lines:
    before, lines, after = body
    for loop in reversed(loops if lines else ()):
        lines = [*before, *counted(loop.symbol.name, loop.high, lines, backwards), *after]
        before, after = [], []
    return [*before, *lines, *after]


def _is_interchanged(step: Step, loops: Loops) -> bool:
    """Whether a Total's own loop is outside the last of the step's."""
    return isinstance(step.body, Total) and loops[-1].symbol != step.body.args[1]


def _as_run(step: Step, loops: Loops) -> Loops:
    """With the end of a Total's loop, if that keeps step with the others. `x[t - k]` then needs no clamp."""
    if not isinstance(step.body, Total) or not symbols_of(step.body.args[3]) <= set(step.rows.indices):
        return loops
    _, index, _, count = step.body.args
    return tuple(loop._replace(high=count) if loop.symbol == index else loop for loop in loops)


def _cost_of(node: Expr) -> float:
    """Of one assignment, counting a root or a quotient as 1, and a polynomial as 0."""
    if node.is_Pow:
        return 0 if node.exp.is_Integer and node.exp > 0 else 1
    return 0 if node.is_Add or node.is_Mul else record_of(node).cost


def _outermost_first(member: Member) -> Step:
    return replace(member.step, rows=member.outer.within(*member.inner))


def _is_steady(read: Expr, loops: Loops, recurring: Set[Symbol]) -> bool:
    """Whether it is the same element, with the same value, at every pass of the innermost loop."""
    return bool(loops) and loops[-1].symbol not in symbols_of(read) and recurring.isdisjoint(symbols_of(read))
