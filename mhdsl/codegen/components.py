"""Mixtures whose components are chosen by a summed-out label, as in `y ~ Normal(m[z], s)`.

They have a local mode for nearly every way of sharing the components among the clusters of the data, so a
climb from the priors seldom finds the main one. They may be the same under any exchange of labels,
and if `ordered` locations prevent that, each order of overlapping components is a mode of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from sympy import Expr, S, Symbol, oo

from mhdsl.ir.indexed import array_and_indices
from mhdsl.model.checked import SampleSite
from mhdsl.model.distributions import Named
from mhdsl.passes.blocks import Block
from mhdsl.passes.coordinates import Coordinates
from mhdsl.passes.joint import Summed
from mhdsl.sampling.target import Floats, Indices, Neighbours
from mhdsl.transforms.structured import ORDERED

CLUSTERINGS = 3  # one by quantiles, and the others at random
SURPLUS = 3  # seeds for each component, so that no cluster goes without
LLOYD_STEPS = 3
MOST_NUMBERS = 5_000_000  # observed values times components
TRIALS = 4  # points at which a symmetry must hold to rounding

Parameters = dict[Symbol, Floats]


def at_clusters(coordinates: Coordinates, parameters: Parameters, generator: np.random.Generator) -> Floats:
    """Printed positions with the locations at the centres of clusters of the data. What is not set is NaN.

    `parameters` has a row for each clustering.
    """
    joint, found = coordinates.joint, Parameters()
    for site in joint.model.likelihoods:
        for summed in joint.summed:
            if reads := _location_and_label(site, summed, parameters):
                found |= _fitted(coordinates, site, summed, *reads, parameters, generator)
    blocks = [block for block in joint.blocks if block.site.variable.symbol in found]
    return coordinates.positions(parameters | found, CLUSTERINGS, blocks)[: CLUSTERINGS if blocks else 0]


def _location_and_label(site: SampleSite, summed: Summed, parameters: Parameters) -> tuple[Expr, Expr] | None:
    """The first argument that is an element of a parameter, chosen by the label."""
    distribution = site.distribution
    if not isinstance(distribution, Named) or len(distribution.shape) > 1 or summed.code is not None:
        return None
    for argument, value in zip(distribution.family.arguments, distribution.arguments, strict=True):
        if argument.rank == 0 or (argument.rank == 1 and distribution.shape):
            read = value.at(site.event[0].symbol - site.event[0].low + 1) if argument.rank else value
            array, indices = array_and_indices(read)
            labels = [index for index in indices if array_and_indices(index)[0] == summed.symbol]
            if array in parameters and len(labels) == 1:
                return read, labels[0]
    return None


def _fitted(
    coordinates: Coordinates,
    site: SampleSite,
    summed: Summed,
    location: Expr,
    label: Expr,
    parameters: Parameters,
    generator: np.random.Generator,
) -> Parameters:
    """The locations, and the scale if that is a parameter too, for each clustering."""
    evaluator, distribution = coordinates.joint.model.evaluator, site.distribution
    grid, count = evaluator.grid(site.element_rows), evaluator.integer(summed.states)
    state, label_indices = Symbol("state", integer=True), array_and_indices(label)[1]

    def is_settled(read: Expr) -> bool:
        return all(evaluator.is_fixed(index) for index in array_and_indices(read.xreplace({label: state}))[1])

    def places(read: Expr, states: Floats) -> Indices:
        array, indices = array_and_indices(read.xreplace({label: state}))
        return grid.flat(
            evaluator.positions(array, indices, grid.with_values({state: states.reshape(grid.shape)}))
        )

    is_known = all(map(evaluator.is_fixed, (site.element, *label_indices))) and is_settled(location)
    if not (is_known and 0 < grid.size * count <= MOST_NUMBERS):
        return {}
    assert isinstance(distribution, Named)
    values, scale = grid.flat(evaluator.at(site.element, grid)), None
    if distribution.family.location_scale and not distribution.shape:
        centre, scale = distribution.family.location_scale(*distribution.arguments)
        if site.support == (0, oo) and centre == location:
            values = np.log(values)
    # Each label's point is the mean of its values, with an axis for each place that a state reads.
    owners = np.unique(
        grid.flat(evaluator.positions(summed.symbol, label_indices, grid)), return_inverse=True
    )[1]
    axes = np.unique(places(location, np.ones(grid.size)), return_inverse=True)[1]
    points = _means(owners * (axes.max() + 1) + axes, values, np.zeros((owners.max() + 1, axes.max() + 1)))

    array, spread = array_and_indices(location)[0], array_and_indices(S(scale or 1))[0]
    found = {array: parameters[array].copy()}
    if spread in parameters and is_settled(scale):
        found[spread] = parameters[spread].copy()
    for row, clusters in enumerate(_clusterings(points - points.mean(0), count, generator)):
        at = places(location, clusters[owners].astype(float) + 1)
        found[array][row] = _means(at, values, found[array][row])
        if spread in found:
            found[spread][row] = np.std(values - found[array][row].ravel()[at]) or 1.0
    return found


def _means(places: Indices, values: Floats, default: Floats) -> Floats:
    """Of the values at each flat place, or the default where there are none."""
    inside = (places >= 0) & np.isfinite(values)
    counts, sums = (np.bincount(places[inside], each, default.size) for each in (None, values[inside]))
    return np.where(counts > 0, sums / np.maximum(counts, 1), default.ravel()).reshape(default.shape)


def _clusterings(points: Floats, count: int, generator: np.random.Generator) -> Iterator[Indices]:
    """By k-means. The clusters are numbered along the first axis, as `ordered` would have them."""
    ranked = points[points[:, 0].argsort()]
    yield _k_means(points, ranked[((np.arange(count) + 0.5) / count * len(points)).astype(int)])[1]
    for _ in range(CLUSTERINGS - 1):
        centres, nearest = list[Floats](), np.full(len(points), 1e300)
        while len(centres) < SURPLUS * count:
            # Dividing by exponentials picks a point in proportion to its squared distance, as k-means++ does.
            centres.append(points[(nearest / generator.standard_exponential(len(points))).argmax()])
            nearest = np.minimum(nearest, ((points - centres[-1]) ** 2).sum(1))
        yield _k_means(points, _merged(*_k_means(points, np.array(centres)), count))[1]


def _k_means(points: Floats, centres: Floats) -> tuple[Floats, Indices]:
    for _ in range(LLOYD_STEPS):
        centres = centres[centres[:, 0].argsort()]
        clusters = ((centres**2).sum(1) - 2 * points @ centres.T).argmin(1)
        centres = np.column_stack([_means(clusters, *axis) for axis in zip(points.T, centres.T, strict=True)])
    return centres, clusters


def _merged(centres: Floats, clusters: Indices, count: int) -> Floats:
    """Ward's method: join the two clusters that add least to the sum of squares, until `count` are left."""
    sizes = np.bincount(clusters, minlength=len(centres)) + 1e-9
    while len(centres) > count:
        costs = ((centres[:, None] - centres) ** 2).sum(2) / np.add.outer(1 / sizes, 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        kept, lost = pair = list(np.unravel_index(costs.argmin(), costs.shape))
        centres[kept], sizes[kept] = np.average(centres[pair], 0, sizes[pair]), sizes[pair].sum()
        centres, sizes = np.delete(centres, lost, 0), np.delete(sizes, lost)
    return centres


def _label_axes(coordinates: Coordinates, summed: Summed) -> dict[Block, list[int]]:
    """The blocks that the label's terms read, each with those of its axes that run over the labels."""
    joint, found = coordinates.joint, {}
    read = joint.ancestors([summed.single, summed.pair or summed.single]) if summed.code is None else ()
    for block in joint.blocks:
        axes = [axis for axis, length in enumerate(block.site.variable.shape) if length == summed.states]
        if axes and block.coordinate in read:
            found[block] = axes
    return found


def exchangeable(
    coordinates: Coordinates, parameters: Parameters, log_density: Callable[[Floats], Floats]
) -> dict[str, int]:
    """The parameters whose labels can be exchanged with no change in the density, each with that axis.

    `log_density` takes printed positions. A swap and a rotation of the labels generate every exchange.
    """
    found: dict[str, int] = {}
    for summed in coordinates.joint.summed:
        axes = {block.site.variable: own for block, own in _label_axes(coordinates, summed).items()}
        labels, levels = np.arange(coordinates.joint.evaluator.integer(summed.states)), []
        if not axes or len(labels) < 2:
            continue
        for order in labels, np.roll(labels, 1), np.r_[1, 0, labels[2:]]:
            exchanged = dict(parameters)
            for variable, own in axes.items():
                for axis in own:
                    exchanged[variable.symbol] = exchanged[variable.symbol].take(order, axis + 1)
            levels.append(log_density(coordinates.positions(exchanged, TRIALS)))
        is_finite = np.isfinite(levels[0])
        if is_finite.any() and np.allclose(np.array(levels)[:, is_finite], levels[0][is_finite], 1e-8, 1e-8):
            found |= {variable.name: own[0] for variable, own in axes.items() if len(own) == 1}
    return found


def neighbours(coordinates: Coordinates) -> Iterator[Neighbours]:
    """In each mixture that has one `ordered` vector along its labels, and other parameters too."""
    for summed in coordinates.joint.summed:
        axes = _label_axes(coordinates, summed)
        ordered = [block for block in axes if block.site.structure is ORDERED and not block.site.rows.loops]
        if len(ordered) != 1 or len(axes) == 1:
            continue
        del axes[ordered[0]]
        gaps = coordinates.slices[ordered[0]]
        for k, gap in enumerate(range(gaps.start + 1, gaps.stop)):
            trades = [_trades(coordinates, block, axis, k) for block, own in axes.items() for axis in own]
            if len(rows := np.concatenate(trades)):
                yield Neighbours(gap, rows)


def _trades(coordinates: Coordinates, block: Block, axis: int, k: int) -> Indices:
    """As in `Neighbours`, for labels k and k + 1 from 0. There are none along any structure but a simplex."""
    shape, structure = coordinates.joint.evaluator.shape(block.site.variable.symbol), block.site.structure
    numbers = np.full(shape, -1)
    numbers.flat[coordinates.places[block]] = np.arange(coordinates.size)[coordinates.slices[block]]
    first, second = (numbers.take(label, axis).ravel() for label in (k, k + 1))
    later, are_kept = 0, (first >= 0) & (second >= 0)
    if structure and axis >= len(shape) - structure.rank:
        later = shape[axis] - k - 1
        are_kept = (are_kept | ((first >= 0) & (later == 1))) & (structure.name == "simplex")
    rows: Indices = np.column_stack((first, second, np.full(len(first), later)))[are_kept]
    return rows
