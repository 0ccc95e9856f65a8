"""Which discrete unknowns are summed out, and in what order.

An unknown's bucket is all the terms that read it. It can be summed one element at a time, or along a Markov
chain, if that element settles which elements of other unknowns those terms read: `z[i, j]` settles `w[i]`.
The sum is then a message, a new term that reads only those others, and goes into a later bucket.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, reduce
from typing import NamedTuple

import sympy
from sympy import Expr, S, Symbol

from mhdsl.functions.logic import Floor, Larger, Smaller, wall
from mhdsl.functions.primitive import Equal, Where
from mhdsl.ir.evaluator import Evaluator, NotSupplied
from mhdsl.ir.indexed import (
    MEMO_SIZE,
    Choose,
    Element,
    Largest,
    Reduction,
    Smallest,
    array_and_indices,
    new_index,
    parts_of,
    rewrite,
    symbols_of,
)
from mhdsl.ir.steps import Loop, Rows
from mhdsl.model.checked import SampleSite
from mhdsl.passes.joint import Joint, Term, Unknown

MOST_ENTRIES = 20_000_000  # terms times states, for each evaluation
MOST_COMBINATIONS = 64  # of the other unknowns in a table, or of the elements of an array that is taken whole


class Bucket(NamedTuple):
    unknown: Unknown
    reads: dict[Term, list[Expr]]  # the one element that each term reads, or two neighbours in order
    loops: tuple[Loop, ...]  # over what is summed apart: the elements, or the chains
    given: dict[Expr, Unknown]  # the elements of other unknowns that the terms read, in those loops
    message: Symbol

    def given_at(self, read: Expr) -> list[Expr]:
        """What is given, as the term with this read would write it."""
        element = dict(zip(Rows(self.loops).indices, array_and_indices(read)[1], strict=False))
        return [other.xreplace(element) for other in self.given]

    def term(self, body: Expr) -> Term:
        site = self.unknown.sites[0]
        return Term("marginal", Rows(self.loops), body, site.span, site)


class Elimination(NamedTuple):
    buckets: list[Bucket]
    rest: list[Term]  # those that read no unknown that is summed out


def eliminate(joint: Joint, kept: Collection[Symbol]) -> Elimination:
    """If not all can be summed out, the largest arrays come first."""
    unknowns = sorted(_finite(joint, kept), key=lambda unknown: -_size(unknown, joint.evaluator))
    if everything := _in_order(joint, unknowns):
        return everything
    chosen: list[Unknown] = []
    best = Elimination([], list(joint.terms))
    for unknown in unknowns:
        for form in _forms(unknown, joint):
            if found := _in_order(joint, [*chosen, form]):
                chosen, best = [*chosen, form], found
                break
    return best


def _finite(joint: Joint, kept: Collection[Symbol]) -> Iterator[Unknown]:
    """Those that only terms read, and whose elements that are observed or given by `=` are data."""
    evaluator = joint.evaluator
    for variable in dict.fromkeys(block.site.variable for block in joint.blocks if block.integer):
        symbol = variable.symbol
        sites = tuple(block.site for block in joint.blocks if block.site.variable.symbol == symbol)
        low, high = _range(sites)
        is_finite = not (low.is_infinite or high.is_infinite) and evaluator.is_fixed(high - low)
        if symbol in kept or not (is_finite and all(site.distribution.discrete for site in sites)):
            continue
        sampled = [step.left for block in joint.blocks for step in block.steps]
        needed = joint.ancestors([*sampled, *(term.body for term in joint.terms)])
        is_hidden = any(step.array in needed and symbol in symbols_of(step.body) for step in joint.steps)
        if not is_hidden and all(evaluator.is_fixed(step.body) for step in evaluator.steps.get(symbol, [])):
            yield Unknown(sites, low, high - low + 1)


def _range(sites: Sequence[SampleSite]) -> tuple[Expr, Expr]:
    def extreme(site: SampleSite, side: int, kind: type[Reduction]) -> Expr:
        end = site.support[side]
        for loop in reversed(site.rows.loops):
            end = kind(end, *loop) if loop.symbol in symbols_of(end) else end
        return end

    low = reduce(Smaller, (extreme(site, 0, Smallest) for site in sites))
    return low, reduce(Larger, (extreme(site, 1, Largest) for site in sites))


def _size(unknown: Unknown, evaluator: Evaluator) -> float:
    with suppress(NotSupplied):
        return math.prod(evaluator.shape(unknown.variable.symbol))
    return math.inf


def _forms(unknown: Unknown, joint: Joint) -> Iterator[Unknown]:
    yield unknown
    with suppress(NotSupplied):
        size, states = _size(unknown, joint.evaluator), joint.evaluator.integer(unknown.states)
        is_small = 0 < size * math.log2(max(states, 1)) <= math.log2(MOST_COMBINATIONS)
        if unknown.shape and is_small and not (states == 2 and _switches(unknown, joint)):
            yield replace(unknown, code=new_index(unknown.variable.name))


def _switches(unknown: Unknown, joint: Joint) -> bool:
    """Whether its elements switch those of a continuous array, as in `z * b`.

    The sum would have a narrow peak for each combination, so jumps of both together do better.
    """

    def reads_effects(expression: Expr) -> bool:
        arrays = (part.args[0] for part in parts_of(expression) if isinstance(part, Element))
        return any(array in joint.evaluator.varying and not array.is_integer for array in arrays)

    for term in joint.terms:
        for part in parts_of(term.body) if unknown.symbol in symbols_of(term.body) else ():
            if isinstance(part, sympy.Mul | Where | Choose):
                switches = [
                    each for each in part.args if _reads(each, unknown.symbol) and not each.has(Reduction)
                ]
                if switches and any(reads_effects(each) for each in part.args if each not in switches):
                    return True
    return False


def _in_order(joint: Joint, unknowns: Sequence[Unknown]) -> Elimination | None:
    lows = joint.ancestors(unknown.low for unknown in unknowns)
    if any(unknown.variable.symbol in lows for unknown in unknowns):
        return None
    terms, buckets = _terms(joint, unknowns), []
    left = sorted(unknowns, key=lambda unknown: -unknown.variable.span.start)
    while left:
        bucket = next(
            filter(None, (_bucket(unknown, left, terms, joint.evaluator) for unknown in left)), None
        )
        if bucket is None:
            return None
        buckets.append(bucket)
        left.remove(bucket.unknown)
        terms = [term for term in terms if term not in bucket.reads]
        if bucket.given:
            states = (read - other.first + 1 for read, other in bucket.given.items())
            terms.append(bucket.term(Element(bucket.message, *states, *Rows(bucket.loops).indices)))
    return Elimination(buckets, terms)


def _terms(joint: Joint, unknowns: Sequence[Unknown]) -> list[Term]:
    """The states take the place of an unknown's own support, and terms pin its elements that are known."""
    terms = _by_observation(joint.terms, {unknown.variable.symbol for unknown in unknowns})
    for unknown in unknowns:
        support = unknown.low, unknown.low + unknown.states - 1
        spanned = [site for site in unknown.sites if site.support == support]
        terms = [term for term in terms if not (term.kind == "support" and term.site in spanned)]
        for step in joint.evaluator.steps.get(unknown.variable.symbol, []):
            terms.append(Term("support", step.rows, wall(Equal(step.left, step.body)), unknown.variable.span))
        if unknown.code is not None:
            terms = [replace(term, body=_in_digits(term.body, unknown)) for term in terms]
    return terms


