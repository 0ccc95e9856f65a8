"""A generated module to object code. Only a model that no cache has seen imports this, and so Numba."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Collection
from types import FunctionType
from typing import Any

from numba import types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager

from mhdsl.machine.building import DENSITY_SIGNATURE, POINTER, c_module, inlinable, link
from mhdsl.machine.loading import Code, host_stamp
from mhdsl.machine.store import Entry, installation_folder, sources_stamp

OPERATION_SIGNATURE = types.void(POINTER, *[types.int64] * 7)


class _Direct(compiler.CompilerBase):
    """Generated code is loops over doubles, and needs none of Numba's rewrites."""

    def define_pipelines(self) -> list[Any]:
        passes = PassManager("direct")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            typed_passes.NopythonTypeInference,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(step)
        passes.finalize()
        return [passes]


def _symbol(kernel: str) -> str:
    return f"mhdsl.{kernel}"


def _python(kernel: str) -> Any:
    module, name = kernel.split(".")
    return getattr(importlib.import_module(f"mhdsl.numerics.{module}"), name)


@functools.cache
def _operation(kernel: str) -> bytes:
    entry = Entry(installation_folder(), kernel, sources_stamp("numerics", "machine"), host_stamp())
    return entry.remembered(lambda: inlinable(c_module(_symbol(kernel), _python(kernel), OPERATION_SIGNATURE)))


def build(source: str, exported: Collection[str], operations: Collection[str]) -> Code:
    """Every function of the source has a density's signature. Each is translated alone, in linear time."""
    names: dict[str, Any] = {}
    exec(compile(source, "<compiled model>", "exec"), names)  # it holds none of the user's text
    functions = {name: f for name, f in names.items() if isinstance(f, FunctionType) and f.__globals__ is names}
    names |= {name: types.ExternalFunction(name, DENSITY_SIGNATURE) for name in functions}
    names |= {k.partition(".")[2]: types.ExternalFunction(_symbol(k), OPERATION_SIGNATURE) for k in operations}
    modules = []
    for name, function in functions.items():
        modules.append(c_module(name, function, DENSITY_SIGNATURE, True, pipeline=_Direct, _nrt=False))
        modules[-1].get_function(name).add_function_attribute("noinline")
    return link([*modules, *map(_operation, operations)], exported)
