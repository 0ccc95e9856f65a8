"""The functions that a model may call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import sympy
from sympy import Expr, S, exp, oo

from mhdsl.errors import ModelError, counted
from mhdsl.functions.logic import Present
from mhdsl.functions.primitive import LessEqual, Where
from mhdsl.functions.record import CALLS, shorthand
from mhdsl.ir import array as arrays
from mhdsl.ir.array import Array, Diagonal, over
from mhdsl.ir.indexed import Largest, LogSumExp, Prod, Reduction, Smallest, Total, new_index
from mhdsl.model.distribution_calls import PROCESSES, distributions_of, is_distribution
from mhdsl.model.distributions import Distribution
from mhdsl.model.expressions import Elaborator, checked, truth
from mhdsl.model.hints import function_hint
from mhdsl.model.operations import RECORDS, apply_operation, require_rank
from mhdsl.model.scope import Locals
from mhdsl.syntax import tree


@shorthand("condition", "a", "b")
def where(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    return Where(truth(condition), chosen, otherwise)


REDUCTIONS = {"sum": Total, "prod": Prod, "max": Largest, "min": Smallest, "logsumexp": LogSumExp}
OF_A_DISTRIBUTION: dict[str, Callable[[Distribution, Expr], Expr]] = {
    "logpdf": lambda distribution, x: distribution.log_density_anywhere(x),
    "logcdf": lambda distribution, x: distribution.log_mass(-oo, x),
    "logccdf": lambda distribution, x: distribution.log_above(x),
}

# Reduces any function of the terms of a call.
Reduce = Callable[[type[Reduction], Callable[[Expr], Expr]], Expr]


def _plain(kind: type[Reduction], reduced: Reduce) -> Expr:
    return reduced(kind, lambda x: x)


def _mean(reduced: Reduce) -> Expr:
    return reduced(Total, lambda x: x) / reduced(Total, lambda _: S.One)


def _variance(reduced: Reduce) -> Expr:
    centre = _mean(reduced)
    return reduced(Total, lambda x: (x - centre) ** 2) / (reduced(Total, lambda _: S.One) - 1)


STATISTICS: dict[str, Callable[[Reduce], Expr]] = {
    **{name: partial(_plain, kind) for name, kind in REDUCTIONS.items()},
    "mean": _mean,
    "var": _variance,
    "sd": lambda reduced: sympy.sqrt(_variance(reduced)),
}


def _softmax(values: Array) -> Array:
    normaliser = over(values.shape[0], values.at, LogSumExp)
    return values.map(lambda x: exp(x - normaliser))


def _cumsum(values: Array) -> Array:
    k = new_index("k")
    return Array(values.shape, lambda last: Total(values.at(k), k, 1, last))


def _concat(*pieces: Array) -> Array:
    if len(pieces) == 1:
        return pieces[0] if pieces[0].shape else Array((S.One,), lambda _: pieces[0].at())
    left, right = _concat(*pieces[: len(pieces) // 2]), _concat(*pieces[len(pieces) // 2 :])
    split = left.shape[0]

    def at(k: Expr) -> Expr:
        return Where(LessEqual(k, split), left.at(k), right.at(k - split))

    return Array((split + right.shape[0],), at)


def _diag(values: Array) -> Array:
    return Diagonal(values) if values.rank == 1 else Array(values.shape[:1], lambda k: values.at(k, k))


# The ranks that each argument may have; "square" is a square matrix.
OF_ARRAYS: dict[str, tuple[tuple[tuple[int | str, ...], ...], Callable[..., Array]]] = {
    "softmax": (((1,),), _softmax),
    "cumsum": (((1,),), _cumsum),
    "diag": (((1, "square"),), _diag),
    "transpose": (((2,),), arrays.transpose),
    "concat": ((), _concat),
}
NAMES = frozenset([*CALLS, *OF_A_DISTRIBUTION, *OF_ARRAYS, *STATISTICS, *RECORDS, "missing"])


def call(elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
    found = _call(elaborator, node, local)
    checked(found.any_element(), node.span)
    return found


def _call(elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
    name, scope = node.function.name, elaborator.scope
    if name in scope.model.functions:
        from mhdsl.model.readings import functions_of

        return functions_of(scope.model)[name].read(elaborator, node, local)
    if node.indices:
        indexed = f"{name}[{', '.join(index.span.text for index in node.indices)}]"
        raise ModelError(
            f"`{indexed}` is not a function", node.span, "put an operator such as `*` before the `(`"
        )
    if name in scope.functions:
        return _expand(elaborator, scope.functions[name], node, local)
    if name not in NAMES:
        raise _unknown(elaborator, node)
    if node.named:
        hint = "to reduce along one axis, write `[sum(X[i, :]) for i in 1:N]`" if name in REDUCTIONS else None
        raise ModelError(f"`{name}` takes no named arguments", node.named[0][0].span, hint)
    if name in CALLS and (name not in REDUCTIONS or len(node.arguments) > 1):
        takes, formula = CALLS[name]
        if name not in REDUCTIONS:
            _require_count(node, takes)
        if name == "where":
            return _where(elaborator, node, local)
        return elaborator.apply(formula, node, node.arguments, local)
    if name in OF_A_DISTRIBUTION:
        return _of_a_distribution(elaborator, node, local)
    if name in OF_ARRAYS:
        return _of_arrays(elaborator, node, local)
    if name in RECORDS:
        _require_count(node, RECORDS[name].arguments())
        return apply_operation(elaborator, node, local)
    _require_count(node, ["x"])
    return (_missing if name == "missing" else _reduction)(elaborator, node, local)


def _missing(elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
    """It asks about the data as recorded, whether or not the gaps are imputed."""
    scope, (argument,) = elaborator.scope, node.arguments
    recorded = {scope.variables[name].symbol: data.symbol for name, data in scope.recorded.items()}
    gaps = elaborator.raw(argument, local).map(lambda x: 1 - Present(x.xreplace(recorded)))
    scope.require_fixed(
        gaps.any_element(), "what `missing` takes", argument.span, "give it a column of the data"
    )
    return gaps


def _where(elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
    """A choice between two columns of the same labels is still a label."""
    condition, *branches = ((elaborator.raw(argument, local), argument.span) for argument in node.arguments)
    size = branches[0][0].labelled if branches[0][0].labelled == branches[1][0].labelled else None
    branches = [(branch if size else elaborator.numbers(branch, span), span) for branch, span in branches]
    operands = [(elaborator.scope.labels.as_numbers(*condition), condition[1]), *branches]
    chosen = elaborator.elementwise(where, node.span, operands)
    return Array(chosen.shape, chosen.at, size)


def _require_count(node: tree.Call, takes: Sequence[str]) -> None:
    if len(node.arguments) != len(takes):
        name = node.function.name
        message = f"`{name}` takes {counted(len(takes), 'argument')}, not {len(node.arguments)}"
        raise ModelError(message, node.span, f"write `{name}({', '.join(takes)})`")


def _unknown(elaborator: Elaborator, node: tree.Call) -> ModelError:
    name, span = node.function.name, node.function.span
    if is_distribution(name):
        hint = f"draw from it with `x ~ {name}(...)`, or take `logpdf({name}(...), x)`"
        if name in PROCESSES:
            hint = f"give it a name, as in `f ~ {name}(...)`, and use that"
        return ModelError(f"`{name}` is a distribution, not a value", span, hint)
    if name in elaborator.scope.names:
        hint = f"index with `{name}[...]`, or multiply with `*`"
        return ModelError(f"`{name}` is not a function", span, hint)
    hint = function_hint(name, sorted(NAMES), elaborator.scope.functions)
    return ModelError(f"there is no function called `{name}`", span, hint)


def _expand(elaborator: Elaborator, function: tree.Function, node: tree.Call, local: Locals) -> Array:
    names = [parameter.name for parameter in function.parameters]
    given = dict(zip(names, node.arguments, strict=False)) | {name.name: value for name, value in node.named}
    if sorted(given) != sorted(names) or len(node.arguments) + len(node.named) != len(names):
        hint = f"write `{function.name.name}({', '.join(names)})`"
        raise ModelError(f"these are not the arguments of `{function.name.name}`", node.span, hint)
    arguments = {name: elaborator.raw(value, local) for name, value in given.items()}
    return elaborator.raw(function.body, arguments)


def _of_a_distribution(elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
    _require_count(node, ["Normal(0, 1)", "x"])
    name, (written, at) = node.function.name, node.arguments
    if isinstance(at, tree.Call) and is_distribution(at.function.name):
        hint = f"write `{name}({at.span.text}, {written.span.text})`"
        raise ModelError("the distribution comes first", at.span, hint)
    scope, x = elaborator.scope, elaborator.value(at, local)
    distributions = distributions_of(elaborator, written, local, x.shape)
    event, split = distributions.event, x.rank - len(distributions.event)
    if event and name != "logpdf":
        raise ModelError(f"`{name}` needs a distribution of single values", written.span)
    scope.common_shape([(event, written.span), (x.shape[split:], at.span)])
    if split < 0:
        message = f"a value of this distribution {scope.describe(event)}"
        raise ModelError(f"{message}, but `{at.span.text}` {scope.describe(x.shape)}", at.span)

    def element(*indices: Expr) -> Expr:
        distribution, value = distributions.broadcast(indices), arrays.part(x, indices[:split])
        distribution = distribution.at_any_angle() if name == "logpdf" else distribution
        needs = distribution.requirements()
        valid = sympy.Mul(*(need.condition for need in needs if not (need.loops or need.self_enforcing)))
        if valid == 0:
            raise ModelError(next(need.message for need in needs if need.condition == 0), written.span)
        return Where(valid, OF_A_DISTRIBUTION[name](distribution, value if event else value.at()), -oo)

    return Array(
        scope.common_shape([(distributions.shape, written.span), (x.shape[:split], at.span)]), element
    )


def _of_arrays(elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
    name, scope = node.function.name, elaborator.scope
    ranks, function = OF_ARRAYS[name]
    ranks = ranks or ((0, 1),) * max(1, len(node.arguments))
    _require_count(node, ["x"] * len(ranks))
    values = [elaborator.value(argument, local) for argument in node.arguments]
    for value, allowed, argument in zip(values, ranks, node.arguments, strict=True):
        require_rank(scope, name, value, allowed, argument.span)
    return function(*values)


def _reduction(elaborator: Elaborator, node: tree.Call, local: Locals) -> Array:
    name, (argument,) = node.function.name, node.arguments
    statistic = STATISTICS[name]
    if isinstance(argument, tree.Comprehension):
        rows, inner = elaborator.rows(argument.over, local)
        body = elaborator.value(argument.body, inner)
        return body.map(lambda x: statistic(lambda kind, term: rows.reduce(term(x), kind)))
    values = elaborator.value(argument, local)
    if values.rank != 1:
        message = f"`{name}` takes a vector, but this {elaborator.scope.describe(values.shape)}"
        hint = f"say which index with `for`, as in `{name}(X[i, k] for k in 1:K)`" if values.rank else None
        raise ModelError(message, argument.span, hint)
    return arrays.scalar(statistic(lambda kind, term: over(values.shape[0], values.map(term).at, kind)))