def _by_observation(terms: Sequence[Term], unknowns: set[Symbol]) -> list[Term]:
    """An observation's terms share a bucket, so that it can be left out."""
    groups: dict[object, list[Term]] = defaultdict(list)
    for term in terms:
        is_likelihood = term.site is not None and term.site.observed and term.kind != "argument"
        is_joined = is_likelihood and not unknowns.isdisjoint(symbols_of(term.body))
        groups[(term.site, term.rows) if is_joined else term].append(term)
    return [replace(group[0], body=sympy.Add(*(term.body for term in group))) for group in groups.values()]


def digit(unknown: Unknown, indices: Sequence[Expr]) -> Expr:
    """The elements of an array that is taken whole are the digits of its code less 1, the lowest first."""
    place = S.Zero
    for index, length in zip(indices, unknown.variable.shape, strict=True):
        place = place * length + index - 1
    base, number = unknown.states, unknown.symbol - S.Half  # off the steps, where rounding could matter
    return unknown.low + Floor(number / base**place) - base * Floor(number / base ** (place + 1))


def _in_digits(body: Expr, unknown: Unknown) -> Expr:
    def rule(node: Expr) -> Expr:
        is_read = isinstance(node, Element) and node.args[0] == unknown.variable.symbol
        return digit(unknown, node.args[1:]) if is_read else node

    return rewrite(body, rule)


