"""A plug-in's mathematics, in plain SymPy, as entries of the registries."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import sympy
from sympy import Expr, S, Symbol, oo

from mhdsl.distributions import REGISTRY, base
from mhdsl.errors import Error, did_you_mean
from mhdsl.functions import Log1mExp
from mhdsl.functions.primitive import Equal, Less, LessEqual, Where
from mhdsl.functions.record import REPLACEMENTS, record_of
from mhdsl.ir.indexed import parts_of
from mhdsl.model.distribution_calls import BUILT
from mhdsl.transforms import scalar

Entry = TypeVar("Entry")

SUPPORTS = {"real": (-oo, oo), "positive": (S.Zero, oo), "negative": (-oo, S.Zero), "unit": (S.Zero, S.One)}
DOMAINS = {
    "real": base.REAL, "positive": base.POSITIVE, "nonnegative": base.NON_NEGATIVE,
    "probability": base.PROBABILITY, "count": base.COUNT, "integer": base.INTEGER,
}  # fmt: skip
CONDITIONS: dict[Any, Callable[..., Expr]] = {
    sympy.Lt: Less, sympy.Le: LessEqual, sympy.Eq: Equal, sympy.Ne: lambda a, b: 1 - Equal(a, b),
    sympy.Gt: lambda a, b: Less(b, a), sympy.Ge: lambda a, b: LessEqual(b, a),
    sympy.And: sympy.Mul, sympy.Or: lambda *conditions: Less(0, sympy.Add(*conditions)),
}  # fmt: skip


def is_taken(kind: str, name: str) -> bool:
    return name in REGISTRY or name in BUILT if kind == "distribution" else name in scalar.NAMED


def _translated(node: Expr) -> Expr:
    if isinstance(node, sympy.Piecewise):
        result = S.NaN
        for value, condition in reversed(node.args):
            result = Where(_translated(condition), _translated(value), result)
        return result
    if node is S.true:
        return S.One
    if node.is_Float:
        return sympy.Rational(repr(float(node)))
    function = (CONDITIONS | REPLACEMENTS).get(node.func, node.func)
    return function(*map(_translated, node.args)) if node.args else node


def _formula(what: str, function: Callable[..., Any], symbols: Sequence[Symbol]) -> Callable[..., Expr]:
    """Called once, now, so that a mistake is reported where it was made."""
    try:
        body = sympy.expand_log(_translated(sympy.sympify(function(*symbols), strict=True)))
    except (TypeError, ValueError, AttributeError) as error:
        names = ", ".join(symbol.name for symbol in symbols)
        hint = f"write a function of ({names}) with sympy.log, sympy.Piecewise..."
        raise Error(f"{what} cannot be evaluated on symbols: {error}", hint=hint) from error
    for part in parts_of(body):
        known = part.is_Add or part.is_Mul or part.is_Pow or record_of(part).kernel
        if (part.args and not known) or (part.is_Symbol and part not in symbols):
            used = part.func.__name__ if part.args else part
            raise Error(f"{what} uses `{used}`, which cannot be compiled")
    return lambda *values: body.xreplace(dict(zip(symbols, map(S, values), strict=True)))


def _named(what: str, name: object, table: Mapping[str, Entry]) -> Entry:
    if not isinstance(name, str) or name not in table:
        hint = did_you_mean(str(name), table) or f"it is one of {', '.join(table)}"
        raise Error(f"{what} cannot be {name!r}", hint=hint)
    return table[name]


def _symbol(name: str, low: Expr) -> Symbol:
    return sympy.Dummy(name, positive=True) if low.is_nonnegative else sympy.Dummy(name, real=True)


def add_distribution(
    name: str,
    log_density: Callable[..., Any],
    support: str | tuple[Any, Any] | Callable[..., tuple[Any, Any]] = "real",
    arguments: Mapping[str, str] | None = None,
    discrete: bool = False,
    log_cdf: Callable[..., Any] | None = None,
    log_ccdf: Callable[..., Any] | None = None,
    simulate: Callable[..., Any] | None = None,
) -> None:
    names = list(inspect.signature(log_density).parameters)[1:] if callable(log_density) else []
    domains = dict.fromkeys(names, "real") | dict(arguments or {})
    for stray in (argument for argument in domains if argument not in names):
        message = f"`{stray}` is not an argument of the log density of {name}"
        raise Error(message, hint=did_you_mean(stray, names))
    declared = [base.Argument(a, _named(f"the {a} of {name}", domains[a], DOMAINS)) for a in names]
    symbols = [_symbol(a.name, -oo if a.domain.closed else a.domain.low) for a in declared]
    discrete = discrete or support == "count"
    if isinstance(support, str):
        support = _named(f"the support of {name}", support, SUPPORTS | {"count": (0, oo)})
    interval: Any = support if callable(support) else lambda *_: support
    low, high = (
        _formula(f"the support of {name}", lambda *values, side=side: interval(*values)[side], symbols)
        for side in (0, 1)
    )
    symbols = [_symbol("x", -oo if discrete else low(*symbols)), *symbols]
    below, above = (
        f and _formula(f"the distribution function of {name}", f, symbols) for f in (log_cdf, log_ccdf)
    )

    def complement(tail: Any) -> Any:
        return tail and (lambda *values: Log1mExp(tail(*values)))

    REGISTRY[name] = base.Family(
        name,
        tuple(declared),
        _formula(f"the log density of {name}", log_density, symbols),
        lambda *values: (low(*values), high(*values)),
        discrete,
        log_cdf=below or complement(above),
        log_ccdf=above or complement(below),
        simulate=simulate,
    )


def add_transform(
    name: str,
    forward: Callable[[Any], Any],
    domain: str = "real",
    inverse: Callable[[Any], Any] | None = None,
) -> None:
    ends = _named(f"the domain of `{name}`", domain, {k: v for k, v in SUPPORTS.items() if k != "negative"})
    theta, x = _symbol("theta", ends[0]), _symbol("x", -oo)
    there = _formula(f"the transform `{name}`", forward, [theta])
    if inverse is None:
        derived = scalar.from_expression(there(theta), theta, *ends)
        if derived.image != SUPPORTS["real"]:
            raise Error(f"the transform `{name}` must reach the whole real line, but reaches {derived.image}")
    back = _formula(f"the inverse of `{name}`", inverse, [x]) if inverse else derived.inverse
    trials = [sympy.Rational(k, 4) for k in (-3, 1, 5)]
    points = [sympy.N(back(trial)) for trial in trials]
    if not all(abs(complex(sympy.N(there(p) - t))) < 1e-8 for p, t in zip(points, trials, strict=True)):
        raise Error(f"`inverse` does not undo `forward` in the transform `{name}`")
    if not ends[0] < points[0] < points[1] < points[2] < ends[1]:
        raise Error(f"the transform `{name}` must increase over its domain, which is {domain}")
    scalar.register(name, ends, there, back)
