"""Integrate out Gaussian effects that are independent given everything else, and draw them afterwards.

An effect b has mean m and variance S. A square -n (c + k b)² / 2V then integrates to
-n (c + k m)² / 2T - log(T / V) / 2, where T = V + n k² S, and leaves b with mean (V m - n k S c) / T and
variance S V / T. These only add variances, so they hold where one is tiny or huge.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import sympy
from sympy import Add, Expr, S, Symbol, log, pi

from mhdsl.functions import LogPhi
from mhdsl.ir.indexed import Element, size_of, symbols_of
from mhdsl.ir.stable import log_of, stabilise
from mhdsl.ir.steps import Rows, Step
from mhdsl.model.distributions import Named
from mhdsl.passes.blocks import Block
from mhdsl.passes.joint import Integrated, Joint, Summed
from mhdsl.passes.marginalise import defined, drawn_state, given_states, marginalise
from mhdsl.passes.squares import Square, Squares, Unsuited

LARGEST_INTEGRAL = 1500  # nodes; each further effect of the same group multiplies them
FEWEST_CROSSED = 1000  # effects; with fewer, the steps that are saved take less time than the algebra


def integrate(joint: Joint) -> Joint:
    """`joint` has been inlined. It is returned itself if nothing is integrated out."""
    # From the last, since an effect that is the mean of others can go only after they have.
    for block in reversed(joint.blocks if joint.model.dataset is not None else ()):
        with suppress(Unsuited):
            joint = _without(joint, block) if _is_candidate(joint, block) else joint
    return joint


def integrate_crossed(joint: Joint) -> Joint:
    """The largest of some crossed effects. What is left is so nearly independent as to need few steps."""
    sizes = {b: joint.evaluator.grid(b.rows).size for b in joint.blocks if joint.model.dataset is not None}
    block = max(sizes, key=sizes.__getitem__, default=None)
    if block is not None and sizes[block] >= FEWEST_CROSSED and _is_candidate(joint, block):
        with suppress(Unsuited):
            return _without(joint, block, may_cross=True)
    return joint


def _is_candidate(joint: Joint, block: Block) -> bool:
    """A whole array with a Normal prior, for which the user has chosen no coordinates and no proposal."""
    site, effect, evaluator = block.site, block.site.variable.symbol, joint.evaluator
    is_normal = isinstance(site.distribution, Named) and site.distribution.name == "Normal"
    if not is_normal or site.via or block.coordinate != effect or effect in evaluator.steps:
        return False
    if not (site.variable.shape or _discrete(joint)):
        return False
    proposals = (sympy.Tuple(p.variable.symbol, p.distribution.dependencies) for p in joint.model.proposals)
    is_whole = Step(effect, block.indices, block.rows, S.Zero).whole
    is_whole = is_whole and evaluator.grid(block.rows).shape == evaluator.shape(effect)
    return is_whole and evaluator.grid(block.rows).size > 0 and effect not in joint.ancestors(proposals)


def _discrete(joint: Joint) -> set[Symbol]:
    return {block.coordinate for block in joint.blocks if block.integer}


def _without(joint: Joint, block: Block, may_cross: bool = False) -> Joint:
    site, effect, rows = block.site, block.coordinate, block.rows
    blocks = tuple(other for other in joint.blocks if other is not block)
    reading = [term for term in joint.terms if effect in symbols_of(term.body)]
    transforms = (step.left for other in blocks for step in other.steps)
    needed = joint.ancestors([*transforms, *(term.body for term in joint.terms)])
    if any(step.array in needed and effect in symbols_of(step.body) for step in joint.steps):
        raise Unsuited
    if any(term.site is other.site for term in reading for other in blocks):
        raise Unsuited  # what is still sampled keeps its own prior

    finder = Squares(joint, effect, rows, may_cross)
    parts = {term: finder.split(term) for term in reading}
    own, *_ = (term for term in reading if term.site is site)
    (prior, *tied), left = parts.pop(own)
    squares = [square for found, _ in parts.values() for square in found]
    if tied or not squares or not _helps(joint, rows, prior, squares):
        raise Unsuited
    integral, mean, variance = _integral(prior, squares)
    marginal = replace(own, kind="integral", rows=rows, body=stabilise(left + integral + finder.surplus))

    noise = sympy.Dummy(f"ε_{effect.name}", real=True)
    sd = sympy.sqrt(variance)
    draw = Step(effect, block.indices, rows, stabilise(mean + sd * Element(noise, *block.indices)), site.span)
    rests = {term: replace(term, body=rest) for term, (_, rest) in parts.items()}
    found = Integrated(block, tuple(finder.sums), marginal, tuple(rests.values()), mean, sd)
    rests[own] = marginal
    shapes = {**finder.shapes, noise: site.variable.shape}
    reduced = replace(
        joint,
        blocks=blocks,
        steps=(*joint.steps, *(step for step in finder.sums if step.array in finder.varying), draw),
        statistics=(*joint.statistics, *(step for step in finder.sums if step.array not in finder.varying)),
        terms=tuple(new for term in joint.terms if (new := rests.get(term, term)).body != 0),
        shapes=joint.shapes | shapes,
        stored=joint.stored | {effect, *shapes},
        integrated=(*joint.integrated, found),
        noise=(*joint.noise, noise),
    )
    if _discrete(joint) & joint.ancestors(term.body for term in reading):
        _require_same_sums(marginalise(joint), marginalise(reduced))
    return reduced


def _helps(joint: Joint, rows: Rows, prior: Square, squares: list[Square]) -> bool:
    """Effects stand between the states of a discrete unknown, and an array of them makes a funnel."""
    if _discrete(joint) & joint.ancestors(part for square in (prior, *squares) for part in square):
        return True
    shaping = sympy.Tuple(*prior, *(square.slope for square in squares))
    return bool(rows.loops) and not joint.evaluator.is_fixed(shaping)


def _integral(prior: Square, squares: Iterable[Square]) -> tuple[Expr, Expr, Expr]:
    """The log of the integral of the squares, and the mean and variance of the effect."""
    mean, variance = -prior.offset / prior.slope, prior.variance / (prior.weight * prior.slope**2)
    integral = log(2 * pi) / 2 + log_of(variance) / 2
    for weight, noise, offset, slope in squares:
        total = noise + weight * slope**2 * variance
        integral += Add(
            -weight * (offset + slope * mean) ** 2 / total / 2, log_of(noise) / 2, -log_of(total) / 2
        )
        mean, variance = (noise * mean - weight * slope * variance * offset) / total, variance * noise / total
        if size_of(integral) > LARGEST_INTEGRAL:
            raise Unsuited
    return integral, mean, variance


def _require_same_sums(before: Joint, after: Joint) -> None:
    """The integral may tie discrete unknowns together, and they must still be summed out and drawn."""
    if _discrete(before) != _discrete(after):
        raise Unsuited
    if any(s.pair or s.code or s.symbol in after.evaluator.steps for s in _read_by_effects(after)):
        raise Unsuited  # `with_drawn_states` draws whole arrays, one element at a time


def _read_by_effects(joint: Joint) -> list[Summed]:
    """With those that they are given, which are summed out after them."""
    read, found = joint.ancestors(effect for part in joint.integrated for effect in part.effects), []
    for summed in joint.summed:
        if not read.isdisjoint((summed.symbol, summed.variable.symbol)):
            found.append(summed)
            read = read.union(*map(symbols_of, summed.given))
    return found


def with_drawn_states(joint: Joint) -> Joint:
    """`joint` has been summed out. Draw the discrete unknowns that the effects are drawn given."""
    for summed in _read_by_effects(joint):
        noise, rows = sympy.Dummy(f"ε_{summed.variable.name}", real=True), Rows(summed.loops)
        state = _state(joint, summed, Element(noise, *rows.indices))
        joint = replace(
            joint,
            steps=(*joint.steps, Step(summed.symbol, rows.indices, rows, summed.first + state - 1)),
            shapes=joint.shapes | {noise: summed.shape},
            noise=(*joint.noise, noise),
        )
    return joint


def _state(joint: Joint, summed: Summed, noise: Expr) -> Expr:
    at = (*given_states(joint, summed), *Rows(summed.loops).indices)
    return drawn_state(lambda k: defined(Element(summed.single, k, *at)), summed.width, LogPhi(noise))
