"""A model read forwards, as a recipe for data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import sympy
from sympy import Expr, Symbol

from mhdsl.algebra.graphs import components
from mhdsl.algebra.indexed import Element, parts_of, symbols_of
from mhdsl.algebra.steps import Rows
from mhdsl.data.bind import bind
from mhdsl.data.dataset import Dataset
from mhdsl.errors import Error, ModelError
from mhdsl.model.build import check_model
from mhdsl.model.checked import CheckedModel, Draw
from mhdsl.model.laws import Truncated
from mhdsl.simulation.ancestral import can_simulate
from mhdsl.syntax import tree

if TYPE_CHECKING:
    from mhdsl.api import Model


def require_count(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise Error(f"`{name}` must be a whole number of at least {least}, not {value!r}")
    return int(value)


def chosen_seed(seed: int | None) -> int:
    return int(np.random.default_rng().integers(2**31)) if seed is None else require_count("seed", seed, 0)


def ancestors(model: CheckedModel, expressions: Iterable[Expr], through_laws: bool = False) -> set[Symbol]:
    """What the expressions read, through `=` statements and perhaps through `~` statements too."""
    inputs: dict[Symbol, set[Symbol]] = {}
    for step in model.definitions:
        inputs.setdefault(step.array, set()).update(symbols_of(sympy.Tuple(step.body, *_range(step.rows))))
    for draw in model.draws if through_laws else ():
        inputs.setdefault(draw.variable.symbol, set()).update(symbols_of(draw.law.dependencies))
    roots = (symbol for expression in expressions for symbol in symbols_of(expression))
    return {symbol for group in components(roots, lambda array: inputs.get(array, ())) for symbol in group}


def _range(rows: Rows) -> list[Expr]:
    return [rows.condition, *(end for loop in rows.loops for end in loop[1:])]


def layout(draw: Draw) -> Expr:
    """What decides which elements a statement covers."""
    return sympy.Tuple(*draw.indices, *_range(draw.element_rows))


def bind_inputs(model: Model, data: object) -> Dataset:
    """Data to simulate from. It may lack the responses, and what only their censoring reads."""
    if data is None:
        model._require_data()
    if data is None or isinstance(data, Dataset):
        return data or model.dataset or Dataset()
    outline = check_model(model.source, model.statements, None, predicting=True)
    read = ancestors(outline, (part for d in outline.draws for part in (d.law.dependencies, layout(d))))
    responses = {draw.variable.symbol for draw in outline.likelihoods}
    censoring = (end for d in outline.likelihoods for c in d.censored for end in (c.condition, *c.interval))
    optional = responses | (ancestors(outline, [*responses, *censoring]) - read)
    declarations = [statement for statement in model.statements if isinstance(statement, tree.Data)]
    return bind(declarations, data, model.dataset, {symbol.name for symbol in optional})


def require_generative(model: CheckedModel, draws: Iterable[Draw], purpose: str) -> None:
    """Refuse statements that cannot be simulated, or whose simulation would have another distribution."""
    for draw in draws:
        name = draw.variable.name
        if not can_simulate(draw):
            raise ModelError(
                f"{purpose} needs draws of `{name}`, whose density is improper or is taken as given",
                draw.span,
                "give it a proper, named distribution",
            )
        if draw.law.name == "Multinomial" and _reads_own_row(draw):
            raise ModelError(
                f"{purpose} needs draws of `{name}`, but their total is computed from `{name}` itself",
                draw.span,
                "give the totals as data of their own",
            )
        restricted = [law for law in draw.law.all_laws() if isinstance(law, Truncated) and law.restricted]
        if not all(model.evaluator.is_fixed(law.dependencies) for law in restricted):
            raise ModelError(
                f"{purpose} needs draws of `{name}`, but leaving out its normaliser reweights its arguments",
                draw.span,
                "remove `restricted`",
            )


def _reads_own_row(draw: Draw) -> bool:
    reads = (part.args for part in parts_of(draw.law.dependencies) if isinstance(part, Element))
    return any(read[:-1] == (draw.variable.symbol, *draw.indices[:-1]) for read in reads)


def refuse_factors(model: CheckedModel, purpose: str) -> None:
    for factor in model.factors:
        message = f"{purpose} simulates the prior, which a `factor` changes in a way that cannot be simulated"
        raise ModelError(message, factor.span, "write it as a `~` statement with a named distribution")
