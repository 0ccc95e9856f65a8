"""Which quantities are angles: values that the model defines only up to whole turns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import sympy
from sympy import Expr, Symbol

from mhdsl.distributions.bounded import Circular
from mhdsl.functions.logic import Floor
from mhdsl.functions.primitive import Where
from mhdsl.functions.record import record_of
from mhdsl.ir.graphs import components
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Choose, array_and_indices, parts_of, symbols_of
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.distributions import Named

TOLERANCE = 1e-3  # users write 6.28 for a turn
X = sympy.Dummy("x", real=True)


def periods(model: CheckedModel) -> dict[Symbol, float]:
    """The length of one turn, for each variable and named expression that is an angle.

    A variable is one if its own density is periodic, or if its range is a period of all that reads it.
    """
    terms = [*(_term(site) for site in model.sites), *(factor.body for factor in model.factors)]
    everything = sympy.Tuple(*terms, *(step.body for step in model.definitions))
    if not any(record_of(part).period or isinstance(part, sympy.atan2) for part in parts_of(everything)):
        return {}
    found = {}
    for site in model.sites:
        symbol, turn = site.variable.symbol, _turn(model, site)
        if not 0 < turn < math.inf:
            continue
        own = site.distribution.log_kernel(X)
        named = _with_expressions(model, {symbol: turn})
        readers = [term for term in terms if symbols_of(term) & named.keys()]
        if (X in symbols_of(own) and _period(model, own, {X: turn}) == 0) or (
            readers and not any(_period(model, term, named) for term in readers)
        ):
            found[symbol] = turn
    named = _with_expressions(model, found, everywhere=True)
    return {symbol: period for symbol, period in named.items() if period > 0}


def _is_circular(site: SampleSite) -> bool:
    return any(isinstance(p, Named) and isinstance(p.family, Circular) for p in site.distribution.nested())


def _term(site: SampleSite) -> Expr:
    """How a statement reads other variables."""
    return site.distribution.log_kernel(X) if _is_circular(site) else site.distribution.dependencies


def _turn(model: CheckedModel, site: SampleSite) -> float:
    """What one turn would be, were the variable an angle."""
    if site.distribution.discrete or site.event:
        return math.nan
    width = site.distribution.support[1] - site.distribution.support[0]
    if width.is_infinite and _is_circular(site):  # observations may lie in any turn, and in any unit
        phases = (part.args[0] for part in parts_of(_term(site)) if isinstance(part, sympy.cos))
        width = next((abs(math.tau / phase.diff(X)) for phase in phases if X in symbols_of(phase)), width)
    return _number(model, width)


def _with_expressions(
    model: CheckedModel, angles: Mapping[Symbol, float], everywhere: bool = False
) -> dict[Symbol, float]:
    """With the periods of the named expressions that read these angles, or of them all."""
    steps, known = model.evaluator.steps, dict(angles)

    def inputs(array: Symbol) -> frozenset[Symbol]:
        return symbols_of(sympy.Tuple(*(step.body for step in steps.get(array, ()))))

    for group in components(steps, inputs):
        for array in group:
            if array in steps and array not in known and (everywhere or inputs(array) & known.keys()):
                known[array] = _common(_period(model, step.body, known) for step in steps[array])
    return known


def _period(model: CheckedModel, node: Expr, known: Mapping[Symbol, float]) -> float:
    """By what multiples a value changes when the angles gain whole turns: 0 if not at all, NaN if by none."""
    if (array := array_and_indices(node)[0]) in known:
        return known[array]
    inner = [_period(model, argument, known) for argument in node.args]
    if not any(inner):
        return math.tau if isinstance(node, sympy.atan2) else 0
    if period := record_of(node).period:
        return 0 if _is_multiple(inner[0], float(period)) else math.nan
    if node.is_Add or (isinstance(node, Where | Choose) and not inner[0]):
        return _common(inner)
    if isinstance(node, Floor) and _is_multiple(inner[0], 1):  # as in `mod`
        return round(inner[0])
    if node.is_Mul and sum(map(bool, inner)) == 1:
        scale = sympy.Mul(*(factor for factor, period in zip(node.args, inner, strict=True) if not period))
        return sum(inner) * abs(_number(model, scale))
    return math.nan


def _number(model: CheckedModel, value: Expr) -> float:
    """NaN unless the data fixes it, at one value for every row."""
    is_single = model.evaluator.is_fixed(value) and not any(symbol.is_Dummy for symbol in symbols_of(value))
    return float(model.evaluator.at(value, Grid())) if is_single else math.nan


def _common(periods: Iterable[float]) -> float:
    """The period of a sum."""
    moving = [period for period in periods if period]
    shortest = min(moving, default=0)
    return shortest if all(_is_multiple(period, shortest) for period in moving) else math.nan


def _is_multiple(length: float, unit: float) -> bool:
    ratio = length / unit
    return 0.5 < ratio < math.inf and math.isclose(ratio, round(ratio), rel_tol=TOLERANCE)
