"""The lines that give a statement's density, on the user's own scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import sympy
from sympy import Add, Expr, oo

from mhdsl.derivation.headings import heading
from mhdsl.derivation.layout import Phrase, Section, listed, say
from mhdsl.derivation.nodes import Prime, Uncensored
from mhdsl.derivation.phrases import interval, over_rows
from mhdsl.derivation.products import exponential
from mhdsl.derivation.tidy import neat, tidy
from mhdsl.derivation.worked import Worked
from mhdsl.ir.indexed import Element, Operand, array_and_indices, parts_of, size_of, symbols_of
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Rows
from mhdsl.model.checked import Proposal, SampleSite
from mhdsl.model.distributions import Changed, JointPart, Truncated
from mhdsl.passes.joint import Term, density_terms

MOST_GIVEN = 6  # names to the right of a bar
LONGEST_GIVEN = 9  # nodes, past which arrays are named without their indices
LONGEST_EXPANDED = 200  # nodes


def head(worked: Worked, subjects: Sequence[Expr], body: Expr) -> Phrase:
    """f(x | whatever else varies), in the order of the model's text."""
    own = {s for subject in subjects for s in symbols_of(subject) if s in worked.varying}
    reads: dict[Expr, None] = {}
    for part in parts_of(body):
        array, indices = array_and_indices(part)
        if array in worked.varying and part not in subjects and (indices or not worked.shapes[array]):
            # It is summed over, or which element it is depends on the subject.
            whole = not symbols_of(part) <= symbols_of(body) or part.has(*subjects)
            if not (array in own and (whole or isinstance(subjects[0], Operand))):
                reads[array if whole else part] = None
    given = [read for read in reads if not (read.args and read.args[0] in reads)]
    if sum(map(size_of, given)) > LONGEST_GIVEN:
        arrays = (array_and_indices(read)[0] for read in given)
        given = list(dict.fromkeys(r if a in own else a for r, a in zip(given, arrays, strict=True)))
    given.sort(key=lambda read: worked.order.get(array_and_indices(read)[0], 0))
    if not given:
        return say("f({})", listed(subjects))
    return say("f({} | {})", listed(subjects), listed(given) if len(given) <= MOST_GIVEN else say("…"))


def add_density(section: Section, worked: Worked, sites: list[SampleSite]) -> None:
    """Any sites after the first are the rest of a joint statement."""
    site = sites[0]
    subjects = [site.subject.operand()] if site.distribution.shape else [each.element for each in sites]
    _add_left_side(section, site, subjects)
    terms = list(density_terms(site))
    kernel = Add(*(term.body for term in terms if term.kind == "density"))
    normaliser = site.distribution.log_normaliser
    left = head(worked, subjects, kernel + normaliser)
    # Within its support, a variable has a sign that its symbol may not declare.
    signed = (d.variable.symbol for d in sites if d.support[0].is_nonnegative and not d.observed)
    signs = {s: sympy.Dummy(s.name, positive=True) for s in signed if not (s.is_positive or s.is_integer)}
    term = Term("density", site.term_rows, kernel, site.span, site)
    kernel = worked.settled(term, stabilise(kernel.xreplace(signs)))
    normaliser = worked.settled(replace(term, kind="normaliser"), stabilise(normaliser))
    label = "likelihood" if site.observed else "probability" if site.distribution.discrete else "density"
    if normaliser == 0:
        remark = say(",  which is not normalised" if site.distribution.name == "Flat" else "")
        section.add(label, "{} = {}{}", left, exponential(kernel), remark)
    else:
        z = worked.unused("Z")
        section.add(label, "{} = {}", left, exponential(kernel - sympy.log(z)))
        section.add("normaliser", "{} = {}", z, exponential(tidy(-normaliser)))
    _add_constraint(section, site)
    true = Uncensored(site.element)
    for part in site.censored:
        low, high = map(tidy, part.interval)
        event = say("{} ≤ {} ≤ {}", low, true, high)
        if high == oo or low == -oo:
            event = say("{} ≥ {}", true, low) if high == oo else say("{} ≤ {}", true, high)
        rows = site.term_rows.where(part.condition)
        for term in (term for term in terms if term.kind == "censored" and term.rows == rows):
            mass = exponential(worked.settled(term, stabilise(term.body)))
            section.add("censored", "P({}) = {}{}", event, mass, over_rows(Rows((), part.condition)))
    if site.censored:
        section.add("", "where {} is the true value", true)
    if site.weight != 1:
        section.add("weight", "its logarithm is multiplied by {}", tidy(site.weight))


def _add_left_side(section: Section, site: SampleSite, subjects: list[Expr]) -> None:
    distribution, x = site.distribution, site.element
    if isinstance(distribution, Changed):
        slope = exponential(neat(distribution.log_slope(x)))
        section.add("left side", "g = {},  |∂g/∂{}| = {}", tidy(distribution.mapped(x)), x, slope)
    elif isinstance(distribution, JointPart):
        actual = dict(zip(distribution.variables, distribution.elements, strict=True))
        sides = (tidy(expression.xreplace(actual)) for expression in distribution.expressions)
        section.add("left side", "g = ({})", listed(sides))
        determinant = exponential(neat(distribution.change.log_determinant.xreplace(actual)))
        section.add("determinant", "|det ∂g/∂({})| = {}", listed(subjects), determinant)


def _add_constraint(section: Section, site: SampleSite) -> None:
    if site.structure_normaliser != 0:
        factor = exponential(neat(site.structure_normaliser))
        section.add("normaliser", "the constraint multiplies the density by {}", factor)
    if site.drops_constant:
        section.tell("normaliser", "a constant factor has no closed form, and is dropped")
    truncations = (part for part in site.distribution.nested() if isinstance(part, Truncated))
    if not site.structure and any(truncation.restricted for truncation in truncations):
        section.tell("normaliser", "left out, since the statement says `restricted`")


def proposal_section(worked: Worked, proposal: Proposal) -> Section:
    distribution, symbol = proposal.distribution, proposal.variable.symbol
    here = Element(symbol, *proposal.indices)
    there = sympy.Dummy(**here.assumptions0)
    if distribution.support[0].is_nonnegative and not distribution.discrete:
        there = sympy.Dummy(positive=True)
    forward = neat(distribution.log_density(there))
    # In the reverse move, named expressions of the parameter have their proposed values too.
    moved = {s for s in symbols_of(forward) - {symbol} if symbol in worked.joint.ancestors([s])}
    reads = (p for p in parts_of(forward) if (isinstance(p, Element) or p.is_Symbol))
    swap = {read: Prime(read) for read in reads if array_and_indices(read)[0] in moved}
    ratio = neat(forward.xreplace(swap | {here: there, there: here}) - forward)
    if size_of(ratio) < LONGEST_EXPANDED:
        squares = {p: sympy.expand(p) for p in parts_of(ratio) if p.is_Pow and p.exp == 2}
        ratio = min(ratio, neat(sympy.expand_mul(ratio.xreplace(squares))), key=size_of)
    prime = Prime(here)
    density, hastings = (exponential(logs.xreplace({there: prime})) for logs in (forward, ratio))
    support = interval(*distribution.support, distribution.discrete)
    section = Section(f"propose {heading(proposal.span)}", aside=support)
    section.add("density", "q({} | {}) = {}", prime, here, density)
    section.add("Hastings", "q({} | {}) / q({} | {}) = {}", here, prime, prime, here, hastings)
    if symbols_of(sympy.Tuple(*distribution.support)) & (moved | {symbol}):
        section.tell("", "or 0 if the reverse move is outside the proposal's support, which rejects the move")
    return section
