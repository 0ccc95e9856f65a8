"""Python functions to object code: Numba translates each one, and LLVM optimises them together, once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import codegen, compiler, registry
from numba.core.compiler_lock import global_compiler_lock

from mhdsl.machine.loading import Code, target_machine

POINTER = types.CPointer(types.float64)
DENSITY_SIGNATURE = types.float64(POINTER, POINTER, POINTER, POINTER, POINTER, types.int64)
# Full fastmath would assume away the infinities that rejection relies on.
OPTIONS: dict[str, Any] = {"nopython": True, "error_model": "numpy", "fastmath": {"contract", "reassoc"}}

Module = Any  # LLVM's
Function = TypeVar("Function", bound=Callable[..., Any])


def _locked(function: Function) -> Function:
    return cast("Function", global_compiler_lock(function))


class _Unfinished(codegen.JITCodeLibrary):
    """Numba would optimise each function and emit machine code for it, again in every caller."""

    def _optimize_functions(self, ll_module: Module) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@_locked
def translate(function: Callable[..., Any], arguments: Any, returns: Any = None, **options: Any) -> Any:
    """Numba's result, whose library holds plain LLVM IR."""
    cpu: Any = options.pop("target", registry.cpu_target)
    flags: Any = compiler.Flags()
    pipeline = options.pop("pipeline", compiler.Compiler)
    cpu.options.parse_as_flags(flags, OPTIONS | options)
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    library = _Unfinished(cpu.target_context.codegen(), function.__name__)
    contexts = cpu.typing_context, cpu.target_context
    return compiler.compile_extra(
        *contexts, function, arguments, returns, flags, {}, library=library, pipeline_class=pipeline
    )


@_locked
def c_module(
    name: str, function: Callable[..., Any], signature: Any, distinct: bool = False, **options: Any
) -> Module:
    """LLVM IR in which `name` is a C function. `distinct` promises that its pointers do not overlap."""
    result = translate(function, signature.args, signature.return_type, **options)
    context, is_void = result.target_context, signature.return_type == types.void
    source = context.create_module(name)
    returned = ir.VoidType() if is_void else context.get_value_type(signature.return_type)
    wrapper = ir.Function(
        source, ir.FunctionType(returned, map(context.get_value_type, signature.args)), name
    )
    for argument in wrapper.args:
        if distinct and isinstance(argument.type, ir.PointerType):
            argument.add_attribute("noalias")
    builder = ir.IRBuilder(wrapper.append_basic_block())
    callee = context.declare_function(source, result.fndesc)
    _, value = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, wrapper.args
    )
    builder.ret_void() if is_void else builder.ret(value)
    module = llvm.parse_assembly(str(source))
    result.library.finalize()
    module.link_in(result.library._final_module)
    module.get_function(result.fndesc.llvm_func_name).add_function_attribute("alwaysinline")
    _hide_all_but(module, [name])
    return module


def _hide_all_but(module: Module, names: Collection[str]) -> None:
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in names:
            value.linkage = "internal"


def bitcode(module: Module, inlined: bool) -> bytes:
    """For linking later. `inlined` functions are compiled into each caller, where sizes are constants."""
    for function in module.functions if inlined else ():
        if not function.is_declaration and not any(b"noinline" in text for text in function.attributes):
            function.add_function_attribute("alwaysinline")
    _optimise(module, target_machine(), level=1)
    return bytes(module.as_bitcode())


def link(modules: Iterable[Module | bytes], exported: Collection[str]) -> Code:
    whole, *others = (llvm.parse_bitcode(m) if isinstance(m, bytes) else m for m in modules)
    for module in others:
        whole.link_in(module)
    _hide_all_but(whole, exported)
    machine = target_machine()
    _optimise(whole, machine, level=3)
    declared = (value for value in (*whole.functions, *whole.global_variables) if value.is_declaration)
    return Code(machine.emit_object(whole), tuple(v.name for v in declared if not v.name.startswith("llvm.")))


def _optimise(module: Module, machine: Any, level: int) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = level > 1
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