def _bucket(
    unknown: Unknown, left: Sequence[Unknown], terms: Sequence[Term], evaluator: Evaluator
) -> Bucket | None:
    reads = {}
    for term in terms:
        if unknown.symbol in symbols_of(term.body):
            reads[term] = _element_or_neighbours(term, unknown, evaluator)
    if not all(reads.values()):
        return None
    is_chain = any(len(found) == 2 for found in reads.values())
    axes = zip("ijlmn", unknown.shape[:-1] if is_chain else unknown.shape, strict=False)
    loops = tuple(Loop(new_index(name), S.One, length) for name, length in axes)
    bucket = Bucket(unknown, reads, loops, {}, sympy.Dummy(f"message_{unknown.variable.name}", real=True))
    # Terms for single elements come last, since what they read may be a case of what the others do.
    for term, (*_, own) in sorted(reads.items(), key=lambda item: -len(item[0].rows.loops)):
        for other in left:
            for read in _reads(term.body, other.symbol) if other is not unknown else ():
                if read not in bucket.given_at(own):
                    general, rows = _in_loops(read, own, loops), Rows(loops)
                    if not (_is_settled(general, rows, evaluator) and _is_inside(general, rows, evaluator)):
                        return None
                    bucket.given[general] = other
    with suppress(NotSupplied):
        if not _is_small(bucket, evaluator):
            return None
    return bucket


@lru_cache(MEMO_SIZE)
def _reads(body: Expr, array: Symbol) -> tuple[Expr, ...]:
    if array not in symbols_of(body):
        return ()
    elements = (part for part in parts_of(body) if isinstance(part, Element) and part.args[0] == array)
    return tuple(elements) or (array,)


def _element_or_neighbours(term: Term, unknown: Unknown, evaluator: Evaluator) -> list[Expr]:
    """Empty if the term reads anything else of the unknown."""
    found = list(_reads(term.body, unknown.symbol))
    indices = [sympy.Tuple(*array_and_indices(read)[1]) for read in found]
    if len(found) > 2 or not all(_is_settled(read, term.rows, evaluator) for read in found):
        return []
    if len(found) == 1:
        return found
    gap = indices[1][-1] - indices[0][-1]
    are_neighbours = indices[0][:-1] == indices[1][:-1] and gap in (1, -1)
    if are_neighbours and all(_is_inside(read, term.rows, evaluator) for read in found):
        return found[:: int(gap)]
    return []


def _in_loops(read: Expr, own: Expr, loops: Sequence[Loop]) -> Expr:
    """Beside `z[t + 1]`, the read `w[g[t]]` is `w[g[i - 1]]` for the general element `z[i]`."""
    known = {}
    for index, loop in zip(array_and_indices(own)[1], loops, strict=False):
        offset, moving = index.as_coeff_Add()
        if any(symbol.is_Dummy for symbol in symbols_of(moving)):
            known[moving] = loop.symbol - offset
    return read.xreplace(known)


def _is_settled(read: Expr, rows: Rows, evaluator: Evaluator) -> bool:
    """Whether the rows and the data say which element this is."""
    indices = sympy.Tuple(*array_and_indices(read)[1])
    free = symbols_of(indices) - set(rows.indices)
    return all(symbol in evaluator.shapes for symbol in free) and evaluator.is_fixed(indices)


def _is_inside(read: Expr, rows: Rows, evaluator: Evaluator) -> bool:
    with suppress(NotSupplied):
        if isinstance(read, Element):
            return bool((evaluator.positions(*array_and_indices(read), evaluator.grid(rows)) >= 0).all())
    return True


def _is_small(bucket: Bucket, evaluator: Evaluator) -> bool:
    states = evaluator.integer(bucket.unknown.width)
    combinations = math.prod(evaluator.integer(other.width) for other in bucket.given.values())
    sizes = (evaluator.grid(term.rows).size * states ** len(found) for term, found in bucket.reads.items())
    return combinations <= MOST_COMBINATIONS and combinations * max(states, sum(sizes)) <= MOST_ENTRIES
