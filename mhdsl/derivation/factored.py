"""The sections for Gaussian effects that are integrated out together."""

from __future__ import annotations

from mhdsl.derivation.layout import Section, say
from mhdsl.derivation.phrases import definition, over_rows
from mhdsl.derivation.tidy import tidy
from mhdsl.derivation.worked import Worked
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


def factored_section(part: Factored, worked: Worked) -> Section:
    section = _headed(part)
    section.tell("squares", *(say("{}{}", tidy(term.body), over_rows(term.rows)) for term in part.squares))
    section.tell("  where", *map(definition, part.definitions))
    a, c, x, m, q, r, n, noise = (worked.unused(letter).name for letter in "AcxmQRnε")
    names = ", ".join(effect.name for effect in part.effects)
    for label, line in (
        ("", f"these add up to -|{a} {x} + {c}|²/2, where {x} holds the {n} elements of {names}"),
        ("factor", f"{a} = {q} {r} by sparse QR, and {m} is the {x} with the least |{a} {x} + {c}|"),
        ("", f"{r} has {part.size:,} rows, each with at most {part.widest:,} entries that are not 0"),
        ("integral", f"{n} log(2π)/2 - log |det {r}| - |{a} {m} + {c}|²/2"),
        ("", "in ℓ, this takes the place of the squares"),
        ("recovered", f"{x} = {m} + {r}⁻¹ {noise}, where {noise} is standard normal"),
    ):
        section.tell(label, line)
    return section
