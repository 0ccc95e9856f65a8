"""Rewrites that keep a log density accurate in floating point. Each is an identity on the reals.

They look at one node at a time, and the page prints their results. See `passes.rearrange` for the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, reduce

from sympy import Abs, Add, Expr, Mul, Pow, S, exp, log

from mhdsl.functions import (
    Expm1,
    Log1mExp,
    Log1mExpExp,
    Log1p,
    Log1pSquare,
    LogAddExp,
    LogGamma,
    Sigmoid,
    Softplus,
)
from mhdsl.functions.cancelling import Cancelling
from mhdsl.functions.primitive import Comparison, Less, Unary, Weighted, Where
from mhdsl.functions.record import REALS, record_of
from mhdsl.ir.indexed import MEMO_SIZE, LogSumExp, Total


@lru_cache(MEMO_SIZE)
def stabilise(expression: Expr) -> Expr:
    """The same function, in a form that neither overflows nor cancels needlessly."""
    if not expression.args:
        return expression
    if isinstance(expression, Cancelling):
        return stabilise(expression.args[0])
    arguments = tuple(stabilise(argument) for argument in expression.args)
    if arguments != expression.args:
        expression = expression.func(*arguments)
    rule = _RULES.get(type(expression))
    return rule(expression) if rule else expression


def log_of(expression: Expr) -> Expr:
    """The logarithm of an expression, stabilised. That of 0 is -oo."""
    return _log(stabilise(S(expression)))


def _positive(expression: Expr) -> bool:
    # SymPy cannot sign the exponential of a value that may be infinite, such as a logarithm.
    if isinstance(expression, exp) or expression.is_extended_positive:
        return True
    return bool(expression.is_Mul or expression.is_Add) and all(map(_positive, expression.args))


def _has_exp_factor(expression: Expr) -> bool:
    return any(isinstance(factor, exp) for factor in Mul.make_args(expression))


def _positive_exponential(expression: Expr) -> bool:
    """Whether this is c·exp(x) with c > 0, whose logarithm is safer than its value."""
    return _has_exp_factor(expression) and _positive(expression)


def _split(parts: tuple[Expr, ...], test: Callable[[Expr], bool]) -> tuple[list[Expr], list[Expr]]:
    passing = [part for part in parts if test(part)]
    return passing, [part for part in parts if part not in passing]


@lru_cache(MEMO_SIZE)
def _log(value: Expr) -> Expr:
    if value == 0:
        return S.NegativeInfinity
    if isinstance(value, exp):
        return value.args[0]
    if value.is_Mul:
        return _log_product(value)
    if value.is_Pow:
        return _log_power(*value.args)
    if value.is_Add:
        return _log_sum(value)
    if logarithm := record_of(value).logarithm:
        return logarithm(*value.args)
    if isinstance(value, Where) and all(b.is_extended_nonnegative or _positive(b) for b in value.args[1:]):
        return Where(value.args[0], *map(_log, value.args[1:]))
    return log(value)


def _log_product(product: Expr) -> Expr:
    positive, others = _split(product.args, _positive)
    if positive:
        numbers, variables = _split(tuple(positive), lambda factor: factor.is_number)
        return _sum(Add(log(Mul(*numbers)), *map(_log, variables), _log(Mul(*others))))
    size, rest = product.as_coeff_Mul()
    if size != -1 and size < 0 and isinstance(rest, Expm1):
        return log(-size) + _log(-rest)
    if isinstance(-product, Expm1):
        return _log1m_exp((-product).args[0])
    return log(product)


def _log_power(base: Expr, exponent: Expr) -> Expr:
    # Unless the exponent is even, a negative base has no real logarithm on either side.
    if _positive(base) or (exponent.is_Rational and not exponent.is_even):
        return exponent * _log(base)
    if base.is_extended_nonnegative:
        return Weighted(exponent, _log(base))
    return log(base**exponent)


def _as_ratio(total: Expr) -> Expr | None:
    """1 - a/(a + b) = b/(a + b), where that shows it to be positive."""
    constant, share = total.as_coeff_Add()
    for factor in Mul.make_args(share) if constant == 1 else ():
        if factor.is_Pow and factor.exp == -1 and factor.base.is_Add and _positive(factor.base):
            rest = factor.base + share / factor
            if _positive(rest):
                return rest * factor
    return None


def _log_sum(total: Expr) -> Expr:
    if (ratio := _as_ratio(total)) is not None:
        return _log(ratio)
    exponentials, others = _split(total.args, _positive_exponential)
    rest = Add(*others)
    if exponentials and (rest == 0 or _positive(rest)):
        return reduce(LogAddExp, map(_log, exponentials), _log(rest))
    for first, second in (total.args, total.args[::-1]) if len(total.args) == 2 else ():
        if (logarithm := _log_difference(first, -second)) is not None:
            return logarithm
    constant, varying = total.as_coeff_Add()
    return Log1p(varying) if constant == 1 else log(total)


def _log_difference(high: Expr, low: Expr) -> Expr | None:
    if isinstance(high, Sigmoid) and isinstance(low, Sigmoid):
        a, b = high.args[0], low.args[0]  # the difference is (1 - exp(b - a)) sigmoid(a) sigmoid(-b)
        return _log1m_exp(b - a) - Softplus(-a) - Softplus(b)
    if (_has_exp_factor(high) or _has_exp_factor(low)) and _positive(high) and _positive(low):
        return _log(high) + _log1m_exp(_log(low) - _log(high))
    return None


def _log1p(node: Expr) -> Expr:
    (increment,) = node.args
    # Adding 1 to a small constant term would round it away.
    return node if 0 < abs(increment.as_coeff_Add()[0]) < S.Half else _log(_sum(1 + increment))


def _log1p_square(node: Expr) -> Expr:
    for size in (node.args[0], -node.args[0]):
        if _positive_exponential(size):
            return Softplus(2 * _log(size))
    return node


def _log1m_exp(x: Expr) -> Expr:
    if _positive_exponential(-x):
        return Log1mExpExp(_log(-x))
    if isinstance(-x, Softplus):
        return -Softplus(-(-x).args[0])
    if log_complement := record_of(x).log_complement:
        return log_complement(*x.args)
    return Log1mExp(x)


def _log_gamma(node: Expr) -> Expr:
    (x,) = node.args
    # Γ(x) = Γ(1 + x) / x survives the underflow of x.
    return LogGamma(1 + x) - _log(x) if _positive_exponential(x) and not x.is_number else node


def _sum(total: Expr) -> Expr:
    for term in total.args if total.is_Add else ():
        for factor in Mul.make_args(term):
            if record_of(factor).symmetric_cdf or isinstance(factor, Expm1 | Softplus):
                weight = Mul(*(other for other in Mul.make_args(term) if other is not factor))
                if (merged := _absorbed(total - term, weight, factor)) is not None:
                    return merged
    return total


def _absorbed(rest: Expr, weight: Expr, function: Expr) -> Expr | None:
    """rest + weight·function, if that cancels one of the other terms."""
    (x,), others = function.args, Add.make_args(rest)
    if isinstance(function, Softplus):  # softplus(x) - softplus(-x) = x
        mirror = -weight * Softplus(-x)
        return _sum(rest - mirror + weight * x) if mirror in others else None
    if isinstance(function, Expm1):  # 1 + expm1(x) = exp(x)
        return weight * exp(x) if rest == weight else None
    if rest + weight == 0:  # 1 - F(x) = F(-x)
        return rest * function.func(-x)
    if -weight in others and weight.could_extract_minus_sign():
        return _sum(rest + weight - weight * function.func(-x))
    return None


def _product(product: Expr) -> Expr:
    """Exponentials combine, and exp(x)·sigmoid(-x) = sigmoid(x)."""
    exponentials, others = _split(product.args, lambda factor: isinstance(factor, exp))
    if not exponentials:
        return product
    exponent = Add(*(factor.args[0] for factor in exponentials))
    for index, factor in enumerate(others):
        if isinstance(factor, Sigmoid) and factor.args[0] + exponent == 0:
            return Mul(*others[:index], Sigmoid(exponent), *others[index + 1 :])
    return Mul(exp(exponent), *others) if len(exponentials) > 1 else product


def _power(power: Expr) -> Expr:
    base, exponent = power.args
    # The derivative of any other power than a whole, positive one divides by the base, which may underflow.
    whole = exponent.is_Integer and exponent > 0
    records = map(record_of, Mul.make_args(base))
    vanishing = any(record.logarithm and record.image[0] <= 0 for record in records)
    if (vanishing and not whole and _positive(base)) or _positive_exponential(base):
        return exp(exponent * _log(base))
    if isinstance(base, Expm1) and exponent.is_Integer and not whole and _positive(-base):
        return (-1) ** exponent * exp(exponent * _log(-base))
    if base.is_Add and exponent.is_negative:
        constant, varying = base.as_coeff_Add()
        if constant == 1 and _positive_exponential(varying):
            return Sigmoid(-_log(varying)) ** -exponent
    return power


def _always_finite(value: Expr) -> bool:
    """Whether finite inputs give a finite value. SymPy's `is_finite` says yes to the log of any real."""
    if isinstance(value, Comparison) or record_of(value).symmetric_cdf:
        return True
    if isinstance(value, Where):
        return all(map(_always_finite, value.args[1:]))
    if isinstance(value, log):
        defined = _positive(value.args[0])
    elif value.is_Pow:
        defined = _positive(value.base) or bool(value.exp.is_integer and value.exp.is_nonnegative)
    elif isinstance(value, Unary):
        defined = value.domain == (REALS,) or bool(value.is_finite)
    elif isinstance(value, (Add, Mul, exp, LogAddExp, Weighted)):
        defined = True
    else:
        return bool(value.is_finite)
    return defined and all(map(_always_finite, value.args))


