"""Steps that draw the unknowns that were summed out or deferred, given everything else."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import sympy
from sympy import Expr, S, Symbol

from mhdsl.ir.array import Array, over
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.indexed import Element, LogSumExp, new_index
from mhdsl.ir.operations.path import Path
from mhdsl.ir.steps import Loop, Loops, Rows, Step
from mhdsl.passes.buckets import digit
from mhdsl.passes.joint import Joint, Summed
from mhdsl.passes.marginalise import chain_tables, defined, drawn_state, given_states
from mhdsl.passes.workspace import Workspace


class Recovery(NamedTuple):
    evaluator: Evaluator  # its steps lead from the parameters and the noise to the unknowns
    noise: dict[Symbol, int]  # arrays of uniform variates, and their sizes


def from_parameters(joint: Joint) -> Workspace:
    """It computes the coordinates from the parameters, so that the terms can be had from a fit's draws."""
    workspace = Workspace(joint.evaluator)
    workspace.evaluator.partial = frozenset()
    for block in joint.blocks:
        if block.coordinate != block.site.variable.symbol:
            step = Step(block.coordinate, block.indices, block.rows, block.forward, accumulates=True)
            workspace.evaluator.define(step)
    return workspace


def recovery(joint: Joint) -> Recovery:
    """The last to be summed out is drawn first, and each of the others given those before it."""
    workspace, noise = from_parameters(joint), {}
    evaluator = workspace.evaluator
    for summed in joint.summed:
        uniforms = workspace.temporary(summed.shape)
        noise[uniforms] = math.prod(evaluator.shape(uniforms))
        evaluator.steps[summed.symbol] = [_drawn(workspace, joint, summed, uniforms)]
        if summed.code is not None:
            evaluator.shapes[summed.code] = ()
            evaluator.varying.add(summed.code)
            rows = Rows(loops_over(summed.variable.shape))
            step = Step(summed.variable.symbol, rows.indices, rows, digit(summed, rows.indices))
            evaluator.steps[step.array] = [step]
    return Recovery(evaluator, noise)


def deferred(joint: Joint) -> Recovery:
    """The steps of `joint` draw the coefficients from standard normals."""
    workspace, noise = from_parameters(joint), {}
    evaluator = workspace.evaluator
    for normals in joint.deferred_noise:
        shape = evaluator.shapes[normals]
        uniforms, rows = workspace.temporary((2, *shape)), Rows(loops_over(shape))
        noise[uniforms] = math.prod(evaluator.shape(uniforms))
        # Box and Muller's formula, which vectorises where the normal quantile would not.
        length, turn = (Element(uniforms, k, *rows.indices) for k in (1, 2))
        body = sympy.sqrt(-2 * sympy.log(1 - length)) * sympy.cos(2 * sympy.pi * turn)
        evaluator.define(Step(normals, rows.indices, rows, body))
    return Recovery(evaluator, noise)


def loops_over(shape: Sequence[Expr]) -> Loops:
    return tuple(Loop(new_index("i"), S.One, S(length)) for length in shape)


def _drawn(workspace: Workspace, joint: Joint, summed: Summed, uniforms: Symbol) -> Step:
    rows = Rows(summed.loops)
    at = (*given_states(joint, summed), *rows.indices)
    if summed.pair is None:
        log_uniform = sympy.log(Element(uniforms, *rows.indices))
        state = drawn_state(lambda k: defined(Element(summed.single, k, *at)), summed.width, log_uniform)
    else:
        noise = Array(summed.shape[-1:], partial(Element, uniforms, *rows.indices))
        tables = chain_tables(summed.single, summed.pair, workspace.evaluator.shapes, at)
        rows = rows.within(*loops_over(noise.shape))
        state = Path.of(*tables, noise).at(rows.indices[-1])
    return Step(summed.symbol, rows.indices, rows, summed.first + state - 1, summed.variable.span)


def from_neighbours(workspace: Workspace, summed: Summed, ahead: bool) -> Callable[..., Expr]:
    """The log weight that the chain ahead of an element, or behind it, gives to each of its states.

    It is read as `single` is. Separate chains lie side by side, so that a step of them all vectorises.
    """
    (*others, length), t = workspace.evaluator.shapes[summed.single], new_index("t")
    table, loops = workspace.temporary((length, *others)), loops_over(others)
    k, *at = Rows(loops).indices
    end, here, there = (length, t - 1, t) if ahead else (S.One, t, t - 1)
    is_steady = workspace.evaluator.shapes[summed.pair][-1] == 1

    def through(j: Expr) -> Expr:
        move = defined(Element(summed.pair, *((k, j) if ahead else (j, k)), *at, S.One if is_steady else t))
        return move + defined(Element(summed.single, j, *at, there)) + Element(table, there, j, *at)

    rows = Rows((Loop(t, S(2), length), *loops))
    workspace.evaluator.define(Step(table, (end, k, *at), Rows(loops), S.Zero))
    workspace.evaluator.define(Step(table, (here, k, *at), rows, over(summed.width, through, LogSumExp)))
    return lambda *indices: Element(table, indices[-1], *indices[:-1])
