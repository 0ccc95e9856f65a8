"""The coordinates of each `~` statement that introduces parameters."""

from __future__ import annotations

from dataclasses import dataclass

from sympy import Expr, S, Symbol

from mhdsl.ir.indexed import Element
from mhdsl.ir.steps import Rows, Step
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.distributions import REAL_LINE, Named
from mhdsl.transforms.scalar import Transform, default_transform
from mhdsl.transforms.structured import CHOLESKY, Arrays, Structure


@dataclass(frozen=True, eq=False)
class Block:
    """One coordinate for each row. Coordinates sit in an array of the variable's shape."""

    site: SampleSite
    coordinate: Symbol  # the variable itself, if it needs no transform
    indices: tuple[Expr, ...]
    rows: Rows
    forward: Expr  # the coordinate, from the variable
    steps: tuple[Step, ...] = ()  # the variable and any helper, from the coordinates
    log_jacobian: tuple[tuple[Rows, Expr], ...] = ()
    transform: Transform | None = None  # None for a structure, or for whole numbers
    helper: Symbol | None = None
    cholesky: Symbol | None = None  # the helper, if it is the variable's Cholesky factor

    @property
    def element(self) -> Expr:
        return Element(self.coordinate, *self.indices)

    @property
    def integer(self) -> bool:
        return self.site.distribution.discrete


def blocks_of(model: CheckedModel) -> list[Block]:
    taken = set(model.variables)
    letter = next((letter for letter in "uvwz" if letter not in taken), "u")  # u_a could be read as u[a]
    symbols: dict[tuple[str, str], Symbol] = {}

    def named(prefix: str, site: SampleSite) -> Symbol:
        key = prefix, site.variable.name
        if key not in symbols:
            name = f"{letter if prefix == 'u' else prefix}_{site.variable.name}"
            if prefix == "u" and len(model.priors) == 1 and not site.variable.shape:
                name = next((short for short in "xu" if short not in taken), name)
            while name in taken:
                name += "_"
            taken.add(name)
            symbols[key] = Symbol(name, real=True)
        return symbols[key]

    blocks = []
    for site in model.priors:
        if site.structure:
            helper = named(site.structure.helper or "helper", site)
            blocks.append(_structured(site, site.structure, named("u", site), helper))
            continue
        transform = None if site.distribution.discrete else site.via or default_transform(*site.support)
        if transform is None or transform.name == "identity":
            own = site.variable.symbol, site.indices, site.element_rows, site.element
            blocks.append(Block(site, *own, transform=transform))
        else:
            blocks.append(_elementwise(site, named("u", site), transform))
    return blocks


def _elementwise(site: SampleSite, coordinate: Symbol, transform: Transform) -> Block:
    u, rows = Element(coordinate, *site.indices), site.element_rows
    step = Step(site.variable.symbol, site.indices, rows, transform.inverse(u), site.span)
    jacobian = ((rows, transform.log_jacobian(u)),)
    return Block(
        site, coordinate, site.indices, rows, transform.forward(site.element), (step,), jacobian, transform
    )


def _has_heavy_tails(site: SampleSite) -> bool:
    distribution = site.distribution
    if not isinstance(distribution, Named) or site.support != REAL_LINE:
        return False
    bound = S(distribution.family.moments_below(*distribution.arguments))
    return bool(bound.is_number and bound <= 2)


def _structured(site: SampleSite, structure: Structure, coordinate: Symbol, helper: Symbol) -> Block:
    symbols, variable = tuple(loop.symbol for loop in site.event), site.variable.symbol
    u, x, own = (site.along_event(Element(array, *site.indices)) for array in (coordinate, variable, helper))
    arrays = Arrays(u, x, own, symbols, site.support, _has_heavy_tails(site))
    found, indices = structure.map(arrays), x.at(*symbols).args[1:]
    steps = [
        Step(variable, indices, site.rows.within(*loops), body, site.span)
        for loops, body in found.pieces
        if not (loops[0].high - loops[0].low).is_negative
    ]
    if found.helper is not None:
        steps.insert(0, Step(helper, indices, site.rows.within(*arrays.everywhere), found.helper, site.span))
    return Block(
        site,
        coordinate,
        indices,
        site.rows.within(*found.coordinates),
        found.forward,
        tuple(steps),
        tuple((site.rows.within(*loops), S(body)) for loops, body in found.log_jacobian),
        helper=None if found.helper is None else helper,
        cholesky=helper if structure.helper == CHOLESKY else None,
    )
