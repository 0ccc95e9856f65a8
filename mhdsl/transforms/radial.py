"""The radial functions of Johnson and Geyer's morphs, and the Jacobians that SymPy derives from them.

A morph sends γ to f(s) γ / s, where s = |γ|, in k dimensions. It stretches the radius by f'(s) and each
of the other k - 1 directions by f(s) / s.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy

from mhdsl.functions.primitive import LessEqual, Where
from mhdsl.sampling.morph import Morph

s, b, p, w = sympy.symbols("s b p w", positive=True)
r = sympy.Symbol("r", nonnegative=True)
k = sympy.Symbol("k", integer=True, positive=True)


@dataclass(frozen=True)
class Piece:
    """The radial function `f`, over the radii at which it applies."""

    f: sympy.Expr

    @property
    def ratio(self) -> sympy.Expr:
        """f(s) / s, cancelled where it can be, so that it is exact at the origin."""
        return sympy.expand(self.f / s) if self.f.is_polynomial(s) else self.f / s

    @property
    def slope(self) -> sympy.Expr:
        return sympy.powsimp(self.f.diff(s))

    @property
    def log_jacobian(self) -> sympy.Expr:
        return sympy.expand_log(sympy.log(self.slope)) + (k - 1) * sympy.log(self.ratio)


@dataclass(frozen=True)
class RadialMap:
    name: str
    inner: Piece  # up to the knot
    knot: sympy.Expr
    outer: Piece

    def _joined(self, inner: sympy.Expr, outer: sympy.Expr) -> sympy.Expr:
        return outer if self.knot == 0 else Where(LessEqual(s, self.knot), inner, outer)

    @property
    def f(self) -> sympy.Expr:
        return self._joined(self.inner.f, self.outer.f)

    @property
    def log_jacobian(self) -> sympy.Expr:
        return self._joined(self.inner.log_jacobian, self.outer.log_jacobian)

    def substituted(self, values: dict[sympy.Symbol, sympy.Expr]) -> RadialMap:
        inner, outer = (Piece(piece.f.subs(values)) for piece in (self.inner, self.outer))
        return RadialMap(self.name, inner, self.knot.subs(values), outer)


POLYNOMIAL = RadialMap("polynomial", Piece(s), r, Piece(s + (s - r) ** p))
EXPONENTIAL = RadialMap(
    "exponential",
    Piece(sympy.E * (b * s) ** 3 / 6 + sympy.E * b * s / 2),
    1 / b,
    Piece(sympy.exp(b * s) - sympy.E / 3),
)


def radial_maps(morph: Morph) -> list[RadialMap]:
    """The morph's maps with its constants, in the order in which they apply. Their log Jacobians add."""
    constants = {b: morph.b, r: morph.r, p: morph.p}
    values = {symbol: _exactly(value) for symbol, value in constants.items() if value is not None}
    wanted = ((POLYNOMIAL, morph.is_polynomial), (EXPONENTIAL, morph.is_exponential))
    return [radial.substituted(values) for radial, is_wanted in wanted if is_wanted]


def morphed_position(morph: Morph, gammas: Sequence[sympy.Symbol]) -> tuple[list[sympy.Expr], sympy.Expr]:
    """β from γ, and the log Jacobian."""
    dimension, gamma = len(gammas), sympy.Matrix(gammas)
    center, scale = morph.center_in(dimension), morph.scale_in(dimension)
    matrix = sympy.Matrix(np.diag(scale) if scale.ndim == 1 else scale).applyfunc(_exactly)
    ratio, log_jacobian = _composed(radial_maps(morph), sympy.sqrt(gamma.dot(gamma)), dimension)
    betas = [_exactly(c) + ratio * offset for c, offset in zip(center, matrix * gamma, strict=True)]
    return betas, log_jacobian + _exactly(morph.log_volume(dimension))


def _composed(maps: Sequence[RadialMap], radius: sympy.Expr, dimension: int) -> tuple[sympy.Expr, sympy.Expr]:
    """f(s) / s and the log Jacobian. Each case is composed apart, so that the origin has no 0 / 0."""
    if not maps:
        return sympy.S.One, sympy.S.Zero
    first, at = maps[0], {s: radius, k: sympy.S(dimension)}
    ratios, logs = [], []
    for piece in (first.inner, first.outer):
        ratio, log_jacobian = _composed(maps[1:], piece.f.xreplace(at), dimension)
        ratios.append(piece.ratio.xreplace(at) * ratio)
        logs.append(piece.log_jacobian.xreplace(at) + log_jacobian)
    is_inner = LessEqual(radius, first.knot)
    return Where(is_inner, *ratios), Where(is_inner, *logs)


def _exactly(value: float) -> sympy.Expr:
    return sympy.Rational(repr(float(value)))


def numeric_source() -> str:
    """Python for each map: f / s, f', and the derivative of the log Jacobian, at a radius."""
    lines = ['"""Generated from mhdsl.transforms.radial."""', "", "import math"]
    for radial in (POLYNOMIAL, EXPONENTIAL):
        lines += ["", "", f"def {radial.name}(s, k, b, r, p):"]
        guards = f"if s <= {sympy.pycode(radial.knot)}:", "else:"
        for guard, piece in zip(guards, (radial.inner, radial.outer), strict=True):
            wanted = sympy.Tuple(piece.ratio, piece.slope, sympy.powsimp(piece.log_jacobian.diff(s)))
            lines.append(f"    {guard}")
            if wanted.has(p):  # one power serves for all, and the usual p needs none
                lines.append(f"        {w} = s - r if p == 3 else (s - r) ** (p - 2)")
                wanted = wanted.xreplace({(s - r) ** (p - n): w * (s - r) ** (2 - n) for n in range(3)})
            shared, results = sympy.cse(list(wanted))
            lines += [f"        {name} = {sympy.pycode(value)}" for name, value in shared]
            lines.append(f"        return {', '.join(f'float({sympy.pycode(value)})' for value in results)}")
    return "\n".join([*lines, ""])
