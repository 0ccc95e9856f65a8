"""A generated module to object code. Only a model that no cache has seen imports this, and so Numba."""

from __future__ import annotations

import functools
import gc
import inspect
import re
from collections.abc import Collection
from typing import Any

from numba import types

from mhdsl.machine.building import DENSITY_SIGNATURE, POINTER, bitcode, c_module, link
from mhdsl.machine.lean import BUILT_INS, LEAN
from mhdsl.machine.loading import Code, host_stamp
from mhdsl.machine.store import Entry, installation_folder, sources_stamp

OPERATION_SIGNATURE = types.void(POINTER, *[types.int64] * 7)
FUNCTIONS_BETWEEN_COLLECTIONS = 10


@functools.cache
def _prebuilt(kernel: Any) -> tuple[Any, bytes]:
    """A kernel that loops is translated once for each installation: how to call it, and its bitcode."""
    symbol, signature, options = f"{kernel.__module__}.{kernel.__name__}", OPERATION_SIGNATURE, {}
    if is_scalar := hasattr(kernel, "py_func"):
        kernel, options = kernel.py_func, {"fastmath": False}
        signature = types.float64(*[types.float64] * len(inspect.signature(kernel).parameters))
    entry = Entry(installation_folder(), symbol, sources_stamp("numerics", "machine"), host_stamp())
    code = entry.remembered(lambda: bitcode(c_module(symbol, kernel, signature, **options), not is_scalar))
    return types.ExternalFunction(symbol, signature), code


def build(source: str, exported: Collection[str]) -> Code:
    """Every function of the source has a density's signature. Each is translated alone, in linear time."""
    names: dict[str, Any] = {}
    for piece in re.split(r"(?m)^(?=def )", source):  # a whole long module's syntax tree takes 100 MB
        exec(compile(piece, "<compiled model>", "exec"), names)  # it holds none of the user's text
    functions, kernels = {}, []
    for name, value in names.items():
        if getattr(value, "__globals__", None) is names:
            functions[name], names[name] = value, types.ExternalFunction(name, DENSITY_SIGNATURE)
        elif callable(value) and not hasattr(value, "is_vectorisable"):
            names[name], code = _prebuilt(value)
            kernels.append(code)
    names |= BUILT_INS
    modules = []
    for name, function in functions.items():
        modules.append(c_module(name, function, DENSITY_SIGNATURE, distinct=True, **LEAN))
        modules[-1].get_function(name).add_function_attribute("noinline")
        if len(modules) % FUNCTIONS_BETWEEN_COLLECTIONS == 0:
            gc.collect(0)  # Numba's cycles, which the command line would let pile up
    return link([*modules, *kernels], exported)
