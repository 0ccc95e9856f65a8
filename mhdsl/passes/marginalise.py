"""Sum out finite discrete unknowns, by variable elimination: each bucket becomes tables and their sum."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import sympy
from sympy import Expr, S, Symbol, oo

from mhdsl.functions.logic import Present
from mhdsl.functions.primitive import Less, Where
from mhdsl.ir.array import Array, Shape, over
from mhdsl.ir.indexed import Element, LogSumExp, array_and_indices, new_index, symbols_of
from mhdsl.ir.operations import Forward
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.passes.buckets import Bucket, eliminate
from mhdsl.passes.joint import Joint, Summed, Term, Unknown


def marginalise(joint: Joint, kept: Collection[Symbol] = ()) -> Joint:
    """`joint` has been inlined. Unknowns that are `kept`, or cannot be summed, keep their coordinates."""
    proposed = (proposal.variable.symbol for proposal in joint.model.proposals)
    buckets, rest = eliminate(joint, {*kept, *proposed})
    if buckets:
        joint = replace(joint, terms=tuple(rest))
    for bucket in buckets:
        joint = _with_sum(joint, bucket)
    return joint


def defined(entry: Expr) -> Expr:
    """An impossible state may have added NaN to its -inf."""
    return Where(Present(entry), entry, -oo)


def given_states(joint: Joint, summed: Summed) -> list[Expr]:
    """Where in an unknown's tables the values of those that it is given lead."""
    first = {other.symbol: other.first for other in joint.summed}
    return [read - first[array_and_indices(read)[0]] + 1 for read in summed.given]


def drawn_state(log_weight: Callable[[Expr], Expr], width: Expr, log_uniform: Expr) -> Expr:
    """The first state at which the distribution function reaches a uniform variate."""
    log_total = over(width, log_weight, LogSumExp)

    def up_to(last: Expr) -> Expr:
        """Not in logs, where each term would wait for the exp and log of the one before."""
        return over(last, lambda k: sympy.exp(log_weight(k) - log_total))

    return 1 + over(width - 1, lambda k: Less(up_to(k), sympy.exp(log_uniform)))


def _with_sum(joint: Joint, bucket: Bucket) -> Joint:
    unknown, reads = bucket.unknown, dict(bucket.reads)
    single, pair = (sympy.Dummy(f"{kind}_{unknown.variable.name}", real=True) for kind in ("single", "pair"))
    if all(len(found) == 2 for found in reads.values()):
        everywhere = Rows(tuple(Loop(new_index("i"), S.One, length) for length in unknown.shape))
        nothing = Term("density", everywhere, S.Zero, unknown.variable.span)
        reads[nothing] = [Element(unknown.symbol, *everywhere.indices)]
    moves = {term: found for term, found in reads.items() if len(found) == 2}
    is_steady = all(_is_steady(term, found, unknown) for term, found in moves.items())
    shares = {
        _table_step(pair if term in moves else single, bucket, term, found, is_steady): term
        for term, found in reads.items()
    }

    rows = Rows((*_given_loops(bucket), *bucket.loops))
    apart = tuple(loop.high for loop in rows.loops)
    shapes: dict[Symbol, Shape] = {single: (unknown.width, *apart, *unknown.shape[len(bucket.loops) :])}
    if moves:
        shapes[pair] = (unknown.width, unknown.width, *apart, S.One if is_steady else unknown.shape[-1])
        total = Forward(*(table.operand() for table in chain_tables(single, pair, shapes, rows.indices)))
    else:
        total = over(unknown.width, lambda k: defined(Element(single, k, *rows.indices)), LogSumExp)

    steps, terms, message = list(shares), list(joint.terms), None
    if bucket.given:
        message = Step(bucket.message, rows.indices, rows, total, unknown.sites[0].span)
        steps.append(message)
        shapes[message.array] = apart
    else:
        terms.append(bucket.term(total))
    summed = Summed(
        **vars(unknown),
        single=single,
        pair=pair if moves else None,
        shares=shares,
        loops=bucket.loops,
        given=tuple(bucket.given),
        message=message,
    )
    return replace(
        joint,
        blocks=tuple(block for block in joint.blocks if block.site not in unknown.sites),
        steps=(*joint.steps, *steps),
        terms=tuple(terms),
        shapes=joint.shapes | shapes,
        stored=joint.stored | set(shapes),
        summed=(*joint.summed, summed),
    )


def _given_loops(bucket: Bucket) -> list[Loop]:
    return [
        Loop(new_index(f"k_{other.variable.name}"), S.One, other.width) for other in bucket.given.values()
    ]


def _is_steady(term: Term, reads: Sequence[Expr], unknown: Unknown) -> bool:
    """Whether a term is the same at every step of the chain."""
    time = reads[1].args[-1]
    rest = term.body.xreplace({read: sympy.Dummy(integer=True) for read in reads})
    elsewhere = sympy.Tuple(rest, *reads[1].args[1:-1])
    return (
        term.rows.rectangular
        and Loop(time, S(2), unknown.shape[-1]) in term.rows.loops
        and time not in symbols_of(elsewhere)
    )


def _table_step(table: Symbol, bucket: Bucket, term: Term, reads: Sequence[Expr], is_steady: bool) -> Step:
    own = [Loop(new_index(name), S.One, bucket.unknown.width) for name in ("j", "k")[-len(reads) :]]
    states = [*own, *_given_loops(bucket)]
    owners = [bucket.unknown] * len(reads) + list(bucket.given.values())
    values = {
        read: owner.first + state.symbol - 1
        for read, owner, state in zip([*reads, *bucket.given_at(reads[-1])], owners, states, strict=True)
    }
    element, loops = array_and_indices(reads[-1])[1], term.rows.loops
    if len(reads) == 2 and is_steady:
        element, loops = (*element[:-1], S.One), tuple(loop for loop in loops if loop.symbol != element[-1])
    indices = (*(state.symbol for state in states), *element)
    rows = Rows((*states, *loops), term.rows.condition)
    return Step(table, indices, rows, stabilise(term.body.xreplace(values)), term.span, accumulates=True)


def chain_tables(
    single: Symbol, pair: Symbol, shapes: Mapping[Symbol, Shape], at: Sequence[Expr]
) -> tuple[Array, Array]:
    """Those of one chain, as `Forward` takes them."""
    states = shapes[single][0]
    alone = Array((shapes[single][-1], states), lambda t, k: defined(Element(single, k, *at, t)))
    moves = Array((shapes[pair][-1], states, states), lambda t, j, k: defined(Element(pair, j, k, *at, t)))
    return alone, moves
