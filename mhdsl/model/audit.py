"""Checks that need the data: coverage, indices, missing values, arguments and supports."""

from __future__ import annotations

from contextlib import suppress

import sympy

from mhdsl.errors import ModelError
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.schedule import schedule
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.coverage import as_step, check_coverage
from mhdsl.model.impossible import check_possible
from mhdsl.model.notes import note_censoring, note_site
from mhdsl.model.observations import check_observations
from mhdsl.model.order import check_order
from mhdsl.model.reads import ReadChecker
from mhdsl.model.scope import if_known


def audit(model: CheckedModel, predicting: bool) -> None:
    reads = ReadChecker(model)
    check_coverage(model, reads)
    _check_cycles(model)
    for step in model.definitions:
        with if_known(step.span):
            reads.check(step.body, step.rows, gaps_allowed=True)
            if step.array not in model.evaluator.varying and not model.is_helper(step.array):
                reads.check_defined(step)
    for site in model.sites:
        with if_known(site.span):
            _check_site(reads, site, predicting)
        note_site(model, site)
        if not predicting:
            with if_known(site.span):
                note_censoring(model, site)
    for factor in model.factors:
        with if_known(factor.span):
            reads.check(factor.body, factor.rows)
    for proposal in model.proposals:
        with if_known(proposal.span):
            reads.check(proposal.distribution.dependencies, proposal.rows)
            reads.blame.check_requirements(proposal.distribution, proposal.rows)
    check_order(model)


def _check_cycles(model: CheckedModel) -> None:
    try:
        with suppress(NotSupplied):
            schedule([*model.definitions, *map(as_step, model.priors)], model.evaluator)
    except ModelError as error:
        for name in (site.variable.name for site in model.priors):
            if name in model.data and f"`{name}`" in error.message:
                cause = f"`{name}` has missing values, which are unknowns"
                hint = f"{cause}: its distribution cannot depend on them"
                raise ModelError(error.message, error.span, hint) from None
        raise


def _check_site(reads: ReadChecker, site: SampleSite, predicting: bool) -> None:
    reads.check(sympy.Tuple(site.distribution.dependencies, *site.support), site.element_rows)
    for part in () if predicting else site.censored:
        reads.check(part.condition, site.element_rows)
        ends = sympy.Tuple(*(end for end in part.interval if end != site.element))
        reads.check(ends, site.element_rows.where(part.condition))
    reads.blame.check_requirements(site.distribution, site.term_rows)
    if not predicting:
        if site.observed:
            reads.check(site.weight, site.rows)
            check_observations(reads.blame, site)
        check_possible(reads.blame, site)
