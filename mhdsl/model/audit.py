"""Checks that need the data: coverage, indices, missing values, arguments and supports."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import sympy
from sympy import Expr, Symbol

from mhdsl.algebra.indexed import Choose, array_and_indices, symbols_of
from mhdsl.algebra.steps import Rows, Step
from mhdsl.errors import DataError, ModelError, Span
from mhdsl.evaluation.evaluator import NotSupplied
from mhdsl.evaluation.grid import Grid
from mhdsl.evaluation.reads import Read, reads
from mhdsl.evaluation.schedule import schedule
from mhdsl.model.blame import Blame, first_row, show
from mhdsl.model.checked import CheckedModel, Draw
from mhdsl.model.laws import Custom, JointPart
from mhdsl.model.names import USE_FACTOR
from mhdsl.model.observations import check_observations
from mhdsl.model.scope import located


@contextmanager
def _if_known(span: Span | None) -> Iterator[None]:
    with located(span), suppress(NotSupplied):
        yield


def audit(model: CheckedModel, predicting: bool) -> None:
    blame = Blame(model, model.evaluator)
    _check_coverage(model)
    with _if_known(None):
        schedule([*model.definitions, *map(as_step, model.priors)], model.evaluator)
    for step in model.definitions:
        with _if_known(step.span):
            fixed = step.array not in model.evaluator.varying
            _check_reads(blame, step.body, step.rows, gaps_allowed=True)
            if fixed:
                _check_defined(blame, step)
    for draw in model.draws:
        with _if_known(draw.span):
            _check_reads(blame, sympy.Tuple(draw.law.dependencies, *draw.support), draw.element_rows)
            blame.check_requirements(draw.law, draw.law_rows)
            if draw.observed and not predicting:
                check_observations(blame, draw)
        _note_normalisers(model, draw)
    for factor in model.factors:
        with _if_known(factor.span):
            _check_reads(blame, factor.body, factor.rows)
    for proposal in model.proposals:
        with _if_known(proposal.span):
            _check_reads(blame, proposal.law.dependencies, proposal.rows)
            blame.check_requirements(proposal.law, proposal.rows)


def as_step(draw: Draw) -> Step:
    """A draw, as a step that reads what its law does."""
    inputs = draw.law.dependencies
    if isinstance(draw.law, Custom | JointPart) and draw.law.shape:
        inputs = inputs.xreplace({draw.variable.symbol: sympy.Dummy(real=True)})
    return Step(draw.variable.symbol, draw.indices, draw.element_rows, inputs, draw.span)


def _check_coverage(model: CheckedModel) -> None:
    evaluator = model.evaluator
    given: dict[Symbol, list[Step]] = defaultdict(list)
    observed: dict[Symbol, list[Step]] = defaultdict(list)
    for step in model.definitions:
        given[step.array].append(step)
    for draw in model.draws:
        (observed if draw.observed else given)[draw.variable.symbol].append(as_step(draw))
    for array, steps, complete in [
        *((*g, True) for g in given.items()),
        *((*o, False) for o in observed.items()),
    ]:
        with _if_known(steps[0].span):
            shape = evaluator.shape(array)
            if len(steps) == 1 and steps[0].whole and evaluator.grid(steps[0].rows).size == np.prod(shape):
                continue
            counts = np.zeros(shape, np.intp).ravel()
            for step in steps:
                with located(step.span):
                    _check_reads(Blame(model, evaluator), step.left, step.rows, gaps_allowed=True)
                    grid = evaluator.grid(step.rows)
                    np.add.at(counts, grid.flat(evaluator.positions(array, step.indices, grid)), 1)
                    if counts.max(initial=0) > 1:
                        element = _element(array, counts.argmax(), shape)
                        raise ModelError(f"`{element}` is given more than once", hint=USE_FACTOR)
            if complete and not counts.all() and not array.is_Dummy:
                _refuse_gap(model, array, _element(array, counts.argmin(), shape))
            if not complete and counts.sum() < (present := np.isfinite(evaluator.array(array)).sum()):
                model.notes.append(
                    f"`{array.name}`: {counts.sum():,} of {present:,} observed; the rest are inputs."
                )


def _element(array: Symbol, position: np.intp, shape: tuple[int, ...]) -> str:
    indices = np.unravel_index(position, shape) if shape else ()
    return f"{array.name}[{', '.join(str(index + 1) for index in indices)}]" if shape else str(array.name)


def _refuse_gap(model: CheckedModel, array: Symbol, element: str) -> None:
    if model.dataset and array.name in model.dataset.values:
        raise DataError(f"`{element}` is missing, and has no distribution to be imputed from")
    hint = f"on the left, brackets hold indices, not shapes: a vector of J elements is `{array.name}[1:J]`"
    raise ModelError(f"no statement gives `{element}`", hint=hint)


def _check_reads(blame: Blame, expression: Expr, rows: Rows, gaps_allowed: bool = False) -> None:
    evaluator = blame.evaluator
    if rows.condition != 1:
        _check_reads(blame, rows.condition, Rows(rows.loops))
    for read in reads(expression, evaluator.grid(rows), evaluator, symbols_of(expression)):
        array, indices = array_and_indices(read.node)
        if isinstance(read.node, Choose):
            _check_index(blame, read, read.node.args[0], len(read.node.args) - 1, "the list")
        elif array in evaluator.shapes or array in evaluator.values:
            for index, length in zip(indices, evaluator.shape(array), strict=True):
                _check_index(blame, read, index, length, f"`{array.name}`")
            if not gaps_allowed:
                _check_present(blame, read)


def _check_present(blame: Blame, read: Read) -> None:
    evaluator = blame.evaluator
    array, indices = array_and_indices(read.node)
    if array not in evaluator.varying:
        if not np.isnan(evaluator.array(array)).any():
            return
        absent = (
            read.active & np.isnan(evaluator.at(read.node, read.grid))
            if evaluator.is_fixed(read.node)
            else True
        )
        if np.any(absent):
            raise blame.missing(read.node, read.grid, absent)
    elif blame.gaps_under(array) and all(map(evaluator.is_fixed, indices)):
        # Follow a named expression down to the data, at the elements that are really used.
        used = np.zeros(np.prod(evaluator.shape(array), dtype=int) + 1, bool)
        positions, active = np.broadcast_arrays(evaluator.positions(array, indices, read.grid), read.active)
        used[positions[active]] = True
        for step in evaluator.steps.get(array, ()):
            grid = evaluator.grid(step.rows)
            recursive = blame.is_recursive(array)
            wanted = used[evaluator.positions(array, step.indices, grid)] | recursive
            if blame.first_visit(step, wanted):
                for inner in reads(
                    step.body, grid, evaluator, symbols_of(step.body) - set(step.rows.indices)
                ):
                    if array_and_indices(inner.node)[0] in {*evaluator.shapes, *evaluator.values}:
                        _check_present(blame, inner._replace(active=inner.active & wanted))


def _check_index(blame: Blame, read: Read, index: Expr, length: int, what: str) -> None:
    for version in _extremes(blame.model, index):
        values = blame.evaluator.at(version, read.grid)
        wrong = read.active & ((values < 1) | (values > length) | (values > np.floor(values)))
        if version is not index:
            wrong = wrong & np.isfinite(values)
        if read.grid.size and np.any(wrong):
            row = first_row(read.grid, wrong)
            value = show(np.ravel(blame.evaluator.at(version, row))[0])
            message = f"{what} has no element {value}: its indices are 1 to {length}{blame.where(index, row)}"
            raise blame.kind(index)(message, hint="indices are whole numbers that start at 1, and never wrap")


def _extremes(model: CheckedModel, index: Expr) -> list[Expr]:
    """The index if data fixes it; otherwise its values at the ends of a discrete unknown's support."""
    if model.evaluator.is_fixed(index):
        return [index]
    offset, unknown = index.as_coeff_Add()
    draws = [draw for draw in model.priors if draw.variable.symbol == array_and_indices(unknown)[0]]
    if (
        any(draw.variable.name in (model.dataset.values if model.dataset else ()) for draw in draws)
        and len(draws) > 1
    ):
        return []
    ends = [end for draw in draws for end in draw.support if symbols_of(end).isdisjoint(draw.rows.indices)]
    return [offset + end for end in ends if model.evaluator.is_fixed(end)] if offset == 0 else []


