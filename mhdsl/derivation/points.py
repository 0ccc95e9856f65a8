"""Exact values of parameters, from numbers, text and lists."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from itertools import product

import numpy as np
import sympy
from numpy.typing import ArrayLike
from sympy import Expr, S

from mhdsl.derivation.exact import Exact, Point, exact_decimal
from mhdsl.derivation.plain import plain_sympy
from mhdsl.errors import Error, ModelError, did_you_mean
from mhdsl.ir.indexed import Node, rewrite
from mhdsl.model import functions
from mhdsl.model.checked import Variable
from mhdsl.model.expressions import Elaborator
from mhdsl.model.scope import Scope
from mhdsl.syntax import tree
from mhdsl.syntax.parser import parse_expression

Values = Mapping[str, ArrayLike | Expr | Fraction | Decimal]  # by the name of a parameter or an element
EXAMPLE = 'write a number, text such as "3/4" or "exp(1)", or a list of these for an array'


def read_point(exact: Exact, values: Values, what: str) -> Point:
    """A key is a parameter's name, or one element of it such as `a[2]`."""
    if not isinstance(values, Mapping):
        raise Error(f"the {what} point must map names to values", hint='as in {"theta": 2}')
    parameters = {name: v for name, v in exact.joint.model.variables.items() if v.role == "parameter"}
    point: Point = {}
    for key, value in values.items():
        name = str(key).partition("[")[0].strip()
        if name not in parameters:
            hint = did_you_mean(name, parameters) or f"the parameters are {', '.join(parameters)}"
            raise ModelError(f"`{name}` is not a parameter of this model", hint=hint)
        variable = parameters[name]
        lead = _subscripts(exact, variable, key) if "[" in str(key) else ()
        shape = exact.shape(variable.symbol)[len(lead) :]
        given = dict(_elements(exact, value, f"the {what} value of `{key}`", ()))
        if set(given) != set(product(*(range(1, length + 1) for length in shape))):
            wanted = f"a list of shape [{', '.join(map(str, shape))}]" if shape else "a single number"
            raise ModelError(f"the {what} value of `{key}` must be {wanted}")
        point |= {(variable.symbol, lead + at): number for at, number in given.items()}
    return point


def _subscripts(exact: Exact, variable: Variable, key: str) -> tuple[int, ...]:
    node, shape = parse_expression(key, "the name"), exact.shape(variable.symbol)
    dataset, found = exact.joint.model.dataset, []
    written = node.indices if isinstance(node, tree.Index) else ()
    for index, size, length in zip(written, variable.shape, shape, strict=False):
        labels = [str(label) for label in dataset.labels.get(str(size), ())] if dataset else []
        names = labels or [str(k + 1) for k in range(length)]
        if index.span.text.strip('"') in names:
            found.append(names.index(index.span.text.strip('"')) + 1)
    if not written or len(found) != len(written):
        raise ModelError(f"`{variable.name}` has no element `{key}`")
    return tuple(found)


def _elements(
    exact: Exact, value: object, what: str, at: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], Expr]]:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        for k, item in enumerate(value, 1):
            yield from _elements(exact, item, what, (*at, k))
    elif isinstance(value, str):
        node = parse_expression(value, what)
        array = Elaborator(Scope(node.span.source, None), functions.call).value(node, {})
        for inner in product(*(range(1, int(length) + 1) for length in array.shape)):
            yield at + inner, _finite(exact.value(array.at(*map(S, inner))), what)
    elif isinstance(value, sympy.Basic):
        yield at, _finite(rewrite(value, lambda e: exact_decimal(float(e)) if e.is_Float else e), what)
    elif isinstance(value, int | Fraction) or (isinstance(value, Decimal) and value.is_finite()):
        yield at, sympy.Rational(*Fraction(value).as_integer_ratio())
    elif isinstance(value, numbers.Real):
        yield at, _finite(exact_decimal(float(value)), what)
    else:
        raise ModelError(f"{what} is not a number: {value!r}", hint=EXAMPLE)


def _finite(value: Expr, what: str) -> Expr:
    value = plain_sympy(value)
    number = value.evalf(30) if isinstance(value, Expr) and value.is_number and not value.has(Node) else S.NaN
    if not (number.is_Number and number.is_finite):
        raise ModelError(f"{what} must be a finite number, not {value}", hint=EXAMPLE)
    return value
