"""Scalar expressions that read arrays or range over an index. Indices start at 1.

SymPy's own `Indexed` and `Sum` differentiate wrongly together, so these nodes are opaque to it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl.functions import LogAddExp
from mhdsl.functions.logic import Larger, Smaller
from mhdsl.functions.root import Root

MEMO_SIZE = 1 << 16


def new_index(name: str) -> Symbol:
    return sympy.Dummy(name, integer=True)


@lru_cache(MEMO_SIZE)
def symbols_of(expression: Expr) -> frozenset[Symbol]:
    """`free_symbols`, remembered: arrays, scalars and unbound indices."""
    if expression.is_Symbol:
        return frozenset((expression,))
    found: frozenset[Symbol] = frozenset().union(*map(symbols_of, expression.args))
    if isinstance(expression, Root):
        return found - {expression.args[2]}
    return found - set(expression.bound) if isinstance(expression, Node) else found


@lru_cache(MEMO_SIZE)
def size_of(expression: Expr) -> int:
    """The number of nodes, were shared parts written out."""
    return 1 + sum(map(size_of, expression.args))


@lru_cache(MEMO_SIZE)
def depth_of(expression: Expr) -> int:
    return 1 + max(map(depth_of, expression.args), default=0)


def parts_of(expression: Expr) -> Iterator[Expr]:
    """Each distinct subexpression once, in a fixed order."""
    seen, waiting = set(), [expression]
    while waiting:
        part = waiting.pop()
        if part not in seen:
            seen.add(part)
            yield part
            waiting.extend(reversed(part.args))


def rewrite(expression: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply a rule to each distinct subexpression, from the leaves up."""
    done: dict[Expr, Expr] = {}

    def visit(part: Expr) -> Expr:
        if part not in done:
            arguments = tuple(map(visit, part.args))
            done[part] = rule(part if arguments == part.args else part.func(*arguments))
        return done[part]

    return visit(expression)


class Node(sympy.Function):  # type: ignore[misc]
    is_real = True
    is_commutative = True
    is_number = False

    @property
    def bound(self) -> tuple[Symbol, ...]:
        return ()

    @property
    def free_symbols(self) -> set[Symbol]:
        return set(symbols_of(self))

    def _eval_evalf(self, precision: int) -> None:
        return None

    def _eval_derivative(self, symbol: Symbol) -> Expr | None:
        return None if symbol in symbols_of(self) else S.Zero


class SignedNode(Node):
    """A node that has whatever sign all of its `sources` have."""

    @property
    def sources(self) -> tuple[Expr, ...]:
        return tuple(self.args[:1])

    def _shared(self, fact: str) -> bool | None:
        return True if all(getattr(source, fact) for source in self.sources) else None

    def _eval_is_extended_positive(self) -> bool | None:
        return self._shared("is_extended_positive")

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return self._shared("is_extended_nonnegative")

    def _eval_is_integer(self) -> bool | None:
        return self._shared("is_integer")


class Element(SignedNode):
    """`Element(a, i, j)` is a[i, j]. With no indices it is the symbol itself."""

    @classmethod
    def eval(cls, array: Symbol, *indices: Expr) -> Expr | None:
        return None if indices else array


def is_read(part: Expr) -> bool:
    return bool(part.is_Symbol) or isinstance(part, Element)


def array_and_indices(read: Expr) -> tuple[Symbol, tuple[Expr, ...]]:
    return (read.args[0], read.args[1:]) if isinstance(read, Element) else (read, ())


class Choose(SignedNode):
    """`Choose(k, a, b, c)` is [a, b, c][k]."""

    @classmethod
    def eval(cls, index: Expr, *options: Expr) -> Expr | None:
        if index.is_Integer and 1 <= index <= len(options):
            return options[index - 1]
        return None

    @property
    def sources(self) -> tuple[Expr, ...]:
        return tuple(self.args[1:])


class Reduction(SignedNode):
    """`Reduction(body, k, low, high)` combines the body over k in low..high."""

    identity: ClassVar[Expr]
    combine: ClassVar[Callable[[Expr, Expr], Expr]]
    ufunc: ClassVar[Any]

    @classmethod
    def eval(cls, body: Expr, index: Symbol, low: Expr, high: Expr) -> Expr | None:
        if low == high:
            return body.xreplace({index: low})
        return cls.identity if (high - low).is_negative or body == cls.identity else None

    @property
    def bound(self) -> tuple[Symbol, ...]:
        return (self.args[1],)


class Total(Reduction):
    identity, combine, ufunc = S.Zero, sympy.Add, np.add

    def _eval_is_extended_positive(self) -> None:
        return None  # it may be empty


class Prod(Reduction):
    identity, combine, ufunc = S.One, sympy.Mul, np.multiply


class Largest(Reduction):
    identity, combine, ufunc = S.NegativeInfinity, Larger, np.maximum


class Smallest(Reduction):
    identity, combine, ufunc = S.Infinity, Smaller, np.minimum


class LogSumExp(Reduction):
    identity, combine, ufunc = S.NegativeInfinity, LogAddExp, np.logaddexp

    def _shared(self, fact: str) -> None:
        return None


class Operand(Node):
    """`Operand(body, i, n, j, m)` is the n by m array of the body, taken whole."""

    @property
    def bound(self) -> tuple[Symbol, ...]:
        return tuple(self.args[1::2])

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(self.args[2::2])

    def at(self, *indices: Expr) -> Expr:
        return self.args[0].xreplace(dict(zip(self.bound, indices, strict=True)))
