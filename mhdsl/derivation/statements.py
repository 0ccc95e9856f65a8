"""A section of the page for each statement of the model."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import sympy
from sympy import Add, Expr, S, Symbol, oo

from mhdsl.algebra.indexed import Element, Operand, parts_of, size_of, symbols_of
from mhdsl.algebra.primitive import Equal
from mhdsl.algebra.root import Root
from mhdsl.algebra.stable import stabilise
from mhdsl.algebra.steps import Loop, Rows, Step
from mhdsl.derivation.conjugate import Conditional, conditionals
from mhdsl.derivation.headings import heading
from mhdsl.derivation.layout import Line, Phrase, Section, listed, say
from mhdsl.derivation.nodes import Holds, Prime
from mhdsl.derivation.plain import wall_condition
from mhdsl.derivation.products import exponential
from mhdsl.derivation.tidy import summed, tidy
from mhdsl.derivation.worked import Worked
from mhdsl.errors import Error, Span
from mhdsl.evaluation.evaluator import NotSupplied
from mhdsl.evaluation.grid import Grid
from mhdsl.model.checked import Draw, Proposal
from mhdsl.model.laws import Changed, Custom, JointPart, Truncated
from mhdsl.symbolic.blocks import Block
from mhdsl.symbolic.joint import Joint, Term

MOST_GIVEN = 6  # names to the right of a bar
SHORT, LONGEST_CONDITIONAL = 30, 250  # nodes
_SPACES = {
    "simplex": "on the simplex", "ordered simplex": "increasing, on the simplex", "sum_to_zero": "summing to zero",
    "correlation": "a correlation matrix", "covariance": "positive definite", "counts": "counts with a given total",
}  # fmt: skip
_MAPS = {
    "ordered": "each element lies between the one before it and the upper bound",
    "simplex": "stick-breaking: each element takes a share of what the earlier ones left",
    "ordered simplex": "the weighted gaps between elements are a simplex, found by stick-breaking",
    "sum_to_zero": "an orthonormal basis of the vectors that sum to zero",
    "correlation": "partial correlations give the rows of the Cholesky factor",
    "covariance": "the Cholesky factor, with the log of its diagonal",
}


def neat(expression: Expr) -> Expr:
    return tidy(stabilise(S(expression)))


def over_rows(rows: Rows) -> Phrase:
    """`for i in 1:N`, or nothing."""
    ranges = listed(say("{} in {}:{}", loop.symbol, *map(_end, loop[1:])) for loop in rows.loops)
    tests = (
        say("")
        if rows.condition == 1
        else say("{}if {}", " " * bool(rows.loops), Holds(tidy(rows.condition)))
    )
    return say("  {}{}", say(" for {}", ranges) if rows.loops else "", tests) if rows != Rows() else say("")


def _end(end: Expr) -> Phrase:
    return say("({})" if end.is_Add else "{}", end)


def qualified(statement: Expr, rows: Rows) -> Phrase:
    """With the rows that it holds for. A loop of one pass is written in."""
    for loop in rows.loops:
        if loop.low == loop.high:
            known = {loop.symbol: loop.low}
            others = (Loop(*(end.xreplace(known) for end in other)) for other in rows.loops if other != loop)
            return qualified(statement.xreplace(known), Rows(tuple(others), rows.condition.xreplace(known)))
    sides = statement.args if isinstance(statement, sympy.Tuple) else [statement]
    return say("{}{}", listed(map(tidy, sides), " = "), over_rows(rows))


def equation(left: Expr, right: Expr, rows: Rows) -> Phrase:
    return qualified(sympy.Tuple(left, right), rows)


def _interval(low: Expr, high: Expr, discrete: bool) -> Phrase:
    low, high = tidy(low), tidy(high)
    if not discrete:
        return say("on ({}, {})", low, high)
    if high - low in (0, 1, 2):
        return say("on {}", listed(low + k for k in range(high - low + 1)))
    if high == oo:
        return say("on the integers") if low == -oo else say("on {}, {}, …", low, low + 1)
    return say("on …, {}, {}", high - 1, high) if low == -oo else say("on {}, …, {}", low, high)


class Statements:
    def __init__(self, joint: Joint, worked: Worked) -> None:
        self.model, self.worked = joint.model, worked
        self._joint = joint
        self._blocks = {block.draw: block for block in joint.blocks}
        self._terms, self._transformed = (_by_span(each.terms) for each in (joint, worked.joint))

    @cached_property
    def _conditionals(self) -> dict[Draw, Conditional]:
        return conditionals(self._joint)

    def sections(self) -> Iterator[Section]:
        """In the order of the model's text, with consecutive definitions together."""
        model, statements = self.model, defaultdict(list)
        named = (step for step in model.definitions if not step.array.is_Dummy and self._is_defined(step))
        for item in (*named, *model.draws, *model.factors, *model.proposals):
            assert item.span is not None
            statements[item.span.start].append(item)
        definitions = None
        for _, items in sorted(statements.items()):
            first = items[0]
            if isinstance(first, Step):
                if definitions is None:
                    definitions = Section("Named expressions")
                    yield definitions
                definitions.add("", "{}", equation(first.left, first.body, first.rows))
                continue
            definitions = None
            section = Section("propose " * isinstance(first, Proposal) + heading(first.span))
            if isinstance(first, Draw):
                self._draws(section, items)
            elif isinstance(first, Proposal):
                _proposal(section, first)
            else:
                section.add("adds", "{}", summed(neat(first.body), first.rows))
                section.tell("", "to the log density, with no Jacobian")
            yield section

    def _is_defined(self, step: Step) -> bool:
        """False for the step that copies the observed part of an array with gaps."""
        return step.span is not None and "=" in step.span.text

    def _draws(self, section: Section, draws: list[Draw]) -> None:
        terms = self._terms[draws[0].span]
        priors = [draw for draw in draws if not draw.observed]
        draw = draws[0] if not priors or draws[0].law.shape else priors[0]
        if isinstance(draw.law, JointPart):
            section.aside = listed(say("{} {}", d.element, _interval(*d.support, False)) for d in draws)
        elif priors:
            section.aside = self._support(draw)
        else:
            section.aside = say("observed")
        self._density(section, draw, draws, [term for term in terms if term.draw is draw])
        if priors and len(priors) < len(draws) and not isinstance(draw.law, JointPart):
            section.tell("missing", "the values that were not observed are unknowns")
        for prior in priors:
            block = self._blocks[prior]
            if block.transform is None and block.steps:
                self._structure(section, block)
            elif block.steps:
                self._transform(section, block)
            elif block.transform is not None and prior.support != (-oo, oo):
                section.tell("transform", "none: a step that leaves the support is rejected")
        if any(self._blocks[prior].steps for prior in priors) and not draw.event:
            self._in_coordinates(section, priors)
        if draw in self._conditionals:
            self._conditional(section, self._conditionals[draw])

    def _support(self, draw: Draw) -> Phrase:
        if draw.structure in _SPACES:
            return say("{}", _SPACES[draw.structure or ""])
        interval = _interval(*draw.support, draw.law.discrete)
        return say("increasing, {}", interval) if draw.structure else interval

    def _head(self, subjects: Sequence[Expr], body: Expr, letter: str = "f") -> Phrase:
        """f(x | what else varies)."""
        own = {symbol for subject in subjects for symbol in symbols_of(subject) if not symbol.is_integer}
        own |= {subject if subject.is_Symbol else subject.args[0] for subject in subjects}
        reads: dict[Expr, None] = {}
        inner: set[Expr] = set()
        for part in parts_of(body):
            if isinstance(part, Element) and part.args[0] in self.worked.varying and part not in subjects:
                whole = not symbols_of(part) <= symbols_of(body)
                if not (part.args[0] in own and (whole or isinstance(subjects[0], Operand))):
                    reads[part.args[0] if whole else part] = None
                inner.add(part.args[0])
            elif part in self.worked.varying and part not in inner | own and not self.worked.shapes[part]:
                reads[part] = None
        reads = {read: None for read in reads if not (read.args and read.args[0] in reads)}
        given: list[Any] = sorted(reads, key=lambda read: self._order.get((read.args or [read])[0], 0))
        if sum(map(size_of, given)) > 3 * MOST_GIVEN // 2:
            given = list(dict.fromkeys(r if symbols_of(r) & own else (r.args or [r])[0] for r in given))
        given = given if len(given) <= MOST_GIVEN else [say("…")]
        return say(
            f"{letter}({{}} | {{}})" if given else f"{letter}({{}}{{}})", listed(subjects), listed(given)
        )

    @cached_property
    def _order(self) -> dict[Symbol, int]:
        return {variable.symbol: variable.span.start for variable in self.model.variables.values()}

    def _density(self, section: Section, draw: Draw, draws: list[Draw], terms: list[Term]) -> None:
        law = draw.law
        kernel, normaliser = (
            Add(
                *(term.body for term in terms if term.kind == kind and term.rows.loops == draw.law_rows.loops)
            )
            for kind in ("density", "normaliser")
        )
        if draw.structure_normaliser != 0 and draw.law_rows == draw.rows:
            normaliser -= draw.structure_normaliser
        subjects = [draw.subject.operand() if law.shape else draw.element]
        if isinstance(law, Changed):
            slope = exponential(neat(law.log_slope(draw.element)))
            section.add(
                "left side", "g = {},  |∂g/∂{}| = {}", tidy(law.mapped(draw.element)), draw.element, slope
            )
        elif isinstance(law, JointPart):
            subjects, actual = [d.element for d in draws], dict(zip(law.variables, law.elements, strict=True))
            section.add("left side", "g = ({})", listed(tidy(e.xreplace(actual)) for e in law.expressions))
            determinant = exponential(neat(law.change.log_determinant.xreplace(actual)))
            section.add("determinant", "|det ∂g/∂({})| = {}", listed(subjects), determinant)
        head = self._head(subjects, kernel + normaliser)
        # Within its support, a variable has a sign that its symbol may not declare.
        unsigned = (d.variable.symbol for d in draws if d.support[0].is_nonnegative and not d.observed)
        signs = {
            s: sympy.Dummy(s.name, positive=True) for s in unsigned if not (s.is_positive or s.is_integer)
        }
        whole = Term("density", draw.law_rows, kernel, draw.span, draw)
        kernel = self.worked.settled(whole, stabilise(kernel.xreplace(signs)))
        normaliser = self.worked.settled(replace(whole, kind="normaliser"), stabilise(normaliser))
        label = "likelihood" if draw.observed else "probability" if law.discrete else "density"
        if normaliser == 0:
            section.add(label, "{} = {}", head, exponential(kernel))
        else:
            z = self.worked.unused("Z")
            section.add(label, "{} = {}", head, exponential(kernel - sympy.log(z)))
            section.add("normaliser", "{} = {}", z, exponential(tidy(-normaliser)))
        if draw.structure_normaliser != 0:
            section.add(
                "normaliser",
                "the constraint multiplies the density by {}",
                exponential(neat(draw.structure_normaliser)),
            )
        if draw.drops_constant:
            section.tell("normaliser", "a constant factor has no closed form, and is left out")
        if (
            any(isinstance(part, Truncated) and part.restricted for part in law.all_laws())
            and "restricted" in section.heading
        ):
            section.tell("normaliser", "left out, since the statement says `restricted`")
        if isinstance(law, Custom) and law.name == "Flat":
            section.lines[-1] = Line(label, say("{},  which is not normalised", section.lines[-1].content))
        censored = (term for term in terms if term.kind == "censored")
        for part, term in zip(draw.censored, censored, strict=False):
            low, high = map(tidy, part.interval)
            event = (
                say("Y ≥ {}", low)
                if high == oo
                else say("Y ≤ {}", high)
                if low == -oo
                else say("{} ≤ Y ≤ {}", low, high)
            )
            section.add(
                "censored",
                "P({}) = {}{}",
                event,
                exponential(self.worked.settled(term, stabilise(term.body))),
                over_rows(Rows((), part.condition)),
            )

    def _transform(self, section: Section, block: Block) -> None:
        assert block.transform is not None
        x, u, inverse = block.draw.element, block.element, block.steps[0].body
        section.add("transform", "{} = {},  {} = {}", u, tidy(block.forward), x, tidy(inverse))
        if block.transform.image != (-oo, oo):
            section.add(
                "", "{} is {}; a step that leaves it is rejected", u, _interval(*block.transform.image, False)
            )
        slope = block.transform.jacobian(u)
        if inverse.has(Root):
            slope = slope.xreplace({inverse: x})
        section.add("Jacobian", "|d{}/d{}| = {}", x, u, tidy(slope))

    def _structure(self, section: Section, block: Block) -> None:
        section.tell("transform", _MAPS[block.draw.structure or ""])
        outer = len(block.draw.rows.loops)

        def own(rows: Rows) -> Rows:
            return Rows(rows.loops[outer:])

        for step in block.steps:
            section.add("", "{}", equation(step.left, step.body, own(step.rows)))
        section.add("coordinates", "{}", equation(block.element, block.forward, own(block.rows)))
        total = tidy(Add(*(summed(tidy(body), own(rows)) for rows, body in block.log_jacobian)))
        section.add("Jacobian", "log |det ∂{}/∂{}| = {}", block.draw.variable.symbol, block.coordinate, total)

    def _in_coordinates(self, section: Section, priors: list[Draw]) -> None:
        terms = [
            t
            for t in self._transformed[priors[0].span]
            if t.draw in priors and wall_condition(t.body) is None
        ]
        if any(term.kind == "density" or term.kind == "jacobian" for term in terms) and not any(
            array in self.worked.summed_reads
            for draw in priors
            for array in symbols_of(draw.law.dependencies)
        ):
            body = tidy(self.worked.without_roots(Add(*(term.body for term in terms))))
            subjects = [self._blocks[prior].element for prior in priors]
            head = self._head(subjects, body.xreplace({prior.element: 1 for prior in priors}))
            section.add("transformed", "{} = {}", head, exponential(body))

    def _conditional(self, section: Section, conditional: Conditional) -> None:
        subject, family, arguments, truncated, natural = conditional
        at = subject.args[1:] if isinstance(subject, Element) else ()
        if family in ("MvNormal", "Dirichlet"):
            lead = at[:-1] if family == "Dirichlet" else ()
            subject = Element(subject.args[0], *lead, *[Symbol(":")] * bool(lead))
        below: list[Phrase] = []
        formulas = list(arguments.values())
        if natural is not None and (family == "MvNormal" or sum(map(size_of, formulas)) > SHORT):
            (other, precision, shift), (q, h) = natural, map(self.worked.unused, "Qh")
            mean = say("{}⁻¹ {}", q, h) if other else h / q
            named = say("({}={}, {}={})", "mean", mean, "precision", q)
            left = (Element(q, *at, *other), Element(h, *at)) if other else (q, h)
            below = [
                *_entries(left[0], precision, self._shape(subject)),
                *_entries(left[1], shift, self._shape(subject)),
            ]
        elif family == "Dirichlet":
            alpha = self.worked.unused("alpha")
            named, below = say("({})", alpha), [say("{} = {}", Element(alpha, at[-1]), arguments["alpha"])]
        elif sum(map(size_of, formulas)) > SHORT:
            named = say("({})", listed(arguments))
            below = [say("{} = {}", name, value) for name, value in arguments.items()]
        else:
            named = say("({})", listed(say("{}={}", name, value) for name, value in arguments.items()))
        if sum(size_of(value) for line in below for value in line.expressions()) > LONGEST_CONDITIONAL or (
            family == "MvNormal" and len(at) > 1
        ):
            named, below = say(""), []
        bounded = ", truncated to the support" if truncated else ""
        section.add("conditional", "{} | rest ~ {}{}{}", subject, family, named, bounded)
        section.lines += [Line("", line) for line in below]
        with suppress(NotSupplied, Error):
            self._with_data(section, family, arguments)

    def _shape(self, subject: Expr) -> tuple[Expr, ...]:
        return self.worked.shapes.get(subject, ())

    def _with_data(self, section: Section, family: str, arguments: dict[str, Expr]) -> None:
        evaluator, values = self.model.evaluator, sympy.Tuple(*arguments.values())
        if symbols_of(values) and evaluator.is_fixed(values):
            numbers = [sympy.Float(float(evaluator.at(value, Grid())), 6) for value in values]
            section.add(
                "",
                "with this data, {}({})",
                family,
                listed(map(say, ["{}={}"] * len(numbers), arguments, numbers)),
            )


