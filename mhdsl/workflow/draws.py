"""What follows from a model and draws of its parameters. A fresh fit and a reopened one both have those."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from sympy import S, Symbol

from mhdsl.codegen.arrays import CompiledArrays
from mhdsl.codegen.simulator import Simulator
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.steps import Rows, Step
from mhdsl.model.distributions import JointPart
from mhdsl.model.processes.exact import Exact
from mhdsl.passes.joint import Joint, Term
from mhdsl.pipeline import Pipeline
from mhdsl.results.inference import Inference
from mhdsl.sampling.target import Floats
from mhdsl.simulation import bounds, pointwise
from mhdsl.simulation.ancestral import can_simulate, covered
from mhdsl.simulation.blocks import Key, block_generator, over_draws, require_room, stride_for
from mhdsl.simulation.forwards import Forwards
from mhdsl.simulation.recovery import deferred, from_parameters, recovery
from mhdsl.workflow.bound import BoundModel

RECOVERY_STREAM, REPLICATE_STREAM = 1, 2  # beside the seed
# Recovered numbers, over all draws. Those of a process take a factorisation, so more are worth their room.
MOST_REMEMBERED, MOST_OF_PROCESSES = 1_000_000, 25_000_000

# The compiled recovery of each model, and the size of each array of noise that it reads.
_recoveries: WeakKeyDictionary[Pipeline, tuple[CompiledArrays, dict[Symbol, int]]] = WeakKeyDictionary()


class Draws:
    """The parameters and the results have the leading axes `samples`, such as (chains, draws)."""

    def __init__(
        self, model: BoundModel, parameters: Mapping[str, NDArray[Any]], samples: tuple[int, ...], seed: int
    ) -> None:
        self.model, self.samples, self.seed, self.count = model, samples, seed, math.prod(samples)
        self._outline = outline = model.pipeline.outline
        quantities = (outline.quantities[name] for name in outline.shown)
        sampled = [quantity for quantity in quantities if quantity.role == "parameter"]
        given = (quantity for quantity in sampled if quantity.name in parameters)
        self._parameters = {q.name: parameters[q.name].reshape(self.count, q.size) for q in given}
        self.sampled = [outline.shown[name][0] for name in self._parameters]
        # What a fit does not hold: unknowns that were summed out, or else coefficients that were deferred.
        self._deferred = [outline.shown[q.name][0] for q in sampled if q.name not in parameters]
        self.recovered = [*(summed.variable.symbol for summed in model.joint.summed), *self._deferred]
        # To draw a process takes the factor that gives its values, so those come with it.
        exact = (f for f in model.checked.functions.values() if isinstance(f, Exact))
        deferred_names = {model.checked.known_as(symbol.name) for symbol in self._deferred}
        self.by_products = [process.first for process in exact if process.variable.name in deferred_names]
        self._remembered: dict[Symbol, Floats] = {}

    @classmethod
    def of(cls, model: BoundModel, fit: Inference, chosen: NDArray[np.intp] | None = None) -> Draws:
        """All of a fit's draws, or those at these places in its chains laid end to end."""
        if chosen is None:
            return cls(model, {name: fit[name] for name in fit.parameters}, (fit.chains, fit.draws), fit.seed)
        at = np.divmod(chosen, max(fit.draws, 1))
        return cls(model, {name: fit[name][at] for name in fit.parameters}, chosen.shape, fit.seed)

    def positions(self) -> Floats:
        """In the coordinates that `derive` prints, with a row for each draw."""
        return self._outline.coordinates.positions(
            self.unknowns if self._deferred else self.at(slice(0, self.count)), self.count
        )

    @cached_property
    def unknowns(self) -> dict[Symbol, Floats]:
        """Every parameter's whole array, and those that were summed out, along one axis of draws."""
        if not self.recovered:
            return self.at(slice(0, self.count))
        size = self._size([*self.sampled, *self.recovered])
        require_room(self.count, size)
        stride = stride_for(self.count, size)
        return over_draws(lambda draws: self.at(draws, self.recovered), self.count, stride, "Recovering")

    def values(self, *names: str) -> dict[str, Floats]:
        """Of parameters, named expressions and unknowns that were summed out."""
        evaluator, variables = self.model.checked.evaluator, self.model.checked.variables
        symbols = {name: variables[name].symbol for name in names}
        varying = [symbol for symbol in symbols.values() if symbol in evaluator.varying]
        found = self._computed(evaluator, varying, "Computing") if varying else {}
        for symbol in set(symbols.values()).difference(varying):
            found[symbol] = np.broadcast_to(evaluator.array(symbol), self.samples + evaluator.shape(symbol))
        return {name: found[symbol] for name, symbol in symbols.items()}

    def log_likelihood(self, name: str) -> Floats:
        """Of each observation, in the order of the data. A multivariate value is one observation."""
        return self._terms(pointwise.log_likelihood(self.model.joint, name), f"Log likelihood of {name}")

    @np.errstate(all="ignore")
    def bounding(self, name: str, values: Floats) -> NDArray[np.intp]:
        """The places of those of a response's `values` that bound the parameters."""
        evaluator, arrays = bounds.distances(self.model.checked, name)
        if not (arrays and self.count and values.size):
            return np.empty(0, np.intp)
        terms = pointwise.log_likelihood(self.model.joint, name)
        own = self._terms(terms, "Bounds").reshape(self.count, len(terms.places))
        is_pressed = np.zeros(len(terms.places), bool)
        for distances in self._computed(evaluator, arrays, "Bounds").values():
            observed = distances.reshape(self.count, values.size)[:, terms.places]
            is_pressed |= bounds.is_pressed(observed, own, values.flat[terms.places])
        return terms.places[is_pressed]

    def log_priors(self, *names: str) -> dict[str, Floats]:
        """Of each of these parameters as a whole, on the model's own scale."""
        joint = self.model.pipeline.rearranged  # it has not been inlined, so it is in those variables
        terms: dict[str, list[Term]] = {name: [] for name in names}
        for term in joint.terms:
            if term.kind in ("density", "normaliser") and term.site and term.site.variable.name in terms:
                terms[term.site.variable.name].append(term)
        return self.totals(joint, terms)

    def totals(self, joint: Joint, terms: Mapping[str, Iterable[Term]]) -> dict[str, Floats]:
        """The sum of each set of terms, over all their rows."""
        workspace = from_parameters(joint)
        arrays = {name: workspace.temporary(()) for name in terms}
        for name, array in arrays.items():
            for rows, body in [(Rows(), S.Zero), *((term.rows, term.body) for term in terms[name])]:
                workspace.evaluator.define(Step(array, (), rows, body, accumulates=True))
        found = self._computed(workspace.evaluator, list(arrays.values()), "Log density") if arrays else {}
        return {name: found[array] for name, array in arrays.items()}

    def replicates(self, seed: int | None = None) -> dict[str, Floats]:
        """Each response that can be simulated, uncensored, given the data that its statements read."""
        checked = self.model.checked
        likelihoods, data = checked.likelihoods, checked.evaluator
        refused = {
            s.variable for s in likelihoods if isinstance(s.distribution, JointPart) or not can_simulate(s)
        }
        variables = dict.fromkeys(site.variable for site in likelihoods if site.variable not in refused)
        sites = {v: [site for site in likelihoods if site.variable == v] for v in variables}
        require_room(self.count, self._size(variable.symbol for variable in variables))
        if not (variables and self.count):
            return {}
        unknowns = [*self.sampled, *self.recovered, *self.by_products]
        examples = {symbol: np.zeros((1, *data.shape(symbol))) for symbol in unknowns}
        forwards = Forwards(data, examples, forgotten=self.by_products)
        copies = {variable: forwards.replicate(sites[variable]) for variable in variables}
        simulator = Simulator(forwards, copies.values())
        is_drawn = {variable: covered(data, own) for variable, own in sites.items()}

        def block(draws: slice) -> dict[str, Floats]:
            generator = block_generator([self.seed if seed is None else seed, REPLICATE_STREAM], draws)
            count, found = draws.stop - draws.start, {}
            evaluator = simulator(self.at(draws, simulator.reads), count, generator)
            for variable, copy in copies.items():
                found[variable.name] = evaluator.array(copy)
                if not is_drawn[variable].all():
                    given = self.at(draws, data.ancestors(variable.symbol))
                    kept = data.branch(count, given).array(variable.symbol)
                    found[variable.name] = np.where(is_drawn[variable], found[variable.name], kept)
            return found

        stride = simulator.stride(self.count)
        return self._shaped(over_draws(block, self.count, stride, "Replicating", may_round=True))

    def unconstrained(self, name: str) -> tuple[str, Floats] | None:
        """A parameter's coordinates as `derive` prints them, with their name; None if it is its own."""
        variable, coordinates = self._outline.variables[name], self._outline.coordinates
        blocks = [block for block in coordinates.slices if block.site.variable.symbol == variable.symbol]
        if all(block.coordinate == variable.symbol for block in blocks):
            return None
        columns = np.concatenate([np.arange(coordinates.size)[coordinates.slices[block]] for block in blocks])
        order = columns[np.argsort(np.concatenate([coordinates.places[block] for block in blocks]))]

        def block(draws: slice) -> dict[str, Floats]:
            return {name: coordinates.positions(self.at(draws), draws.stop - draws.start, blocks)[:, order]}

        stride = stride_for(self.count, coordinates.size, fewest_blocks=1)
        found = over_draws(block, self.count, stride, "Unconstraining")[name]
        quantity = self._outline.quantities[name]
        shape = quantity.shape if len(order) == quantity.size else (len(order),)
        return self._outline.scale_name(blocks), found.reshape(self.samples + shape)

    def _terms(self, terms: pointwise.Pointwise, stage: str) -> Floats:
        is_whole = len(terms.places) == math.prod(terms.evaluator.shape(terms.array))

        def chosen(values: Floats) -> Floats:
            flat = values.reshape(len(values), math.prod(values.shape[1:]))
            return flat if is_whole else flat[:, terms.places]

        return self._computed(terms.evaluator, [terms.array], stage, chosen, may_round=True)[terms.array]

    def _computed(
        self,
        evaluator: Evaluator,
        wanted: list[Symbol],
        stage: str,
        keep: Callable[[Floats], Floats] = np.asarray,
        may_round: bool = False,
    ) -> dict[Symbol, Floats]:
        require_room(self.count, sum(math.prod(evaluator.shape(symbol)) for symbol in wanted))
        unknowns = [*self.sampled, *self.recovered, *self.by_products]
        arrays = CompiledArrays(evaluator, [symbol for symbol in wanted if symbol not in unknowns], unknowns)

        def block(draws: slice) -> dict[Symbol, Floats]:
            given = self.at(draws, [*arrays.reads, *wanted])
            given |= arrays(given, draws.stop - draws.start)
            return {symbol: keep(given[symbol]) for symbol in wanted}

        width = max(arrays.width, self._size(symbol for symbol in wanted if symbol in unknowns))
        return self._shaped(over_draws(block, self.count, stride_for(self.count, width), stage, may_round))

    def at(self, draws: slice, needed: Collection[Symbol] = ()) -> dict[Symbol, Floats]:
        """The parameters at some draws, and those of the `needed` arrays that have to be recovered."""
        flat = {name: np.asarray(values[draws], float) for name, values in self._parameters.items()}
        found = self._outline.parameters(flat, draws.stop - draws.start)
        wanted = [symbol for symbol in (*self.recovered, *self.by_products) if symbol in needed]
        if lacking := [symbol for symbol in wanted if symbol not in self._remembered]:
            self._remember(lacking)
        if all(symbol in self._remembered for symbol in wanted):
            return found | {symbol: self._remembered[symbol][draws] for symbol in wanted}
        fresh = self._recover(draws)
        return found | {symbol: fresh[symbol] for symbol in wanted}

    def _remember(self, wanted: list[Symbol]) -> None:
        """All that is recovered, or else these, if there is room. Each draw takes a pass over the data."""
        every = [*self.recovered, *self.by_products]
        most = MOST_OF_PROCESSES if self._deferred else MOST_REMEMBERED
        room = most // max(self.count, 1) - self._size(self._remembered)
        kept = next((arrays for arrays in (every, wanted) if self._size(arrays) <= room), None)
        if kept is None:
            return

        def block(draws: slice) -> dict[Symbol, Floats]:
            return {symbol: values for symbol, values in self._recover(draws).items() if symbol in kept}

        stride = stride_for(self.count, self._size([*self.sampled, *every]))
        self._remembered |= over_draws(block, self.count, stride, "Recovering")

    def _recover(self, draws: slice) -> dict[Symbol, Floats]:
        pipeline = self.model.pipeline
        if pipeline not in _recoveries:
            evaluator, sizes = (
                deferred(pipeline.sampled.integrated) if self._deferred else recovery(pipeline.joint)
            )
            wanted = [*self.recovered, *self.by_products]
            _recoveries[pipeline] = CompiledArrays(evaluator, wanted, [*self.sampled, *sizes]), sizes
        (arrays, sizes), noise = _recoveries[pipeline], {}
        for stream, (array, size) in enumerate(sizes.items()):
            noise[array] = self.uniforms([RECOVERY_STREAM, stream], draws, size)
        return arrays(self.at(draws) | noise, draws.stop - draws.start)

    def uniforms(self, stream: list[int], draws: slice, size: int) -> Floats:
        """A draw has the same ones in whatever block it comes, so every question sees the same values."""
        bits = np.random.PCG64([self.seed, *stream]).advance(draws.start * size)
        return np.random.Generator(bits).random((draws.stop - draws.start, size))

    def _size(self, arrays: Iterable[Symbol]) -> int:
        return sum(math.prod(self.model.checked.evaluator.shape(array)) for array in arrays)

    def _shaped(self, arrays: Mapping[Key, Floats]) -> dict[Key, Floats]:
        return {key: values.reshape(self.samples + values.shape[1:]) for key, values in arrays.items()}
