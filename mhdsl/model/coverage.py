"""Whether the statements give each element once, and observe or propose none twice."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Symbol

from mhdsl.data.dataset import element_name
from mhdsl.errors import DataError, Error, ModelError
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import require_few
from mhdsl.ir.indexed import symbols_of
from mhdsl.ir.steps import Step
from mhdsl.model.checked import CheckedModel, SampleSite, written_name
from mhdsl.model.distributions import Changed, Custom, JointPart
from mhdsl.model.names import USE_FACTOR
from mhdsl.model.reads import ReadChecker
from mhdsl.model.scope import if_known, located

MOST_PARAMETERS = 10_000_000  # in one array


def as_step(site: SampleSite) -> Step:
    """A `~` statement, as a step that reads what its distribution does."""
    inputs = site.distribution.dependencies
    if isinstance(site.distribution, Custom | JointPart) and site.distribution.shape:
        inputs = inputs.xreplace({site.variable.symbol: sympy.Dummy(real=True)})
    elif isinstance(site.distribution, Changed) and not site.distribution.normalised:
        inputs = inputs.xreplace({site.element: sympy.Dummy(real=True)})
    return Step(site.variable.symbol, site.indices, site.element_rows, inputs, site.span)


def check_coverage(model: CheckedModel, reads: ReadChecker) -> None:
    for site in (site for site in model.priors if site.variable.name not in model.data):
        with if_known(site.span):
            count = np.prod(model.evaluator.shape(site.variable.symbol), dtype=float)
            require_few(count, MOST_PARAMETERS, "parameters")
    for array, steps in _by_array([*model.definitions, *map(as_step, model.priors)]).items():
        with if_known(steps[0].span):
            counts = _counts(reads, steps, "given", USE_FACTOR)
            if not counts.all() and not array.is_Dummy:
                raise _gap(model, steps, _element(model.evaluator, array, counts.argmin()))
    for steps in _by_array(list(map(as_step, model.likelihoods))).values():
        with if_known(steps[0].span):
            _note_inputs(model, steps, _counts(reads, steps, "observed", USE_FACTOR))
    proposed = [Step(p.variable.symbol, p.indices, p.rows, sympy.S.Zero, p.span) for p in model.proposals]
    for steps in _by_array(proposed).values():
        with if_known(steps[0].span):
            _counts(reads, steps, "proposed", "combine the proposals in a `Mixture`")


def _by_array(steps: list[Step]) -> dict[Symbol, list[Step]]:
    grouped = defaultdict(list)
    for step in steps:
        grouped[step.array].append(step)
    return grouped


def _counts(reads: ReadChecker, steps: list[Step], verb: str, hint: str) -> NDArray[np.intp]:
    """How often each element of one array is covered, which may not be twice."""
    evaluator, array = reads.evaluator, steps[0].array
    size = np.prod(evaluator.shape(array), dtype=int)
    if len(steps) == 1 and _fills(evaluator, steps[0]):
        return np.broadcast_to(np.intp(1), size)
    counts = np.zeros(size, np.intp)
    for step in steps:
        with located(step.span):
            reads.check(step.left, step.rows, gaps_allowed=True)
            grid = evaluator.grid(step.rows)
            positions = grid.flat(evaluator.positions(array, step.indices, grid))
            np.add.at(counts, positions, 1)
            if (again := positions[counts[positions] > 1]).size:
                if not symbols_of(step.left) >= set(step.rows.indices):
                    hint = f"put each index of the `for` on the left, as in `{array.name}[i]`"
                elif len(steps) == 1:
                    hint = f"give each element once, with a range: `{array.name}[1:J]`"
                element = _element(evaluator, array, again[0])
                raise ModelError(f"`{element}` is {verb} more than once", hint=hint)
    return counts


def _fills(evaluator: Evaluator, step: Step) -> bool:
    if not (step.whole and step.rows.loops):
        return False
    highs = {loop.symbol: max(0, evaluator.integer(loop.high)) for loop in step.rows.loops}
    return tuple(highs[index] for index in step.indices) == evaluator.shape(step.array)


def _element(evaluator: Evaluator, array: Symbol, position: np.intp) -> str:
    return element_name(array.name, tuple(map(int, np.unravel_index(position, evaluator.shape(array)))))


def _gap(model: CheckedModel, steps: list[Step], element: str) -> Error:
    name = steps[0].array.name
    if name in model.data:
        hint = f"give it one, as in `{element} ~ Normal(0, 10)`"
        return DataError(f"`{element}` is missing, and has no distribution to be imputed from", hint=hint)
    hint = f"on the left, brackets hold indices, not shapes: a vector of J elements is `{name}[1:J]`"
    if any(step.rows.loops for step in steps):
        hint = f"every element needs a statement: add `{element} ~ ...` or `{element} = 0`"
    return ModelError(f"no statement gives `{element}`", hint=hint)


def _note_inputs(model: CheckedModel, steps: list[Step], counts: NDArray[np.intp]) -> None:
    evaluator, array = model.evaluator, steps[0].array
    name, lengths = written_name(array), evaluator.shapes.get(array, ())
    if counts.size > 1 and len(steps) == 1 and steps[0].indices == lengths and lengths[0].is_Symbol:
        hint = f"outside `data`, brackets hold indices: write `{name} ~ ...` for them all"
        raise ModelError(f"this observes only the last element of `{name}`", hint=hint)
    if array not in evaluator.varying:
        present = ~np.isnan(evaluator.array(array)).ravel()
        if (count := counts[present].sum()) < present.sum():
            model.notes.append(f"`{name}`: {count:,} of {present.sum():,} observed; the rest are inputs.")
