"""The coordinates of each `~` statement that introduces parameters."""

from __future__ import annotations

from dataclasses import dataclass

from sympy import Expr, S, Symbol

from mhdsl.algebra.indexed import Element
from mhdsl.algebra.steps import Rows, Step
from mhdsl.model.checked import CheckedModel, Draw
from mhdsl.transforms.scalar import Transform, default_transform
from mhdsl.transforms.structured import STRUCTURES, Setting


@dataclass(frozen=True, eq=False)
class Block:
    """One coordinate for each row. Coordinates sit in an array of the variable's shape."""

    draw: Draw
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
        return self.draw.law.discrete


def blocks_of(model: CheckedModel) -> list[Block]:
    taken = set(model.variables)
    symbols: dict[tuple[str, str], Symbol] = {}

    def named(prefix: str, draw: Draw) -> Symbol:
        key = prefix, draw.variable.name
        if key not in symbols:
            name = "_".join(key)
            if prefix == "u" and len(model.priors) == 1 and not draw.variable.shape:
                name = next((short for short in "xu" if short not in taken), name)
            while name in taken:
                name += "_"
            taken.add(name)
            symbols[key] = Symbol(name, real=True)
        return symbols[key]

    blocks = []
    for draw in model.priors:
        if draw.structure in STRUCTURES:
            blocks.append(
                _structured(draw, named("u", draw), named(_HELPERS.get(draw.structure or "", "L"), draw))
            )
            continue
        transform = None if draw.law.discrete else draw.via or default_transform(*draw.support)
        if transform is None or transform.name == "identity":
            own = draw.variable.symbol, draw.indices, draw.element_rows, draw.element
            blocks.append(Block(draw, *own, transform=transform))
        else:
            blocks.append(_elementwise(draw, named("u", draw), transform))
    return blocks


_HELPERS = {"simplex": "log", "ordered simplex": "log_gap"}


def _elementwise(draw: Draw, coordinate: Symbol, transform: Transform) -> Block:
    u, rows = Element(coordinate, *draw.indices), draw.element_rows
    step = Step(draw.variable.symbol, draw.indices, rows, transform.inverse(u), draw.span)
    jacobian = ((rows, transform.log_jacobian(u)),)
    return Block(
        draw, coordinate, draw.indices, rows, transform.forward(draw.element), (step,), jacobian, transform
    )


def _structured(draw: Draw, coordinate: Symbol, helper: Symbol) -> Block:
    symbols = tuple(loop.symbol for loop in draw.event)
    u, x, own = (
        draw.along_event(Element(s, *draw.indices)) for s in (coordinate, draw.variable.symbol, helper)
    )
    setting = Setting(u, x, own, symbols, draw.support)
    structure = STRUCTURES[draw.structure or ""](setting)
    indices = x.at(*symbols).args[1:]
    steps = [
        Step(draw.variable.symbol, indices, draw.rows.within(*loops), body, draw.span)
        for loops, body in structure.pieces
        if not (loops[0].high - loops[0].low).is_negative
    ]
    if structure.helper is not None:
        steps.insert(
            0, Step(helper, indices, draw.rows.within(*setting.everywhere), structure.helper, draw.span)
        )
    jacobian = tuple((draw.rows.within(*loops), S(body)) for loops, body in structure.log_jacobian)
    return Block(
        draw, coordinate, indices, draw.rows.within(*structure.coordinates), structure.forward,
        tuple(steps), jacobian, helper=None if structure.helper is None else helper,
        cholesky=helper if len(symbols) == 2 else None,
    )  # fmt: skip
