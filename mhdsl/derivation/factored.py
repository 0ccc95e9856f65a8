"""The sections for Gaussian effects that are integrated out together."""

from __future__ import annotations

from mhdsl.derivation.layout import Section, listed, say
from mhdsl.derivation.phrases import definition, over_rows
from mhdsl.derivation.tidy import tidy
from mhdsl.passes.joint import Factored, Marginal


def _headed(part: Factored | Marginal) -> Section:
    *others, last = (effect.name for effect in part.effects)
    subject = f"{', '.join(others)} and {last} are" if others else f"{last} is"
    return Section(f"{subject} integrated out for sampling")


def marginal_section(part: Marginal) -> Section:
    section, (block, cell) = _headed(part), part.cells.indices
    section.add("cells", "rows that read the same points are one cell, {}, of a block, {}", cell, block)
    section.tell("", *(say("{} += {}{}", s.left, tidy(s.body), over_rows(s.rows)) for s in part.sums))
    section.add("residual", "{}{}", tidy(part.residual), over_rows(part.cells))
    section.add("covariance", "{}, with the cell {}", tidy(part.covariance), part.other)
    section.tell("integral", "the residuals of each block are multivariate normal, with mean 0")
    section.tell("", "in ℓ, that takes the place of the likelihood's squares and the coefficients' prior")
    section.tell(
        "recovered", "a draw from the prior, moved by its regression on the residuals that it leaves"
    )
    return section


def factored_section(part: Factored) -> Section:
    section = _headed(part)
    section.tell("squares", *(say("{}{}", tidy(term.body), over_rows(term.rows)) for term in part.squares))
    section.tell("  where", *map(definition, part.definitions))
    section.add("", "these add up to -|A x + c|²/2, where x holds the n elements of {}", listed(part.effects))
    section.tell("factor", "A = Q R, by a sparse QR factorisation, and m is the x with the least |A x + c|")
    section.tell("", f"R has {part.size:,} rows, each with at most {part.widest:,} entries that are not 0")
    section.add("integral", "n log(2π)/2 - log |det R| - |A m + c|²/2")
    section.tell("", "in ℓ, this takes the place of the squares")
    section.add("recovered", "x = m + R⁻¹ ε, where ε is standard normal")
    return section
