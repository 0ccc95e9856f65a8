"""All that any stage knows about a scalar function. docs/extending.md says how to add one."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, ClassVar, TypeVar

import numpy as np
from sympy import Expr, S, oo

from mhdsl.machine.instructions import Kernel

Formula = Callable[..., Expr]
Interval = tuple[Any, Any]  # open
Function = TypeVar("Function", bound=Formula)

REALS: Interval = (-oo, oo)
POSITIVE: Interval = (0, oo)
NEGATIVE: Interval = (-oo, 0)
NON_NEGATIVE: Interval = (-math.ulp(0.0), oo)
UNIT: Interval = (0, 1)
SIGNED_UNIT: Interval = (-1, 1)
RISES, FALLS = 1, -1
CONVEX, CONCAVE = 1, -1

RECORDS: list[type[Record]] = []
_OF_SYMPY: dict[type, type[Record]] = {}
# What a model may call on each element: the names of its arguments, and its formula.
CALLS: dict[str, tuple[tuple[str, ...], Formula]] = {}
# Functions of SymPy's that a plug-in may use, in terms of those that have records.
REPLACEMENTS: dict[type, Formula] = {}


class Record:
    """A subclass that has a kernel is registered. A fact that is left out is taken to be unknown."""

    function: ClassVar[Any]  # the class of its nodes
    called: ClassVar[str] = ""  # its name in the language
    takes: ClassVar[tuple[str, ...]] = ("x",)
    pairwise: ClassVar[bool] = False  # more arguments are taken two at a time
    replaces: ClassVar[type | None] = None  # SymPy's version of it

    kernel: ClassVar[Kernel | None] = None  # plain Python that can be compiled, or a function of `math`
    cost: ClassVar[float] = 15.0  # rough nanoseconds; under 10 promises that a loop of it vectorises
    gates: ClassVar[bool] = False  # it can pass a derivative of exactly 0 to an argument that is not finite

    # For each argument, where the function is defined. It is smooth there, unless it has a `flaw`.
    domain: ClassVar[tuple[Interval, ...]] = ()
    flaw: ClassVar[str] = ""  # "kink" or "jump"
    image: ClassVar[Interval] = REALS
    curvature: ClassVar[int] = 0
    direction: ClassVar[int] = 0  # in every argument, on its branch
    branch: ClassVar[Interval | None] = None  # for a function that is not monotone on its whole domain
    mirrors: ClassVar[bool] = False  # f(-x) = f(x), and its branch is the positive numbers
    period: ClassVar[Any] = None  # the branch is one period, or half of one that then repeats negated
    inverted: ClassVar[Formula | None] = None  # the inverse on the branch, written so that it does not cancel
    # What it is like as one argument tends to -oo, 0 or oo: the difference tends to 0, and the ratio to 1.
    asymptotes: ClassVar[Callable[..., Mapping[Any, Any]] | None] = None
    asymptotic_in: ClassVar[int] = -1

    logarithm: ClassVar[Formula | None] = None  # its logarithm, where that survives its overflow or underflow
    antilog: ClassVar[Formula | None] = None  # what it is the logarithm of
    log_complement: ClassVar[Formula | None] = None  # log(1 - p), if it is the log of a probability p
    symmetric_cdf: ClassVar[bool] = False  # F(-x) = 1 - F(x)
    as_cdf: ClassVar[Formula | None] = None  # that F, for an odd function that is a multiple of 2F - 1

    notation: ClassVar[str] = ""  # its name on the page, or "log " and the name of what it is the log of
    meaning: ClassVar[str] = ""  # for the page's glossary
    brackets: ClassVar[str] = ""  # in place of a name
    textbook: ClassVar[Callable[..., Expr | None] | None] = None  # what the page shows in its place
    slope_of: ClassVar[tuple[type[Record], int] | None] = None  # a function, and which argument, from 1

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "function" in vars(cls):
            _OF_SYMPY[cls.function] = cls
        else:
            cls.function = cls
        if "kernel" in vars(cls):
            RECORDS.append(cls)
        if vars(cls).get("called"):
            CALLS[cls.called] = cls.takes, cls.call
        if cls.replaces is not None:
            _OF_SYMPY[cls.replaces], REPLACEMENTS[cls.replaces] = cls, cls.call

    @classmethod
    def call(cls, *arguments: Expr) -> Expr:
        return reduce(cls.function, arguments) if cls.pairwise else cls.function(*arguments)

    @classmethod
    def on_arrays(cls, *arguments: Any) -> Any:
        """The values in NumPy, with broadcasting. By default, those of the compiled kernel."""
        return by_kernel(cls, *arguments)

    @classmethod
    def outside(cls, *arguments: Expr) -> list[tuple[Expr, Expr]]:
        """Pairs (a, b) such that the function has no value where a < b."""
        pairs = ((argument, *map(S, ends)) for argument, ends in zip(arguments, cls.domain, strict=False))
        gaps = (gap for x, low, high in pairs for gap in ((x, low), (high, x)))
        return [(a, b) for a, b in gaps if a != oo and b != -oo]

    @staticmethod
    def shown(*arguments: Expr) -> tuple[Expr, ...]:
        """The arguments that its notation takes."""
        return arguments


def record_of(node: Expr) -> type[Record]:
    """For anything else, a record with no facts."""
    return type(node) if isinstance(node, Record) else _OF_SYMPY.get(type(node), Record)


def shorthand(*takes: str) -> Callable[[Function], Function]:
    """Let models call a formula in other functions, by the name of the Python function that builds it."""

    def register(formula: Function) -> Function:
        CALLS[formula.__name__.strip("_")] = takes, formula
        return formula

    return register


def by_kernel(record: type[Record], *arguments: Any) -> Any:
    from mhdsl.machine.kernels import on_arrays  # LLVM is slow to load

    return on_arrays(record.kernel)(*arguments)


def scipy_special() -> Any:
    import scipy.special  # slow to load

    return scipy.special


def quietly(function: Callable[..., Any]) -> Any:
    """An `on_arrays` method that gives infinities and NaN without a warning."""
    return staticmethod(np.errstate(divide="ignore", over="ignore", invalid="ignore")(function))
