"""All that any stage needs to know of an operation on whole arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from sympy import Expr, S

from mhdsl.ir.array import Array, Shape
from mhdsl.ir.indexed import Node, Operand
from mhdsl.ir.steps import Rows

NEARLY_SINGULAR = 1e12  # a condition number


class Partial(NamedTuple):
    """The derivative with respect to an element of an operand, at each of some rows."""

    element: Expr
    rows: Rows
    slope: Expr


class Trouble(NamedTuple):
    cause: str
    cure: str


class Operation(Node):
    """`Operation(*operands, *counts, *indices)` is one element of the result.

    A shape has a letter for each axis, and one letter stands for one length. An axis marked `?` may be left
    out of an argument, and is then left out of the result. An operand called `included` is not an argument:
    it is 1 where the condition of `f(x[k] for k in 1:K if ...)` holds.

    Compiled code calls these two, with arrays in row order and the lengths in the order of their letters:

        kernel(*operands, result, *work, *lengths)
        adjoint(*operands, result, *work, *operands' adjoints, result's adjoint, *lengths)

    The second adds to the operands' adjoints, and may overwrite the result's adjoint and the work.
    """

    called: ClassVar[str] = ""  # in the language, if it is there
    takes: ClassVar[dict[str, str]]  # the name and shape of each operand
    tables: ClassVar[tuple[str, ...]] = ()  # operands that have no adjoint; data is then read in place
    triangles: ClassVar[tuple[str, ...]] = ()  # operands of which it reads only the lower triangle
    counted: ClassVar[str] = ""  # letters that no operand has, whose lengths are the `counts`
    gives: ClassVar[str] = ""
    work: ClassVar[tuple[str, ...]] = ()  # the shapes of what the kernel may write, and keep for the adjoint

    on_arrays: ClassVar[Callable[..., Any]]  # in NumPy, over any leading axes; NaN where there is no answer
    exactly: ClassVar[Callable[..., Any]]  # in SymPy, on nested lists; the result is indexed by a tuple
    kernel: ClassVar[Callable[..., None]]
    adjoint: ClassVar[Callable[..., None] | None] = None  # None if the derivative is 0
    cost: ClassVar[Callable[..., float]]  # from the lengths, very roughly in nanoseconds
    adjoint_cost: ClassVar[Callable[..., float] | None] = None  # None if it is much the same

    notation: ClassVar[str] = ""  # the name that `derive` prints
    meaning: ClassVar[str] = ""  # of that name, for the glossary
    linear_in: ClassVar[int | None] = None  # an operand in which it is linear, given the others
    domain: ClassVar[str] = ""  # what `outside` requires, in words
    inexact: ClassVar[str] = ""  # what it is, if it is only ever approximated
    failure: ClassVar[Trouble | None] = None  # why its result may be NaN, if that is not rounding

    @classmethod
    def arguments(cls) -> list[str]:
        return [name for name in cls.takes if name != "included"]

    @classmethod
    def of(cls, *arguments: Array) -> Array:
        """The whole result. A record that writes it in other terms needs no kernel of its own."""
        operands, absent = [], ""
        for argument, axes in zip(arguments, cls.takes.values(), strict=True):
            if argument.rank < len(letters(axes)):
                argument, absent = _with_last_axis(argument), absent + letters(axes)[-1]
            operands.append(argument.operand())
        lengths = cls(*operands, evaluate=False).lengths
        kept = [letter for letter in cls.gives if letter not in absent]
        padding = [S.One] * (len(cls.gives) - len(kept))
        return Array(tuple(lengths[letter] for letter in kept), lambda *at: cls(*operands, *at, *padding))

    @property
    def operands(self) -> tuple[Operand, ...]:
        return tuple(a for a in self.args if isinstance(a, Operand))

    @property
    def indices(self) -> tuple[Expr, ...]:
        return tuple(self.args[len(self.operands) + len(self.counted) :])

    @property
    def counts(self) -> tuple[Expr, ...]:
        return tuple(self.args[len(self.operands) :][: len(self.counted)])

    @property
    def lengths(self) -> dict[str, Expr]:
        shapes = zip(self.takes.values(), self.operands, strict=False)
        own = {k: n for axes, operand in shapes for k, n in zip(letters(axes), operand.shape, strict=True)}
        return own | dict(zip(self.counted, self.counts, strict=True))

    @property
    def shape(self) -> Shape:
        return tuple(self.lengths[letter] for letter in self.gives)

    def partials(self) -> Iterator[Partial]:
        """The chain rule that `derive` prints."""
        raise NotImplementedError

    def outside(self) -> Expr:
        """Positive if the operands are certainly outside the domain. The density is then zero."""
        return S.Zero

    @staticmethod
    def rounding(first: Any) -> Trouble | None:
        """Why rounding may make the kernel fail on one of this stack of finite first operands."""
        return None

    def printed(self) -> tuple[str, tuple[Expr, ...]]:
        """The name and arguments that `derive` prints."""
        return self.notation, self.operands


OPERATIONS: list[type[Operation]] = []
Record = TypeVar("Record", bound=type[Operation])


def register(record: Record) -> Record:
    OPERATIONS.append(record)
    return record


def letters(axes: str) -> str:
    return axes.removesuffix("?")


def _with_last_axis(array: Array) -> Array:
    return Array((*array.shape, S.One), lambda *at: array.at(*at[:-1]))


def near_singularity(first: Any) -> Trouble | None:
    if np.linalg.cond(first).max() < NEARLY_SINGULAR:
        return None
    cure = "add jitter to its diagonal, as in `K + diag([1e-6 for i in 1:N])`"
    return Trouble("a matrix is singular to rounding", cure)


def or_nan(function: Callable[..., Any], *operands: Any) -> Any:
    """NumPy raises if any one of a stack of matrices is singular. This gives NaN for that one."""
    try:
        return function(*operands)
    except np.linalg.LinAlgError:
        leading = np.broadcast_shapes(*(operand.shape[:-2] for operand in operands))
        result = np.full(leading + operands[-1].shape[-2:], np.nan)
        for at in np.ndindex(leading) if leading else ():
            result[at] = or_nan(function, *(np.broadcast_to(o, leading + o.shape[-2:])[at] for o in operands))
        return result
