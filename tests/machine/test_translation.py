"""Machine code gives what Python gives for the same source."""

import ast
import ctypes
import importlib
import inspect
import math
import pkgutil
import re
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

import mhdsl
from mhdsl import numerics
from mhdsl.machine import linking
from mhdsl.machine.kernels import compile_module
from mhdsl.machine.loading import Library

PRELUDE = """
import math
from mhdsl.numerics.choices import where
from mhdsl.numerics.elementary import sigmoid, softplus
from mhdsl.numerics.incomplete import log_gamma_p

def fill(out, count: int, value: float):
    for i in range(count):
        out[i] = value * i

def power(x: float, n: int) -> float:
    if n == 0:
        return 1
    else:
        return x * power(x, n - 1)

def main(x, out) -> float:
"""
BODIES = {
    "arithmetic": "out[0] = -x[0] * (x[1] - 3) / x[2] + 7 / 2\nout[1] -= abs(x[1])\nreturn -(2 * 3 - 1)",
    "libm": "return math.pow(x[0], 2) + math.atan2(x[1], x[2]) + math.erf(x[0]) + math.sqrt(x[2])",
    "NaN": "n = math.nan\nif n != n and not (n == n or n < 1 or n >= 1):\n  return -math.inf\nreturn 0.0",
    "choices": """for i in range(4):
  if -2.0 < x[i] <= 0.5:
    out[i] = 1
  elif i == 2:
    pass
  else:
    out[i] = 3.0
return 0.0""",
    "loops": """for i in range(3, -1, -1):
  for j in range(1, i):
    out[j] = 2.0 * out[j] + x[i]
for i in range(0, 4, 3):
  out[i] += 1.0
k = 0
while k < 9:
  k += 2
  if k > int(x[2]):
    return k
return -1.0""",
    "indices": "out[int(x[2]) - 1] = x[int(x[0])]\nreturn int(x[1])",
    "calls": "fill(out[1:], 3, x[0])\nreturn power(x[1], 3)",
    "kernels": "return where(x[0], softplus(x[1]), 0) + log_gamma_p(x[2], 2)",
    "a long sum": "return " + " + ".join(f"{k}.5 * x[{k % 4}]" for k in range(900)),
}


def source_of(body):
    return PRELUDE + "".join(f"    {line}\n" for line in body.splitlines())


def call(source, *arrays):
    main = Library(compile_module(source, ["main"])).function("main")
    prototype = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p)
    return prototype(main.address)(*(array.ctypes.data for array in arrays))


@pytest.mark.parametrize("name", BODIES)
def test_it_agrees_with_python(name):
    source, names = source_of(BODIES[name]), {}
    exec(source, names)
    x, ours, pythons = np.array([0.5, -1.75, 3.25, 8.0]), np.ones(4), np.ones(4)
    assert call(source, x, ours) == pytest.approx(names["main"](x, pythons), 1e-13)
    assert ours == pytest.approx(pythons, 1e-13)


@pytest.mark.parametrize("body", ["return x[0] if x[1] > 0 else 1.0", "a, b = 1, 2", "return len(x[1:2])"])
def test_other_python_is_refused(body):
    with pytest.raises(NotImplementedError, match="cannot translate"):
        compile_module(source_of(body), ["main"])


def test_a_name_keeps_its_type():
    with pytest.raises(TypeError):
        compile_module(source_of("k = 0\nk += 0.5\nreturn k"), ["main"])


def test_a_logistic_loop_vectorises_with_one_exponential(monkeypatch):
    source = source_of("""total = 0.0
for i in range(1024):
  total += softplus(x[i]) + 2.0 * softplus(-x[i])
  out[i] = sigmoid(x[i]) - 2.0 * sigmoid(-x[i])
return total""")
    modules, optimise = [], linking._optimise
    monkeypatch.setattr(linking, "_optimise", lambda *a, **k: (modules.append(a[0]), optimise(*a, **k)))
    x = np.linspace(-5, 9, 1024)
    total = call(source, x, np.empty_like(x))
    assert total == pytest.approx(np.sum(np.logaddexp(0, x) + 2 * np.logaddexp(0, -x)), rel=1e-14)
    # Each vector of rows has one shift, which builds a power of 2, and one division for each function.
    text = str(modules[-1])
    assert len(re.findall(r"fdiv [a-z ]*<", text)) == 2 * text.count("= shl <") > 0
    assert "memcheck" not in text  # the arrays are known not to overlap


def test_libm_is_the_same_whatever_llvm_would_have_found():
    """On Windows, LLVM finds another libm than Numba's. Here its `tan` is made to be something else."""
    impostor = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: 0.0)
    llvm.add_symbol("tan", ctypes.cast(impostor, ctypes.c_void_p).value)
    assert call(source_of("return math.tan(x[0])"), np.ones(1), np.ones(1)) == math.tan(1)


def test_only_the_public_parts_of_numba_and_llvmlite_are_imported():
    public = {"numba", "numba.extending", "llvmlite", "llvmlite.binding"}
    for path in Path(mhdsl.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [alias.name for alias in node.names]
                for module in names if isinstance(node, ast.Import) else [node.module]:
                    if module.startswith(("numba", "llvmlite")):
                        assert module in public, path
                        assert not any(name.startswith("_") or name == "core" for name in names), path


@pytest.mark.parametrize("module", [found.name for found in pkgutil.iter_modules(numerics.__path__)])
def test_no_kernel_needs_numba_to_run(module):
    """One that could raise or allocate would make every run of its models import Numba."""
    module = importlib.import_module(f"mhdsl.numerics.{module}")
    imports, body = [], ["def main(x):", "    pass"]
    for name, kernel in inspect.getmembers(module, inspect.isfunction):
        is_own = kernel.__module__ == module.__name__ and not name.startswith("_")
        if is_own and set(kernel.__annotations__.values()) == {"float"}:
            arguments = ", ".join(f"x[{k}]" for k in range(len(kernel.__annotations__) - 1))
            imports.append(f"from {module.__name__} import {name}")
            body.append(f"    x[{len(body)}] = {name}({arguments})")
    source = "\n".join(imports + body)
    assert not [name for name in compile_module(source, ["main"]).externals if re.match("NRT|numba|Py", name)]
