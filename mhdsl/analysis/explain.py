"""Why a density is not finite at a point. The evaluator holds one draw of every coordinate and parameter."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from itertools import chain

import numpy as np

from mhdsl.errors import Error, ModelError
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import symbols_of
from mhdsl.ir.operations import Operation
from mhdsl.ir.operations.record import Trouble
from mhdsl.ir.reads import visits
from mhdsl.ir.steps import Step
from mhdsl.model.blame import MOST_LISTED, Blame, first_row
from mhdsl.model.scope import located
from mhdsl.passes.domains import out_of_range
from mhdsl.passes.doubtful import doubtful_arrays
from mhdsl.passes.joint import Joint, Term

HINT = "check the constraints of the parameters that it reads, or give `initial` values"
OVERFLOW = Trouble("a value overflows or underflows", "rescale it, or work in logs, as `logsumexp` does")
CANCELLATION = Trouble(
    "a recurrence subtracts nearly equal values and loses its digits",
    "if a filter starts from a very vague variance, make that smaller",
)


def explain_start(joint: Joint, evaluator: Evaluator) -> Error:
    opening, blame = "no start with a finite density was found", Blame(joint.model, evaluator)
    if found := next(_rounding(joint, evaluator), None):
        return ModelError(f"{opening}: {found[1].cause}", found[0].span, found[1].cure)
    for term in joint.terms:
        if (row := _first_not_finite(term, evaluator)) is not None:
            value = blame.value(term.body, row).replace("nan", "undefined")
            cause = (
                _broken_requirement(blame, term) or f"its log density is {value}{blame.where(term.body, row)}"
            )
            is_doubtful = symbols_of(term.body) & doubtful_arrays(joint)
            hint = f"{HINT}; {CANCELLATION.cure}" if is_doubtful else HINT
            return ModelError(f"{opening}: {cause}", term.span, hint)
    return ModelError(f"{opening}: the density or its gradient overflows", hint="rescale the data")


def explain_failure(joint: Joint, evaluator: Evaluator) -> str:
    """A problem for the verdict, which names the statement and the cure."""
    part, (cause, cure) = _culprit(joint, evaluator)
    place = ""
    if part is not None and part.span is not None:
        place = f" in line {part.span.line}, `{textwrap.shorten(part.span.text, 80, placeholder=' ...')}`"
        read = joint.ancestors([part.body])
        scalars = (site.variable for site in joint.model.priors if not site.variable.shape)
        values = [f"`{v.name}` = {evaluator.array(v.symbol)[0]:.4g}" for v in scalars if v.symbol in read]
        cause += f" at {', '.join(values[:MOST_LISTED])}" if values else ""
    return (
        f"The arithmetic fails{place}: {cause}. That is next to the draws, so part of the posterior is "
        f"cut off and the estimates may be wrong. {cure[0].upper()}{cure[1:]}."
    )


def _culprit(joint: Joint, evaluator: Evaluator) -> tuple[Step | Term | None, Trouble]:
    if found := next(_rounding(joint, evaluator), None):
        return found
    parts, arrays = [*_parts(joint), *out_of_range(joint)], doubtful_arrays(joint)
    doubtful = [part for part in parts if symbols_of(part.body) & arrays]
    failing = (part for part in parts if _first_not_finite(part, evaluator) is not None)
    # NumPy may round its way past a cancellation, and a solver may get further at its tighter tolerance.
    solving = (part for part in parts if isinstance(part.body, Operation) and part.body.failure)
    part = next(chain(failing, reversed(doubtful), solving), None)
    if part is not None and isinstance(part.body, Operation) and part.body.failure:
        return part, part.body.failure
    return part, CANCELLATION if part in doubtful else OVERFLOW


def _parts(joint: Joint) -> list[Step | Term]:
    """What the density computes: the user's named expressions, then the terms."""
    needed = joint.ancestors(term.body for term in joint.terms)
    own = {step.array for block in joint.blocks for step in block.steps}
    return [*(step for step in joint.steps if step.array in needed - own), *joint.terms]


def _first_not_finite(part: Step | Term, evaluator: Evaluator) -> Grid | None:
    grid = evaluator.grid(part.rows).for_draws(1)
    values = evaluator.at(part.body, grid)
    wrong = ~np.isfinite(values) if isinstance(part, Term) else ~(values < np.inf)
    return first_row(grid, wrong) if grid.size and np.any(wrong) else None


def _rounding(joint: Joint, evaluator: Evaluator) -> Iterator[tuple[Step | Term, Trouble]]:
    """NumPy rounds otherwise than the compiled code does, so it may get past the matrix that failed there."""
    blame = Blame(joint.model, evaluator)
    for part in _parts(joint):
        grid = evaluator.grid(part.rows).for_draws(1)
        for node, inner, *_ in visits(part.body, grid, evaluator, evaluator.varying):
            if isinstance(node, Operation) and (trouble := blame.rounding(node, inner)):
                yield part, trouble


def _broken_requirement(blame: Blame, term: Term) -> str | None:
    try:
        with located(term.span):
            if term.site is not None and term.kind != "marginal":
                blame.check_requirements(term.site.distribution, term.site.term_rows)
    except Error as error:
        return error.message
    return None
