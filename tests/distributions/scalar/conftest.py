import numpy as np
import pytest

from mhdsl.functions.record import by_kernel, record_of


def _operation(node, compiled):
    if node.is_Add or node.is_Mul:
        return lambda *values: (np.add if node.is_Add else np.multiply).reduce(np.broadcast_arrays(*values))
    if node.is_Pow:
        return np.power
    record = record_of(node)
    if compiled and record.kernel and record.kernel.__module__ != "math":
        return lambda *values: by_kernel(record, *values)
    return record.on_arrays


@pytest.fixture(params=["kernels", "arrays"])
def evaluate(request):
    """Evaluates an expression in doubles, through the compiled kernels or the NumPy forms."""

    def value(node, values):
        if node.is_Atom:
            return np.asarray(values.get(node, node), dtype=float)
        with np.errstate(all="ignore"):
            return _operation(node, request.param == "kernels")(*(value(a, values) for a in node.args))

    return value
