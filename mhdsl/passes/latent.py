"""Whether Gaussian effects that depend on one another are worth looking for. Most models stop here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

import sympy
from sympy import Symbol

from mhdsl.ir.indexed import Element, Total, parts_of
from mhdsl.model.distributions import REAL_LINE
from mhdsl.passes.blocks import Block
from mhdsl.passes.joint import Joint
from mhdsl.passes.squares import Unsuited

# Gradients for a draw, warm-up included. Where neighbours are tied, in time or space, trajectories are long.
GRADIENTS, TIED_GRADIENTS = 30, 300
CHAIN_GRADIENTS = 3000  # in a process that runs from left to right, each coefficient moves all the rest
LEAST_WORK = 3000  # effects times gradients: with less, the whole run is shorter than the analysis


def integrate_together(joint: Joint, first: Collection[Symbol] = ()) -> Joint:
    """`joint` is inlined, and is returned itself if nothing is integrated out. `first` are tried alone."""
    effects = candidates(joint) if joint.model.dataset is not None else []
    size = _size(joint, *effects)
    if size * TIED_GRADIENTS < LEAST_WORK or size * _gradients(joint, effects) < LEAST_WORK:
        return joint
    if not _has_square_of_data(joint):
        return joint
    from mhdsl.passes.gaussian import gaussian_part

    # Coefficients that every row reads widen every front, so the last tries leave them to be sampled.
    tried: list[tuple[Symbol, ...]] = []
    alone = [effect for effect in effects if effect in first]
    chains = list(filter(chain_coefficients(joint).__contains__, effects))
    for allowed in (alone, effects, _without_coefficients(joint, effects), chains):
        gaussian = gaussian_part(joint, allowed)
        if gaussian is None or gaussian.effects in tried or gaussian.is_regression:
            continue
        tried.append(gaussian.effects)
        gradients = _gradients(joint, gaussian.effects)
        if _size(joint, *gaussian.effects) * gradients >= LEAST_WORK:
            from mhdsl.passes.sparse import factored

            with suppress(Unsuited):
                return factored(joint, gaussian, gradients)
    return joint


def candidates(joint: Joint) -> list[Symbol]:
    """Arrays on the real line, for which the user has chosen no coordinates and no proposal."""

    def is_plain(block: Block) -> bool:
        site = block.site
        is_own = block.coordinate == site.variable.symbol and not site.via
        return is_own and not block.integer and site.support == REAL_LINE

    proposals = (sympy.Tuple(p.variable.symbol, p.distribution.dependencies) for p in joint.model.proposals)
    taken = joint.ancestors(proposals) | {b.site.variable.symbol for b in joint.blocks if not is_plain(b)}
    arrays = dict.fromkeys(block.site.variable.symbol for block in joint.blocks)
    return [array for array in arrays if array not in taken]


def chain_coefficients(joint: Joint) -> set[Symbol]:
    """Of the processes that are Markov chains, and were written to be integrated out."""
    chains = {name for name, f in joint.model.functions.items() if f.is_in_order}
    return {variable.symbol for variable in joint.model.variables.values() if variable.part_of in chains}


def _has_square_of_data(joint: Joint) -> bool:
    """Somewhere other than in a prior."""
    terms = (t for t in joint.terms if t.kind == "integral" or t.site is None or t.site.observed)
    return any(part.is_Pow and part.exp == 2 for term in terms for part in parts_of(term.body))


def _sizes(joint: Joint) -> Counter[Symbol]:
    """The coordinates in each array. A recurrence may define the rest of one."""
    sizes = Counter[Symbol]()
    for block in joint.blocks:
        sizes[block.coordinate] += joint.evaluator.grid(block.rows).size
    return sizes


def _size(joint: Joint, *effects: Symbol) -> int:
    return sum(map(_sizes(joint).__getitem__, effects)) if effects else 0


def _gradients(joint: Joint, effects: Sequence[Symbol]) -> int:
    """For a draw, were the effects sampled."""
    if set(effects) <= chain_coefficients(joint):
        return CHAIN_GRADIENTS
    evaluator, size = joint.evaluator, _size(joint, *effects)
    priors = [term.body for term in joint.terms if not (term.site and term.site.observed)]
    for body in (*priors, *(sympy.Tuple(step.left, step.body) for step in joint.steps)):
        arrays = [part.args[0] for part in parts_of(body) if isinstance(part, Element)]
        repeated = {array for array in arrays if arrays.count(array) > 1}
        # A long series that only carries on a few starting values does not tie effects together.
        tied = [array for array in repeated if max(evaluator.shape(array)) <= 2 * size]
        if not joint.ancestors(tied).isdisjoint(effects):
            return TIED_GRADIENTS
    sums = (part for term in joint.terms for part in parts_of(term.body) if isinstance(part, Total))
    running = (total for total in sums if evaluator.has_counters(total.args[3]))
    return GRADIENTS if joint.ancestors(running).isdisjoint(effects) else TIED_GRADIENTS


def _without_coefficients(joint: Joint, effects: list[Symbol]) -> list[Symbol]:
    """A coefficient is a small part of the effects, with a prior that has no parameters."""
    sizes, is_fixed = _sizes(joint), joint.evaluator.is_fixed
    varying = {
        block.coordinate for block in joint.blocks if not is_fixed(block.site.distribution.dependencies)
    }
    least = max(sizes.values()) / 2
    return [effect for effect in effects if effect in varying or sizes[effect] >= least]
