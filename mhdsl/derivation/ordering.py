"""How a person arranges a sum, a product and a number."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal

import sympy
from sympy import Expr, Mul, S

from mhdsl.derivation.nodes import Prime, Slope, is_index
from mhdsl.derivation.notation import Text
from mhdsl.derivation.products import antilog, textbook_factors
from mhdsl.functions.logic import Present
from mhdsl.functions.primitive import Comparison
from mhdsl.ir.indexed import Element, Reduction, size_of, symbols_of

LONG_NUMBER = 3  # digits


def is_negative(term: Expr) -> bool:
    first = Mul.make_args(term)[0]
    return bool(first.is_Number and first.is_extended_negative)


def _rank(factor: Expr) -> tuple[int, int]:
    """Numbers, sizes, variables, brackets and functions, and last whatever takes in the factor after it."""
    base = factor.base if factor.is_Pow else factor
    if isinstance(factor, Reduction) or antilog(factor) is not None:
        return 8 if isinstance(factor, Reduction) else 7, 0
    if all(symbol.is_integer and not is_index(symbol) for symbol in symbols_of(factor)):
        return 0 if base.is_number else 1, 0
    if base.is_Symbol or isinstance(base, Element | Prime):
        return 6 if isinstance((base.args or [base])[0], Slope) else 2, len(symbols_of(base))
    return 3 if base.is_Add else 4, 0


def in_order(terms: Sequence[Expr]) -> list[Expr]:
    """Short terms first and numbers last, but for `1 + f(x)`; and a positive term in front."""
    ordered = sorted(terms, key=lambda term: (term.is_number, size_of(term.as_coeff_Mul()[1])))
    first = ordered[0]
    if ordered[1:] == [1] and not (first.is_Symbol or isinstance(first, Element) or first.is_integer):
        ordered.reverse()
    k = next((k for k, term in enumerate(ordered) if not is_negative(term)), 0)
    if not ordered[k].is_number or ordered[k].is_Atom or ordered[0].is_number:
        ordered.insert(0, ordered.pop(k))
    return ordered


def as_fraction(product: Expr, decimals: Sequence[Expr]) -> tuple[str, list[Expr], list[Expr], Expr | None]:
    """The sign, the factors above and below the line, and a sum or logarithm that follows the fraction."""
    factors = textbook_factors(product)
    coefficient = Mul(*(factor for factor in factors if factor.is_Number))
    others = sorted((factor for factor in factors if not factor.is_Number), key=_rank)
    coefficient, written = _as_written(coefficient, decimals)
    others = [*written, *others]
    for k, factor in enumerate(others):
        if factor.is_Add and all(map(is_negative, factor.args)):
            coefficient, others[k] = -coefficient, -factor
    if conditions := [factor for factor in others if isinstance(factor, Comparison | Present)]:
        others = [Mul(*conditions), *(factor for factor in others if factor not in conditions)]
    inverted = [f for f in others if f.is_Pow and f.exp.is_Number and f.exp.is_negative]
    above = [factor for factor in others if factor not in inverted]
    below = [f.base if f.exp == -1 else sympy.Pow(f.base, -f.exp, evaluate=False) for f in inverted]
    top, bottom = abs(coefficient), S.One
    if top.is_Rational and not (_is_decimal(top) and (top.q > 10**4 or (top.p > 1 and top.q % 10 == 0))):
        top, bottom = S(top.p), S(top.q)
    above, below = ([factor for factor in side if factor != 1] for side in ([top, *above], [bottom, *below]))
    trails = above and (isinstance(above[-1], Reduction) or (antilog(above[-1]) is not None and not inverted))
    last = above.pop() if below and trails else None
    return "-" if is_negative(coefficient) else "", above, below, last


def _as_written(coefficient: Expr, decimals: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
    """100/1054947 is 1/3 times 59.3⁻², if the model has a 59.3."""
    if not coefficient.is_Rational or _digits(coefficient) < LONG_NUMBER:
        return coefficient, []
    splits = [(coefficient / number**power, number, power) for number in decimals for power in (-1, -2, 2)]
    rest, number, power = min(splits, key=lambda split: _digits(split[0]), default=(coefficient, S.One, 0))
    if not power or _digits(rest) + _digits(S(number.p)) > _digits(coefficient):
        return coefficient, []
    return rest, [sympy.Pow(sympy.Float(number), power, evaluate=False)]


def _digits(fraction: Expr) -> int:
    """Those that a reader must take in, so not the zeros of 100, nor its 1."""
    parts = (str(abs(part)).rstrip("0") for part in (fraction.p, fraction.q) if abs(part) < 10**30)
    return sum(len(part) for part in parts if part != "1")


def _is_decimal(number: Expr) -> bool:
    """Whether a fraction reads better as a decimal: 3/10 and 1/1000000 do, and 3/4 and 1/25 do not."""
    ends = pow(10, number.q.bit_length(), number.q) == 0
    return bool(ends and number.q % 5 == 0 and (number.p > 1 or str(number.q).rstrip("0") == "1"))


def numeral(number: Expr, write: Text) -> str:
    if is_negative(number):
        return f"-{numeral(-number, write)}"
    if not number.is_finite:
        return write.words("undefined")
    if not number.is_Rational:
        text = str(number)
    elif number.q == 1 or _is_decimal(number):
        places = number.q.bit_length()
        text = f"{number.p * 10**places // number.q}e-{places}"
    else:
        return write.fraction(str(number.p), str(number.q))
    mantissa, _, exponent = text.partition("e")  # the exponent may be more than a Decimal can hold
    value = Decimal(mantissa)
    digits = "".join(map(str, value.as_tuple().digits)).rstrip("0")
    power = value.adjusted() + int(exponent or 0)
    if -5 < power < len(digits) + 5 or not value:
        return re.sub(r"(\.\d*[1-9])0+$|\.0*$", r"\1", f"{Decimal(text):f}")
    return write.scientific(f"{digits[0]}.{digits[1:]}".rstrip("."), power)
