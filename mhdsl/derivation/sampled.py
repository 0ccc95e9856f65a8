"""The sections for what sampling does to the coordinates: integrals, recentring, and then a morph."""

from __future__ import annotations

import numpy as np
import sympy
from sympy import Symbol

from mhdsl.derivation.layout import Phrase, Section, listed, say
from mhdsl.derivation.phrases import derivative, over_rows
from mhdsl.derivation.tidy import neat, tidy
from mhdsl.ir.indexed import Element, symbols_of
from mhdsl.passes.joint import Integrated
from mhdsl.passes.recentre import Fitted
from mhdsl.sampling.morph import Morph
from mhdsl.sampling.target import Floats
from mhdsl.transforms import radial

MOST_NUMBERS, SHOWN_DIGITS = 12, 6


def _numbers(values: Floats) -> Phrase:
    """A number, a vector, or a matrix by its rows."""
    if values.size == 1:
        return say("{}", sympy.Float(values.item(), SHOWN_DIGITS))
    return say("({})", listed(map(_numbers, values), most=MOST_NUMBERS))


def integrated_section(effect: Integrated) -> Section:
    block = effect.block
    section = Section(f"{block.coordinate.name} is integrated out for sampling", aside=over_rows(block.rows))
    sums = (say("{} += {}{}", step.left, tidy(step.body), over_rows(step.rows)) for step in effect.sums)
    section.tell("group sums", *sums)
    section.add("integral", "{}", tidy(effect.integral.body))
    section.tell("remainder", *(say("{}{}", tidy(term.body), over_rows(term.rows)) for term in effect.rests))
    section.add("", "in ℓ, these take the place of the terms that read {}", block.coordinate)
    section.add("recovered", "{} ~ Normal(mean, sd)", block.element)
    section.tell("", say("mean = {}", tidy(effect.mean)), say("sd = {}", tidy(effect.sd)))
    return section


def recentred_section(fitted: Fitted, m: Symbol, s: Symbol) -> Section:
    """`m` and `s` stand for the location and the scale."""
    prior, block = fitted.prior, fitted.prior.block
    section = Section(f"{prior.printed.name} is recentred for sampling", aside=over_rows(block.rows))
    x, moved = Element(prior.printed, *block.indices), block.element
    shift, spread = prior.shift_and_spread(m, s)
    section.add("given", "{} = {},  {} = {}", m, neat(prior.location), s, neat(prior.scale))
    if prior.standardised is not None:
        section.add("", "{} = {}", Element(prior.standardised, *block.indices), (x - m) / s)
    if prior.offset != 0:
        section.add("", "the likelihood reads {}", neat(prior.slope) * x + neat(prior.offset))
        if any(array.name.startswith("row") and array.is_Dummy for array in symbols_of(prior.offset)):
            section.tell("", "row holds, for each element, one of the rows that read it")
    section.add("transform", "{} = {}", x, m + s * shift + s * spread * moved)
    section.add("Jacobian", "{} = {}", derivative(x, moved), s * spread)
    section.add("warm-up", "{} = {}", prior.precision, _numbers(fitted.precisions))
    section.add("", "{} = {}", prior.centre, _numbers(fitted.centres))
    section.add("", "{} = 0 is plain non-centring; any values give the same posterior", prior.precision)
    section.add("sampled", "the sampler moves {}, and ℓ gains the log of each Jacobian", moved)
    return section


def morph_section(morph: Morph) -> Section:
    section, maps = Section(f"Morph: {str(morph) or 'shifted'}"), radial.radial_maps(morph)
    scale = np.array(morph.scale)
    section.add("transform", "β = c + A f(s) γ/s,  s = |γ|" if maps else "β = c + A γ")
    section.add("", "β holds the k continuous coordinates above, and the sampler moves γ")
    section.add("centre", "c = {}", _numbers(np.array(morph.center)))
    section.add("scale", "A = diag{}" if scale.ndim == 1 < scale.size else "A = {}", _numbers(scale))
    is_composed = len(maps) == 2
    if is_composed:
        section.add("", "f(s) = f₂(f₁(s))")
    for mark, one in zip(["₁", "₂"] if is_composed else [""], maps, strict=False):
        section.add(one.name, f"f{mark}(s) = {{}}", one.f)
        section.add("Jacobian", f"log J{mark}(s) = {{}}", one.log_jacobian)
    radial_part = ("", " + log J(s)", " + log J₁(s) + log J₂(f₁(s))")[len(maps)]
    section.add("morphed", f"ℓ(β){radial_part} + " + ("log |det A|" if scale.ndim else "k log A"))
    if maps:
        jacobian = "J(s′)" if not is_composed else "J₁(s′) J₂(f₁(s′))"
        section.tell("induced", "a step z in γ is this proposal on the original scale")
        section.add("", "β′ = c + A h(γ + z),  γ = h⁻¹(A⁻¹ (β - c)),  h(γ) = f(s) γ/s")
        section.add("", f"q(β′ | β) = q(z) / (|det A| {jacobian}),  s′ = |γ + z|")
        section.add("Hastings", f"q(β | β′) / q(β′ | β) = {jacobian} / ({jacobian.replace('′', '')})")
        section.tell("", "for a symmetric step. So the chain in γ is Metropolis-Hastings in β")
    return section
