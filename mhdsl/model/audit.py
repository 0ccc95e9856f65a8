"""Checks that need the data: coverage, indices, missing values, arguments and supports."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr, Symbol

from mhdsl.data.dataset import element_name
from mhdsl.errors import DataError, Error, ModelError, Span
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.grid import require_few
from mhdsl.ir.indexed import Choose, Element, array_and_indices, parts_of, symbols_of
from mhdsl.ir.operations import Operation
from mhdsl.ir.reads import Read, reads
from mhdsl.ir.schedule import schedule
from mhdsl.ir.steps import Rows, Step
from mhdsl.model.blame import Blame, first_row
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.distributions import Changed, Custom, JointPart
from mhdsl.model.impossible import check_possible
from mhdsl.model.indices import Ranges, check_index
from mhdsl.model.names import USE_FACTOR
from mhdsl.model.notes import note_censoring, note_site
from mhdsl.model.observations import check_observations
from mhdsl.model.order import check_order
from mhdsl.model.scope import located

MOST_PARAMETERS = 10_000_000  # in one array
NEVER = 1e9  # stands in for the end of an unbounded count


@contextmanager
def _if_known(span: Span | None) -> Iterator[None]:
    with located(span), suppress(NotSupplied):
        yield


def audit(model: CheckedModel, predicting: bool) -> None:
    checks = _Audit(model)
    checks.coverage()
    checks.order()
    for step in model.definitions:
        with _if_known(step.span):
            checks.reads(step.body, step.rows, gaps_allowed=True)
            if step.array not in model.evaluator.varying:
                checks.defined(step)
    for site in model.sites:
        with _if_known(site.span):
            checks.site(site, predicting)
        note_site(model, site)
        if not predicting:
            with _if_known(site.span):
                note_censoring(model, site)
    for factor in model.factors:
        with _if_known(factor.span):
            checks.reads(factor.body, factor.rows)
    for proposal in model.proposals:
        with _if_known(proposal.span):
            checks.reads(proposal.distribution.dependencies, proposal.rows)
            checks.blame.check_requirements(proposal.distribution, proposal.rows)
    check_order(model)


def as_step(site: SampleSite) -> Step:
    """A draw, as a step that reads what its distribution does."""
    inputs = site.distribution.dependencies
    if isinstance(site.distribution, Custom | JointPart) and site.distribution.shape:
        inputs = inputs.xreplace({site.variable.symbol: sympy.Dummy(real=True)})
    elif isinstance(site.distribution, Changed) and not site.distribution.normalised:
        inputs = inputs.xreplace({site.element: sympy.Dummy(real=True)})
    return Step(site.variable.symbol, site.indices, site.element_rows, inputs, site.span)


class _Audit:
    def __init__(self, model: CheckedModel) -> None:
        self.model, self.evaluator = model, model.evaluator
        self.blame, self.ranges = Blame(model, model.evaluator), Ranges(model)
        self.data = model.dataset.values if model.dataset else {}

    def coverage(self) -> None:
        given: dict[Symbol, list[Step]] = defaultdict(list)
        observed: dict[Symbol, list[Step]] = defaultdict(list)
        proposed: dict[Symbol, list[Step]] = defaultdict(list)
        for step in self.model.definitions:
            given[step.array].append(step)
        for site in self.model.sites:
            (observed if site.observed else given)[site.variable.symbol].append(as_step(site))
            with _if_known(site.span):
                count = (
                    0 if site.observed else np.prod(self.evaluator.shape(site.variable.symbol), dtype=float)
                )
                require_few(count * (site.variable.name not in self.data), MOST_PARAMETERS, "parameters")
        for move in self.model.proposals:
            proposed[move.variable.symbol].append(
                Step(move.variable.symbol, move.indices, move.rows, sympy.S.Zero, move.span)
            )
        for array, steps in given.items():
            with _if_known(steps[0].span):
                counts = self._counts(array, steps, "given", USE_FACTOR)
                if not counts.all() and not array.is_Dummy:
                    raise self._gap(array, steps, self._element(array, counts.argmin()))
        for array, steps in observed.items():
            with _if_known(steps[0].span):
                self._note_inputs(array, steps, self._counts(array, steps, "observed", USE_FACTOR))
        for array, steps in proposed.items():
            with _if_known(steps[0].span):
                self._counts(array, steps, "proposed", "combine the proposals in a `Mixture`")

    def _counts(self, array: Symbol, steps: list[Step], verb: str, hint: str) -> NDArray[np.intp]:
        """How often each element is covered, which may not be twice."""
        evaluator, size = self.evaluator, np.prod(self.evaluator.shape(array), dtype=int)
        if len(steps) == 1 and steps[0].whole and steps[0].rows.loops and self._fills(steps[0]):
            return np.broadcast_to(np.intp(1), size)
        counts = np.zeros(size, np.intp)
        for step in steps:
            with located(step.span):
                self.reads(step.left, step.rows, gaps_allowed=True)
                grid = evaluator.grid(step.rows)
                positions = grid.flat(evaluator.positions(array, step.indices, grid))
                np.add.at(counts, positions, 1)
                if (again := positions[counts[positions] > 1]).size:
                    if not symbols_of(step.left) >= set(step.rows.indices):
                        hint = f"put each index of the `for` on the left, as in `{array.name}[i]`"
                    elif len(steps) == 1:
                        hint = f"give each element once, with a range: `{array.name}[1:J]`"
                    raise ModelError(
                        f"`{self._element(array, again[0])}` is {verb} more than once", hint=hint
                    )
        return counts

    def _fills(self, step: Step) -> bool:
        highs = {loop.symbol: max(0, self.evaluator.integer(loop.high)) for loop in step.rows.loops}
        return tuple(highs[index] for index in step.indices) == self.evaluator.shape(step.array)

    def _element(self, array: Symbol, position: np.intp) -> str:
        shape = self.evaluator.shape(array)
        return element_name(array.name, tuple(map(int, np.unravel_index(position, shape))) if shape else ())

    def _gap(self, array: Symbol, steps: list[Step], element: str) -> Error:
        if array.name in self.data:
            hint = f"give it one, as in `{element} ~ Normal(0, 10)`"
            return DataError(f"`{element}` is missing, and has no distribution to be imputed from", hint=hint)
        hint = (
            f"on the left, brackets hold indices, not shapes: a vector of J elements is `{array.name}[1:J]`"
        )
        if any(step.rows.loops for step in steps):
            hint = f"every element needs a statement: add `{element} ~ ...` or `{element} = 0`"
        return ModelError(f"no statement gives `{element}`", hint=hint)

    def _note_inputs(self, array: Symbol, steps: list[Step], counts: NDArray[np.intp]) -> None:
        name, lengths = array.name, self.evaluator.shapes.get(array, ())
        if counts.size > 1 and len(steps) == 1 and steps[0].indices == lengths and lengths[0].is_Symbol:
            hint = f"outside `data`, brackets hold indices: write `{name} ~ ...` for them all"
            raise ModelError(f"this observes only the last element of `{name}`", hint=hint)
        if array not in self.evaluator.varying:
            present = ~np.isnan(self.evaluator.array(array)).ravel()
            if (count := counts[present].sum()) < present.sum():
                name = name.removesuffix("_observed") if array.is_Dummy else name
                self.model.notes.append(
                    f"`{name}`: {count:,} of {present.sum():,} observed; the rest are inputs."
                )

    def order(self) -> None:
        try:
            with _if_known(None):
                schedule([*self.model.definitions, *map(as_step, self.model.priors)], self.evaluator)
        except ModelError as error:
            imputed = (site.variable.name for site in self.model.priors if site.variable.name in self.data)
            if name := next((name for name in imputed if f"`{name}`" in error.message), None):
                hint = (
                    f"`{name}` has missing values, which are unknowns: its distribution cannot depend on them"
                )
                raise ModelError(error.message, error.span, hint) from None
            raise

    def site(self, site: SampleSite, predicting: bool) -> None:
        self.reads(sympy.Tuple(site.distribution.dependencies, *site.support), site.element_rows)
        for part in () if predicting else site.censored:
            self.reads(part.condition, site.element_rows)
            ends = sympy.Tuple(*(end for end in part.interval if end != site.element))
            self.reads(ends, site.element_rows.where(part.condition))
        self.blame.check_requirements(site.distribution, site.term_rows)
        if not predicting:
            if site.observed:
                check_observations(self.blame, site)
            check_possible(self.blame, site)

    def reads(self, expression: Expr, rows: Rows, gaps_allowed: bool = False) -> None:
        """Indices must be within their arrays, and the data that they reach must be there."""
        evaluator, guarded = self.evaluator, set[Symbol]()
        if rows.condition != 1:
            self.reads(rows.condition, Rows(rows.loops))
        for read in reads(expression, evaluator.grid(rows), evaluator, symbols_of(expression)):
            array, indices = array_and_indices(read.node)
            if isinstance(read.node, Choose):
                indices = read.node.args[:1]
                check_index(self.blame, self.ranges, read, indices[0], len(read.node.args) - 1, "the list")
            elif self._is_stored(array):
                for index, length in zip(indices, evaluator.shape(array), strict=True):
                    check_index(self.blame, self.ranges, read, index, length, f"`{array.name}`")
                if not gaps_allowed:
                    self._present(read)
            guarded |= set() if read.certain else symbols_of(sympy.Tuple(*indices)) & evaluator.varying
        for unknown in sorted((symbol for symbol in guarded if symbol.is_integer), key=Symbol.sort_key)[:1]:
            self._at_extremes(expression, rows, unknown)
        if any(isinstance(part, Operation) for part in parts_of(expression)):
            self.blame.check_operations(expression, rows)

    def _at_extremes(self, expression: Expr, rows: Rows, unknown: Symbol) -> None:
        """`where(z > 0, a[z], 0)` is checked at the two ends of z, if every row can reach them."""
        supports = {site.support for site in self.model.priors if site.variable.symbol == unknown}
        if len(supports) == 1 and all(
            symbols_of(end) <= self.evaluator.values.keys() for end in next(iter(supports))
        ):
            elements = [p for p in parts_of(expression) if isinstance(p, Element) and p.args[0] == unknown]
            for end in np.clip(self.ranges.overall(unknown), -NEVER, NEVER) if len(elements) < 2 else ():
                self.reads(expression.xreplace({(*elements, unknown)[0]: sympy.Integer(end)}), rows, True)

    def _present(self, read: Read) -> None:
        """Named expressions are followed down to the data, at the elements that are really used."""
        evaluator, blame, waiting = self.evaluator, self.blame, [read] if self.blame.has_gaps else []
        while waiting:
            read = waiting.pop()
            array, indices = array_and_indices(read.node)
            if array not in evaluator.varying:
                if not np.isnan(evaluator.array(array)).any():
                    continue
                fixed = evaluator.is_fixed(read.node)
                absent = read.active & (np.isnan(evaluator.at(read.node, read.grid)) if fixed else True)
                if read.grid.size and np.any(absent):
                    raise blame.missing(read.node, read.grid, absent)
                continue
            used = np.zeros(np.prod(evaluator.shape(array), dtype=int) + 1, bool)
            if all(map(evaluator.is_fixed, indices)):
                positions, active = np.broadcast_arrays(
                    evaluator.positions(array, indices, read.grid), read.active
                )
                used[positions[active]] = True
            else:
                used[:] = True
            for step in evaluator.steps.get(array, ()):
                grid = evaluator.grid(step.rows)
                wanted = used[evaluator.positions(array, step.indices, grid)] | (array in blame.recursive)
                if blame.first_visit(step, wanted):
                    inner = reads(step.body, grid, evaluator, symbols_of(step.body), active=wanted)
                    waiting += [r for r in inner if self._is_stored(array_and_indices(r.node)[0])]

    def _is_stored(self, array: Symbol) -> bool:
        return array in self.evaluator.shapes or array in self.evaluator.values

    def defined(self, step: Step) -> None:
        """A value computed from data may be missing only because the data is."""
        evaluator = self.evaluator
        if not np.isnan(evaluator.array(step.array)).any():
            return
        grid = evaluator.grid(step.rows)
        wrong = np.broadcast_to(np.isnan(evaluator.at(step.left, grid)), grid.shape)
        for read in reads(step.body, grid, evaluator, symbols_of(step.body) - set(step.rows.indices)):
            absent = read.active & np.isnan(evaluator.at(read.node, read.grid))
            wrong = wrong & ~np.any(absent, axis=tuple(range(np.ndim(absent) - len(grid.shape))))
        if wrong.any():
            where = self.blame.where(step.body, first_row(grid, wrong))
            message = f"`{step.array.name}` is not a real number{where}"
            raise self.blame.kind(step.body)(message, hint="guard it with `where(condition, a, b)`")
