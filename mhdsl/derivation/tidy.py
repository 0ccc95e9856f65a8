"""Rewrites that make a formula shorter to read. Each is an identity on the model's support."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, lru_cache

import sympy
from sympy import Add, Expr, Mul, S, exp, log, oo

from mhdsl.derivation.nodes import LogDeterminant, Quadratic, is_index
from mhdsl.derivation.products import is_short_power
from mhdsl.functions import LogGamma, LogSubtractExp, Softplus
from mhdsl.functions.logic import Present, is_condition
from mhdsl.functions.primitive import Equal, Less, LessEqual, Where
from mhdsl.functions.record import record_of
from mhdsl.ir.indexed import (
    MEMO_SIZE,
    Choose,
    Element,
    Operand,
    Total,
    new_index,
    parts_of,
    size_of,
    symbols_of,
)
from mhdsl.ir.operations import Cholesky, LowerSolve, Solve
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Rows
from mhdsl.transforms.structured import SUM_TOLERANCE

FEW = 12  # terms that are worth rearranging, or writing out one by one


@lru_cache(MEMO_SIZE)
def tidy(expression: Expr) -> Expr:
    if not expression.args:
        return expression
    arguments = tuple(map(tidy, expression.args))
    node = expression if arguments == expression.args else expression.func(*arguments)
    if (textbook := record_of(node).textbook) and (shown := textbook(*node.args)) is not None:
        return Mul(*map(tidy, shown.args)) if shown.is_Mul else tidy(shown)
    rule = _RULES.get(type(node).__name__)
    rewritten = rule(*node.args) if rule else None
    return node if rewritten is None else rewritten


def neat(expression: Expr) -> Expr:
    return tidy(stabilise(S(expression)))


def _factored(matrix: Operand) -> Operand | None:
    """A, if the matrix is its Cholesky factor."""
    body = matrix.args[0]
    return body.args[0] if isinstance(body, Cholesky) and body.indices == matrix.bound else None


def _matrix_form(body: Expr, index: Expr) -> Expr | None:
    """The determinant, quadratic form or trace that a sum over a Cholesky factor computes."""
    logged = body.args[0] if isinstance(body, log) else None
    if isinstance(logged, Cholesky) and logged.indices == (index, index):
        return LogDeterminant(logged.args[0]) / 2
    square = body.args[0] if isinstance(body, Total) else body
    if square.is_Pow and square.exp == 2 and isinstance(square.base, LowerSolve):
        (lower, right), at = square.base.operands, square.base.indices
        if (matrix := _factored(lower)) is not None and at == (index, 1) and square is body:
            return Quadratic(matrix, right)
        if matrix is not None and (top := _factored(right)) is not None and at == (index, body.args[1]):
            return Total(Solve(matrix, top, index, index), index, 1, top.shape[0])
    return None


def _total(body: Expr, index: Expr, low: Expr, high: Expr) -> Expr:
    if low == 1 and (form := _matrix_form(body, index)) is not None:
        operands = [part for part in parts_of(body) if isinstance(part, Operand)]
        is_whole = not isinstance(body, log) or all(operand.shape[0] == high for operand in operands)
        if is_whole and index not in symbols_of(sympy.Tuple(*operands)):
            return form
    if low.is_Integer and high.is_Integer and high - low < FEW:
        picked = any(isinstance(part, Choose) and part.args[0] == index for part in parts_of(body))
        if (picked or symbols_of(body) == {index}) and size_of(body) < 50:
            return tidy(Add(*(body.xreplace({index: S(k)}) for k in range(low, high + 1))))
    if index not in symbols_of(body) and not any(map(is_index, symbols_of(high - low))):
        return (high - low + 1) * body
    guarded = isinstance(body, Where) and body.args[2] == 0
    condition, term = body.args[:2] if guarded else (S.One, body)
    size = -S.One if all(part.as_coeff_Mul()[0] < 0 for part in Add.make_args(term)) else S.One
    (own,) = _standard([index], body)
    return size * Total(Where(condition, size * term, 0).xreplace({index: own}), own, low, high)


@lru_cache(MEMO_SIZE)
def _height(node: Expr) -> int:
    below = max(map(_height, node.args), default=0)
    return below + 1 if isinstance(node, Total | Operand) else below


@cache
def _index(name: str, height: int, axis: int) -> Expr:
    return new_index(name)


def _standard(indices: Sequence[Expr], body: Expr) -> list[Expr]:
    """Bound indices that depend only on their names and depth, so that equal sums are seen to be equal."""
    standard = [_index(index.name, _height(body), axis) for axis, index in enumerate(indices)]
    return standard if not body.has(*standard) else list(indices)


def _operand(body: Expr, *axes: Expr) -> Expr:
    renamed = dict(zip(axes[::2], _standard(axes[::2], body), strict=True))
    return Operand(body, *axes).xreplace(renamed)


def _product(*factors: Expr) -> Expr | None:
    """(x/4 - 1/4) / (5/4 - x/4) is (x - 1) / (5 - x), 2 log 2 is log 4, and sinh / cosh is tanh."""
    if len(factors) == 2 and isinstance(factors[1], log) and is_short_power(factors[1].args[0], factors[0]):
        return sympy.sign(factors[0]) * log(factors[1].args[0] ** abs(factors[0]))
    for top in (factor for factor in factors if isinstance(factor, sympy.sinh)):
        if 1 / sympy.cosh(*top.args) in factors:
            return Mul(*factors, sympy.cosh(*top.args) / top * sympy.tanh(*top.args))
    found = []
    for base, exponent in (factor.as_base_exp() for factor in factors):
        sizes = {abs(term.as_coeff_Mul()[0]) for term in base.args if base.is_Add and not term.is_number}
        size = sizes.pop() if len(sizes) == 1 else S.One
        whole = exponent in (1, -1) and size.is_Rational and (base.as_coeff_Add()[0] / size).is_Integer
        found += [size**exponent, (base / size) ** exponent] if whole and size != 1 else [base**exponent]
    return Mul(*found) if len(found) > len(factors) else None


def _where(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr | None:
    if condition == Present(chosen) and otherwise == -oo:  # guards against NaN
        return chosen
    if isinstance(condition, LessEqual) and condition.args[0] == abs(chosen) and condition.args[1].is_Float:
        return chosen if otherwise.is_infinite else None  # lets data be infinite
    if isinstance(condition, Less) and condition.args[1] == -log(2) and isinstance(chosen, LogSubtractExp):
        return chosen  # both branches are the probability of one interval
    if chosen == 0 and is_condition(condition) and otherwise != -oo:
        return Where(1 - condition, otherwise, 0)
    return None


def _is_huge(end: Expr) -> bool:
    return bool(end.is_Float and end == 1e308)


def _less(left: Expr, right: Expr) -> Expr | None:
    # The first stands for infinity, and the second for "the probabilities sum to 1".
    if _is_huge(right) or (right == SUM_TOLERANCE and isinstance(left, sympy.Abs)):
        return S.One
    return right if left == 0 and is_condition(right) else None


def _less_equal(left: Expr, right: Expr) -> Expr | None:
    return S.Zero if _is_huge(-right) else None


def _power(base: Expr, exponent: Expr) -> Expr | None:
    """(y/5 - m/5)² is (y - m)²/25."""
    if base.is_Add and exponent == 2:
        sizes = [abs(term.as_coeff_Mul()[0]) for term in base.args if not term.is_number]
        if sizes and sizes[0] != 1 and sizes[0].is_Rational and sizes.count(sizes[0]) == len(sizes):
            return Add(*(term / sizes[0] for term in base.args)) ** 2 * sizes[0] ** 2
    return None


def _distributed(term: Expr) -> Expr:
    factors = Mul.make_args(term)
    sums = [factor for factor in factors if factor.is_Add]
    if not sums or all(factor.is_number for factor in factors if factor is not sums[0]):
        return term
    rest = Mul(*(factor for factor in factors if factor is not sums[0]))
    return Add(*(rest * part for part in sums[0].args))


def _unguarded(term: Expr) -> Expr | None:
    """c log Γ(1 + exp(x)) as c log Γ(exp(x)) + c x, which may undo a guard against underflow."""
    for factor in Mul.make_args(term):
        if isinstance(factor, LogGamma):
            size, growth = (factor.args[0] - 1).as_coeff_Mul()
            if isinstance(growth, exp) and size > 0:
                parts = (LogGamma(size * growth), log(size), *Add.make_args(growth.args[0]))
                return Add(*(term / factor * part for part in parts))
    return None


def _one_softplus(terms: tuple[Expr, ...]) -> Expr:
    """a softplus(-x) + b softplus(x) = (a + b) softplus(x) - a x."""
    weights: dict[Expr, Expr] = defaultdict(lambda: S.Zero)
    for term in terms:
        found = [factor for factor in Mul.make_args(term) if isinstance(factor, Softplus)]
        key = found[0] if len(found) == 1 else S.One
        weights[key] += term / key
    for key in [key for key in weights if key != 1]:
        x = key.args[0]
        if x.could_extract_minus_sign() and Softplus(-x) in weights:
            weight = weights.pop(key)
            weights[Softplus(-x)] += weight
            weights[S.One] -= weight * Add(*(-part for part in Add.make_args(x)))
    return Add(*(weight * key for key, weight in weights.items()))


def _sum(*terms: Expr) -> Expr:
    total = Add(*terms, evaluate=False)
    if len(terms) <= FEW and size_of(total) < 400 and not is_condition(total):
        if sum(term.has(Softplus) for term in terms) > 1:
            total = _one_softplus(terms)
        for term in Add.make_args(total):  # (a - 1) x + x = a x
            spread = _unguarded(term) or _distributed(term)
            if spread is not term and term in Add.make_args(total):
                total = min(total, total - term + spread, key=_length)
    return _with_one_constant(total)


def _with_one_constant(total: Expr) -> Expr:
    """With the logs of short fractions and of π gathered."""
    logs = {term: found for term in Add.make_args(total) if (found := _as_square_and_pi(term))}
    if not logs or [term.as_coeff_Mul()[1].args[0] for term in logs] in ([2 * S.Pi], [S.Pi]):
        return total
    squares, powers = zip(*logs.values(), strict=True)
    if not is_short_power(Mul(*squares), S.One):
        return total
    others = (term for term in Add.make_args(total) if term not in logs)
    return Add(*others, _logarithm(Mul(*squares), sum(powers)))


@lru_cache(MEMO_SIZE)
def _as_square_and_pi(term: Expr) -> tuple[Expr, Expr] | None:
    """(s, c) if the term is log(√s π^c) for a short fraction s."""
    size, rest = term.as_coeff_Mul()
    if not (isinstance(rest, log) and rest.is_number):
        return None
    square, power = S.One, S.Zero
    for base, exponent in (factor.as_base_exp() for factor in Mul.make_args(rest.args[0])):
        if base == S.Pi and exponent.is_Rational:
            power += size * exponent
        elif is_short_power(base, 2 * size * exponent) and base > 0:
            square *= base ** (2 * size * exponent)
        else:
            return None
    return square, power


def _logarithm(square: Expr, power: Expr) -> Expr:
    """log(√square π^power), with 2π together if that is shorter."""

    def form(base: Expr, square: Expr) -> tuple[tuple[bool, int], Expr]:
        whole, root = sympy.sqrt(square).as_coeff_Mul()
        inside = root**2
        if whole.q % inside == 0:  # 1/√3, not √3/3
            whole, inside = whole * inside, 1 / inside
        logs = (log(x) if x >= 1 else -log(1 / x) for x in (whole, inside))
        return (root != 1, whole.p * whole.q), next(logs) + next(logs) / 2 + power * log(base)

    forms = [form(S.Pi, square)]
    if is_short_power(S(2), 2 * power):
        forms.append(form(2 * S.Pi, square / 2 ** (2 * power)))
    return min(forms, key=lambda found: found[0])[1]


def collected(total: Expr, varying: Collection[Expr]) -> Expr:
    """With the terms that differ only in a fixed factor added up: k x + 2x is (k + 2) x."""
    weights: dict[Expr, list[Expr]] = defaultdict(list)
    firsts: dict[Expr, Expr] = {}
    for term in Add.make_args(total):
        factors = Mul.make_args(term)
        key = [f for f in factors if isinstance(f, log | Total) or any(s in varying for s in symbols_of(f))]
        first = firsts.setdefault(Mul(*map(_anonymous, key)), Mul(*key))
        weights[first].append(Mul(*(factor for factor in factors if factor not in key)))
    return Add(*(Add(*found) * key for key, found in weights.items()))


def _anonymous(factor: Expr) -> Expr:
    """Sums that differ only in the name of their index are equal."""
    return factor.xreplace({factor.args[1]: _index("", 0, 0)}) if isinstance(factor, Total) else factor


def _length(total: Expr) -> int:
    return sum(size_of(term) for term in Add.make_args(total))


_RULES: dict[str, Callable[..., Expr | None]] = {
    "Add": _sum,
    "Mul": _product,
    "Operand": _operand,
    "Solve": lambda matrix, right, *at: S.Zero if right.args[0] == 0 else None,
    "Pow": _power,
    "Total": _total,
    "Where": _where,
    "Less": _less,
    "LessEqual": _less_equal,
    "Choose": lambda index, *options: options[0] if len(set(options)) == 1 else None,
}


def _common_factor(terms: list[Expr]) -> Expr:
    """The sum of the terms, with what they all share in front."""
    if not 1 < len(terms) <= FEW:
        return Add(*terms)
    shared = Mul(*set.intersection(*(set(Mul.make_args(term.as_coeff_Mul()[1])) for term in terms)))
    sizes = {abs(term.as_coeff_Mul()[0]) for term in terms}
    size = sizes.pop() if len(sizes) == 1 and shared != 1 else S.One
    return Mul(size, shared, Add(*(term / shared / size for term in terms)))


def _split(factors: Iterable[Expr], indices: Collection[Expr]) -> tuple[Expr, Expr]:
    """The product of those that read none of the indices, and that of the others."""
    fixed, varying = sympy.sift(factors, lambda factor: symbols_of(factor).isdisjoint(indices), binary=True)
    return Mul(*fixed), Mul(*varying)


def summed(body: Expr, rows: Rows) -> Expr:
    """The sum of the body over the rows, with whatever does not vary taken out of it."""
    if not rows.loops:
        return tidy(Where(rows.condition, body, 0))
    groups: dict[tuple[Expr, bool], list[Expr]] = defaultdict(list)
    for term in Add.make_args(body):
        size, rest = term.as_coeff_Mul()
        fixed, varying = _split(Mul.make_args(rest), rows.indices)
        groups[fixed, varying == 1].append(size * varying)  # a constant is counted, not summed
    outer, inner = _split(Mul.make_args(rows.condition), rows.indices)
    sums = []
    for (fixed, _), terms in groups.items():
        size, term = _common_factor(terms).as_coeff_Mul()
        sums.append(size * fixed * _nested(term, rows, Mul.make_args(inner)))
    return tidy(Where(outer, Add(*sums), 0))


def _nested(body: Expr, rows: Rows, tests: Sequence[Expr]) -> Expr:
    """Each test goes in the outermost sum that can hold it. One that fixes an index removes its sum."""
    for loop in reversed(rows.loops):
        own = [test for test in tests if loop.symbol in symbols_of(test)]
        tests = [test for test in tests if test not in own]
        equal = (test.args[::side] for test in own if isinstance(test, Equal) for side in (1, -1))
        known = {
            read: value for read, value in equal if loop.symbol not in symbols_of(value) and read.is_integer
        }
        value = known.get(loop.symbol)
        if value is not None and (value - loop.low).is_nonnegative and (loop.high - value).is_nonnegative:
            body = Where(Mul(*own), body, 0).xreplace({loop.symbol: value})
            continue
        body = Where(Mul(*own), body.xreplace({r: v for r, v in known.items() if isinstance(r, Element)}), 0)
        body = _total(body, *loop) if loop.symbol not in symbols_of(body) else Total(body, *loop)
    return body
