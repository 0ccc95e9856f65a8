"""What a run says of a statement that may not mean what its author expects."""

from __future__ import annotations

from sympy import S

from mhdsl.ir.indexed import array_and_indices
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.distributions import Named


def note_site(model: CheckedModel, site: SampleSite) -> None:
    notes = _arguments(model, site)
    if site.drops_constant:
        notes.append("its normaliser is a constant with no closed form, and is dropped")
    unknown = model.unknowns_in(site.distribution.log_normaliser + site.structure_normaliser)
    if unknown and not site.observed:
        names = ", ".join(f"`{name}`" for name in unknown)
        notes.append(f"its normaliser depends on {names}; add `restricted` to leave it out")
    model.notes += [f"`{site.variable.name}` (line {site.span.line}): {note}." for note in notes]


def note_censoring(model: CheckedModel, site: SampleSite) -> None:
    for part in site.censored:
        rows = site.element_rows
        count, total = (model.evaluator.grid(some).size for some in (rows.where(part.condition), rows))
        note = f"{count:,} of {total:,} rows {'is' if count == 1 else 'are'} {part.kind}-censored"
        if count == 0:
            note = f"no row is {part.kind}-censored, as the condition holds in none of the {total:,}"
        model.notes.append(f"`{site.variable.name}` (line {site.span.line}): {note}.")


def _arguments(model: CheckedModel, site: SampleSite) -> list[str]:
    """An argument outside its domain has density 0, which cuts the prior of a parameter that can go there."""
    found = []
    for distribution in site.distribution.find(Named):
        for argument, (name, value) in zip(distribution.family.arguments, distribution.written, strict=True):
            array, domain = array_and_indices(S.One if argument.rank else value)[0], argument.domain
            if array in model.evaluator.varying and not array.is_positive and domain.low.is_finite:
                lows = (prior.support[0] for prior in model.priors if prior.variable.symbol == array)
                if any((domain.low - low).is_extended_positive for low in lows):
                    rule = f"the {name} of {distribution.name} must be {domain.description}"
                    found.append(f"{rule}, but `{array.name}` need not be; give it a constraint")
    return found
