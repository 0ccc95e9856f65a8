"""Refuses a proposal that provably traps the chain.

The proof is a cut c inside the support that no proposal crosses in one direction. The other direction is then
closed too, since a move whose reverse has zero density is rejected. Points of positive density on both sides
of the cut complete the proof.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

import numpy as np
import sympy
from sympy import Expr, S, oo

from mhdsl.derivation.exact import exact_decimal
from mhdsl.errors import ModelError
from mhdsl.functions.logic import Floor, Larger, Smaller
from mhdsl.functions.primitive import plain
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, parts_of, rewrite, size_of, symbols_of
from mhdsl.ir.stable import stabilise
from mhdsl.model.checked import CheckedModel, Proposal, SampleSite
from mhdsl.model.distributions import Distribution, Interval, Mixture, intersect
from mhdsl.passes.joint import reparameterise
from mhdsl.transforms.scalar import default_transform

TRIALS = 48  # points tried on each side of a cut
LARGEST_END = 60  # nodes
_HERE = sympy.Dummy("here", real=True)


def require_reach(model: CheckedModel) -> None:
    """Raises ModelError if a `propose` can never reach part of the support, in any number of steps."""
    for proposal in model.proposals:
        sites = [site for site in model.priors if site.variable.symbol == proposal.variable.symbol]
        rivals = [other for other in model.proposals if other is not proposal and _overlap(other, proposal)]
        if len(sites) == 1 and not sites[0].structure and not rivals:
            with suppress(NotSupplied):
                _require_crossings(model, proposal, sites[0])


def _overlap(first: Proposal, second: Proposal) -> bool:
    apart = any((a - b).is_nonzero for a, b in zip(first.indices, second.indices, strict=False))
    return first.variable.symbol == second.variable.symbol and not apart


def _pieces(distribution: Distribution) -> list[Interval]:
    return (
        [piece for part in distribution.parts for piece in _pieces(part)]
        if isinstance(distribution, Mixture)
        else [distribution.support]
    )


def _require_crossings(model: CheckedModel, proposal: Proposal, site: SampleSite) -> None:
    element, evaluator = Element(proposal.variable.symbol, *proposal.indices), model.evaluator

    def with_data(node: Expr) -> Expr:
        known = symbols_of(node) and all(
            s in evaluator.values or s in evaluator.steps for s in symbols_of(node)
        )
        if known and evaluator.is_fixed(node) and not (node.is_Symbol and evaluator.shape(node)):
            return exact_decimal(float(evaluator.at(node, Grid())))
        return node

    def read(ends: Interval) -> Interval:
        low, high = (rewrite(end.xreplace({element: _HERE}), with_data) for end in ends)
        return low, high

    support, pieces, whole = (
        read(site.support),
        list(map(read, _pieces(proposal.distribution))),
        site.distribution.discrete,
    )
    if not all(end.is_number for end in support) or any(size_of(e) > LARGEST_END for p in pieces for e in p):
        return
    for reason, parts in _traps(support, pieces, whole):
        if all(_has_mass(model, site, part) for part in parts):
            raise ModelError(
                f"this proposal cannot reach the whole support of `{proposal.variable.name}` "
                f"in any number of steps: it never {reason}",
                proposal.span,
                "a move and its reverse must both be possible; widen the proposal, or narrow the support",
            )


def _traps(support: Interval, pieces: list[Interval], whole: bool) -> Iterator[tuple[str, list[Interval]]]:
    """Each thing that the proposal never does, and the intervals that must have mass for it to matter."""
    for side, direction in ((1, "down"), (-1, "up")):  # the second is the mirror image of the first
        low, high = _mirrored(support, side)
        for cut in _closed_cuts((low, high), [_mirrored(piece, side) for piece in pieces], whole):
            parts = [_mirrored(part, side) for part in ((low, cut - int(whole)), (cut, high))]
            yield f"moves {direction} past {float(side * cut):g}", parts
    for low, high in _gaps(support, pieces, whole):
        yield f"lands between {float(low):g} and {float(high):g}", [(low, high)]


def _mirrored(interval: Interval, side: int) -> Interval:
    if side == 1:
        return interval
    low, high = (-end.xreplace({_HERE: -_HERE}) for end in reversed(interval))
    return low, high


def _closed_cuts(support: Interval, pieces: list[Interval], whole: bool) -> Iterator[Expr]:
    """Points c within the support such that from above c, no proposal lands below it."""
    low, high = support
    inside = plain(default_transform(low, high).inverse(0))
    candidates = [inside, S.Zero]
    for start, _ in pieces:
        candidates += [part for part in parts_of(start) if part.is_number]
        candidates += [start.xreplace({_HERE: point}) for point in (S.Zero, inside, low) if point.is_finite]
        slope = start.diff(_HERE)
        if slope.is_number and slope != 1:
            candidates.append(start.xreplace({_HERE: S.Zero}) / (1 - slope))  # a fixed point
    for cut in dict.fromkeys(plain(c) for c in candidates if c.is_number):
        cut = sympy.ceiling(cut) if whole and cut.is_real else cut
        if not (
            cut.is_real
            and (cut - low).is_extended_positive
            and (high + int(whole) - cut).is_extended_positive
        ):
            continue
        if all(_stays_above(start, cut, high, whole) for start, _ in pieces):
            yield cut


def _gaps(support: Interval, pieces: list[Interval], whole: bool) -> Iterator[Interval]:
    """The parts of the support between the components of a mixture that does not move."""
    if all(end.is_number for piece in pieces for end in piece):
        ordered = sorted(pieces, key=lambda piece: float(piece[0]))
        for reached, (start, _) in zip(
            accumulate((end for _, end in ordered), Larger), ordered[1:], strict=False
        ):
            low, high = intersect(support, (reached + int(whole), start - int(whole)))
            if (high + int(whole) - low).is_extended_positive:
                yield low, high


def _stays_above(end: Expr, cut: Expr, high: Expr, whole: bool) -> bool:
    """Whether end(x) ≥ cut for every x from the cut upwards."""
    if isinstance(end, Larger | Smaller):
        return (any if isinstance(end, Larger) else all)(_stays_above(e, cut, high, whole) for e in end.args)
    if isinstance(-end, Larger | Smaller):
        return (all if isinstance(-end, Larger) else any)(
            _stays_above(-e, cut, high, whole) for e in (-end).args
        )
    if isinstance(-end, Floor):
        return _stays_above(-(-end).args[0], cut, high, whole)
    if isinstance(end, Floor):
        return bool(cut.is_integer) and _stays_above(end.args[0], cut, high, whole)
    step = sympy.Dummy(nonnegative=True, integer=True) if whole else sympy.Dummy(positive=True)
    points = [cut + step] + ([(cut + high * step) / (1 + step)] if high != oo and not whole else [])
    gaps = (stabilise(end.xreplace({_HERE: point})) - cut for point in points)
    return any(gap.is_extended_nonnegative or sympy.together(gap).is_extended_nonnegative for gap in gaps)


def _has_mass(model: CheckedModel, site: SampleSite, interval: Interval) -> bool:
    """Whether a point is found, with the variable in the interval, at which the density is positive."""
    joint, generator = reparameterise(model), np.random.default_rng(0)
    low, high = map(float, interval)
    values = {}
    for block in joint.blocks:
        shape = (TRIALS, *joint.evaluator.shape(block.coordinate))
        values[block.coordinate] = (
            generator.integers(0, 4, shape) * 1.0 if block.integer else generator.normal(size=shape)
        )
    symbol = site.variable.symbol
    free = sympy.Dummy(real=True)
    trials = Grid({free: generator.uniform(-3, 3, TRIALS)}, (TRIALS,))
    within = trials.flat(
        model.evaluator.at(default_transform(*interval).inverse(free) if low < high else interval[0], trials)
    )
    within = np.clip(np.round(within), low, high) if site.distribution.discrete else within
    shape = joint.evaluator.shape(symbol)
    values[symbol] = np.broadcast_to(within.reshape(TRIALS, *[1] * len(shape)), (TRIALS, *shape))
    evaluator, finite = joint.evaluator.branch(TRIALS, values), np.ones(TRIALS, bool)
    for term in joint.terms:
        if symbol in joint.ancestors([term.body]):
            grid = evaluator.grid(term.rows).for_draws(TRIALS)
            finite &= np.isfinite(grid.flat(evaluator.at(term.body, grid)).reshape(TRIALS, -1)).all(axis=1)
    return bool(finite.any())
