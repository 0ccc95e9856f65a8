"""A system of differential equations, and the operation that solves it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import sympy
from sympy import Expr, Symbol

from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.operations.record import Operation, Trouble
from mhdsl.ir.steps import Step


class Time(sympy.Dummy):  # type: ignore[misc]
    """The time within a rate."""


@dataclass(frozen=True)
class System:
    """One subject's equations. Its steps read the time, the moment, the states, the constants and data."""

    number: int  # within its model
    evaluator: Evaluator  # knows the data, and the shapes of the states and the constants
    time: Symbol
    moment: Symbol  # a time just after the last switch, which stands for the time in each switch
    states: tuple[Symbol, ...]
    constants: tuple[Symbol, ...]
    rates: tuple[Step, ...]  # of one vector, which has an element for each element of the states
    next_switch: Expr  # the first after the moment
    is_linear: bool  # in the states, with coefficients that only the switches change
    has_unknown_times: bool

    def size(self, arrays: tuple[Symbol, ...]) -> int:
        return sum(math.prod(self.evaluator.shape(array)) for array in arrays)


class Solution(Operation):
    """The state at each event of each subject. `numerics.solver.events` describes the operands.

    Each system has a subclass, with kernels that are written for it.
    """

    takes = {  # noqa: RUF012
        "inputs": "ji", "times": "e", "amounts": "e", "targets": "e", "firsts": "f", "data": "d",
        "settings": "s",
    }  # fmt: skip
    tables = ("targets", "firsts", "data", "settings")
    counted, gives, work = "tw", "e", ("e", "j", "t", "w")
    inexact = "the solution of a differential equation"
    failure = Trouble(
        "the differential equations explode, take too many steps, or are needed before their start",
        "give their parameters priors that rule this out",
    )


class Solver(NamedTuple):
    operation: type[Solution]
    data: list[float]  # that its rates read
    record_size: int  # of one step on the tape
    work_size: int


def expected_steps(subjects: int, events: int, states: int) -> float:
    """A rough count. Several states are often read at one time."""
    return 12 * subjects + 2 * events / states
