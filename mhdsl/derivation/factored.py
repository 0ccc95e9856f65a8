"""The section for Gaussian effects that are integrated out together."""

from __future__ import annotations

from mhdsl.derivation.layout import Section, listed, say
from mhdsl.derivation.phrases import definition, over_rows
from mhdsl.derivation.tidy import tidy
from mhdsl.passes.joint import Factored


def factored_section(part: Factored) -> Section:
    *others, last = (effect.name for effect in part.effects)
    subject = f"{', '.join(others)} and {last} are" if others else f"{last} is"
    section = Section(f"{subject} integrated out for sampling")
    section.tell("squares", *(say("{}{}", tidy(term.body), over_rows(term.rows)) for term in part.squares))
    section.tell("  where", *map(definition, part.definitions))
    section.add("", "these add up to -|A x + c|²/2, where x holds the n elements of {}", listed(part.effects))
    section.tell("factor", "A = Q R, by a sparse QR factorisation, and m is the x with the least |A x + c|")
    section.tell("", f"R has {part.size:,} rows, each with at most {part.widest:,} entries that are not 0")
    section.add("integral", "n log(2π)/2 - log |det R| - |A m + c|²/2")
    section.tell("", "in ℓ, this takes the place of the squares")
    section.add("recovered", "x = m + R⁻¹ ε, where ε is standard normal")
    return section
