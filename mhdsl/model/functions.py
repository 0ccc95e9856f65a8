"""The functions that a model may call."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import sympy
from sympy import Expr, S, exp, log, oo

from mhdsl.algebra import array as arrays
from mhdsl.algebra.array import Array, Diagonal, Inverse, over, scalar
from mhdsl.algebra.indexed import Largest, LogSumExp, Prod, Reduction, Smallest, Total, new_index
from mhdsl.algebra.logic import Floor, Larger, Smaller
from mhdsl.algebra.operations import Solve
from mhdsl.algebra.primitive import LessEqual, Where
from mhdsl.algebra.special import Erf, Expm1, Log1p, LogAddExp, LogGamma, Phi, Probit, Sigmoid, Softplus
from mhdsl.errors import ModelError, did_you_mean
from mhdsl.model.expressions import Elaborator, truth
from mhdsl.model.law_calls import is_distribution, laws_of
from mhdsl.model.laws import Law
from mhdsl.model.scope import Locals
from mhdsl.syntax import tree

DEEPEST_CALL = 40
UNARY: dict[str, Callable[[Expr], Expr]] = {
    **{name: getattr(sympy, name) for name in "exp log sqrt sin cos tan asin acos atan".split()},
    **{name: getattr(sympy, name) for name in "sinh cosh tanh asinh acosh atanh sign".split()},
    "abs": sympy.Abs, "floor": Floor, "ceil": lambda x: -Floor(-x),
    "log2": lambda x: log(x) / log(2), "log10": lambda x: log(x) / log(10),
    "logit": lambda p: log(p) - log(1 - p), "inv_logit": Sigmoid, "Phi": Phi, "probit": Probit, "erf": Erf,
    "lgamma": LogGamma, "softplus": Softplus, "log1p": Log1p, "expm1": Expm1,
}  # fmt: skip
ELEMENTWISE: dict[str, tuple[int, Callable[..., Expr]]] = {
    **{name: (1, function) for name, function in UNARY.items()},
    "atan2": (2, sympy.atan2),
    "where": (3, lambda condition, a, b: Where(truth(condition), a, b)),
}
PAIRWISE = {"max": Larger, "min": Smaller, "logsumexp": LogAddExp}
REDUCTIONS = {"sum": Total, "prod": Prod, "max": Largest, "min": Smallest, "logsumexp": LogSumExp}
OF_A_LAW: dict[str, Callable[[Law, Expr], Expr]] = {
    "logpdf": lambda law, x: law.log_density_anywhere(x),
    "logcdf": lambda law, x: law.log_mass(-oo, x),
    "logccdf": lambda law, x: law.log_mass(Floor(x) + 1 if law.discrete else x, oo),
}
ELSEWHERE = {
    "expit": "inv_logit(x)", "ilogit": "inv_logit(x)", "plogis": "inv_logit(x)", "sigmoid": "inv_logit(x)",
    "invlogit": "inv_logit(x)", "logistic": "inv_logit(x)", "ifelse": "where(condition, a, b)",
    "switch": "where(condition, a, b)", "pow": "x^y", "square": "x^2", "inprod": "a @ b", "dot": "a @ b",
    "dot_product": "a @ b", "log_sum_exp": "logsumexp(x)", "cholesky_decompose": "cholesky(S)",
    "diag_matrix": "diag(x)", "ln": "log(x)", "fabs": "abs(x)", "pnorm": "Phi(x)", "c": "[a, b]", "t": "transpose(X)",
}  # fmt: skip

Reduce = Callable[[type[Reduction], Callable[[Expr], Expr]], Expr]


def _mean(reduced: Reduce) -> Expr:
    return reduced(Total, lambda x: x) / reduced(Total, lambda _: S.One)


def _sd(reduced: Reduce) -> Expr:
    centre = _mean(reduced)
    return sympy.sqrt(reduced(Total, lambda x: (x - centre) ** 2) / (reduced(Total, lambda _: S.One) - 1))


def _softmax(values: Array) -> Array:
    normaliser = over(values.shape[0], values.at, LogSumExp)
    return values.map(lambda x: exp(x - normaliser))


def _cumsum(values: Array) -> Array:
    k = new_index("k")
    return Array(values.shape, lambda last: Total(values.at(k), k, 1, last))


def _concat(*pieces: Array) -> Array:
    def join(left: Array, right: Array) -> Array:
        split = left.shape[0]
        shape = (split + right.shape[0],)
        return Array(shape, lambda k: Where(LessEqual(k, split), left.at(k), right.at(k - split)))

    def vector(piece: Array) -> Array:
        return piece if piece.shape else Array((S.One,), lambda _: piece.at())

    return reduce(join, map(vector, pieces))


def _diag(values: Array) -> Array:
    return Diagonal(values) if values.rank == 1 else Array(values.shape[:1], lambda k: values.at(k, k))


# The ranks that each argument may have; "square" is a square matrix.
OF_ARRAYS: dict[str, tuple[tuple[tuple[int | str, ...], ...], Callable[..., Array]]] = {
    "softmax": (((1,),), _softmax),
    "cumsum": (((1,),), _cumsum),
    "diag": (((1, "square"),), _diag),
    "transpose": (((2,),), arrays.transpose),
    "cholesky": ((("square",),), arrays.cholesky),
    "inverse": ((("square",),), Inverse),
    "solve": ((("square",), (1, 2)), lambda matrix, right: arrays.solve(Solve, matrix, right)),
    "concat": ((), _concat),
}
NAMES = frozenset([*ELEMENTWISE, *REDUCTIONS, *OF_A_LAW, *OF_ARRAYS, "mean", "sd"])
_RANKS: dict[int | str, str] = {0: "a number", 1: "a vector", 2: "a matrix", "square": "a square matrix"}


def call(elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
    name, scope = node.function.name, elaborator.scope
    if name in scope.functions:
        return _expand(elaborator, scope.functions[name], node, local)
    if name not in NAMES:
        raise _unknown(elaborator, node)
    if node.named:
        raise ModelError(f"`{name}` takes no named arguments", node.named[0][0].span)
    if name in ELEMENTWISE:
        _require_count(node, ELEMENTWISE[name][0])
        return elaborator.apply(ELEMENTWISE[name][1], node, node.arguments, local)
    if name in PAIRWISE and len(node.arguments) > 1:
        return elaborator.apply(lambda *xs: reduce(PAIRWISE[name], xs), node, node.arguments, local)
    if name in OF_A_LAW:
        return _of_a_law(elaborator, node, local)
    if name in OF_ARRAYS:
        return _of_arrays(elaborator, node, local)
    _require_count(node, 1)
    reduced = _reducer(elaborator, node, local)
    statistic = {"mean": _mean, "sd": _sd}.get(name, lambda r: r(REDUCTIONS[name], lambda x: x))
    shape, at = reduced
    return Array(shape, lambda *indices: scope.reduction(scope.model, statistic(at(indices))))


def _require_count(node: tree.Call, count: int) -> None:
    if len(node.arguments) != count:
        takes = f"{count} argument{'s' * (count != 1)}"
        raise ModelError(f"`{node.function.name}` takes {takes}, not {len(node.arguments)}", node.span)


def _unknown(elaborator: Elaborator, node: tree.Call) -> ModelError:
    name, span = node.function.name, node.function.span
    if is_distribution(name):
        hint = f"draw from it with `x ~ {name}(...)`, or take `logpdf({name}(...), x)`"
        return ModelError(f"`{name}` is a distribution, not a value", span, hint)
    if name in elaborator.scope.names:
        return ModelError(
            f"`{name}` is not a function", span, f"index with `{name}[...]`, or multiply with `*`"
        )
    hint = f"write `{ELSEWHERE[name]}`" if name in ELSEWHERE else None
    if name.endswith(("_lpdf", "_lpmf")):
        hint = "write `logpdf(Normal(0, 1), x)`, with the distribution first"
    hint = (
        hint
        or did_you_mean(name, [*NAMES, *elaborator.scope.functions])
        or f"define it: `def {name}(x) = ...`"
    )
    return ModelError(f"there is no function called `{name}`", span, hint)


def _expand(elaborator: Elaborator, function: tree.Function, node: tree.Call, local: Locals) -> Array:
    names = [parameter.name for parameter in function.parameters]
    given = dict(zip(names, node.arguments, strict=False)) | {name.name: value for name, value in node.named}
    if sorted(given) != sorted(names) or len(node.arguments) + len(node.named) != len(names):
        raise ModelError(f"`{function.name.name}` takes the arguments ({', '.join(names)})", node.span)
    arguments = {name: elaborator.raw(value, local) for name, value in given.items()}
    elaborator.scope.depth += 1
    try:
        if elaborator.scope.depth > DEEPEST_CALL:
            raise ModelError(f"functions call each other more than {DEEPEST_CALL} deep", node.span)
        return elaborator.raw(function.body, arguments)
    finally:
        elaborator.scope.depth -= 1


def _of_a_law(elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
    _require_count(node, 2)
    name, (written, at) = node.function.name, node.arguments
    x = elaborator.value(at, local)
    laws = laws_of(elaborator, written, local, x.shape)
    if laws.event and name != "logpdf":
        raise ModelError(f"`{name}` needs a distribution of single values", written.span)
    elaborator.scope.common_shape(
        [(laws.event, written.span), (x.shape[x.rank - len(laws.event) :], at.span)]
    )
    split = x.rank - len(laws.event)
    shape = elaborator.scope.common_shape([(laws.shape, written.span), (x.shape[:split], at.span)])

    def element(*indices: Expr) -> Expr:
        law, value = laws.at(*indices[: len(laws.shape)]), arrays.part(x, indices[:split])
        valid = sympy.Mul(*(r.condition for r in law.requirements() if not (r.loops or r.self_enforcing)))
        if valid == 0:
            raise ModelError(next(r.message for r in law.requirements() if r.condition == 0), written.span)
        return Where(valid, OF_A_LAW[name](law, value if laws.event else value.at()), -oo)

    return Array(shape, element)


def _of_arrays(elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
    name, scope = node.function.name, elaborator.scope
    ranks, function = OF_ARRAYS[name]
    ranks = ranks or ((0, 1),) * max(1, len(node.arguments))
    _require_count(node, len(ranks))
    values = [elaborator.value(argument, local) for argument in node.arguments]
    for value, allowed, argument in zip(values, ranks, node.arguments, strict=True):
        if value.rank not in allowed and not (
            "square" in allowed and value.rank == 2 and scope.same_length(*value.shape)
        ):
            wanted = " or ".join(_RANKS[rank] for rank in allowed)
            hint = (
                f"say which index with `for`, as in `{name}(X[i, :])`"
                if value.rank > 1 and 1 in allowed
                else None
            )
            raise ModelError(
                f"`{name}` takes {wanted}, not {scope.describe(value.shape)}", argument.span, hint
            )
    if name == "solve":
        scope.common_shape(
            [(value.shape[:1], a.span) for value, a in zip(values, node.arguments, strict=True)]
        )
    return function(*values)


def _reducer(
    elaborator: Elaborator, node: tree.Call, local: Locals
) -> tuple[arrays.Shape, Callable[[tuple[Expr, ...]], Reduce]]:
    """The shape of a reduction's result, and at each element a way to reduce any function of its terms."""
    (argument,) = node.arguments
    if not isinstance(argument, tree.Comprehension):
        values = elaborator.value(argument, local)
        if values.rank != 1:
            name = node.function.name
            hint = (
                f"say which index with `for`, as in `{name}(X[i, k] for k in 1:K)`" if values.rank else None
            )
            raise ModelError(
                f"`{name}` takes a vector, not {elaborator.scope.describe(values.shape)}", argument.span, hint
            )
        return (), lambda _: lambda kind, term: over(values.shape[0], lambda k: term(values.at(k)), kind)
    rows, inner = elaborator.rows(argument.over, local)
    body = elaborator.value(argument.body, inner)

    def at(indices: tuple[Expr, ...]) -> Reduce:
        def reduced(kind: type[Reduction], term: Callable[[Expr], Expr]) -> Expr:
            result = Where(rows.condition, term(body.at(*indices)), kind.identity)
            for loop in reversed(rows.loops):
                result = kind(result, *loop)
            return result

        return reduced

    return body.shape, at
