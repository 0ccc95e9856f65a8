"""A model read forwards, as a recipe for data."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import sympy
from sympy import Expr, Symbol

from mhdsl.data.bind import bind
from mhdsl.data.dataset import Dataset
from mhdsl.errors import Error, ModelError
from mhdsl.ir.graphs import components
from mhdsl.ir.indexed import Element, parts_of, symbols_of
from mhdsl.ir.steps import Rows
from mhdsl.model.build import check_model
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.distributions import Truncated
from mhdsl.simulation.ancestral import can_simulate
from mhdsl.syntax import tree
from mhdsl.workflow.bound import BoundModel


def require_count(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise Error(f"`{name}` must be a whole number of at least {least}, not {value!r}")
    return int(value)


def chosen_seed(seed: int | None) -> int:
    return int(np.random.default_rng().integers(2**31)) if seed is None else require_count("seed", seed, 0)


def ancestors(
    model: CheckedModel, expressions: Iterable[Expr], through_distributions: bool = False
) -> set[Symbol]:
    """What the expressions read, through `=` statements and perhaps through `~` statements too."""
    sites = model.sites if through_distributions else []

    def inputs(array: Symbol) -> frozenset[Symbol]:
        read = [
            part for step in model.evaluator.steps.get(array, ()) for part in (step.body, *_range(step.rows))
        ]
        read += [site.distribution.dependencies for site in sites if site.variable.symbol == array]
        return frozenset().union(*map(symbols_of, read))

    roots = (symbol for expression in expressions for symbol in symbols_of(expression))
    return {symbol for group in components(roots, inputs) for symbol in group}


def _range(rows: Rows) -> list[Expr]:
    return [rows.condition, *(end for loop in rows.loops for end in loop[1:])]


def coverage(site: SampleSite) -> Expr:
    """What decides which elements a statement covers."""
    return sympy.Tuple(*site.indices, *_range(site.element_rows))


def bind_inputs(model: BoundModel, data: object) -> Dataset:
    """Data to simulate from. It may lack the responses, and what only their censoring reads."""
    if data is None:
        model.require_data()
    if data is None or isinstance(data, Dataset):
        return data or model.dataset or Dataset()
    outline = check_model(model.source, model.statements, None, predicting=True)
    read = ancestors(
        outline, (part for d in outline.sites for part in (d.distribution.dependencies, coverage(d)))
    )
    responses = {site.variable.symbol for site in outline.likelihoods}
    censoring = (end for d in outline.likelihoods for c in d.censored for end in (c.condition, *c.interval))
    optional = responses | (ancestors(outline, [*responses, *censoring]) - read)
    declarations = [statement for statement in model.statements if isinstance(statement, tree.Data)]
    return bind(declarations, data, model.dataset, {symbol.name for symbol in optional})


def require_generative(model: CheckedModel, sites: Iterable[SampleSite], purpose: str) -> None:
    """Refuse statements that cannot be simulated, or whose simulation would have another distribution."""
    for site in sites:
        name = site.variable.name
        if not can_simulate(site):
            raise ModelError(
                f"{purpose} needs draws of `{name}`, whose density is improper or is taken as given",
                site.span,
                "give it a proper, named distribution",
            )
        if site.distribution.name == "Multinomial" and _reads_own_row(site):
            raise ModelError(
                f"{purpose} needs draws of `{name}`, but their total is computed from `{name}` itself",
                site.span,
                "give the totals as data of their own",
            )
        restricted = [
            distribution
            for distribution in site.distribution.nested()
            if isinstance(distribution, Truncated) and distribution.restricted
        ]
        if not all(model.evaluator.is_fixed(distribution.dependencies) for distribution in restricted):
            raise ModelError(
                f"{purpose} needs draws of `{name}`, but leaving out its normaliser reweights its arguments",
                site.span,
                "remove `restricted`",
            )


def _reads_own_row(site: SampleSite) -> bool:
    reads = (part.args for part in parts_of(site.distribution.dependencies) if isinstance(part, Element))
    return any(read[:-1] == (site.variable.symbol, *site.indices[:-1]) for read in reads)


def refuse_factors(model: CheckedModel, purpose: str) -> None:
    for factor in model.factors:
        message = f"{purpose} simulates the prior, which a `factor` changes in a way that cannot be simulated"
        raise ModelError(message, factor.span, "write it as a `~` statement with a named distribution")