def _check_defined(blame: Blame, step: Step) -> None:
    """A value computed from data may be missing only because the data is."""
    evaluator = blame.evaluator
    if not np.isnan(evaluator.array(step.array)).any():
        return
    grid = evaluator.grid(step.rows)
    wrong = np.broadcast_to(np.isnan(evaluator.at(step.left, grid)), grid.shape)
    for read in reads(step.body, grid, evaluator, symbols_of(step.body) - set(step.rows.indices)):
        absent = np.broadcast_to(read.active & np.isnan(evaluator.at(read.node, read.grid)), read.grid.shape)
        wrong = wrong & ~absent.any(axis=tuple(range(len(read.grid.shape) - len(grid.shape))))
    if wrong.any():
        row: Grid = first_row(grid, wrong)
        raise blame.kind(step.body)(f"`{step.array.name}` is not a real number{blame.where(step.body, row)}")


def _note_normalisers(model: CheckedModel, draw: Draw) -> None:
    name, line = draw.variable.name, draw.span.line
    if draw.drops_constant:
        model.notes.append(
            f"`{name}` (line {line}): its normaliser is a constant with no closed form, and is dropped."
        )
    unknown = symbols_of(draw.law.log_normaliser + draw.structure_normaliser) & model.evaluator.varying
    if unknown and not draw.observed:
        names = ", ".join(sorted(f"`{symbol.name}`" for symbol in unknown))
        model.notes.append(
            f"`{name}` (line {line}): its normaliser depends on {names}; add `restricted` to leave it out."
        )
