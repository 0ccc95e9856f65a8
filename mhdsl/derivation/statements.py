"""A section of the page for each statement of the model."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from sympy import Add, oo

from mhdsl.derivation.conditionals import add_conditional
from mhdsl.derivation.conjugate import conditionals
from mhdsl.derivation.densities import add_density, head, proposal_section
from mhdsl.derivation.elements import by_element
from mhdsl.derivation.headings import heading
from mhdsl.derivation.layout import Line, Phrase, Section, listed, say
from mhdsl.derivation.phrases import definition, derivative, equation, interval
from mhdsl.derivation.products import exponential
from mhdsl.derivation.tidy import neat, summed, tidy
from mhdsl.derivation.worked import Worked
from mhdsl.errors import Span
from mhdsl.functions.logic import wall_condition
from mhdsl.ir.steps import Rows, Step
from mhdsl.model.checked import Proposal, SampleSite
from mhdsl.model.distributions import JointPart
from mhdsl.passes.blocks import Block
from mhdsl.passes.joint import Joint
from mhdsl.transforms.scalar import Transform
from mhdsl.transforms.structured import Structure


class Statements:
    def __init__(self, joint: Joint, worked: Worked) -> None:
        self.model, self.worked = joint.model, worked
        self._blocks = {block.site: block for block in joint.blocks}
        self._transformed = _by_span(worked.joint.terms)
        self._conditionals = conditionals(joint)
        self._summed = {unknown.variable.symbol for unknown in worked.joint.summed}

    def sections(self) -> Iterator[Section]:
        """In the order of the model's text, with consecutive definitions together."""
        model = self.model
        # Other steps than these copy an array with gaps, or compute a left side from data.
        named = [s for s in model.definitions if s.span and "=" in s.span.text and not s.array.is_Dummy]
        named = [step for step in named if step.span not in _by_span(model.sites)]
        statements = _by_span([*named, *model.sites, *model.factors, *model.proposals])
        ordered = (statements[span] for span in sorted(statements, key=lambda span: span.start))
        for defines, group in itertools.groupby(ordered, lambda parts: isinstance(parts[0], Step)):
            if defines:
                yield Section("Named expressions", [Line("", definition(parts[0])) for parts in group])
            else:
                yield from map(self._statement, group)

    def _statement(self, parts: list[Any]) -> Section:
        first = parts[0]
        if isinstance(first, Proposal):
            return proposal_section(self.worked, first)
        section = Section(heading(first.span))
        if isinstance(first, SampleSite) and self.model.is_process(first.variable.part_of):
            from mhdsl.derivation.processes import add_prior

            for site in add_prior(section, self.model, parts):
                add_density(section, self.worked, [site])
        elif isinstance(first, SampleSite) and any(site.variable.part_of for site in parts):
            self._in_parts(section, parts)
        elif isinstance(first, SampleSite):
            self._sites(section, parts)
        else:
            section.add("adds", "{}", summed(neat(first.body), first.rows))
            section.tell("", "to the log density, with no Jacobian")
        return section

    def _in_parts(self, section: Section, sites: list[SampleSite]) -> None:
        """A parameter with mass at a point, in the variables that make it up."""
        steps = (step for step in self.model.definitions if step.span == sites[0].span)
        section.tell("written as", *map(definition, steps))
        for site in sites:
            self._sites(section, [site])
        section.aside = say("may have mass at a point")

    def _sites(self, section: Section, sites: list[SampleSite]) -> None:
        priors = [site for site in sites if not site.observed]
        site = sites[0] if not priors or sites[0].distribution.shape else priors[0]
        joint = isinstance(site.distribution, JointPart)
        if joint:
            section.aside = listed(say("{} {}", each.element, interval(*each.support)) for each in sites)
        else:
            section.aside = _support(site) if priors else say("observed")
        add_density(section, self.worked, sites if joint else [site])
        if 0 < len(priors) < len(sites):
            section.tell("missing", "the values that were not observed are unknowns")
        for block in (self._blocks[prior] for prior in priors):
            if block.site.structure:
                _add_structure(section, block, block.site.structure)
            elif block.transform and block.steps:
                self._add_transform(section, block, block.transform)
            elif block.transform is not None and block.site.support != (-oo, oo):
                section.tell("transform", "none: a step that leaves the support is rejected")
        if any(self._blocks[prior].steps for prior in priors) and not site.event:
            self._add_transformed(section, priors)
        if site in self._conditionals:
            add_conditional(section, self.worked, self._conditionals[site])

    def _add_transform(self, section: Section, block: Block, transform: Transform) -> None:
        x, u, image = block.site.element, block.element, transform.image
        section.add("transform", "{} = {},  {} = {}", u, tidy(block.forward), x, tidy(block.steps[0].body))
        if image != (-oo, oo):
            section.add("", "{} is {}; a step that leaves it is rejected", u, interval(*image))
        slope = tidy(self.worked.without_roots(transform.jacobian(u)))
        section.add("Jacobian", "{} = {}", derivative(x, u), slope)

    def _add_transformed(self, section: Section, priors: list[SampleSite]) -> None:
        # A density that reads a summed-out unknown has gone into that unknown's table.
        arguments = (prior.distribution.dependencies for prior in priors)
        if not self._summed or self._summed.isdisjoint(self.worked.joint.ancestors(arguments)):
            terms = (term for term in self._transformed[priors[0].span] if term.site in priors)
            total = Add(*(term.body for term in terms if wall_condition(term.body) is None))
            body = tidy(self.worked.without_roots(total))
            subjects = [self._blocks[prior].element for prior in priors]
            left = head(self.worked, subjects, body.xreplace({prior.element: 1 for prior in priors}))
            section.add("transformed", "{} = {}", left, exponential(body))


def _support(site: SampleSite) -> Phrase:
    structure, bounds = site.structure, interval(*site.support, site.distribution.discrete)
    if structure is None:
        return bounds
    return listed([structure.description] if structure.elements else [structure.description, bounds])


def _add_structure(section: Section, block: Block, structure: Structure) -> None:
    def own(rows: Rows) -> Rows:
        return Rows(rows.loops[len(block.site.rows.loops) :])

    outer = len(block.site.rows.loops)
    parts = (part for s in block.steps for part in (by_element(s, outer) if s.array == block.helper else [s]))
    steps = (equation(step.left, step.body, own(step.rows)) for step in parts)
    section.tell("transform", structure.method, *steps)
    section.tell("coordinates", equation(block.element, block.forward, own(block.rows)))
    total = tidy(Add(*(summed(tidy(body), own(rows)) for rows, body in block.log_jacobian)))
    section.add("Jacobian", "log |det ∂{}/∂{}| = {}", block.site.variable.symbol, block.coordinate, total)


def _by_span(parts: Iterable[Any]) -> dict[Span, list[Any]]:
    found = defaultdict(list)
    for part in parts:
        found[part.span].append(part)
    return found
