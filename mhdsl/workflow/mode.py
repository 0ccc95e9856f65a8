"""The highest point of a model's density, on the scale of its variables or of its coordinates."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mhdsl.errors import Error, ModelError, did_you_mean
from mhdsl.results.naming import UnknownName, element_names, listed
from mhdsl.results.posterior import Quantity
from mhdsl.results.table import Table, Tabular
from mhdsl.sampling.target import Floats, Target
from mhdsl.simulation.ancestral import can_simulate, simulate
from mhdsl.workflow.ascent import Ascent
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.generative import chosen_seed

SCALES = {
    "original": "The mode on the original scale: the density of the variables as written, with no Jacobian.",
    "coordinates": "The mode in the coordinates, Jacobians included, shown in the variables as written.",
}
SHRINKING = (
    'try `scale="coordinates"`. If this is the scale of group effects, also write them as `m + tau * z` with '
    "`z[1:J] ~ Normal(0, 1)`; or sample the model instead"
)
STARTS, MOST_SHOWN = 8, 60


@dataclass(frozen=True, repr=False, eq=False)
class Mode(Tabular, Mapping[str, Any]):
    """Each parameter's value, by name."""

    parameters: dict[Quantity, Any]
    scale: str
    position: Floats  # in the coordinates
    log_density: float  # on this scale
    notes: tuple[str, ...]

    def __getitem__(self, name: str) -> Any:
        for quantity, values in self.parameters.items():
            if quantity.name == name:
                return values
        raise UnknownName.among(name, self, "the mode")

    def __iter__(self) -> Iterator[str]:
        return (quantity.name for quantity in self.parameters)

    def __len__(self) -> int:
        return len(self.parameters)

    def table(self) -> Table:
        rows = []
        for quantity, values in self.parameters.items():
            shown = zip(element_names(quantity), np.ravel(values)[:MOST_SHOWN], strict=False)
            rows += [[name, f"{value:.6g}"] for name, value in shown]
            rows += [[f"and {quantity.size - MOST_SHOWN:,} more"]] * (quantity.size > MOST_SHOWN)
        return Table(
            ["", "mode"], rows, [SCALES[self.scale], f"Log density {self.log_density:.6g}.", *self.notes]
        )


def mode(model: BoundModel, scale: str = "original", seed: int | None = None) -> Mode:
    """The best of several optima, which raises `ModelError` unless it ends at a single highest point."""
    if not isinstance(scale, str) or scale not in SCALES:
        raise Error(
            f'`scale` is "original" or "coordinates", not {scale!r}', hint=did_you_mean(str(scale), SCALES)
        )
    generator, pipeline = np.random.default_rng(chosen_seed(seed)), model.pipeline
    model.require_data()
    model.require_samplable()
    for block in (block for block in model.joint.blocks if block.integer):
        message = (
            f"`{block.site.variable.name}` is a whole number that cannot be summed out, so it has no slope"
        )
        raise ModelError(f"{message} to follow to a mode", block.site.span, "sample the model instead")
    target = _target(model, scale)
    ascent = Ascent(target)
    suggested = () if target.mode_starts is None else target.mode_starts
    starts = [
        start for start in generator.permutation(target.starts) if np.isfinite(ascent.log_density(start))
    ]
    if not starts:
        raise model.explain(target.starts[0])
    position, settled = ascent.highest([*starts[:STARTS], *_from_priors(model, generator), *suggested])
    edges = _edges(model, ascent, position, settled, scale)
    names, outline = pipeline.outline.coordinate_names(), pipeline.outline
    notes = [f"The density is highest at the edge of the support of {listed([names[j] for j in edges])}."]
    summed = [f"`{s.variable.name}` is summed out." for s in model.joint.summed]
    shown = model.program.shown(model.target, np.zeros_like(model.target.settings), position[None])
    values = {
        q: shown[n].reshape(q.shape)[()] for n, q in outline.quantities.items() if q.role == "parameter"
    }
    return Mode(values, scale, position, ascent.log_density(position), (*notes * bool(edges), *summed))


@np.errstate(all="ignore")
def _from_priors(model: BoundModel, generator: np.random.Generator) -> Floats:
    """These reach modes that a sampler's cautious starts miss. A coordinate with no prior is 0."""
    priors = [site for site in model.checked.priors if can_simulate(site)]
    evaluator = simulate(model.checked, priors, STARTS, generator, {})
    unknown = {d.variable.symbol: evaluator.array(d.variable.symbol) for d in model.checked.priors}
    return np.nan_to_num(model.pipeline.outline.coordinates.positions(unknown, STARTS), posinf=0, neginf=0)


def _target(model: BoundModel, scale: str) -> Target:
    if scale == "coordinates" or all(
        term.kind != "jacobian" for term in model.pipeline.reparameterised.terms
    ):
        return model.target
    return replace(model.pipeline, jacobians=False).compiled.target()


def _edges(model: BoundModel, ascent: Ascent, position: Floats, settled: bool, scale: str) -> list[int]:
    """The coordinates whose variables have reached a bound. Raises if the point is no mode at all."""
    names, target = model.pipeline.outline.coordinate_names(), model.target

    def refusal(reason: str, columns: Any, hint: str) -> ModelError:
        where = "on the original scale" if scale == "original" else "in the coordinates"
        culprits = listed([names[j] for j in columns])
        return ModelError(f"there is no mode {where}: {reason.format(culprits)}", hint=hint)

    def variables(point: Floats) -> Floats:
        shown = model.program.shown(target, np.zeros_like(target.settings), point[None])
        return np.concatenate([shown[n][0] for n, q in model.quantities.items() if q.role == "parameter"])

    widths = ascent.widths(position)
    if not settled or np.any(widths < 1e-11 * np.abs(position)) or widths.min() < 1e-100:
        raise refusal("the density keeps rising along {}", [_furthest(model, position)], SHRINKING)
    edges, improper = [], "the data do not determine it: give it a proper prior"
    for j, direction in ascent.open_axes(position):
        beyond = position + 30 * direction
        if ascent.log_density(beyond) > ascent.log_density(position) + 1e-3:
            raise refusal("the density rises without limit along {}", [j], 'try `scale="coordinates"`')
        if not np.allclose(variables(beyond), variables(position), 1e-4, 1e-4):
            raise refusal("the density never falls along {}", [j], improper)
        edges.append(j)
    if ridge := ascent.ridge(position, widths, edges):
        raise refusal("the density does not fall as {} move together", ridge, improper)
    return edges


def _furthest(model: BoundModel, position: Floats) -> int:
    """The coordinate that has run off: towards a bound if any has one, since that drags the others along."""
    distances, slices = np.abs(position), model.pipeline.outline.coordinates.slices
    for block, columns in slices.items():
        if block.steps:
            distances[columns] *= np.where(distances[columns] > 5, 1e6, 1)
    return int(np.argmax(distances))
