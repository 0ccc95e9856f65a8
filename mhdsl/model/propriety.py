"""Models whose posterior cannot exist, whatever the data."""

from __future__ import annotations

from sympy import Symbol

from mhdsl.algebra.graphs import components
from mhdsl.algebra.indexed import symbols_of
from mhdsl.errors import ModelError
from mhdsl.model.checked import CheckedModel, Draw
from mhdsl.model.laws import Truncated


def _integrates_to_one(draw: Draw) -> bool:
    restricted = any(isinstance(law, Truncated) and law.restricted for law in draw.law.all_laws())
    return draw.law.normalised and not restricted and draw.structure == draw.law.structure


def require_samplable(model: CheckedModel) -> None:
    if not model.priors:
        hint = "a name on the left of `~` that is not in a `data` line is a parameter"
        raise ModelError("the model has no parameters to sample", model.draws[0].span, hint)
    inputs: dict[Symbol, set[Symbol]] = {}
    for step in model.definitions:
        inputs.setdefault(step.array, set()).update(symbols_of(step.body))
    informed = {symbol for factor in model.factors for symbol in symbols_of(factor.body)}
    for draw in model.draws:
        read = symbols_of(draw.law.dependencies)
        inputs.setdefault(draw.variable.symbol, set()).update(read)
        if draw.observed or not _integrates_to_one(draw):
            informed |= read | ({draw.variable.symbol} if draw.observed or not _is_flat(draw) else set())
    informed = {s for group in components(informed, lambda symbol: inputs.get(symbol, ())) for s in group}
    for draw in filter(_is_flat, model.priors):
        if draw.variable.symbol not in informed and any(end.is_infinite for end in draw.support):
            name = draw.variable.name
            message = f"`{name}` has a flat prior and nothing informs it, so the posterior is improper"
            raise ModelError(
                message, draw.span, "give it a proper prior, use it in a likelihood, or remove it"
            )


def _is_flat(draw: Draw) -> bool:
    return draw.law.name == "Flat" and draw.structure in (None, "ordered", "sum_to_zero")
