"""What the data show to be wrong with a system."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy
from sympy import S, Symbol

from mhdsl.data.dataset import element_name
from mhdsl.errors import DataError, ModelError
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, new_index
from mhdsl.ir.steps import Loop, Rows
from mhdsl.model.blame import first_row, show
from mhdsl.model.checked import CheckedModel
from mhdsl.model.equations.events import Events, Floats, listed
from mhdsl.model.equations.parts import Part, Parts
from mhdsl.model.equations.rates import Rates
from mhdsl.model.reads import ReadChecker
from mhdsl.model.scope import located

INWARDS = 1e-13  # of the size of the times; no rate is needed at the last instant


class Checks:
    def __init__(self, model: CheckedModel, parts: Parts) -> None:
        self.parts, self.evaluator = parts, model.evaluator.branch()
        self.evaluator.shapes.update(parts.shapes)
        self.evaluator.varying.update(parts.shapes)
        self.reads = ReadChecker(replace(model, evaluator=self.evaluator))

    def require_each_once(self, parts: Sequence[Part], what: str) -> None:
        for state in self.parts.shapes:
            shape = self.evaluator.shape(state)
            counts, own = np.zeros(math.prod(shape), int), [part for part in parts if part.state == state]
            for part in own:
                with located(part.span):
                    self.reads.check(part.left, part.rows)
                    grid = self.evaluator.grid(part.rows)
                    np.add.at(counts, grid.flat(self.evaluator.positions(state, part.indices, grid)), 1)
                    if counts.max(initial=0) > 1:
                        name = _element(state, shape, counts.argmax())
                        hint = "a later change is a jump, with `+=`, or a `where` in the rate"
                        raise ModelError(f"`{name}` has more than one {what}", hint=hint)
            if not counts.all():
                name = _element(state, shape, counts.argmin())
                raise ModelError(f"`{name}` has no {what}", own[0].span, "every element needs one")

    def require_values(self, part: Part, grid: Grid) -> None:
        """At these of its rows."""
        row = Loop(new_index("r"), S.One, S(grid.size))
        counters = listed(self.reads.model, grid.take(np.arange(grid.size)), row.symbol)
        with located(part.span):
            self.reads.check(sympy.Tuple(part.left, part.time, part.value).xreplace(counters), Rows((row,)))
            if self.evaluator.is_fixed(part.time):
                wrong = ~np.isfinite(grid.flat(self.evaluator.at(part.time, grid)))
                if wrong.any():
                    where = self.reads.blame.where(part.time, first_row(grid, wrong))
                    raise DataError(
                        f"this time is not a finite number{where}", hint="correct or remove that row"
                    )

    def require_rates(self, rates: Rates, spans: Floats) -> None:
        """Their indices and their data, at both ends of each subject's span."""
        low, high = spans.T
        ends, end = sympy.Dummy(self.parts.time.name, real=True), Loop(new_index("end"), S.One, S(2))
        inwards = np.fmin(INWARDS * (np.abs(low) + np.abs(high)), (high - low) / 2)
        self.evaluator.values[ends] = np.nan_to_num(np.column_stack([low + inwards, high - inwards]))
        for rate in self.parts.rates:
            subject = rates.place(rate.state, rate.indices)[0]
            time = Element(ends, np.nan_to_num(high).argmax() + 1 if subject is None else subject, end.symbol)
            with located(rate.span):
                self.reads.check(rate.value.xreplace({self.parts.time: time}), rate.rows.within(end))


def _element(state: Symbol, shape: tuple[int, ...], place: np.intp) -> str:
    return element_name(state.name, tuple(map(int, np.unravel_index(place, shape))))


def two_starts(first: Part, second: Part) -> ModelError:
    where = f"`{first.span.text}` on line {first.span.line}"
    message = f"this system has two starts: this one, and that of {where}"
    if first is second:
        message = f"the elements of `{first.state.name}` read each other, but have different starts"
    hint = "states that read each other start together; add to one later with `+=`"
    return ModelError(message, second.span, hint)


def require_after_start(state: Symbol, events: Events, starts: Floats) -> None:
    own = starts[events.subjects.astype(int) - 1]
    for row in np.flatnonzero(events.times < own)[:1]:
        happens = "is read" if events.targets[row] > 0 else "jumps"
        time, start = show(events.times[row]), show(own[row])
        message = f"`{state.name}` {happens} at time {time}, before its start at {start}"
        raise DataError(message, events.span, "start the system earlier, or leave that row out")
