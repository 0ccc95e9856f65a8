from importlib import import_module

import numpy as np
import pytest
import sympy

from mhdsl.functions.primitive import Primitive
from mhdsl.machine.kernels import on_arrays

NUMPY = {
    sympy.exp: np.exp,
    sympy.log: np.log,
    sympy.cos: np.cos,
    sympy.sin: np.sin,
    sympy.Abs: np.abs,
    sympy.tan: np.tan,
    sympy.atan: np.arctan,
}


def _operation(node, by_kernel):
    if node.is_Add or node.is_Mul:
        return lambda *values: (np.add if node.is_Add else np.multiply).reduce(np.broadcast_arrays(*values))
    if node.is_Pow:
        return np.power
    if not isinstance(node, Primitive):
        return NUMPY[node.func]
    if by_kernel and hasattr(node, "kernel"):
        module, name = node.kernel.split(".")
        return on_arrays(getattr(import_module(f"mhdsl.numerics.{module}"), name))
    return node.on_arrays


@pytest.fixture(params=["kernels", "arrays"])
def evaluate(request):
    """Evaluates an expression in doubles, through the compiled kernels or the NumPy forms."""

    def value(node, values):
        if node.is_Atom:
            return np.asarray(values.get(node, node), dtype=float)
        with np.errstate(all="ignore"):
            return _operation(node, request.param == "kernels")(*(value(a, values) for a in node.args))

    return value
