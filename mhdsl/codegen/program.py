"""One function of a model: a scheduled program, written out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from sympy import Expr, S, Symbol

from mhdsl.codegen.definitions import Definitions, function
from mhdsl.codegen.loops import Lines, LoopWriter, counted, indented
from mhdsl.codegen.memory import ALIGNMENT, Memory, Place
from mhdsl.ir.graphs import reachable
from mhdsl.ir.indexed import array_and_indices, symbols_of
from mhdsl.ir.operations import Operation
from mhdsl.ir.scan import Scan, steps_of
from mhdsl.ir.steps import Step
from mhdsl.model.scope import located
from mhdsl.passes.flatten import Probe, Program
from mhdsl.passes.recentre import ENABLED
from mhdsl.passes.workspace import row_count
from mhdsl.sampling.target import DENSITY, PROBE, VALUES

LARGE_LOOP = 1000  # nanoseconds; such a term gets a second loop, with no gradient
FEWEST_WRITTEN_TWICE = 1000  # rows
WIDEST_GAP = 256  # doubles


class FunctionWriter:
    def __init__(self, program: Program, memory: Memory) -> None:
        self.program, self.workspace, self.memory = program, program.workspace, memory
        self.writer = LoopWriter(memory)
        self.value_cost = 0.0  # of the mode DENSITY, in nanoseconds
        self.probed = self.workspace.temporary([6 * sum(row_count(probe.loops) for probe in program.probes)])
        memory.places |= {array: Place("position", start) for array, start in program.inputs.items()}

    def source(self, name: str, gradient: bool = True) -> Lines:
        """Mode VALUES computes only the outputs. They come first in scratch, then what mode PROBE leaves."""
        steps, terms, probes = self.program.steps, self.program.terms, self.program.probes
        values = list(self.program.outputs.values())
        bodies = [term.body for term in terms]
        shown, differentiated = _feeding(steps, values), _feeding(steps, bodies)
        probed = _feeding(steps, [read for p in probes for read in p.reads])
        judged = _feeding(steps, filter(None, [self.program.outside]))
        live = shown | differentiated | probed | judged
        order = [part for part in self.program.order if steps_of(part)[0].array in live]
        written = [step for part in order for step in steps_of(part)]
        sums = self._allocate([*values, self.probed], written, bodies)
        self.writer.differentiated = differentiated if gradient else set()
        definitions = Definitions(name)

        def forwards(arrays: set[Symbol]) -> Lines:
            return definitions.run(self._blocks([p for p in order if steps_of(p)[0].array in arrays], False))

        shared = shown & differentiated
        lines = ["total = 0.0", *_clear("scratch", sums), *forwards(shared)]
        with self.writer.uncounted():
            lines += [f"if mode == {VALUES}:", *indented([*forwards(shown - shared), "return 0.0"])]
        beginning = len(lines)
        lines += forwards(differentiated - shared)
        self.value_cost = self.writer.cost
        write = partial(self._term, gradient=gradient)
        lines += definitions.run(
            [[_comment(term, "terms"), *self._either_way(term, write)] for term in terms]
        )
        with self.writer.uncounted():
            judging = [*forwards(judged - differentiated), *self._undefined()]
        lines += ["if not total < math.inf:", *indented(judging)]
        if gradient:
            lines += [f"if mode == {DENSITY}:", "    return total"]
            as_run = sorted(order, key=lambda part: steps_of(part)[0].array not in shared)
            # Lazily, since each part's lines decide which earlier parts have adjoints.
            moving = (p for p in reversed(as_run) if any(s.array in self.writer.reached for s in steps_of(p)))
            lines += definitions.run(self._blocks(moving, backwards=True))
            if zeros := [*self._clear_adjoints(), *_clear("gradient", range(self.program.size))]:
                lines[beginning:beginning] = [f"if mode != {DENSITY}:", *indented(zeros)]
        if probes:
            with self.writer.uncounted():
                probing = [*forwards(probed - differentiated), *self._copy(probes)]
            lines += [f"if mode == {PROBE}:", *indented(probing)]
        return [*definitions.lines, *function(name, [*lines, "return total"])]

    def _clear_adjoints(self) -> Lines:
        """Those that are added to. Stretches that are close together are cleared as one."""
        memory, stretches = self.memory, list[range]()
        arrays = (array for array in self.writer.reached if memory.place(array).memory == "scratch")
        for place in sorted(map(memory.stretch, arrays), key=lambda place: place.start):
            start, stop = place.start + memory.adjoint_shift, place.stop + memory.adjoint_shift
            if stretches and start - stretches[-1].stop < WIDEST_GAP:
                start = stretches.pop().start
            stretches.append(range(start, stop))
        return [line for stretch in stretches for line in _clear("scratch", stretch)]

    def _undefined(self) -> Lines:
        """Zero if a value is outside its domain. Otherwise the arithmetic has failed."""
        outside = self.program.outside
        if outside not in self.memory.places:
            return ["return math.nan"]
        return [f"if {self.memory.value(outside, ())} > 0.0:", "    return -math.inf", "return math.nan"]

    def _copy(self, probes: Sequence[Probe]) -> Lines:
        """Every prior's adjoints, and then each of its `reads`."""
        memory = self.memory
        values, *others = np.hstack([[memory.offsets(read, p.loops) for read in p.reads] for p in probes])
        places = [values + memory.adjoint_shift, values, *others]
        table = self.workspace.column(np.concatenate(places))
        start, source = memory.place(self.probed).offset, memory.place(table).offset
        line = f"scratch[{start} + i0] = scratch[int(data[{source} + i0])]"
        return counted("i0", memory.size(table), [line])

    def _either_way(self, part: Step | Scan, write: Callable[[Any], Lines]) -> Lines:
        """A long loop is written with recentring and without it, so that a run computes only one form."""
        if isinstance(part, Scan) or ENABLED not in symbols_of(part.body):
            return write(part)
        if row_count(part.rows.loops) < FEWEST_WRITTEN_TWICE or isinstance(part.body, Operation):
            return write(part)
        on, off = (part.with_body(part.body.xreplace({ENABLED: setting})) for setting in (S.One, S.Zero))
        recentred, value_cost = write(on), self.value_cost
        with self.writer.uncounted():
            printed, self.value_cost = write(off), value_cost
        test = f"if {self.memory.value(ENABLED, ())} != 0.0:"
        return [test, *indented(recentred or ["pass"]), "else:", *indented(printed or ["pass"])]

    def _term(self, term: Step, gradient: bool) -> Lines:
        before = self.writer.cost
        lines = self.writer.term(term, gradient)
        cost = self.writer.cost - before
        if not gradient or cost < LARGE_LOOP:
            self.value_cost += cost
            return lines
        with self.writer.uncounted():
            alone = self.writer.term(term, with_gradient=False)
            self.value_cost += self.writer.cost - before - cost
        return [f"if mode == {DENSITY}:", *indented(alone), "else:", *indented(lines)]

    def _allocate(self, values: Sequence[Symbol], steps: Sequence[Step], bodies: Sequence[Expr]) -> range:
        """Lay out scratch, and return the stretch of the sums, which start from zero."""
        memory, varying = self.memory, self.workspace.evaluator.varying
        sums = dict.fromkeys(step.array for step in steps if step.accumulates)
        calls = (step.body for step in steps if isinstance(step.body, Operation))
        work = [array_and_indices(o.args[0])[0] for call in calls for o in call.operands[len(call.takes) :]]
        read = {symbol for body in (*bodies, *(step.body for step in steps)) for symbol in symbols_of(body)}
        empty = sorted(read & varying - {*work, *(step.array for step in steps)}, key=Symbol.sort_key)

        def stretch(arrays: Iterable[Symbol]) -> range:
            start = memory.used["scratch"]
            for array in arrays:
                memory.allocate(array, "scratch")
            return range(start, memory.used["scratch"])

        plain = stretch([*values, *(step.array for step in steps if step.array not in sums), *empty])
        summed = stretch(sums)
        length = len(plain) + len(summed)
        memory.adjoint_shift = length + -length % ALIGNMENT
        memory.used["scratch"] = summed.stop + memory.adjoint_shift
        stretch(work)
        return summed

    def _blocks(self, parts: Iterable[Step | Scan], backwards: bool) -> list[Lines]:
        blocks = []
        for part in parts:
            first = steps_of(part)[0]
            with located(first.span):
                if body := self._either_way(part, partial(self.writer.write, backwards=backwards)):
                    blocks.append([_comment(first, "adjoints" if backwards else "values"), *body])
        return blocks


def _feeding(steps: Sequence[Step], expressions: Iterable[Expr]) -> set[Symbol]:
    """What the expressions read, directly or through steps."""
    inputs: dict[Symbol, set[Symbol]] = defaultdict(set)
    for step in steps:
        inputs[step.array] |= symbols_of(step.body)
    roots = (symbol for expression in expressions for symbol in symbols_of(expression))
    return set(reachable(roots, inputs.__getitem__))


def _clear(memory: str, stretch: range) -> Lines:
    if len(stretch) <= 2:
        return [f"{memory}[{at}] = 0.0" for at in stretch]
    return counted("i0", len(stretch), [f"{memory}[{stretch.start} + i0] = 0.0"])


def _comment(step: Step, what: str) -> str:
    return f"# {what}" + (f" from line {step.span.line}" if step.span else "")