def _weighted(node: Expr) -> Expr:
    weight, value = node.args
    # A bare exponential is finite, but overflows on modest inputs.
    return weight * value if _always_finite(value) and not isinstance(-value, exp) else node


def _distance_from_one(node: Expr) -> Expr:
    constant, rest = node.args[0].as_coeff_Add()
    return S.Zero if abs(constant) == 1 and _is_whole_softmax(-constant * rest) else node


def _is_whole_softmax(total: Expr) -> bool:
    """Whether this is the sum of exp(x[k] - logsumexp(x)) over every k, which is 1."""
    for normaliser in total.atoms(LogSumExp):
        low, high = normaliser.args[2:]
        if isinstance(total, Total):
            whole = Total(_share(normaliser, total.args[1]), total.args[1], low, high)
        elif high - low + 1 == len(total.args):
            whole = Add(*(_share(normaliser, low + k) for k in range(len(total.args))))
        else:
            continue
        if whole == total:
            return True
    return False


def _share(normaliser: LogSumExp, position: Expr) -> Expr:
    body, index = normaliser.args[:2]
    return stabilise(exp(body.xreplace({index: position}) - normaliser))


_RULES: dict[type, Callable[[Expr], Expr]] = {
    log: lambda node: _log(node.args[0]),
    Less: lambda node: S.One if node.args[0] == 0 and _as_ratio(node.args[1]) is not None else node,
    Abs: _distance_from_one,
    Log1p: _log1p,
    Log1pSquare: _log1p_square,
    Log1mExp: lambda node: _log1m_exp(node.args[0]),
    LogGamma: _log_gamma,
    Add: _sum,
    Mul: _product,
    Pow: _power,
    Weighted: _weighted,
}
