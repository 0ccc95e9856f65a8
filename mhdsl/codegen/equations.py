"""The solver of one system: its rates as generated code, and a copy of `numerics.solver` around them."""

from __future__ import annotations

import ast
import ctypes
import functools
import re
from collections.abc import Callable
from dataclasses import replace
from importlib import resources
from typing import Any

import numpy as np
from sympy import S, oo

from mhdsl.codegen.loops import Lines
from mhdsl.codegen.memory import Memory, Place
from mhdsl.codegen.module import module_source
from mhdsl.codegen.printer import Generated
from mhdsl.codegen.program import FunctionWriter
from mhdsl.ir.equations import Solution, Solver, System, expected_steps
from mhdsl.ir.indexed import Element, symbols_of
from mhdsl.ir.steps import Rows, Step
from mhdsl.machine.instructions import Kernel
from mhdsl.machine.kernels import cached_module, imported_kernels
from mhdsl.machine.loading import Library
from mhdsl.machine.translation import constants_in
from mhdsl.numerics import solver
from mhdsl.numerics.choices import clamp
from mhdsl.passes.flatten import TOTAL, Program
from mhdsl.passes.lower import lower, order
from mhdsl.passes.workspace import Workspace

# Beyond these, inlining each stage takes LLVM longer than it saves. The lines include the rates' gradient.
MOST_INLINED_STATES, LONGEST_INLINED = 5, 200
# In nanoseconds, for a step and its adjoint. Each has six stages, which wait for one another.
STEP_COST, STATE_COST, RATE_COPIES = 100, 12, 9
EXACT_FILES = ("layout", "exact", "events")
ADAPTIVE_FILES = ("layout", "tableaux", "steps", "control", "events")
_WORDS = re.compile(r'""".*?"""|#[^\n]*|(?<![\w.])\w+', re.DOTALL)


def write_solver(system: System) -> Solver:
    rates = _Rates(system)
    states, suffix = system.size(system.states), f"_{system.number}"
    given = {
        "STATES": states,
        "CONSTANTS": system.size(system.constants),
        "SCRATCH_SIZE": rates.memory.used["scratch"] + 1,
        "RATES_AT": rates.places[0],
        "SWITCH_AT": rates.places[1],
        "IS_EXACT": system.is_linear,
        "IS_FORCED": any(system.time in symbols_of(step.body) for step in system.rates),
        "HAS_SWITCHES": system.next_switch != oo,
        "HAS_UNKNOWN_TIMES": system.has_unknown_times,
    }
    files = list(map(_file, EXACT_FILES if system.is_linear else ADAPTIVE_FILES))
    constants = "\n".join(f"{name} = {value}" for name, value in given.items())
    text = "\n\n\n".join(["\n".join(rates.lines).strip(), constants, *(body for body, _ in files)])
    statements = ast.parse(text).body
    sizes = constants_in(statements)
    # Each system's names get its number. Without an underscore first, a function is not inlined.
    renamed = {name: name + suffix for name in (*sizes, *(s.name for s in statements if hasattr(s, "name")))}
    if states > MOST_INLINED_STATES or len(rates.lines) > LONGEST_INLINED:
        renamed = {name: new.removeprefix("_") for name, new in renamed.items()}
    text = _WORDS.sub(lambda word: renamed.get(word[0], word[0]), text)
    kernels = frozenset(rates.kernels.union(*(imported for _, imported in files)))
    kernel, adjoint = (Generated(renamed[name], text, kernels) for name in ("solve", "solve_adjoint"))

    def cost(subjects: int, inputs: int, events: int, *others: int) -> float:
        """Of the kernel, and again of the adjoint."""
        if system.is_linear:
            return (subjects + events / states) * (80 + 5 * (states + 1) ** 3) + 5 * events
        step = STEP_COST + STATE_COST * states + RATE_COPIES * rates.cost
        return expected_steps(subjects, events, states) * step / 2 + 10 * events

    members = {"kernel": kernel, "adjoint": adjoint, "cost": staticmethod(cost)}
    on_arrays = _on_arrays(kernel, sizes["RECORD_SIZE"], sizes["WORK_SIZE"])
    operation = type(Solution.__name__, (Solution,), members | {"on_arrays": staticmethod(on_arrays)})
    return Solver(operation, rates.memory.pack_data().tolist(), sizes["RECORD_SIZE"], sizes["WORK_SIZE"])


