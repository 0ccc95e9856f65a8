"""The log density as a list of terms: what is printed, and what is compiled."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import sympy
from sympy import Expr, Symbol

from mhdsl.errors import Span
from mhdsl.functions.logic import between, wall
from mhdsl.functions.primitive import Weighted
from mhdsl.ir.array import Shape
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.graphs import reachable
from mhdsl.ir.indexed import Element, symbols_of
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.model.checked import CheckedModel, SampleSite, Variable
from mhdsl.model.distributions import Distribution
from mhdsl.model.scope import located
from mhdsl.passes.blocks import Block, blocks_of
from mhdsl.sampling.target import Floats, shift_and_spread

# A support term and an argument term are 0 or -inf: the value, or an argument, is valid or it is not.
Kind = Literal[
    "density", "censored", "normaliser", "jacobian", "factor", "support", "argument", "marginal", "integral"
]


@dataclass(frozen=True, eq=False)
class Term:
    """The sum of the body over the rows."""

    kind: Kind
    rows: Rows
    body: Expr
    span: Span
    site: SampleSite | None = None


@dataclass(frozen=True, eq=False)
class Unknown:
    """A finite discrete unknown. State k of an element stands for the value `low + k - 1`."""

    sites: tuple[SampleSite, ...]
    low: Expr
    states: Expr
    code: Symbol | None = None  # numbers the combinations of a small array, which is then one unknown

    @property
    def variable(self) -> Variable:
        return self.sites[0].variable

    @property
    def symbol(self) -> Symbol:
        """What terms read."""
        return self.variable.symbol if self.code is None else self.code

    @property
    def shape(self) -> Shape:
        return self.variable.shape if self.code is None else ()

    @property
    def first(self) -> Expr:
        """What is read in state 1."""
        return self.low if self.code is None else sympy.S.One

    @property
    def width(self) -> Expr:
        """The number of states in a table."""
        return self.states if self.code is None else self.states ** sympy.Mul(*self.variable.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Summed(Unknown):
    """An unknown that is summed out, for each state of the unknowns that are given."""

    single: Symbol  # [k, *given, *element]: the terms that read one element
    # [j, k, *given, *element]: those that read it and the one before. The last axis may have length 1.
    pair: Symbol | None
    shares: dict[Step, Term]  # what each term adds to those tables
    loops: tuple[Loop, ...]  # over what is summed apart: the elements, or the chains
    given: tuple[Expr, ...]  # elements of unknowns that are summed out later, in those loops
    message: Step | None  # [*given, *loops]: the sum, if anything is given. Otherwise it is a term.


@dataclass(frozen=True)
class Integrated:
    """Gaussian effects that are integrated out."""

    block: Block
    sums: tuple[Step, ...]  # over the rows that read each element
    integral: Term
    rests: tuple[Term, ...]  # what is left of the other terms that read the effects
    mean: Expr  # of an element, given all that is not integrated out before it
    sd: Expr

    @property
    def effects(self) -> tuple[Symbol, ...]:
        return (self.block.coordinate,)


@dataclass(frozen=True)
class Factored:
    """Gaussian effects that are integrated out together, by a sparse factorisation."""

    effects: tuple[Symbol, ...]
    squares: tuple[Term, ...]  # the parts of the density that read them
    definitions: tuple[Step, ...]  # of the arrays through which the squares read them
    size: int  # the number of effects, with the elements of those arrays
    widest: int  # the most of them in a row of the factor


@dataclass(frozen=True)
class Marginal:
    """Gaussian processes that are integrated out, which leaves the observations multivariate normal."""

    effects: tuple[Symbol, ...]
    sums: tuple[Step, ...]  # over the rows of each cell
    cells: Rows  # the blocks, and the cells of one
    residual: Expr
    other: Symbol  # the index of a second cell
    covariance: Expr


@dataclass(frozen=True)
class Recentred:
    """A block whose coordinates are recentred."""

    block: Block  # as sampled
    printed: Symbol  # the array of the coordinates that `derive` prints
    location: Expr
    scale: Expr
    precision: Symbol
    centre: Symbol
    standardised: Symbol | None  # the array of z, if the locations of later elements read it
    # The rest of the model sees slope × element + offset, and the precision and the centre are of that.
    slope: Expr = sympy.S.One
    offset: Expr = sympy.S.Zero

    @property
    def probed(self) -> tuple[Symbol, tuple[Expr, ...]]:
        """The array whose pull warm-up measures, and its element's location, scale, slope and offset."""
        if (effect := self.block.site.effect) is None:
            return self.printed, (self.location, self.scale, self.slope, self.offset)
        seen = self.slope * self.location + self.offset, self.slope * self.scale
        return effect.array, (*seen, sympy.S.One, sympy.S.Zero)

    def shift_and_spread(self, location: Expr, scale: Expr) -> tuple[Expr, Expr]:
        """An element is location + scale × z, where z is shift + spread × its coordinate."""
        precision, centre = (Element(array, *self.block.indices) for array in (self.precision, self.centre))
        seen = self.slope * location + self.offset, self.slope * scale
        return shift_and_spread(*seen, precision, centre, sympy.S.Half)


