"""Numba cut down to loops over doubles. Loading its support for arrays, text and lists takes 0.4 seconds."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import compiler, cpu, fastmathpass, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.typing import context, mathdecl, templates
from numba.cpython import mathimpl, numbers  # noqa: F401  (importing registers them)
from numba.extending import lower_builtin, type_callable

_FUNCTIONS: Any = copy.copy(templates.builtin_registry)  # shares the lists that new functions join
_FUNCTIONS.attributes = []


class _Typing(context.BaseContext):
    def __init__(self) -> None:
        super().__init__()
        self._resolved: dict[Any, Any] = {}

    def resolve_function_type(self, func: Any, args: Any, kws: Any) -> Any:
        """The same few calls come up thousands of times."""
        key = func, tuple(map(types.unliteral, args))
        if key not in self._resolved:
            self._resolved[key] = super().resolve_function_type(*key, kws)
        return self._resolved[key]

    def install_registry(self, registry: Any) -> None:
        super().install_registry(_FUNCTIONS if registry is templates.builtin_registry else registry)

    def load_additional_registries(self) -> None:
        self.install_registry(mathdecl.registry)


class _Lowering(cpu.CPUContext):
    def load_additional_registries(self) -> None:
        self.install_registry(mathimpl.registry)

    def post_lowering(self, mod: Any, library: Any) -> None:
        """Nothing allocates, so Numba's run-time library is not linked."""
        fastmathpass.rewrite_module(mod, self.fastmath)


class _Target:
    options = cpu.CPUTargetOptions

    @cached_property
    def typing_context(self) -> Any:
        return _Typing()

    @cached_property
    def target_context(self) -> Any:
        return _Lowering(self.typing_context, "cpu")


class _Pipeline(compiler.CompilerBase):
    """No rewrites, and no single assignment: each variable keeps one type."""

    def define_pipelines(self) -> list[Any]:
        passes = PassManager("lean")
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


def _whole(value: float) -> int:
    return int(value)


type_callable(_whole)(lambda _: lambda value: types.int64)
lower_builtin(_whole, types.float64)(lambda _, builder, __, values: builder.fptosi(*values, ir.IntType(64)))

BUILT_INS = {"int": _whole}  # Numba's own `int` would load all the rest
LEAN: dict[str, Any] = {"target": _Target(), "pipeline": _Pipeline, "_nrt": False}  # options for `translate`
