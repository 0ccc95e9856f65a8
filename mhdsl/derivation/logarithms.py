"""Exact arithmetic on sums of logarithms of numbers."""

from __future__ import annotations

import sympy
from sympy import Add, Expr, Mul, S, exp, log, oo
from sympy.core.evalf import PrecisionExhausted

from mhdsl.derivation.plain import DIGITS, plain_sympy
from mhdsl.ir.bounded import GaveUp, bounded
from mhdsl.ir.indexed import rewrite, size_of

LONGEST_POWER = 4000  # bits of a fraction that is written out
LONGEST_FACTORED = 40  # bits
HIGHEST_ROOT = 100


def numeric(value: Expr) -> Expr:
    """The value to 30 digits; 0 if a thousand digits cannot tell it from 0, and NaN if it is not real."""
    try:
        number = value.evalf(DIGITS, maxn=1000, strict=True)
    except PrecisionExhausted:
        number = value.evalf(DIGITS, maxn=1000)
        number = S.Zero if number.is_Number and number.is_finite and abs(number) < 1e-100 else number
    return number if number.is_Number else S.NaN


def _bits(number: Expr) -> int:
    return sum(max(abs(part.p), part.q).bit_length() for part in number.atoms(sympy.Rational))


def _in_primes(node: Expr) -> Expr:
    """So that log 4 - 2 log 2 cancels."""
    if isinstance(node, log | sympy.atanh) and node.is_number and _bits(node) <= LONGEST_FACTORED:
        return sympy.expand(node.rewrite(log), factor=True, multinomial=False)
    return node


def reduced(*terms: Expr) -> Expr:
    """A sum of logs and numbers in plain SymPy, with whatever cancels cancelled."""
    total = -oo if -oo in terms else rewrite(plain_sympy(Add(*terms)), _in_primes)
    try:
        spread = bounded(sympy.expand, total, power_base=False, power_exp=False, log=False, calls=100_000)
    except GaveUp:
        return total
    return min(spread, total, key=size_of)


def antilogarithm(total: Expr) -> Expr:
    """exp(total), with its logs multiplied out unless the fraction would be enormous."""
    powers, rest, bits = [], S.Zero, 0
    for term in Add.make_args(total):
        exponent, factor = term.as_coeff_Mul()
        is_power = isinstance(factor, log) and exponent.q <= HIGHEST_ROOT
        if is_power and (longer := bits + abs(exponent.p) * _bits(factor)) <= LONGEST_POWER:
            powers.append(factor.args[0] ** exponent)
            bits = longer
        else:
            rest += term
    return Mul(*powers, exp(rest, evaluate=not rest.has(log)))