@functools.cache
def _file(name: str) -> tuple[str, set[Kernel]]:
    """Its text after its imports, and the kernels that it calls."""
    text = resources.files(solver).joinpath(f"{name}.py").read_text(encoding="utf-8")
    imports = [node for node in ast.parse(text).body if isinstance(node, ast.ImportFrom)]
    own = {f"{solver.__name__}.{name}" for name in ("system", *EXACT_FILES, *ADAPTIVE_FILES)}
    outside: list[ast.stmt] = [node for node in imports if node.module not in {*own, "__future__"}]
    lines = text.splitlines()[imports[-1].end_lineno if imports else 0 :]
    return "\n".join(lines).strip(), set(imported_kernels(ast.Module(outside, [])).values())


class _Rates:
    """The two functions that `numerics.solver.system` describes."""

    def __init__(self, system: System) -> None:
        self.system, self.workspace = system, Workspace(system.evaluator)
        self.memory = Memory(self.workspace)
        self.seeds = self.workspace.temporary([system.size(system.states)])
        for offset, array in enumerate((system.time, system.moment, self.seeds)):
            self.memory.places[array] = Place("settings", offset)
        self.lines: Lines = []
        self.kernels: set[Kernel] = {clamp}
        self.places: list[int] = []
        self.cost = self._write("_system", system.rates)
        time = self.workspace.temporary([1])
        self._write("next_switch", (Step(time, (S.One,), Rows(), system.next_switch, system.rates[0].span),))

    def _write(self, name: str, steps: tuple[Step, ...]) -> float:
        """Gives its cost."""
        workspace, system, result = self.workspace, self.system, steps[0].array
        arrays = (*system.states, *system.constants)
        loops = workspace.loops(*workspace.evaluator.shape(result))
        inputs = {array: system.size(arrays[:k]) for k, array in enumerate(arrays)}
        weighted = Element(self.seeds, loops[0].symbol) * Element(result, loops[0].symbol)
        term = Step(TOTAL, (), Rows(loops), weighted, steps[0].span, accumulates=True)
        if steps[0].accumulates:  # a sum cannot lie where the outputs do
            indices, summed = Rows(loops).indices, workspace.spanning(loops)
            copy = Step(result, indices, Rows(loops), Element(summed, *indices), steps[0].span)
            steps = (*(replace(step, array=summed) for step in steps), copy)
        flat = tuple(filter(None, map(workspace.rectangular, steps)))
        program = Program(workspace, system.size(arrays), inputs, flat, (term,), {name: result}, (), None)
        self.memory.begin_function()
        writer = FunctionWriter(order(lower(program)), self.memory)
        self.lines += writer.source(name)
        self.kernels |= writer.writer.printer.kernels
        self.places.append(self.memory.place(result).offset)
        return writer.writer.cost


def _on_arrays(kernel: Generated, record_size: int, work_size: int) -> Callable[..., Any]:
    """The kernel at each of a stack of operands. It is compiled when first needed."""

    @functools.cache
    def library() -> Library:
        return Library(cached_module(module_source([], {kernel}), (kernel.__name__,)))

    def on_arrays(*operands: Any) -> Any:
        pairs = list(zip(operands, Solution.takes.values(), strict=True))
        leading = np.broadcast_shapes(*(x.shape[: x.ndim - len(axes)] for x, axes in pairs))
        stacks = [np.broadcast_to(x, leading + x.shape[-len(axes) :]) for x, axes in pairs]
        lengths = {k: n for x, axes in pairs for k, n in zip(axes, x.shape[-len(axes) :], strict=True)}
        lengths |= zip(Solution.counted, (2 * record_size, work_size), strict=True)
        results, work = np.empty((*leading, lengths["e"])), [np.zeros(lengths[k]) for k in Solution.work]
        kinds = [ctypes.c_void_p] * (len(stacks) + 1 + len(work)) + [ctypes.c_int64] * len(lengths)
        solve = ctypes.CFUNCTYPE(None, *kinds)(library().function(kernel.__name__).address)
        for at in np.ndindex(leading):
            arrays = [*(np.array(stack[at], float, order="C") for stack in stacks), results[at], *work]
            solve(*(array.ctypes.data for array in arrays), *lengths.values())
        return results

    return on_arrays
