"""What a run says of a statement that may not mean what its author expects."""

from __future__ import annotations

from sympy import S

from mhdsl.algebra.indexed import array_and_indices, symbols_of
from mhdsl.model.checked import CheckedModel, Draw
from mhdsl.model.laws import Family


def note_draw(model: CheckedModel, draw: Draw) -> None:
    notes = _arguments(model, draw)
    if draw.drops_constant:
        notes.append("its normaliser is a constant with no closed form, and is dropped")
    unknown = symbols_of(draw.law.log_normaliser + draw.structure_normaliser) & model.evaluator.varying
    if unknown and not draw.observed:
        names = ", ".join(sorted(f"`{symbol.name}`" for symbol in unknown))
        notes.append(f"its normaliser depends on {names}; add `restricted` to leave it out")
    model.notes += [f"`{draw.variable.name}` (line {draw.span.line}): {note}." for note in notes]


def _arguments(model: CheckedModel, draw: Draw) -> list[str]:
    """An argument outside its domain has density 0, which cuts the prior of a parameter that can go there."""
    found = []
    for law in (law for law in draw.law.all_laws() if isinstance(law, Family)):
        for argument, (name, value) in zip(law.distribution.arguments, law.written, strict=True):
            array, domain = array_and_indices(S.One if argument.rank else value)[0], argument.domain
            if array in model.evaluator.varying and not array.is_positive and domain.low.is_finite:
                lows = (prior.support[0] for prior in model.priors if prior.variable.symbol == array)
                if any((domain.low - low).is_extended_positive for low in lows):
                    rule = f"the {name} of {law.name} must be {domain.description}"
                    found.append(f"{rule}, but `{array.name}` need not be; give it a constraint")
    return found
