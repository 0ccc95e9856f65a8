"""A model's Python module: the density, and a function for each `propose` statement."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set

import numpy as np
from sympy import Symbol

from mhdsl.codegen.compiled import DENSITY_FUNCTION, Module, proposal_function
from mhdsl.codegen.loops import Lines
from mhdsl.codegen.memory import Memory, Place
from mhdsl.codegen.printer import Generated
from mhdsl.codegen.program import FunctionWriter
from mhdsl.codegen.proposals import ProposalWriter
from mhdsl.codegen.refit import Refit
from mhdsl.ir.operations import Operation
from mhdsl.machine.instructions import Kernel
from mhdsl.model.scope import located
from mhdsl.numerics.choices import clamp
from mhdsl.passes.flatten import Probe, Program
from mhdsl.passes.joint import Joint
from mhdsl.passes.recentre import ENABLED
from mhdsl.passes.workspace import row_count

CALL_NANOSECONDS = 10
SOLVER_TOLERANCE = 1e-5  # to begin with; `workflow.accuracy` tightens it if the draws call for that


def generate(program: Program, joint: Joint) -> Module:
    memory = Memory(program.workspace)
    for prior in joint.recentred:
        for array in (ENABLED, prior.precision, prior.centre):
            memory.allocate(array, "settings")
    settings = np.zeros(memory.used["settings"] + 2)
    of_solvers = dict.fromkeys(_solver_settings(program), Place("settings", len(settings) - 2))
    memory.places |= of_solvers
    settings[0] = bool(joint.recentred)
    if of_solvers:
        settings[-1] = SOLVER_TOLERANCE

    density = FunctionWriter(program, memory)
    lines = density.source(DENSITY_FUNCTION)
    values = {name: memory.stretch(array) for name, array in program.outputs.items()}
    refit = _refit(program.probes, memory, memory.place(density.probed).offset) if program.probes else None

    writers, proposals = [density], []
    for number, proposal in enumerate(joint.model.proposals):
        with located(proposal.span):
            writer = ProposalWriter(joint, proposal, memory)
            own, coordinates = writer.write(proposal_function(number))
        lines += own
        writers += writer.writers
        proposals.append((proposal.variable.name, coordinates))
    return Module(
        source=module_source(lines, _kernels(writers, memory)),
        data=memory.pack_data(),
        settings=settings,
        scratch_size=memory.used["scratch"] + 1,
        cost=CALL_NANOSECONDS + density.writer.cost,
        value_cost=CALL_NANOSECONDS + density.value_cost,
        values=values,
        proposals=tuple(proposals),
        refit=refit,
        collapses=program.collapses,
    )


def generate_outputs(program: Program) -> Module:
    """For a program that has outputs and no terms. Only its mode VALUES does anything."""
    memory = Memory(program.workspace)
    writer = FunctionWriter(program, memory)
    lines = writer.source(DENSITY_FUNCTION, gradient=False)
    return Module(
        source=module_source(lines, _kernels([writer], memory)),
        values={name: memory.stretch(array) for name, array in program.outputs.items()},
        data=memory.pack_data(),
        settings=np.zeros(1),
        scratch_size=memory.used["scratch"] + 1,
        cost=CALL_NANOSECONDS,
        value_cost=CALL_NANOSECONDS,
        proposals=(),
        refit=None,
        collapses=program.collapses,
    )


def _refit(probes: Sequence[Probe], memory: Memory, probed: int) -> Refit:
    coordinates = [probe.start + np.arange(row_count(probe.loops)) for probe in probes]
    precisions = [memory.offsets(probe.precision, probe.loops) for probe in probes]
    centres = [memory.offsets(probe.centre, probe.loops) for probe in probes]
    return Refit(np.concatenate(coordinates), np.concatenate(precisions), np.concatenate(centres), probed)


def _solver_settings(program: Program) -> Iterator[Symbol]:
    """The arrays that stand for the last two settings, which `sampling.target` describes."""
    for call in (step.body for step in program.steps if isinstance(step.body, Operation)):
        operands = zip(call.takes, call.operands, strict=False)
        yield from (operand.args[0].args[0] for name, operand in operands if name == "settings")


def _kernels(writers: Sequence[FunctionWriter], memory: Memory) -> set[Kernel]:
    kernels = {kernel for function in writers for kernel in function.writer.printer.kernels}
    if memory.clamps:
        kernels.add(clamp)
    return kernels


def module_source(lines: Lines, kernels: Set[Kernel | Generated]) -> str:
    generated = [kernel for kernel in kernels if isinstance(kernel, Generated)]
    imported = set(kernels).union(*(kernel.kernels for kernel in generated)).difference(generated)
    imports = sorted(f"from {kernel.__module__} import {kernel.__name__}" for kernel in imported)
    sources = sorted({f"\n\n{kernel.source}" for kernel in generated})
    return "\n".join(["import math", "", *imports, *lines, *sources, ""])
