"""From a checked model to the compiler's product."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sympy import Expr, S, Symbol

from mhdsl.analysis.convexity import is_log_concave
from mhdsl.analysis.outline import Outline
from mhdsl.codegen.compiled import DENSITY_FUNCTION, CompiledModel, proposal_function
from mhdsl.codegen.loops import Lines
from mhdsl.codegen.memory import Memory
from mhdsl.codegen.program import Probe, Program
from mhdsl.codegen.proposals import ProposalWriter
from mhdsl.codegen.refit import Refit
from mhdsl.codegen.spikes import find_spikes
from mhdsl.codegen.starts import Starts
from mhdsl.codegen.walls import has_walls
from mhdsl.ir.indexed import Element
from mhdsl.ir.steps import Rows, Step
from mhdsl.machine.loading import Code, host_stamp
from mhdsl.machine.store import Entry, model_folder, sources_stamp
from mhdsl.model.scope import located
from mhdsl.passes.inline import Inliner, inlined
from mhdsl.passes.joint import Joint
from mhdsl.passes.marginalise import summed_out
from mhdsl.passes.recentre import ENABLED, Recentred, recentred
from mhdsl.passes.workspace import Workspace
from mhdsl.sampling.target import Floats

CALL_NANOSECONDS = 10


class Assembly:
    """A model's generated source and data. Writing them needs no Numba."""

    def __init__(self, plain: Joint, outline: Outline, collapse: bool = True, recentre: bool = True) -> None:
        changed, self.priors = recentred(plain) if recentre else (plain, [])
        self.joint = summed_out(inlined(changed)) if self.priors else outline.joint
        self.workspace = Workspace(self.joint.evaluator)
        self.memory = memory = Memory(self.workspace)
        for array in (ENABLED, *(a for prior in self.priors for a in (prior.precision, prior.centre))) * bool(
            self.priors
        ):
            memory.allocate(array, "settings")
        self.density = program = Program(self.joint, self.workspace, memory, collapse)
        program.add_terms(self.joint.terms)
        self.outline = outline
        arrays = {name: self._shown(*what) for name, what in outline.shown.items()}
        probes = self._probes(self.priors)
        lines = program.source(DENSITY_FUNCTION, list(arrays.values()), probes)
        offsets = {name: memory.place(array).offset for name, array in arrays.items()}
        self.values = {n: slice(offsets[n], offsets[n] + memory.size(array)) for n, array in arrays.items()}
        self.refit = self._refit(self.priors) if probes else None

        self.programs, self.proposals = [program], []
        for number, proposal in enumerate(self.joint.model.proposals):
            with located(proposal.span):
                writer = ProposalWriter(self.joint, proposal, memory)
                own, coordinates = writer.write(proposal_function(number))
            lines += own
            self.programs += writer.programs
            self.proposals.append((proposal.variable.name, coordinates))
        self.source = "\n".join([*self._imports(), *lines, ""])
        self.data = memory.pack_data()

    def _shown(self, array: Symbol, places: Any) -> Symbol:
        """A copy in scratch, unless the array is there already."""
        program, workspace = self.density, self.workspace
        shape = workspace.evaluator.shape(array)
        if places is None and array not in self.memory.places:
            program.need([array])
            return array
        loops = workspace.loops(*(shape if places is None else [len(places)]))
        at: Sequence[Expr] = Rows(loops).indices
        if places is not None:
            columns = np.unravel_index(places, shape) if shape else ()
            at = [Element(workspace.column(column + 1, integer=True), *at) for column in columns]
        copy = workspace.temporary([loop.high for loop in loops])
        program.add(Step(copy, Rows(loops).indices, Rows(loops), Element(array, *at)))
        return copy

    def _at_prior(self, prior: Recentred, body: Expr) -> Step | None:
        return self.workspace.rectangular(Step(prior.printed, prior.block.indices, prior.block.rows, body))

    def _probes(self, priors: Sequence[Recentred]) -> list[Probe]:
        """All sites' x, then their adjoints, their locations and their scales."""
        probes: list[list[Probe]] = [[], [], [], []]
        inline = Inliner(self.joint) if priors else S
        for prior in priors:
            steps = [self._at_prior(prior, inline(body)) for body in (prior.location, prior.scale)]
            for number, step in enumerate(filter(None, steps)):
                self.density.need([step.left, step.body])
                loops = step.rows.loops
                probes[number].append(Probe(step.left, loops, adjoint=bool(number)))
                probes[2 + number].append(Probe(self.density.lowering.stored(step.body, loops), loops))
        return [probe for kind in probes for probe in kind]

    def _refit(self, priors: Sequence[Recentred]) -> Refit:
        columns: list[list[Any]] = [[], [], []]
        for prior in priors:
            if (step := self._at_prior(prior, S.Zero)) is not None:
                for column, array in zip(columns[1:], (prior.precision, prior.centre), strict=True):
                    column.append(self.memory.offsets(Element(array, *step.indices), step.rows.loops))
                columns[0].append(self.density.starts[prior.block] + np.arange(len(columns[1][-1])))
        coordinates, precisions, centres = map(np.concatenate, columns)
        return Refit(coordinates, precisions, centres, self.memory.place(self.density.probed).offset)

    def _imports(self) -> Lines:
        kernels = {kernel for program in self.programs for kernel in program.writer.printer.kernels}
        kernels |= {"choices.clamp"} if self.memory.clamps else set()
        imports = (
            "from mhdsl.numerics.{} import {}".format(*kernel.split(".")) for kernel in sorted(kernels)
        )
        return ["import math", "", *imports]

    def product(self) -> CompiledModel:
        exported = DENSITY_FUNCTION, *map(proposal_function, range(len(self.proposals)))
        printed, coordinates = self.outline.joint, self.outline.coordinates
        integers = sum(len(places) for block, places in coordinates.places.items() if block.integer)
        settings = np.zeros(self.memory.used["settings"] + 1)
        settings[0] = bool(self.priors)
        cost = CALL_NANOSECONDS + self.density.writer.cost
        product = CompiledModel(
            self.source, _code(self.source, exported), self.data, settings,
            coordinates.size - integers, integers, self.memory.used["scratch"] + 1, cost,
            self.values, np.empty((0, coordinates.size)), proposals=tuple(self.proposals), refit=self.refit,
            collapses=tuple(self.density.notes), log_concave=not self.priors and is_log_concave(printed),
        )  # fmt: skip
        target = product.target()

        def constrain(positions: Floats) -> dict[Symbol, Floats]:
            return self.outline.parameters(product.shown(target, settings, positions), len(positions))

        maker = Starts(coordinates, {prior.block.site for prior in self.priors})
        starts = maker.dispersed(constrain)
        walls = _has_bounds(printed) or has_walls(replace(target, starts=starts))
        suggested = maker.at_components(starts, constrain)
        from_printed = self.refit.bound_to(target).from_printed if self.refit else np.asarray
        spikes = find_spikes(maker, starts, constrain, from_printed)
        return replace(product, starts=starts, mode_starts=suggested, spikes=spikes, has_walls=walls)


def _has_bounds(joint: Joint) -> bool:
    """Whether continuous coordinates have ends that no transform removes."""
    continuous = {block.coordinate for block in joint.blocks if not block.integer}
    bounds: Iterable[Expr] = (term.body for term in joint.terms if term.kind == "support")
    return not continuous.isdisjoint(joint.ancestors(bounds))


@functools.lru_cache(32)
def _code(source: str, exported: tuple[str, ...]) -> Code:
    """The source holds sizes but no data, so other data of the same shape usually finds it here."""

    def build() -> Code:
        from mhdsl.codegen.native import build

        return build(source, exported)

    return Entry(model_folder(), source, sources_stamp("numerics", "machine"), host_stamp()).remembered(build)
