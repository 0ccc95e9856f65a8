"""Which unknowns, and which terms of the density, belong to one group of observations alone.

Given all the shared unknowns, the groups are independent. A group's terms are its observations and the
priors of its own unknowns, so their integral over those unknowns is the probability of its observations.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from sympy import Expr, S, Symbol, Tuple

from mhdsl.analysis.independence import Graph
from mhdsl.ir.graphs import reachable
from mhdsl.ir.indexed import Element, symbols_of
from mhdsl.ir.steps import Rows
from mhdsl.model.checked import SampleSite
from mhdsl.model.distributions import JointPart
from mhdsl.model.propriety import integrates_to_one
from mhdsl.passes.blocks import Block
from mhdsl.passes.coordinates import Coordinates
from mhdsl.passes.joint import Term
from mhdsl.sampling.target import Indices
from mhdsl.simulation.ancestral import at_first

MOST_OWN = 48  # coordinates of one group, since each draw factors a matrix of that size


@dataclass(frozen=True)
class Ownership:
    """Each array has the number of a group, or -1 for what is shared."""

    coordinates: Indices
    rows: dict[Term, Indices]
    # Terms that would fall to a group, though they are neither its observations nor its own priors.
    strays: frozenset[Term]


def ownership(coordinates: Coordinates, groups: Mapping[SampleSite, Indices]) -> Ownership | None:
    """`groups` has the group of each element. It is None if an unknown that is summed out ties groups."""
    blocks: list[Block] = []
    best = _owned(coordinates, groups, blocks)
    if best is None:
        return None
    # Effects are tried before what they depend on, which then shows itself to be shared.
    latest_first = list(coordinates.places)[::-1]
    for block in sorted(latest_first, key=lambda block: -len(coordinates.places[block])):
        if block.integer or isinstance(block.site.distribution, JointPart) or not _is_normalised(block.site):
            continue
        trial = _owned(coordinates, groups, [*blocks, block])
        if (
            trial
            and trial.strays <= best.strays
            and np.bincount(trial.coordinates + 1)[1:].max(initial=0) <= MOST_OWN
        ):
            best, blocks = trial, [*blocks, block]
    return None if best.strays else best


def _is_normalised(site: SampleSite) -> bool:
    return integrates_to_one(site) or (site.structure_normaliser != 0 and not site.drops_constant)


def _owned(
    coordinates: Coordinates, groups: Mapping[SampleSite, Indices], blocks: list[Block]
) -> Ownership | None:
    """If only these blocks, and what is summed out, are unknown. It is None if they tie two groups."""
    joint, evaluator = coordinates.joint, coordinates.joint.evaluator
    shares = {step: term for summed in joint.summed for step, term in summed.shares.items()}
    # A normaliser may not read the element that it belongs to.
    anchors: dict[SampleSite | None, Expr] = {
        block.site: at_first(block.site, block.site.element) for block in blocks
    }
    for summed in joint.summed:
        for site in summed.sites:
            element = site.indices if summed.code is None else ()
            anchors[site] = Element(summed.single, *[S.One] * (1 + len(summed.given)), *element)
    needed = joint.ancestors([*(term.body for term in joint.terms), *anchors.values()])
    readers: dict[Symbol, list[Symbol]] = {}
    for step in (step for step in joint.steps if step.array in needed):
        for read in symbols_of(step.body):
            readers.setdefault(read, []).append(step.array)
    roots = [*(block.coordinate for block in blocks), *(step.array for step in shares)]
    unknown = set(reachable(roots, lambda array: readers.get(array, ())))

    graph = Graph(evaluator, unknown)
    uses: list[tuple[Term, Rows, Indices]] = []  # with the node of each row
    for step in (step for step in joint.steps if step.array in unknown):
        nodes = graph.join(Tuple(step.left, step.body), evaluator.grid(step.rows))
        uses += [(shares[step], step.rows, nodes)] if step in shares else []
    for term in joint.terms:
        is_anchored = term.site in anchors and term.kind != "marginal"
        body = Tuple(term.body, anchors[term.site]) if is_anchored else term.body
        if term.site in groups or not unknown.isdisjoint(symbols_of(body)):
            uses.append((term, term.rows, graph.join(body, evaluator.grid(term.rows))))
    own_nodes = {block: graph.first(block.coordinate) + coordinates.places[block] for block in blocks}

    parts = graph.labels()
    owners = np.full(graph.size, -1)  # of each connected part
    for term, rows, nodes in uses:
        if term.site and term.site in groups:
            site, grid = term.site, evaluator.grid(rows)
            at = evaluator.positions(site.variable.symbol, [at_first(site, i) for i in site.indices], grid)
            own, earlier = groups[site].flat[grid.flat(at)], owners[parts[nodes]]
            owners[parts[nodes]] = own
            if np.any((owners[parts[nodes]] != own) | ((earlier >= 0) & (earlier != own))):
                return None
    of_coordinates = np.full(coordinates.size, -1)
    for block, nodes in own_nodes.items():
        of_coordinates[coordinates.slices[block]] = owners[parts[nodes]]
    owned = [(term, owners[parts[nodes]]) for term, _, nodes in uses if np.any(owners[parts[nodes]] >= 0)]
    strays = (t for t, _ in owned if not (t.kind == "marginal" or t.site in groups or t.site in anchors))
    of_rows = {term: numbers for term, numbers in owned if term in joint.terms}
    return Ownership(of_coordinates, of_rows, frozenset(strays))
