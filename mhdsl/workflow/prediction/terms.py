"""The parts of a term that prediction looks at, and a model's terms on other data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike
from sympy import Expr, Symbol

from mhdsl.functions.primitive import Where
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.indexed import Choose, Node, Reduction
from mhdsl.ir.operations import Operation
from mhdsl.model.checked import CheckedModel
from mhdsl.model.terms import rewritten


def on_data(model: CheckedModel, data: Mapping[str, ArrayLike]) -> Evaluator:
    """Evaluates the model with these values in place of its own."""
    evaluator = rewritten(model, lambda term: term.body).evaluator
    evaluator.values.update({model.variables[name].symbol: np.asarray(data[name], float) for name in data})
    return evaluator


def summed_indices(node: Expr) -> set[Symbol]:
    """Those that a sum or a whole-array operation runs over."""
    if isinstance(node, Operation):
        return {index for operand in node.operands for index in operand.bound}
    return set(node.bound) if isinstance(node, Reduction) else set()


def summand(body: Expr) -> Expr:
    """The `x[k]` of `sum(x[k] for k in 1:N if ...)`."""
    return body.args[1] if isinstance(body, Where) and body.args[2].is_number else body


def leaves(expression: Expr) -> Iterator[Expr]:
    """The symbols, reads, sums and matrix operations that an expression does arithmetic on."""
    if expression.is_Symbol or (isinstance(expression, Node) and not isinstance(expression, Choose)):
        yield expression
    else:
        for argument in expression.args:
            yield from leaves(argument)
