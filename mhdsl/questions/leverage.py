"""Each normal observation's density given all the others, with the Gaussian effects integrated out.

Given the other parameters, the effects b have a normal posterior with precision H, and an observation's
standardised residual e is linear in them, with slopes a. Its leverage is h = aᵀ H⁻¹ a. Leaving it out
divides the residual at the mode, and the variance, by 1 - h. So the effects no longer sway the weights.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from sympy import Expr, S, log, sqrt

from mhdsl.codegen.arrays import CompiledArrays
from mhdsl.ir.steps import Step
from mhdsl.model.checked import SampleSite
from mhdsl.model.distributions import Changed, Named
from mhdsl.passes.workspace import Workspace
from mhdsl.results import extras
from mhdsl.results.inference import Inference
from mhdsl.results.posterior import Quantity
from mhdsl.sampling import evaluate
from mhdsl.sampling.target import Floats, Indices
from mhdsl.simulation.blocks import over_draws, stride_for
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.derived import Recomputed

MOST_DRAWS, FEWEST_DRAWS = 2000, 400
MOST_PRODUCTS = 1e11  # over all draws: about ten seconds


def log_likelihoods(fit: Inference, model: BoundModel, responses: Sequence[Quantity]) -> Floats | None:
    """(chains, draws, observations). It is None if the model is of another kind, or too large."""
    pipeline, names = model.pipeline, [quantity.name for quantity in responses]
    coordinates, left = pipeline.outline.coordinates, pipeline.sampled.outline.coordinates.slices
    # The sampler integrates out only those effects in which it has proved the log density quadratic.
    effects = [
        k for block, at in coordinates.slices.items() if block not in left for k in range(at.start, at.stop)
    ]
    sites = [site for site in model.checked.likelihoods if site.variable.name in names]
    residuals = {site: found for site in sites if (found := _residual(site)) is not None}
    is_normal = len(residuals) == len(sites) and {site.variable.name for site in sites} == set(names)
    if not (effects and is_normal) or pipeline.joint.summed:
        return None
    size, rows = len(effects), sum(quantity.size for quantity in responses)
    most = int(MOST_PRODUCTS / (size * (size * (size + rows) + 30 * model.target.step_cost)))
    if most < FEWEST_DRAWS:
        return None

    places = {name: fit.posterior.observations(name).places for name in names}
    linear, chosen = _Linear(model, effects, residuals, places), extras.thinned(fit, min(most, MOST_DRAWS))
    draws = Recomputed(fit.posterior, model).afterwards(fit.run, chosen)
    positions = draws.positions()

    def block(some: slice) -> dict[str, Floats]:
        return {"": np.array([linear.left_out(position) for position in positions[some]])}

    found = over_draws(block, draws.count, stride_for(draws.count, size * rows), "Leaving out")
    return found[""].reshape(*draws.samples, -1)


class _Linear:
    def __init__(
        self,
        model: BoundModel,
        effects: list[int],
        residuals: Mapping[SampleSite, Expr],
        places: Mapping[str, Indices],
    ) -> None:
        self.target, self.effects = model.target, effects
        self.coordinates = model.pipeline.outline.coordinates
        workspace = Workspace(self.coordinates.joint.evaluator)
        arrays = {name: workspace.temporary((2, *model.checked.variables[name].shape)) for name in places}
        for site, residual in residuals.items():
            for part, body in (1, residual), (2, site.weight * site.distribution.log_density(site.element)):
                indices = (S(part), *site.indices)
                workspace.evaluator.define(
                    Step(arrays[site.variable.name], indices, site.rows, body, accumulates=True)
                )
        given = {block.coordinate for block in self.coordinates.places}
        self.compiled = CompiledArrays(workspace.evaluator, arrays.values(), given)
        self.places = {array: places[name] for name, array in arrays.items()}

    def left_out(self, position: Floats) -> Floats:
        moved = np.tile(position, (1 + len(self.effects), 1))
        moved[1 + np.arange(len(self.effects)), self.effects] += 1  # differences are exact, over any step
        printed = np.zeros_like(self.target.settings)
        gradients = evaluate.gradients(self.target, printed, moved)[1][:, self.effects]
        residuals = self._at(moved)[0]
        precision, slopes = gradients[0] - gradients[1:], residuals[1:] - residuals[0]
        solved = np.linalg.solve(precision, np.column_stack([gradients[0], slopes]))
        moved[0, self.effects] += solved[:, 0]
        (residual, log_density), kept = self._at(moved[:1])[:, 0], 1 - (slopes * solved[:, 1:]).sum(0)
        return np.asarray(log_density + (np.log(kept) + residual**2 * (1 - 1 / kept)) / 2)

    def _at(self, positions: Floats) -> Floats:
        """The residuals and the log densities: (2, positions, observations)."""
        found = self.compiled(self.coordinates.arrays(positions), len(positions))
        columns = [
            found[array].reshape(len(positions), 2, -1)[..., own] for array, own in self.places.items()
        ]
        return np.concatenate(columns, axis=2).swapaxes(0, 1)


def _residual(site: SampleSite) -> Expr | None:
    distribution, value = site.distribution, site.element
    if isinstance(distribution, Changed):
        value, distribution = distribution.mapped(value), distribution.inner
    if site.censored or site.event or not isinstance(distribution, Named):
        return None
    if distribution.name not in ("Normal", "LogNormal"):
        return None
    mean, sd = distribution.arguments
    return sqrt(site.weight) * ((value if distribution.name == "Normal" else log(value)) - mean) / sd