@dataclass(frozen=True)
class Joint:
    model: CheckedModel
    blocks: tuple[Block, ...]  # in the order of the coordinates: whole numbers come last
    steps: tuple[Step, ...]  # every array that varies, from the coordinates
    terms: tuple[Term, ...]
    shapes: dict[Symbol, Shape] = field(default_factory=dict)  # of the arrays that the model does not name
    stored: frozenset[Symbol] = frozenset()  # arrays that are read, and never replaced by their bodies
    summed: tuple[Summed, ...] = ()
    recentred: tuple[Recentred, ...] = ()
    integrated: tuple[Integrated | Factored | Marginal, ...] = ()
    statistics: tuple[Step, ...] = ()  # arrays that the data alone gives
    tables: dict[Symbol, Floats] = field(default_factory=dict)  # and those that a pass has computed already
    # Standard normal arrays that draw what is integrated out. They follow a position; no term reads them.
    noise: tuple[Symbol, ...] = ()
    deferred: tuple[Symbol, ...] = ()  # effects that are drawn only when asked for
    deferred_noise: tuple[Symbol, ...] = ()
    outside: Symbol | None = None  # positive where a total of NaN stands for a density of zero

    @cached_property
    def evaluator(self) -> Evaluator:
        """Knows every step. Branch it with draws of the coordinates or of the parameters."""
        evaluator = self.model.evaluator.branch()
        evaluator.steps = {a: steps for a, steps in evaluator.steps.items() if a not in evaluator.varying}
        evaluator.values.update(self.tables)
        evaluator.shapes.update(self.shapes)
        evaluator.varying.update(self.shapes.keys() - {step.array for step in self.statistics})
        for step in (*self.statistics, *self.steps):
            evaluator.define(step)
        evaluator.partial = frozenset(block.coordinate for block in self.blocks) & set(evaluator.steps)
        return evaluator

    def ancestors(self, expressions: Iterable[Expr], known: Container[Symbol] = ()) -> set[Symbol]:
        """Every symbol that the expressions depend on, through any steps but those of `known`."""
        steps = self.evaluator.steps

        def read_by(bodies: Iterable[Expr]) -> list[Symbol]:
            return [symbol for body in bodies for symbol in symbols_of(body) if symbol not in known]

        def inputs(array: Symbol) -> list[Symbol]:
            return read_by(step.body for step in steps.get(array, ()))

        return set(reachable(read_by(expressions), inputs))


def reparameterise(model: CheckedModel, jacobians: bool = True) -> Joint:
    """Terms in the user's own variables, and the steps that give those from the coordinates."""
    blocks = sorted(blocks_of(model), key=lambda block: block.integer)
    by_site = {block.site: block for block in blocks}
    terms: list[Term] = []
    for site in model.sites:
        with located(site.span):
            own = [*density_terms(site), *_guards(site, model.evaluator)]
            terms += (_weighted(term, site.weight, model.evaluator) for term in own)
        if site in by_site:
            terms += (t for t in _coordinate_terms(by_site[site]) if jacobians or t.kind != "jacobian")
    terms += [Term("factor", factor.rows, factor.body, factor.span) for factor in model.factors]
    named = [step for step in model.definitions if step.array in model.evaluator.varying]
    shapes = {array: b.site.variable.shape for b in blocks for array in (b.coordinate, b.helper) if array}
    return Joint(
        model,
        tuple(blocks),
        (*(step for block in blocks for step in block.steps), *named),
        tuple(sorted((term for term in terms if term.body != 0), key=lambda term: term.span.start)),
        shapes,
        frozenset(
            [*(b.helper for b in blocks if b.helper), *(s.array for s in named if model.is_helper(s.array))]
        ),
    )


def density_terms(site: SampleSite) -> Iterator[Term]:
    distribution, rows = site.distribution, site.term_rows
    yield Term("density", rows.where(site.uncensored), distribution.log_kernel(site.subject), site.span, site)
    yield Term("normaliser", rows.where(site.uncensored), distribution.log_normaliser, site.span, site)
    yield Term("normaliser", site.rows, site.structure_normaliser, site.span, site)
    for part in site.censored:
        mass = distribution.log_mass(*part.interval)
        yield Term("censored", rows.where(part.condition), mass, site.span, site)


def _weighted(term: Term, weight: Expr, evaluator: Evaluator) -> Term:
    """Rows that the data silences are gone already, but an unknown weight may be 0 too."""
    if not evaluator.is_fixed(weight):
        return replace(term, body=Weighted(weight, term.body))
    if weight == 1 or term.kind in ("support", "argument"):
        return term
    return replace(term, body=sympy.Add(*(weight * part for part in sympy.Add.make_args(term.body))))


def argument_guards(
    distribution: Distribution, rows: Rows, evaluator: Evaluator
) -> Iterator[tuple[Rows, Expr]]:
    for requirement in distribution.requirements():
        if not requirement.self_enforcing and not evaluator.is_fixed(requirement.condition):
            yield rows.within(*requirement.loops), wall(requirement.condition)


def _guards(site: SampleSite, evaluator: Evaluator) -> Iterator[Term]:
    for rows, body in argument_guards(site.distribution, site.term_rows, evaluator):
        yield Term("argument", rows, body, site.span, site)
    if site.observed:
        ends = site.distribution.above_low(site.element), site.distribution.below_high(site.element)
        unsettled = (end for side, end in enumerate(ends) if side not in site.implied_ends)
        inside = sympy.Mul(*(end for end in unsettled if not evaluator.is_fixed(end)))
        yield Term("support", site.element_rows.where(site.uncensored), wall(inside), site.span, site)


def _coordinate_terms(block: Block) -> Iterator[Term]:
    site = block.site
    jacobian = Term("jacobian", block.rows, sympy.S.Zero, site.span, site)
    yield from (replace(jacobian, rows=rows, body=body) for rows, body in block.log_jacobian)
    if block.integer or block.transform is not None:
        low, high = block.transform.image if block.transform else site.support
        inside = between(block.element, low, high, closed=block.integer)
        yield Term("support", block.rows, wall(inside), site.span, site)
