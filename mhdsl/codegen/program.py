"""One function of a model: its steps collapsed, lowered, ordered and written out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl.codegen.loops import Lines, LoopWriter, counted, indented
from mhdsl.codegen.memory import Memory, Place
from mhdsl.functions.primitive import Where
from mhdsl.ir.graphs import components
from mhdsl.ir.indexed import Element, size_of, symbols_of
from mhdsl.ir.schedule import Group, schedule
from mhdsl.ir.steps import Rows, Step
from mhdsl.model.scope import located
from mhdsl.passes.blocks import Block
from mhdsl.passes.collapse import Collapser
from mhdsl.passes.joint import Joint, Term
from mhdsl.passes.lower import Lowering
from mhdsl.passes.workspace import Loops, Workspace, row_count
from mhdsl.sampling.target import DENSITY, PROBE, VALUES

TOTAL = sympy.Dummy("total", real=True)
LARGE_LOOP = 1000  # nanoseconds; such a term gets a second loop, with no gradient
LARGEST_FUSED = 250  # nodes
LONGEST_FUNCTION = 250  # lines
ARGUMENTS = "position, gradient, data, settings, scratch, mode"


class Probe(NamedTuple):
    """An element of scratch, or its adjoint, at each row."""

    read: Expr
    loops: Loops
    adjoint: bool = False


def row_number(loops: Loops) -> Expr:
    """From 1, in loop order."""
    number = S.Zero
    for loop in loops:
        number = number * loop.high + loop.symbol - 1
    return number + 1


class Program:
    """Add terms and ask for values, then call `source`."""

    def __init__(self, joint: Joint, workspace: Workspace, memory: Memory, collapse: bool = True) -> None:
        self.joint, self.workspace, self.memory, self.collapse = joint, workspace, memory, collapse
        self.lowering, self.writer = Lowering(workspace), LoopWriter(memory)
        self.notes: list[str] = []
        self.probed: Symbol = None  # the array that the mode PROBE fills
        self.size = 0  # of a position
        self.starts: dict[Block, int] = {}
        self._terms: dict[Loops, list[Step]] = {}
        self._loads: dict[Symbol, list[Step]] = {}
        self._functions: Lines = []
        self._order = {step: number for number, step in enumerate(joint.steps)}
        self._reached: set[Symbol] = set()
        for block in joint.blocks:
            self._place(block)

    def vector(self, memory: str, offset: int, length: int) -> Symbol:
        """A stretch of one of the function's arguments."""
        symbol = self.workspace.temporary([length])
        self.memory.places[symbol] = Place(memory, offset)
        return symbol

    def _place(self, block: Block) -> None:
        """A coordinate array is read straight from the position if it is all there, in order."""
        array, self.starts[block] = block.coordinate, self.size
        step = self.workspace.rectangular(Step(array, block.indices, block.rows, S.Zero, block.site.span))
        count = 0 if step is None else row_count(step.rows.loops)
        if (
            count == self.memory.size(array)
            and block.rows.rectangular
            and block.indices == block.rows.indices
        ):
            self.memory.places[array] = Place("position", self.size)
        elif step is not None:
            source = Element(self.vector("position", self.size, count), row_number(step.rows.loops))
            self._loads.setdefault(array, []).append(step.with_body(source))
        self.size += count

    def need(self, expressions: Iterable[Expr]) -> None:
        """Lower the steps that the expressions depend on."""
        wanted = self.joint.ancestors(expressions, known=self._reached)
        self._reached |= wanted
        loads = [step for array, steps in self._loads.items() if array in wanted for step in steps]
        steps = (step for array in wanted for step in self.joint.evaluator.steps.get(array, ()))
        ordered = sorted((step for step in steps if step in self._order), key=self._order.__getitem__)
        own = (piece for step in ordered for piece in self._pieces(step))
        for step in (*loads, *own):
            with located(step.span):
                self.lowering.add(step)

    def add(self, step: Step) -> None:
        """A step that is not the model's own."""
        self.need([step.body])
        for piece in self._pieces(step):
            self.lowering.add(piece)

    def _pieces(self, step: Step) -> list[Step]:
        with located(step.span):
            flat = self.workspace.rectangular(step.with_body(self.workspace.with_signs(step.body)))
            if flat is None or not (flat.accumulates and self.collapse):
                return [] if flat is None else [flat]
            collapser = Collapser(self.workspace, flat)
            pieces = collapser.steps()
        if collapser.methods and step.span is not None and not isinstance(flat.body, Where):
            methods = " and ".join(dict.fromkeys(collapser.methods))
            self.notes.append(
                f"Line {step.span.line}: {collapser.count:,} terms are computed from {methods}."
            )
        return pieces

    def add_terms(self, terms: Sequence[Term]) -> None:
        self.need(term.body for term in terms)
        together: dict[tuple[Rows, int], list[Term]] = {}
        for term in terms:
            together.setdefault((term.rows, term.span.start), []).append(term)
        for (rows, _), alike in together.items():
            body = sympy.Add(*(term.body for term in alike))
            for piece in self._pieces(Step(TOTAL, (), rows, body, alike[0].span, accumulates=True)):
                self._terms.setdefault(piece.rows.loops, []).append(piece)

    def source(
        self, name: str, values: Sequence[Symbol], probes: Sequence[Probe] = (), gradient: bool = True
    ) -> Lines:
        """Mode VALUES computes only the `values` arrays. They come first in scratch, then the probes."""
        for alike in (batch for steps in self._terms.values() for batch in _batches(steps)):
            with located(alike[0].span):
                self.lowering.add(replace(alike[0], body=sympy.Add(*(step.body for step in alike))))
        terms = [step for step in self.lowering.steps if step.array == TOTAL]
        steps = [step for step in self.lowering.steps if step.array != TOTAL]
        bodies = [term.body for term in terms]
        shown, differentiated = self._feeding(steps, values), self._feeding(steps, bodies)
        probed = self._feeding(steps, [probe.read for probe in probes])
        live = shown | differentiated | probed
        groups = schedule([step for step in steps if step.array in live], self.workspace.evaluator)
        self.probed = self.workspace.temporary([sum(row_count(probe.loops) for probe in probes)])
        written = [step for group in groups for step in group.steps]
        cleared = self._allocate([*values, self.probed], written, bodies)

        def forwards(arrays: set[Symbol]) -> Lines:
            return self._parts(name, self._groups([g for g in groups if g.steps[0].array in arrays], False))

        shared = shown & differentiated
        lines = ["total = 0.0", *forwards(shared)]
        cost = self.writer.cost
        lines += [f"if mode == {VALUES}:", *indented([*forwards(shown - shared), "return 0.0"])]
        self.writer.cost = cost
        lines += _clear("scratch", cleared, self.memory.used["scratch"])
        lines += [*_clear("gradient", 0, self.size if gradient else 0), *forwards(differentiated - shared)]
        lines += self._parts(name, [[_comment(term, "terms"), *self._term(term, gradient)] for term in terms])
        lines += ["if total != total:", "    return -math.inf"]
        if gradient:
            lines += [f"if mode == {DENSITY}:", "    return total"]
            ordered = sorted(groups, key=lambda group: group.steps[0].array not in shared)
            moving = [
                group
                for group in ordered
                if any(s.array in differentiated and self.memory.moves(s.left) for s in group.steps)
            ]
            lines += self._parts(name, self._groups(moving[::-1], backwards=True))
        if probes:
            cost = self.writer.cost
            lines += [
                f"if mode == {PROBE}:",
                *indented(forwards(probed - differentiated) + self._copy(probes)),
            ]
            self.writer.cost = cost
        return [*self._functions, *function(name, [*lines, "return total"])]

    def _parts(self, name: str, blocks: Sequence[Lines]) -> Lines:
        """Compilers take more than linear time in the length of a function, so a long run is split up."""
        if sum(map(len, blocks)) <= LONGEST_FUNCTION:
            return [line for block in blocks for line in block]
        parts: list[Lines] = [[]]
        for block in blocks:
            if parts[-1] and len(parts[-1]) + len(block) > LONGEST_FUNCTION:
                parts.append([])
            parts[-1] += block
        calls = []
        for part in parts:
            own = f"{name}_part{len(self._functions)}"
            self._functions += function(own, ["total = 0.0", *part, "return total"])
            calls.append(f"total += {own}({ARGUMENTS})")
        return calls

    def _copy(self, probes: Sequence[Probe]) -> Lines:
        memory = self.memory
        places = [memory.offsets(p.read, p.loops) + p.adjoint * memory.adjoint_shift for p in probes]
        table = self.workspace.column(np.concatenate(places))
        start, source = memory.place(self.probed).offset, memory.place(table).offset
        return counted(
            "i0", memory.size(table), [f"scratch[{start} + i0] = scratch[int(data[{source} + i0])]"]
        )

    def _term(self, term: Step, gradient: bool) -> Lines:
        before = self.writer.cost
        lines = self.writer.term(term, gradient)
        cost = self.writer.cost
        if not gradient or cost - before < LARGE_LOOP:
            return lines
        alone = self.writer.term(term, False)
        self.writer.cost = cost
        return [f"if mode == {DENSITY}:", *indented(alone), "else:", *indented(lines)]

    def _feeding(self, steps: Sequence[Step], expressions: Iterable[Expr]) -> set[Symbol]:
        inputs: dict[Symbol, set[Symbol]] = {}
        for step in steps:
            inputs.setdefault(step.array, set()).update(symbols_of(step.body))
        roots = (symbol for expression in expressions for symbol in symbols_of(expression))
        return {
            symbol for group in components(roots, lambda array: inputs.get(array, ())) for symbol in group
        }

    def _allocate(self, values: Sequence[Symbol], steps: Sequence[Step], bodies: Sequence[Expr]) -> int:
        """Lay out scratch, and return where the part that is cleared at each call begins."""
        memory, varying = self.memory, self.workspace.evaluator.varying
        sums = dict.fromkeys(step.array for step in steps if step.accumulates)
        read = {symbol for body in (*bodies, *(step.body for step in steps)) for symbol in symbols_of(body)}
        unwritten = sorted(
            read & varying - {step.array for step in steps}, key=Symbol.sort_key
        )  # of no elements
        start = memory.used["scratch"]
        for array in (*values, *(step.array for step in steps if step.array not in sums), *unwritten):
            memory.allocate(array, "scratch")
        cleared = memory.used["scratch"]
        for array in sums:
            memory.allocate(array, "scratch")
        length = memory.used["scratch"] - start
        memory.adjoint_shift = length + -length % 4
        memory.used["scratch"] += memory.adjoint_shift
        return cleared

    def _groups(self, groups: Sequence[Group], backwards: bool) -> list[Lines]:
        blocks = []
        for group in groups:
            with located(group.steps[0].span):
                if body := self.writer.group(group, backwards):
                    blocks.append([_comment(group.steps[0], "adjoints" if backwards else "values"), *body])
        return blocks


def _batches(terms: Sequence[Step]) -> Iterator[list[Step]]:
    """Terms over the same rows share a loop, while its body stays small."""
    batch: list[Step] = []
    size = 0
    for term in terms:
        size += size_of(term.body)
        if batch and size > LARGEST_FUSED:
            yield batch
            batch, size = [], size_of(term.body)
        batch.append(term)
    yield batch


def function(name: str, body: Lines) -> Lines:
    return ["", "", f"def {name}({ARGUMENTS}):", *indented(body)]


def _clear(memory: str, start: int, end: int) -> Lines:
    if end - start <= 2:
        return [f"{memory}[{at}] = 0.0" for at in range(start, end)]
    return counted("i0", end - start, [f"{memory}[{start} + i0] = 0.0"])


def _comment(step: Step, what: str) -> str:
    return f"# {what}" + (f" from line {step.span.line}" if step.span else "")