def _entries(left: Expr, right: Expr, shape: tuple[Expr, ...]) -> Iterator[Phrase]:
    """A general element, or each element of a short vector or small symmetric matrix if they are unalike."""
    indices = left.args[1:]
    if (
        len(shape) == 1
        and shape[0] in (2, 3)
        and any(isinstance(p, Equal) and any(a.is_Integer for a in p.args) for p in parts_of(right))
    ):
        for at in itertools.combinations_with_replacement(map(S, range(1, shape[0] + 1)), len(indices)):
            yield say(
                "{} = {}", *(side.xreplace(dict(zip(indices, at, strict=True))) for side in (left, right))
            )
    else:
        yield say("{} = {}", left, right)


def _by_span(terms: Iterable[Term]) -> dict[Span, list[Term]]:
    found = defaultdict(list)
    for term in terms:
        found[term.span].append(term)
    return found


def _proposal(section: Section, proposal: Proposal) -> None:
    law, current = proposal.law, Element(proposal.variable.symbol, *proposal.indices)
    positive = current.is_positive or law.support[0].is_nonnegative
    proposed = (
        sympy.Dummy(positive=True) if positive and not law.discrete else sympy.Dummy(**current.assumptions0)
    )
    forward = neat(law.log_density(proposed))
    ratio = neat(forward.xreplace({current: proposed, proposed: current}) - forward)
    if size_of(ratio) < 200:
        ratio = min(
            ratio, neat(sympy.expand(ratio, power_base=False, power_exp=False, log=False)), key=size_of
        )
    there = Prime(current)
    section.aside = _interval(*law.support, law.discrete)
    section.add(
        "density", "q({} | {}) = {}", there, current, exponential(forward.xreplace({proposed: there}))
    )
    hastings = exponential(ratio.xreplace({proposed: there}))
    section.add("Hastings", "q({} | {}) / q({} | {}) = {}", current, there, there, current, hastings)
    if symbols_of(sympy.Tuple(*law.support)) & symbols_of(current):
        section.tell("", "or 0 if the reverse move is outside the proposal's support, which rejects the move")
