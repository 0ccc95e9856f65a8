"""A model read forwards, as a recipe for data."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import sympy
from sympy import Expr, Symbol

from mhdsl.data.bind import bind
from mhdsl.data.dataset import Dataset
from mhdsl.errors import ModelError
from mhdsl.ir.graphs import reachable
from mhdsl.ir.indexed import Element, parts_of, symbols_of
from mhdsl.ir.steps import Rows
from mhdsl.model.build import check_model
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.distributions import Truncated
from mhdsl.sampling.limits import require_count
from mhdsl.simulation.ancestral import can_simulate
from mhdsl.syntax import tree
from mhdsl.workflow.bound import BoundModel


def chosen_seed(seed: int | None) -> int:
    return int(np.random.default_rng().integers(2**31)) if seed is None else require_count("seed", seed, 0)


def ancestors(
    model: CheckedModel, expressions: Iterable[Expr], through_distributions: bool = False
) -> set[Symbol]:
    """What the expressions read, through `=` statements and perhaps through `~` statements too."""
    sites = model.sites if through_distributions else []

    def inputs(array: Symbol) -> frozenset[Symbol]:
        read = [sympy.Tuple(step.body, *_range(step.rows)) for step in model.evaluator.steps.get(array, ())]
        read += [site.distribution.dependencies for site in sites if site.variable.symbol == array]
        return symbols_of(sympy.Tuple(*read))

    return set(reachable(symbols_of(sympy.Tuple(*expressions)), inputs))


def _range(rows: Rows) -> list[Expr]:
    return [rows.condition, *(end for loop in rows.loops for end in loop[1:])]


def coverage(site: SampleSite) -> Expr:
    """What decides which elements a statement covers."""
    return sympy.Tuple(*site.indices, *_range(site.element_rows))


def bind_inputs(model: BoundModel, data: object, optional: Iterable[str] = ()) -> Dataset:
    """Data to simulate from. It may lack the responses, and what only their censoring and weights read."""
    if data is None:
        model.require_data()
    if data is None or isinstance(data, Dataset):
        return data or model.dataset or Dataset()
    outline = check_model(model.source, model.statements, None, predicting=True)
    read = ancestors(outline, (sympy.Tuple(s.distribution.dependencies, coverage(s)) for s in outline.sites))
    responses = {site.variable.symbol for site in outline.likelihoods}
    censoring = (sympy.Tuple(c.condition, *c.interval) for s in outline.likelihoods for c in s.censored)
    weights = (site.weight for site in outline.likelihoods)
    unread = responses | (ancestors(outline, [*responses, *censoring, *weights]) - read)
    return bind(declarations(model), data, model.dataset, {*optional, *(symbol.name for symbol in unread)})


def declarations(model: BoundModel) -> list[tree.Data]:
    return [statement for statement in model.statements if isinstance(statement, tree.Data)]


def require_generative(model: CheckedModel, sites: Iterable[SampleSite], purpose: str) -> None:
    """Refuse statements that cannot be simulated, or whose simulation would have another distribution."""
    for site in sites:
        name = site.variable.name
        restricted = [part.dependencies for part in site.distribution.find(Truncated) if part.restricted]
        if not can_simulate(site):
            reason = "whose density is improper or is taken as given"
            hint = "give it a proper, named distribution"
        elif site.distribution.structure == "counts" and _reads_own_row(site):
            reason = f"but their total is computed from `{name}` itself"
            hint = "give the totals as data of their own"
        elif not all(map(model.evaluator.is_fixed, restricted)):
            reason = "but leaving out its normaliser reweights its arguments"
            hint = "remove `restricted`"
        else:
            continue
        raise ModelError(f"{purpose} needs draws of `{name}`, {reason}", site.span, hint)


def _reads_own_row(site: SampleSite) -> bool:
    reads = (part.args for part in parts_of(site.distribution.dependencies) if isinstance(part, Element))
    return any(read[:-1] == (site.variable.symbol, *site.indices[:-1]) for read in reads)


def refuse_factors(model: CheckedModel, purpose: str) -> None:
    for factor in model.factors:
        message = f"{purpose} simulates the prior, which a `factor` changes in a way that cannot be simulated"
        raise ModelError(message, factor.span, "write it as a `~` statement with a named distribution")
