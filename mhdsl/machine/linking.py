"""Modules of LLVM IR, joined and optimised together."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any

import llvmlite.binding as llvm

from mhdsl.machine.loading import Code, target_machine

Module = Any  # LLVM's


def inlinable(module: Module, name: str) -> bytes:
    """Bitcode to be compiled into each caller, where it vectorises and its sizes are constants."""
    # `add_function_attribute` would do, but llvmlite 0.45 puts the attribute on the result.
    module = llvm.parse_assembly(re.sub(r"(?m)^(define .*) \{$", r"\1 alwaysinline {", str(module)))
    _inline(module, [name])
    return bytes(module.as_bitcode())


def link(
    module: Module, exported: Collection[str], parts: Iterable[bytes | Code] = (), level: int = 3
) -> Code:
    """Object code for a module. The parts are what it calls: bitcode to inline, or finished code."""
    finished = []
    for part in parts:
        if isinstance(part, Code):
            finished.append(part)
        else:
            module.link_in(llvm.parse_bitcode(part))
    _inline(module, exported)
    machine = target_machine()
    _optimise(module, machine, level)
    externals = [value.name for value in _symbols(module) if value.is_declaration]
    return Code(
        (machine.emit_object(module), *(file for code in finished for file in code.object_files)),
        (*externals, *(name for code in finished for name in code.externals)),
    )


def _symbols(module: Module) -> list[Any]:
    return [*module.functions, *module.global_variables]


def _inline(module: Module, exported: Collection[str]) -> None:
    """Before any arithmetic is rewritten, so that what two kernels have in common is computed once."""
    for value in _symbols(module):
        if not value.is_declaration and value.name not in exported:
            value.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    _add_pruning(passes)
    passes.run(module, llvm.create_pass_builder(target_machine(), llvm.create_pipeline_tuning_options()))


def _optimise(module: Module, machine: Any, level: int) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = True
    builder = llvm.create_pass_builder(machine, tuning)
    passes = builder.getModulePassManager()
    _add_pruning(passes)
    passes.run(module, builder)


def _add_pruning(passes: Any) -> None:
    """Remove the error paths of functions that turn out never to raise. Those would need Numba to load."""
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
