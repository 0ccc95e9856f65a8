"""From a log density to the density as a textbook writes it. The results are unevaluated, for printing."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache

import sympy
from sympy import Add, Expr, Mul, Pow, S, exp, log, oo

from mhdsl.derivation.nodes import LogDeterminant, named
from mhdsl.functions.primitive import Where
from mhdsl.functions.record import record_of
from mhdsl.ir.indexed import MEMO_SIZE, LogSumExp, Prod, Total, parts_of, size_of

LONGEST_NUMBER = 64  # bits; a larger power stays a power
LONGEST_EXPONENT = 16  # nodes


def _plus(*terms: Expr) -> Expr:
    flat = [part for term in terms for part in Add.make_args(term)]
    number = Add(*(part for part in flat if part.is_Number))
    return Add(*filter(None, [number]), *(part for part in flat if not part.is_Number), evaluate=False)


def _times(*factors: Expr) -> Expr:
    return Mul(*(factor for factor in factors if factor != 1), evaluate=False)


def _minus(first: Expr, second: Expr) -> Expr:
    terms = (term.as_coeff_Mul() for term in Add.make_args(second))
    return _plus(first, *(_times(-size, *Mul.make_args(rest)) for size, rest in terms))


def _choice(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr | None:
    if not any(part == -oo or antilog(part) is not None for b in (chosen, otherwise) for part in parts_of(b)):
        return None
    return Where(condition, exponential(chosen), exponential(otherwise))


@lru_cache(MEMO_SIZE)
def antilog(node: Expr) -> Expr | None:
    """What the node is the logarithm of, if it is one."""
    if isinstance(node, LogSumExp):
        return Total(exponential(node.args[0]), *node.args[1:])
    if isinstance(node, LogDeterminant):
        return named("det", *node.args)
    record = record_of(node)
    # SymPy would merge the exponential of an argument with its logarithms, in its own way.
    names = [argument if argument.is_Number else sympy.Dummy(real=True) for argument in node.args]
    if record.antilog and (form := record.antilog(*names)) is not None:
        return _filled(form, dict(zip(names, node.args, strict=True)))
    name = record.notation.removeprefix("log ")
    return None if name == record.notation else named(name, *record.shown(*node.args))


def _filled(form: Expr, arguments: dict[Expr, Expr]) -> Expr:
    if not form.has(*map(exp, arguments)):
        return form.xreplace(arguments)
    if isinstance(form, log):
        return log(_filled(form.args[0], arguments), evaluate=False)
    if form.is_Add:
        return _plus(*(_filled(term, arguments) for term in sorted(form.args, key=_is_subtracted)))
    if _is_subtracted(form):
        return _minus(S.Zero, _filled(-form, arguments))
    return (
        exponential(form.args[0].xreplace(arguments)) if isinstance(form, exp) else form.xreplace(arguments)
    )


def _is_subtracted(term: Expr) -> bool:
    return bool(term.could_extract_minus_sign())


def _as_base(factor: Expr) -> Expr | None:
    if isinstance(factor, Where):
        return _choice(*factor.args)
    if isinstance(factor, Total) and all(_as_power(term) for term in Add.make_args(factor.args[0])):
        return Prod(exponential(factor.args[0]), *factor.args[1:])
    return antilog(factor)


def _as_power(term: Expr) -> tuple[Expr, Expr] | None:
    """The base and exponent of exp(term)."""
    factors = Mul.make_args(term)
    bases = [(factor, base) for factor in factors if (base := _as_base(factor)) is not None]
    if len(bases) != 1:
        return None
    exponent = Mul(*(factor for factor in factors if factor is not bases[0][0]))
    short = size_of(exponent) <= LONGEST_EXPONENT and not exponent.has(exp, log)
    return (bases[0][1], exponent) if short else None


def _with_logs_apart(term: Expr) -> list[Expr]:
    """k (log a + log b) is the logarithm of two powers."""
    for factor in Mul.make_args(term) if term.is_Mul else ():
        if factor.is_Add and all(isinstance(part.as_coeff_Mul()[1], log) for part in factor.args):
            parts = [term / factor * part for part in factor.args]
            return parts if all(map(_as_power, parts)) else [term]
    return [term]


def is_short_power(base: Expr, exponent: Expr) -> bool:
    """Whether this power of a fraction is a fraction that is worth writing out."""
    if not (base.is_Rational and exponent.is_Integer and base != 0):
        return False
    return bool(max(abs(base.p), base.q).bit_length() * abs(exponent) <= LONGEST_NUMBER)


@lru_cache(MEMO_SIZE)
def exponential(total: Expr) -> Expr:
    """exp(total), with each logarithm in it turned into a factor."""
    if total.is_infinite:
        return exp(total)
    powers: dict[Expr, Expr] = defaultdict(lambda: S.Zero)
    rest = []
    for term in (part for whole in Add.make_args(total) for part in _with_logs_apart(whole)):
        if power := _as_power(term):
            powers[power[0]] += power[1]
        elif term != 0:
            rest.append(term)
    coefficient, factors = S.One, []
    for base, exponent in powers.items():
        if is_short_power(base, exponent) and is_short_power(coefficient * base**exponent, S.One):
            coefficient *= base**exponent
        elif exponent == 1 and base.is_Mul:
            coefficient *= Mul(*(factor for factor in base.args if factor.is_Rational))
            factors += [factor for factor in base.args if not factor.is_Rational]
        elif exponent != 0:
            factors.append(base if exponent == 1 else Pow(base, exponent, evaluate=False))
    if rest:
        factors.append(exp(Add(*rest), evaluate=False))
    return _times(coefficient, *factors)


def textbook_factors(product: Expr) -> list[Expr]:
    """The factors of a product, with its exponentials as one and √2 √π as √(2π)."""
    factors = list(Mul.make_args(product))
    powers = [factor for factor in factors if isinstance(factor, exp)]
    if powers:
        merged = exponential(Add(*(power.args[0] for power in powers)))
        factors = [*(factor for factor in factors if factor not in powers), *Mul.make_args(merged)]
    for factor in [factor for factor in factors if not factor.is_Number and not factor.is_Pow]:
        if (inverse := Pow(factor, -1, evaluate=False)) in factors:  # the exponential of a log, over itself
            factors.remove(factor)
            factors.remove(inverse)
    for exponent in (S.Half, -S.Half):
        if sympy.sqrt(2) in factors and S.Pi**exponent in factors:
            rest = (factor for factor in factors if factor not in (sympy.sqrt(2), S.Pi**exponent))
            return [2 ** (S.Half - exponent), Pow(2 * S.Pi, exponent, evaluate=False), *rest]
    return factors
