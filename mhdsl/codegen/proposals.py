"""A user's `propose` statement as code: a draw by inversion, and the Hastings ratio in coordinates."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr, Symbol

from mhdsl.codegen.definitions import function
from mhdsl.codegen.loops import Lines
from mhdsl.codegen.memory import Memory, Place
from mhdsl.codegen.program import FunctionWriter
from mhdsl.errors import ModelError
from mhdsl.ir.indexed import Element
from mhdsl.ir.steps import Step
from mhdsl.model.checked import Proposal
from mhdsl.passes.blocks import Block
from mhdsl.passes.coordinates import Coordinates
from mhdsl.passes.flatten import flatten
from mhdsl.passes.inline import Inliner
from mhdsl.passes.joint import Joint, Term, argument_guards
from mhdsl.passes.lower import lower, order
from mhdsl.sampling.target import DENSITY, VALUES
from mhdsl.simulation.noise import quantile


class ProposalWriter:
    """`other` is the candidate's array of coordinates: it lies in the argument `gradient`."""

    def __init__(self, joint: Joint, proposal: Proposal, memory: Memory) -> None:
        self.joint, self.proposal, self.memory, self.workspace = joint, proposal, memory, memory.workspace
        blocks = [block for block in joint.blocks if block.site.variable.symbol == proposal.variable.symbol]
        self.block: Block = blocks[0]
        if len(blocks) > 1 or self.block.site.structure:
            raise self._refusal()
        self.writers: list[FunctionWriter] = []
        self.start = Coordinates(joint).slices[self.block].start

    def _refusal(self) -> ModelError:
        message = f"to take a proposal, all of `{self.proposal.variable.name}` must come from one plain `~`"
        return ModelError(message, self.proposal.span, "elements that are tied together take none")

    def _function(
        self, name: str, others: list[Symbol], steps: tuple[Step, ...] = (), terms: tuple[Term, ...] = ()
    ) -> Lines:
        """It runs the `steps`, or adds up the `terms`."""
        shapes = self.joint.shapes | dict.fromkeys(others, self.proposal.variable.shape)
        joint = replace(self.joint, steps=self.joint.steps + steps, terms=terms, shapes=shapes, recentred=())
        program = flatten(joint, {step.array.name: (step.array, None) for step in steps}, self.workspace)
        if self.block.coordinate not in program.inputs:
            raise self._refusal()
        self.memory.begin_function()
        self.memory.places |= dict.fromkeys(others, Place("gradient", self.start))
        self.writers.append(FunctionWriter(order(lower(program)), self.memory))
        return self.writers[-1].source(name, gradient=False)

    def _at_rows(self, expression: Expr) -> Expr:
        """An expression in the block's indices, at the proposal's."""
        return expression.xreplace(dict(zip(self.block.indices, self.proposal.indices, strict=True)))

    def write(self, name: str) -> tuple[Lines, NDArray[np.int64]]:
        """The source, and the coordinates that it moves."""
        proposal, transform, inline = self.proposal, self.block.transform, Inliner(self.joint)
        value, coordinate = sympy.Dummy(real=True), sympy.Dummy(real=True)
        forward, inverse, log_jacobian = value, coordinate, sympy.S.Zero
        if transform is not None:
            maps = transform.forward(value), transform.inverse(coordinate), transform.log_jacobian(coordinate)
            forward, inverse, log_jacobian = map(self._at_rows, maps)

        uniforms, other = (self.workspace.temporary(proposal.variable.shape) for _ in range(2))
        proposed = quantile(proposal.distribution, Element(uniforms, *proposal.indices))
        drawn = inline(forward.xreplace({value: proposed}))
        draw = Step(other, proposal.indices, proposal.rows, drawn, proposal.span)
        lines = self._function(f"{name}_draw", [uniforms, other], steps=(draw,))

        at_other = {coordinate: Element(other, *proposal.indices)}
        density = proposal.distribution.log_density_anywhere(inverse.xreplace(at_other))
        guards = argument_guards(proposal.distribution, proposal.rows, self.workspace.evaluator)
        parts = [(proposal.rows, density + log_jacobian.xreplace(at_other)), *guards]
        terms = tuple(Term("density", rows, inline(body), proposal.span) for rows, body in parts)
        lines += self._function(f"{name}_density", [other], terms=terms)

        grid = self.workspace.evaluator.grid(proposal.rows)
        places = self.workspace.evaluator.positions(other, proposal.indices, grid)
        rest = "data, settings, scratch"
        body = [
            f"{name}_draw(position, gradient, {rest}, {VALUES})",
            f"forwards = {name}_density(position, gradient, {rest}, {DENSITY})",
            "if not forwards > -math.inf:",
            "    return -math.inf",
            f"return {name}_density(gradient, position, {rest}, {DENSITY}) - forwards",
        ]
        return lines + function(name, body), (self.start + grid.flat(places)).astype(np.int64)
