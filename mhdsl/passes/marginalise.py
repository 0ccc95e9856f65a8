"""Sum out the discrete unknowns that are independent, or form a Markov chain, given everything else."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import sympy
from sympy import Expr, S, Symbol, oo

from mhdsl.functions.logic import Larger, Present, Smaller, wall
from mhdsl.functions.primitive import Equal, Where
from mhdsl.ir.array import Array, over
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.indexed import (
    Element,
    Largest,
    LogSumExp,
    Reduction,
    Smallest,
    array_and_indices,
    new_index,
    parts_of,
    symbols_of,
)
from mhdsl.ir.operations import Forward
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.model.checked import SampleSite, Variable
from mhdsl.passes.joint import Joint, Summed, Term

MOST_ENTRIES = 20_000_000  # terms times states, for each evaluation


def marginalise(joint: Joint, kept: Collection[Symbol] = ()) -> Joint:
    """`joint` has been inlined. Unknowns that are `kept`, or cannot be summed, keep their coordinates."""
    proposed = {proposal.variable.symbol for proposal in joint.model.proposals}
    for variable in dict.fromkeys(block.site.variable for block in joint.blocks if block.integer):
        if variable.symbol not in proposed and variable.symbol not in kept:
            joint = _without(joint, variable) or joint
    return joint


def defined(entry: Expr) -> Expr:
    """An impossible state may have added NaN to its -inf."""
    return Where(Present(entry), entry, -oo)


def _range(sites: Sequence[SampleSite]) -> tuple[Expr, Expr]:
    def extreme(site: SampleSite, side: int, kind: type[Reduction]) -> Expr:
        end = site.support[side]
        for loop in reversed(site.rows.loops):
            end = kind(end, *loop) if loop.symbol in symbols_of(end) else end
        return end

    low = reduce(Smaller, (extreme(site, 0, Smallest) for site in sites))
    return low, reduce(Larger, (extreme(site, 1, Largest) for site in sites))


def _reads(term: Term, variable: Variable, joint: Joint) -> list[Expr] | None:
    """The one element that a term reads, or two neighbours in order. None for anything else."""
    kind = Element if variable.shape else Symbol
    reads = (part for part in parts_of(term.body) if isinstance(part, kind))
    found = [read for read in reads if array_and_indices(read)[0] == variable.symbol]
    indices = [sympy.Tuple(*array_and_indices(read)[1]) for read in found]
    is_known = all(symbols_of(i) <= symbols_of(term.body) and joint.evaluator.is_fixed(i) for i in indices)
    if len(found) > 2 or not is_known:
        return None
    if len(found) < 2:
        return found
    gap = indices[1][-1] - indices[0][-1]
    return found[:: int(gap)] if indices[0][:-1] == indices[1][:-1] and gap in (1, -1) else None


def _can_sum(joint: Joint, symbol: Symbol) -> bool:
    """Whether only terms read it, and its elements that are observed or given by `=` are data."""
    others = [step.left for block in joint.blocks for step in block.steps]
    needed = joint.ancestors([*others, *(term.body for term in joint.terms)])
    if any(step.array in needed and symbol in symbols_of(step.body) for step in joint.steps):
        return False
    return all(joint.evaluator.is_fixed(step.body) for step in joint.evaluator.steps.get(symbol, []))


def _without(joint: Joint, variable: Variable) -> Joint | None:
    symbol, evaluator = variable.symbol, joint.evaluator
    blocks = [block for block in joint.blocks if block.site.variable.symbol == symbol]
    sites = tuple(block.site for block in blocks)
    low, high = _range(sites)
    is_finite = not (low.is_infinite or high.is_infinite) and evaluator.is_fixed(high - low)
    if not (is_finite and all(block.integer for block in blocks) and _can_sum(joint, symbol)):
        return None
    kept, reads, states = [], {}, high - low + 1
    for term in joint.terms:
        if symbol not in symbols_of(term.body):
            kept.append(term)
        elif not (term.kind == "support" and term.site in sites and term.site.support == (low, high)):
            if (found := _reads(term, variable, joint)) is None:
                return None
            reads[term] = found
    with suppress(NotSupplied):
        count = evaluator.integer(states)
        sizes = (evaluator.grid(term.rows).size * count ** len(found) for term, found in reads.items())
        if max(count, sum(sizes)) > MOST_ENTRIES:
            return None

    links = [term for term, found in reads.items() if len(found) == 2]
    steady = all(_is_steady(term, reads[term], variable) for term in links)
    single = sympy.Dummy(f"single_{variable.name}", real=True)
    pair = sympy.Dummy(f"pair_{variable.name}", real=True) if links else None
    summed, shapes = Summed(sites, low, states, single, pair), {single: (states, *variable.shape)}
    if pair is not None:
        shapes[pair] = (states, states, *variable.shape[:-1], S.One if steady else variable.shape[-1])
    for step in evaluator.steps.get(symbol, []):  # an element that is known has only that state
        reads[Term("support", step.rows, wall(Equal(step.left, step.body)), variable.span)] = [step.left]
    loops = tuple(Loop(new_index(name), S.One, n) for name, n in zip("ijlmn", variable.shape, strict=False))
    if len(links) == len(reads):  # the table of single elements still needs a step
        reads[Term("density", Rows(loops), S.Zero, variable.span)] = [Element(symbol, *Rows(loops).indices)]
    return replace(
        joint,
        blocks=tuple(block for block in joint.blocks if block not in blocks),
        steps=(*joint.steps, *(_table_step(summed, term, found, steady) for term, found in reads.items())),
        terms=(*kept, _marginal(summed, loops, shapes)),
        shapes=joint.shapes | shapes,
        stored=joint.stored | set(shapes),
        summed=(*joint.summed, summed),
    )


def _is_steady(term: Term, reads: list[Expr], variable: Variable) -> bool:
    """Whether a term is the same at every step of the chain."""
    time = reads[1].args[-1]
    rest = term.body.xreplace({read: sympy.Dummy(integer=True) for read in reads})
    elsewhere = sympy.Tuple(rest, *reads[1].args[1:-1])
    return (
        term.rows.rectangular
        and Loop(time, S(2), variable.shape[-1]) in term.rows.loops
        and time not in symbols_of(elsewhere)
    )


def _table_step(summed: Summed, term: Term, reads: list[Expr], steady: bool) -> Step:
    states = [Loop(new_index(name), S.One, summed.states) for name in "jk"[-len(reads) :]]
    values = {read: summed.low + state.symbol - 1 for read, state in zip(reads, states, strict=True)}
    element, loops = array_and_indices(reads[-1])[1], term.rows.loops
    if len(reads) == 2 and steady:
        element, loops = (*element[:-1], S.One), tuple(loop for loop in loops if loop.symbol != element[-1])
    table = summed.single if len(reads) == 1 else summed.pair
    indices = (*(state.symbol for state in states), *element)
    rows = Rows((*states, *loops), term.rows.condition)
    return Step(table, indices, rows, stabilise(term.body.xreplace(values)), term.span, accumulates=True)


def _marginal(summed: Summed, loops: tuple[Loop, ...], shapes: dict[Symbol, tuple[Expr, ...]]) -> Term:
    site, at = summed.sites[0], [loop.symbol for loop in loops]
    if summed.pair is None:
        body = over(summed.states, lambda k: defined(Element(summed.single, k, *at)), LogSumExp)
        return Term("marginal", Rows(loops), body, site.span, site)
    size = summed.states
    single = Array((loops[-1].high, size), lambda t, k: defined(Element(summed.single, k, *at[:-1], t)))
    pair = Array(
        (shapes[summed.pair][-1], size, size),
        lambda t, j, k: defined(Element(summed.pair, j, k, *at[:-1], t)),
    )
    return Term("marginal", Rows(loops[:-1]), Forward(single.operand(), pair.operand()), site.span, site)
