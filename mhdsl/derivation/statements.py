"""A section of the page for each statement of the model."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import sympy
from sympy import Add, Expr, S, Symbol, oo

from mhdsl.derivation.conjugate import Conditional, conditionals
from mhdsl.derivation.densities import add_density, add_proposal, head
from mhdsl.derivation.headings import heading
from mhdsl.derivation.layout import Line, Phrase, Section, listed, say
from mhdsl.derivation.phrases import derivative, equation, interval
from mhdsl.derivation.products import exponential
from mhdsl.derivation.tidy import neat, summed, tidy
from mhdsl.derivation.worked import Worked
from mhdsl.errors import Span
from mhdsl.functions.logic import wall_condition
from mhdsl.functions.primitive import Equal
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, parts_of, size_of, symbols_of
from mhdsl.ir.steps import Rows, Step
from mhdsl.model.checked import Proposal, SampleSite
from mhdsl.model.distributions import JointPart
from mhdsl.passes.blocks import Block
from mhdsl.passes.joint import Joint, Term

# Nodes in a conditional's arguments: past the first they get lines of their own, and past the second none.
SHORT_ARGUMENTS, LONGEST_ARGUMENTS = 30, 250


class Statements:
    def __init__(self, joint: Joint, worked: Worked) -> None:
        self.model, self.worked = joint.model, worked
        self._blocks = {block.site: block for block in joint.blocks}
        self._terms, self._transformed = (_by_span(each.terms) for each in (joint, worked.joint))
        self._conditionals = conditionals(joint)
        self._summed = {unknown.sites[0].variable.symbol for unknown in worked.joint.summed}

    def sections(self) -> Iterator[Section]:
        """In the order of the model's text, with consecutive definitions together."""
        model = self.model
        statements: dict[int, list[Any]] = defaultdict(list)
        # Other steps than these copy an array with gaps, or compute a left side from data.
        named = (s for s in model.definitions if s.span and "=" in s.span.text and not s.array.is_Dummy)
        items: tuple[Any, ...] = (*named, *model.sites, *model.factors, *model.proposals)
        for item in items:
            statements[item.span.start].append(item)
        ordered = (statements[start] for start in sorted(statements))
        for defines, group in itertools.groupby(ordered, lambda items: isinstance(items[0], Step)):
            if defines:
                lines = [Line("", equation(step.left, step.body, step.rows)) for step, *_ in group]
                yield Section("Named expressions", lines)
                continue
            for first, *others in group:
                section = Section("propose " * isinstance(first, Proposal) + heading(first.span))
                if isinstance(first, SampleSite):
                    self._sites(section, [first, *others])
                elif isinstance(first, Proposal):
                    add_proposal(section, self.worked, first)
                else:
                    section.add("adds", "{}", summed(neat(first.body), first.rows))
                    section.tell("", "to the log density, with no Jacobian")
                yield section

    def _sites(self, section: Section, sites: list[SampleSite]) -> None:
        priors = [site for site in sites if not site.observed]
        site = sites[0] if not priors or sites[0].distribution.shape else priors[0]
        joint = isinstance(site.distribution, JointPart)
        if joint:
            section.aside = listed(say("{} {}", each.element, interval(*each.support)) for each in sites)
        else:
            section.aside = _support(site) if priors else say("observed")
        terms = [term for term in self._terms[site.span] if term.site is site]
        add_density(section, self.worked, sites if joint else [site], terms)
        if 0 < len(priors) < len(sites):
            section.tell("missing", "the values that were not observed are unknowns")
        for block in (self._blocks[prior] for prior in priors):
            if block.steps:
                (_add_structure if block.transform is None else self._add_transform)(section, block)
            elif block.transform is not None and block.site.support != (-oo, oo):
                section.tell("transform", "none: a step that leaves the support is rejected")
        if any(self._blocks[prior].steps for prior in priors) and not site.event:
            self._add_transformed(section, priors)
        if site in self._conditionals:
            self._add_conditional(section, self._conditionals[site])

    def _add_transform(self, section: Section, block: Block) -> None:
        assert block.transform is not None
        x, u, image = block.site.element, block.element, block.transform.image
        section.add("transform", "{} = {},  {} = {}", u, tidy(block.forward), x, tidy(block.steps[0].body))
        if image != (-oo, oo):
            section.add("", "{} is {}; a step that leaves it is rejected", u, interval(*image))
        slope = tidy(self.worked.without_roots(block.transform.jacobian(u)))
        section.add("Jacobian", "{} = {}", derivative(x, u), slope)

    def _add_transformed(self, section: Section, priors: list[SampleSite]) -> None:
        # A density that reads a summed-out unknown has gone into that unknown's table.
        read = (
            self.worked.joint.ancestors(prior.distribution.dependencies for prior in priors)
            if self._summed
            else ()
        )
        if self._summed.isdisjoint(read):
            terms = (term for term in self._transformed[priors[0].span] if term.site in priors)
            total = Add(*(term.body for term in terms if wall_condition(term.body) is None))
            body = tidy(self.worked.without_roots(total))
            subjects = [self._blocks[prior].element for prior in priors]
            left = head(self.worked, subjects, body.xreplace({prior.element: 1 for prior in priors}))
            section.add("transformed", "{} = {}", left, exponential(body))

    def _add_conditional(self, section: Section, conditional: Conditional) -> None:
        subject, family, arguments, truncated, _ = conditional
        at = subject.args[1:] if isinstance(subject, Element) else ()
        named, below = self._arguments(conditional, at)
        long = sum(size_of(value) for line in below for value in line.expressions()) > LONGEST_ARGUMENTS
        if long or (family == "MvNormal" and len(at) > 1):
            named, below = say(""), []
        if family in ("MvNormal", "Dirichlet"):
            lead = at[:-1] if family == "Dirichlet" else ()
            subject = Element(subject.args[0], *lead, *[Symbol(":")] * bool(lead))
        bounded = ", truncated to the support" if truncated else ""
        section.add("conditional", "{} | rest ~ {}{}{}", subject, family, named, bounded)
        section.lines += [Line("", line) for line in below]
        evaluator, values = self.model.evaluator, sympy.Tuple(*arguments.values())
        if symbols_of(values) and evaluator.is_fixed(values):
            with suppress(NotSupplied):
                numbers = [sympy.Float(float(evaluator.at(value, Grid())), 6) for value in values]
                section.add(
                    "", "with this data, {}{}", family, _called(dict(zip(arguments, numbers, strict=True)))
                )

    def _arguments(self, conditional: Conditional, at: tuple[Expr, ...]) -> tuple[Phrase, list[Phrase]]:
        """What follows the family's name, and the lines that define any of it."""
        subject, family, arguments, _, natural = conditional
        if family == "Dirichlet":
            alpha = self.worked.unused("alpha")
            return say("({})", alpha), [say("{} = {}", Element(alpha, at[-1]), arguments["alpha"])]
        if arguments and sum(map(size_of, arguments.values())) <= SHORT_ARGUMENTS:
            return _called(arguments), []
        if natural is None:
            return say("({})", listed(arguments)), [say("{} = {}", *pair) for pair in arguments.items()]
        (columns, precision, shift), (q, h) = natural, map(self.worked.unused, "Qh")
        if not columns:
            return _called({"mean": h / q, "precision": q}), [
                say("{} = {}", q, precision),
                say("{} = {}", h, shift),
            ]
        size = self.worked.shapes[subject.args[0]][0]
        below = [
            *_entries(Element(q, *at, *columns), precision, size),
            *_entries(Element(h, *at), shift, size),
        ]
        return _called({"mean": say("{}⁻¹ {}", q, h), "precision": q}), below


