"""From a joint density to a program: the steps that it needs, over loops from 1 to a known length."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr, S, Symbol

from mhdsl.ir.indexed import Element, symbols_of
from mhdsl.ir.scan import Scan
from mhdsl.ir.steps import Loops, Rows, Step
from mhdsl.model.scope import located
from mhdsl.passes.blocks import Block
from mhdsl.passes.joint import Joint, Recentred, Term
from mhdsl.passes.workspace import Workspace, row_count

TOTAL = sympy.Dummy("total", real=True)  # the log density

# An array, and the flat places of its elements if not all are wanted.
Shown = tuple[Symbol, NDArray[np.intp] | None]


class Probe(NamedTuple):
    """What warm-up reads and sets, to recentre one prior. Each expression is a read at the loops' rows."""

    start: int  # of its coordinates in a position
    loops: Loops
    value: Expr
    location: Expr
    scale: Expr
    slope: Expr
    offset: Expr
    precision: Expr
    centre: Expr

    @property
    def reads(self) -> tuple[Expr, ...]:
        """What the mode PROBE leaves, after the value's adjoint."""
        return self.value, self.location, self.scale, self.slope, self.offset


@dataclass(frozen=True)
class Program:
    """What one compiled function computes."""

    workspace: Workspace
    size: int  # of a position
    inputs: dict[Symbol, int]  # arrays that are stretches of the position, and where each starts
    steps: tuple[Step, ...]
    terms: tuple[Step, ...]  # each adds to TOTAL
    outputs: dict[str, Symbol]  # by the names of the quantities
    probes: tuple[Probe, ...]
    outside: Symbol | None  # as in Joint
    collapses: tuple[str, ...] = ()  # a sentence for each statement that was collapsed
    order: tuple[Step | Scan, ...] = ()  # the steps as they run, once they are scheduled


def flatten(joint: Joint, shown: Mapping[str, Shown], workspace: Workspace | None = None) -> Program:
    """Functions that share a `workspace` share their data."""
    flat = _Flattener(workspace or Workspace(joint.evaluator), joint.blocks)
    end = flat.size
    for noise in joint.noise:
        flat.inputs[noise], end = end, end + math.prod(joint.evaluator.shape(noise))
    outputs = {name: flat.output(*what) for name, what in shown.items()}
    probes = tuple(filter(None, map(flat.probe, joint.recentred)))
    reads = [*outputs.values(), *(probe.value for probe in probes), *filter(None, [joint.outside])]
    needed = joint.ancestors([*reads, *(term.body for term in joint.terms), *(c.body for c in flat.copies)])
    loads = [step for step in flat.loads if step.array in needed]
    own = flat.rectangular(step for step in joint.steps if step.array in needed)
    steps, terms = (*loads, *own, *flat.copies), tuple(flat.rectangular(_by_statement(joint.terms)))
    return Program(flat.workspace, flat.size, flat.inputs, steps, terms, outputs, probes, joint.outside)


def _by_statement(terms: Sequence[Term]) -> list[Step]:
    together: dict[tuple[Rows, int], list[Term]] = {}
    for term in terms:
        together.setdefault((term.rows, term.span.start), []).append(term)
    return [
        Step(TOTAL, (), rows, sympy.Add(*(term.body for term in alike)), alike[0].span, accumulates=True)
        for (rows, _), alike in together.items()
    ]


def row_number(loops: Loops) -> Expr:
    """From 1, in loop order."""
    number = S.Zero
    for loop in loops:
        number = number * loop.high + loop.symbol - 1
    return number + 1


class _Flattener:
    def __init__(self, workspace: Workspace, blocks: Sequence[Block]) -> None:
        self.workspace, self.size = workspace, 0
        self.inputs: dict[Symbol, int] = {}
        self.starts: dict[Block, int] = {}
        self.loads: list[Step] = []  # from the position
        self.copies: list[Step] = []  # of what the caller reads afterwards
        self._reads: dict[tuple[Expr, Loops], Expr] = {}
        for block in blocks:
            self._place(block)

    def rectangular(self, steps: Iterable[Step]) -> list[Step]:
        found = []
        for step in steps:
            with located(step.span):
                flat = self.workspace.rectangular(step.with_body(self.workspace.with_signs(step.body)))
            if flat is not None:
                found.append(flat)
        return found

    def _at_block(self, block: Block, body: Expr) -> Step | None:
        step = Step(block.coordinate, block.indices, block.rows, body, block.site.span)
        return self.workspace.rectangular(step)

    def _place(self, block: Block) -> None:
        """A coordinate array is read straight from the position if it is all there, in order."""
        self.starts[block], step = self.size, self._at_block(block, S.Zero)
        count = 0 if step is None else row_count(step.rows.loops)
        is_whole = count == np.prod(self.workspace.evaluator.shape(block.coordinate))
        if is_whole and block.rows.rectangular and block.indices == block.rows.indices:
            self.inputs[block.coordinate] = self.size
        elif step is not None:
            stretch = self.workspace.temporary([count])
            self.inputs[stretch] = self.size
            self.loads.append(step.with_body(Element(stretch, row_number(step.rows.loops))))
        self.size += count

    def _copy(self, body: Expr, loops: Loops) -> Symbol:
        array = self.workspace.spanning(loops)
        self.copies += self.rectangular([Step(array, Rows(loops).indices, Rows(loops), body)])
        return array

    def _copied(self, body: Expr, loops: Loops) -> Expr:
        """A read of one copy, along those of the loops that the body depends on."""
        used = tuple(loop for loop in loops if loop.symbol in symbols_of(body))
        if (body, used) not in self._reads:
            self._reads[body, used] = Element(self._copy(body, used), *Rows(used).indices)
        return self._reads[body, used]

    def output(self, array: Symbol, places: NDArray[np.intp] | None) -> Symbol:
        """An array of its own, unless steps write the whole of it already."""
        if places is None and array not in self.inputs:
            return array
        shape = self.workspace.evaluator.shape(array)
        if places is None:
            loops = self.workspace.loops(*shape)
            return self._copy(Element(array, *Rows(loops).indices), loops)
        loops = self.workspace.loops(len(places))
        columns = (self.workspace.column(at + 1, integer=True) for at in np.unravel_index(places, shape))
        return self._copy(Element(array, *(Element(column, loops[0].symbol) for column in columns)), loops)

    def probe(self, prior: Recentred) -> Probe | None:
        probed, form = prior.probed
        step = self._at_block(prior.block, sympy.Tuple(*form))
        if step is None:
            return None
        loops = step.rows.loops
        location, scale, slope, offset = (self._copied(body, loops) for body in step.body)
        value, precision, centre = (
            Element(array, *step.indices) for array in (probed, prior.precision, prior.centre)
        )
        return Probe(
            self.starts[prior.block], loops, value, location, scale, slope, offset, precision, centre
        )
