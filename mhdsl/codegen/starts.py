"""Dispersed starting positions: from the priors where they can be simulated, and otherwise near 0."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sympy import Symbol

from mhdsl.codegen.repair import repairs
from mhdsl.model.checked import SampleSite
from mhdsl.model.distributions import Distribution, Mixture, Truncated
from mhdsl.passes.coordinates import Coordinates
from mhdsl.sampling.target import Floats
from mhdsl.simulation.ancestral import can_simulate, simulate

MOST_STARTS, FEWEST_STARTS, MOST_NUMBERS = 64, 8, 200_000
HALF_WIDTH = 2.0
STARTS_FOR_A_COMPONENT = 2
WIDEST_LOG_SPAN = 40.0


class Starts:
    """They are a property of the model: each run picks among them with its own seed."""

    def __init__(
        self,
        coordinates: Coordinates,
        recentred: Collection[SampleSite],
        constrain: Callable[[Floats], dict[Symbol, Floats]],
        from_printed: Callable[[Floats], Floats],
    ) -> None:
        self.constrain, self.from_printed = constrain, from_printed
        self.coordinates, self.model, self.recentred = coordinates, coordinates.joint.model, recentred
        self.generator = np.random.default_rng(0)
        blocks, is_fixed = coordinates.joint.blocks, self.model.evaluator.is_fixed
        # Draws below a vague parent are wild. Whole numbers need them even so, to start inside their support.
        if any(block.integer for block in blocks):
            sites = list(self.model.priors)
        else:
            sites = [block.site for block in blocks if is_fixed(block.site.distribution.dependencies)]
        self.simulated = list(filter(can_simulate, sites))
        # A prior that reads a summed-out unknown is a mixture in all but name.
        joint = coordinates.joint
        summed = {summed.variable.symbol for summed in joint.summed}
        self.indicated = [
            block.site
            for block in (blocks if summed else ())
            if not summed.isdisjoint(joint.ancestors([block.site.distribution.dependencies]))
        ]

    def dispersed(self) -> Floats:
        size = self.coordinates.size
        count = min(MOST_STARTS, max(FEWEST_STARTS, MOST_NUMBERS // max(size, 1)))
        box = self.generator.uniform(-HALF_WIDTH, HALF_WIDTH, (count, size))
        for block, columns in self.coordinates.slices.items():
            if block.integer:
                box[:, columns] = box[:, columns].round()
        starts = self._redrawn(box, self.constrain(box), {site: site for site in self.simulated})
        starts = self._from_mixtures(starts)
        if not any(block.integer for block in self.coordinates.slices):
            return starts
        printed = self.coordinates.positions(self.constrain(starts), count) if self.recentred else starts
        return starts + repairs(self.coordinates, printed, self.generator)

    def _from_mixtures(self, starts: Floats) -> Floats:
        """Priors that are mixtures are simulated whatever they depend on, so that their spikes show."""
        joint = self.coordinates.joint
        mixtures = [block.site for block in joint.blocks if components(block.site)]
        if not (sites := [*mixtures, *self.indicated]):
            return starts
        sites += [site for summed in joint.summed for site in summed.sites]
        chosen = {site: site for site in sites if can_simulate(site)}
        return self.changed(starts, self._simulated_positions(self.constrain(starts), chosen, len(starts)))

    @np.errstate(all="ignore")
    def changed(self, starts: Floats, printed: Floats) -> Floats:
        """With these values of the printed coordinates, wherever they are finite."""
        others = self.coordinates.positions(self.constrain(starts), len(starts))
        moved = self.from_printed(np.where(np.isfinite(printed), printed, others))
        return np.where(np.isfinite(printed + moved), moved, starts)

    def at_components(self, starts: Floats) -> Floats | None:
        """Starts in each component of each prior that is a mixture, however small its weight."""
        some = starts[:STARTS_FOR_A_COMPONENT]
        joint = self.coordinates.joint
        choices = [{block.site: alone} for block in joint.blocks for alone in components(block.site)]
        parameters = self.constrain(some) if choices else {}
        found = [self._redrawn(some, parameters, choice) for choice in choices]
        if self.indicated:
            found.append(starts)
        return np.concatenate(found) if found else None

    @np.errstate(all="ignore")
    def _simulated_positions(
        self, parameters: dict[Symbol, Floats], sites: dict[SampleSite, SampleSite], count: int
    ) -> Floats:
        """Each key's variable drawn afresh from its value, in the printed coordinates. The rest are NaN."""
        evaluator = self.model.evaluator
        given = {symbol: values.copy() for symbol, values in parameters.items()}
        for site in sites:
            if site.variable.symbol in given:
                grid = evaluator.grid(site.element_rows)
                places = grid.flat(evaluator.positions(site.variable.symbol, site.indices, grid))
                given[site.variable.symbol].reshape(count, -1)[:, places] = np.nan
        simulation = simulate(self.model, list(sites.values()), count, self.generator, given)
        changed = {site.variable.symbol: simulation.array(site.variable.symbol) for site in sites}
        blocks = [block for block in self.coordinates.slices if block.site in sites]
        return self.coordinates.positions(parameters | changed, count, blocks)

    @np.errstate(all="ignore")
    def _redrawn(
        self, positions: Floats, parameters: dict[Symbol, Floats], sites: dict[SampleSite, SampleSite]
    ) -> Floats:
        if not sites:
            return positions
        drawn, result = self._simulated_positions(parameters, sites, len(positions)), positions.copy()
        for block, columns in self.coordinates.slices.items():
            if block.site in sites and block.site not in self.recentred:
                values = drawn[:, columns]
                is_usable = np.isfinite(values)
                if block.steps:
                    is_usable &= ~_is_too_vague(np.where(is_usable, values, np.nan))
                result[:, columns] = np.where(is_usable, values, result[:, columns])
        return result


def components(site: SampleSite) -> list[SampleSite]:
    """The statement with each component of its mixture alone, where that can be simulated."""
    alone = (replace(site, distribution=distribution) for distribution in _alternatives(site.distribution))
    return list(filter(can_simulate, alone))


def _alternatives(distribution: Distribution) -> Sequence[Distribution]:
    if isinstance(distribution, Truncated):
        return [replace(distribution, inner=inner) for inner in _alternatives(distribution.inner)]
    return distribution.components if isinstance(distribution, Mixture) else ()


def _is_too_vague(logarithms: Floats) -> NDArray[np.bool_]:
    """For each column. Gamma(0.001, 0.001) spans hundreds of orders of magnitude, nearly all absurd."""
    spans: Floats = np.fmax.reduce(logarithms) - np.fmin.reduce(logarithms)
    return spans > WIDEST_LOG_SPAN