def _called(arguments: dict[str, Expr]) -> Phrase:
    return say("({})", listed(say("{}={}", *pair) for pair in arguments.items()))


def _entries(left: Expr, right: Expr, size: Expr) -> Iterator[Phrase]:
    """The general element, or each element of a short vector or symmetric matrix if they are unalike."""
    indices = left.args[1:]
    singled = any(isinstance(p, Equal) and any(side.is_Integer for side in p.args) for p in parts_of(right))
    if singled and size in (2, 3):
        for at in itertools.combinations_with_replacement(map(S, range(1, size + 1)), len(indices)):
            known = dict(zip(indices, at, strict=True))
            yield equation(left.xreplace(known), right.xreplace(known), Rows())
    else:
        yield equation(left, right, Rows())


def _support(site: SampleSite) -> Phrase:
    structure, bounds = site.structure, interval(*site.support, site.distribution.discrete)
    if structure is None:
        return bounds
    return listed([structure.description] if structure.elements else [structure.description, bounds])


def _add_structure(section: Section, block: Block) -> None:
    def own(rows: Rows) -> Rows:
        return Rows(rows.loops[len(block.site.rows.loops) :])

    assert block.site.structure is not None
    section.tell("transform", block.site.structure.method)
    section.lines += [Line("", equation(step.left, step.body, own(step.rows))) for step in block.steps]
    section.add("coordinates", "{}", equation(block.element, block.forward, own(block.rows)))
    total = tidy(Add(*(summed(tidy(body), own(rows)) for rows, body in block.log_jacobian)))
    section.add("Jacobian", "log |det ∂{}/∂{}| = {}", block.site.variable.symbol, block.coordinate, total)


def _by_span(terms: Iterable[Term]) -> dict[Span, list[Term]]:
    found = defaultdict(list)
    for term in terms:
        found[term.span].append(term)
    return found
