"""The draws of what a recipe predicts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from sympy import Symbol

from mhdsl.codegen.simulator import Simulator
from mhdsl.ir.evaluator import Evaluator
from mhdsl.model.checked import Variable
from mhdsl.sampling.target import Floats
from mhdsl.simulation.blocks import block_generator, over_draws
from mhdsl.simulation.forwards import Forwards
from mhdsl.workflow.prediction.conditioning import Stack
from mhdsl.workflow.prediction.recipe import Recipe, fitted_copies
from mhdsl.workflow.prediction.summaries import Summaries


def simulated(
    shown: Summaries,
    stack: Stack,
    recipe: Recipe,
    forwards: Forwards,
    names: Sequence[str],
    means: Mapping[Variable, Symbol],
    count: int,
    seed: int,
) -> dict[str, Floats]:
    """Those of the named quantities that differ from draw to draw. `means` stand in for their responses."""
    in_place = {variable.name for variable in means}
    symbols = [shown.model.variables[name].symbol for name in names if name not in in_place]
    replicated = (variable for variable in recipe.replicated() if variable.name in names)
    replicates = {v: forwards.replicate(recipe.sites(v)) for v in replicated if v not in means}
    is_replicated = {v: ~np.isnan(recipe.inputs[v.symbol]) & recipe.covered(v) for v in replicates}
    alone = _NewRowsAlone(shown, stack, recipe, forwards.evaluator, symbols) if stack.sizes else None
    wanted = [*(alone.reads if alone else symbols), *means.values(), *replicates.values()]
    simulator = Simulator(forwards, [*wanted, *(variable.symbol for variable in replicates)])

    def block(draws: slice) -> dict[str, Floats]:
        numbers, generator = np.arange(draws.start, draws.stop), block_generator([seed], draws)
        whole = simulator(recipe.given_at(numbers), len(numbers), generator)
        responses = {variable: whole.array(mean) for variable, mean in means.items()}
        for v, copy in replicates.items():
            responses[v] = np.where(is_replicated[v], whole.array(copy), whole.array(v.symbol))
        new = alone(whole, numbers, generator) if alone else whole
        found = {symbol.name: new.array(symbol) for symbol in symbols if symbol in new.varying}
        return found | {variable.name: stack.cut(variable, values) for variable, values in responses.items()}

    # A summary of unknowns is taken over the fitted rows, which may be far more than the new ones.
    copied = sum(math.prod(recipe.model.evaluator.shape(copy)) for copy in recipe.summaries.unknown.values())
    return over_draws(block, count, simulator.stride(count, copied), "Predicting")


class _NewRowsAlone:
    """Derived quantities see the new rows, and not the fitted ones that were stacked before them."""

    def __init__(
        self, shown: Summaries, stack: Stack, recipe: Recipe, whole: Evaluator, wanted: Sequence[Symbol]
    ) -> None:
        model, layout = shown.model, recipe.layout
        read = filter(None, map(layout.variables.get, layout.density & whole.varying))
        stacked = {model.variables[variable.name].symbol: variable for variable in read}
        self._stack, self._copies = stack, fitted_copies(shown)
        given = {symbol: np.zeros((1, *model.evaluator.shape(symbol))) for symbol in stacked}
        given |= self._copies(np.zeros(1, np.intp))
        self._simulator = Simulator(Forwards(model.evaluator, given, stacked), wanted)
        self._stacked = {symbol: stacked[symbol] for symbol in self._simulator.reads if symbol in stacked}
        self.reads = [variable.symbol for variable in self._stacked.values()]

    def __call__(self, whole: Evaluator, draws: np.ndarray, generator: np.random.Generator) -> Evaluator:
        cut = {symbol: self._stack.cut(v, whole.array(v.symbol)) for symbol, v in self._stacked.items()}
        return self._simulator(cut | self._copies(draws), len(draws), generator)
