"""Why a density is not finite at a point."""

from __future__ import annotations

import numpy as np

from mhdsl.errors import Error, ModelError
from mhdsl.ir.evaluator import Evaluator
from mhdsl.model.blame import Blame, first_row
from mhdsl.model.scope import located
from mhdsl.passes.joint import Joint, Term

HINT = "check the constraints of the parameters that it reads, or give `initial` values"


def explain(joint: Joint, evaluator: Evaluator, opening: str) -> Error:
    """The evaluator holds one draw of every coordinate and parameter."""
    blame = Blame(joint.model, evaluator)
    for term in joint.terms:
        grid = evaluator.grid(term.rows).for_draws(1)
        wrong = ~np.isfinite(evaluator.at(term.body, grid))
        if grid.size and np.any(wrong):
            row = first_row(grid, wrong)
            value = blame.value(term.body, row).replace("nan", "undefined")
            cause = (
                _broken_requirement(blame, term) or f"its log density is {value}{blame.where(term.body, row)}"
            )
            return ModelError(f"{opening}: {cause}", term.span, HINT)
    return ModelError(f"{opening}: the density or its gradient overflows", hint="rescale the data")


def _broken_requirement(blame: Blame, term: Term) -> str | None:
    try:
        with located(term.span):
            if term.site is not None and term.kind != "marginal":
                blame.check_requirements(term.site.distribution, term.site.term_rows)
    except Error as error:
        return error.message
    return None
