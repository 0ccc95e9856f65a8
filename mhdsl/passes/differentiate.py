"""A scalar body as single assignments, and its derivatives, taken by SymPy one assignment at a time."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, reduce

import sympy
from sympy import Add, Expr, Mul, S, Symbol

from mhdsl.functions import LogAddExp, Softplus
from mhdsl.functions.logic import Larger, Smaller
from mhdsl.functions.primitive import Weighted, Where
from mhdsl.functions.record import record_of
from mhdsl.functions.root import Root
from mhdsl.ir.indexed import is_read, symbols_of
from mhdsl.passes.derivatives import derivative

Reads = dict[Symbol, Expr]  # the element that each local variable holds


@cache
def local(name: str) -> Symbol:
    return Symbol(name, real=True)


def finite(value: Expr) -> Expr:
    """The nearest finite number, so that subtracting it from an infinity leaves that infinity."""
    return Larger(Smaller(value, sys.float_info.max, evaluate=False), -sys.float_info.max, evaluate=False)


def _exponents(node: Expr) -> list[Expr]:
    """The terms of a chain of log-sum-exps."""
    if isinstance(node, LogAddExp):
        return [term for side in node.args for term in _exponents(side)]
    return [S.Zero, *node.args] if isinstance(node, Softplus) else [node]


class Tape:
    """`moves` says whether a read has an adjoint, and `is_finite` whether it is finite, if that is known."""

    def __init__(self, moves: Callable[[Expr], bool], is_finite: Callable[[Expr], bool | None]) -> None:
        self.reads: Reads = {}
        self.assignments: dict[Symbol, Expr] = {}
        self._moves, self._is_finite = moves, is_finite
        self._names: dict[Expr, Expr] = {}
        self._moving: set[Symbol] = set()
        self._finite: set[Symbol] = set()
        self._shares: set[Expr] = set()  # of a log-sum-exp; one that is 0 silences its term
        self._meets_infinity = False

    def value(self, expression: Expr) -> Expr:
        """A number, or a symbol that holds the expression."""
        if expression.is_Number or expression in self.assignments or expression in self.reads:
            return expression
        if expression not in self._names:
            if is_read(expression):
                self._names[expression] = self._read(expression)
            else:
                self._names[expression] = self._assign(self._shallow(expression))
        return self._names[expression]

    def _read(self, read: Expr) -> Symbol:
        symbol = local(f"r{len(self.reads)}")
        self.reads[symbol] = read
        if self._moves(read):
            self._moving.add(symbol)
        elif is_finite := self._is_finite(read):
            self._finite.add(symbol)
        elif is_finite is False:
            self._meets_infinity = True
        return symbol

    def _assign(self, shallow: Expr) -> Expr:
        if shallow.is_Atom:
            return shallow
        if shallow not in self._names:
            symbol = self._names[shallow] = local(f"v{len(self.assignments)}")
            self.assignments[symbol] = shallow
            if not self._moving.isdisjoint(symbols_of(shallow)):
                self._moving.add(symbol)
        return self._names[shallow]

    def _shallow(self, node: Expr) -> Expr:
        """A polynomial in symbols, or one function of symbols."""
        if node.is_number:
            return sympy.Float(float(node) if node.is_extended_real else "nan")
        if node.is_Add:
            return Add(*map(self._monomial, node.args))
        if node.is_Mul or (node.is_Pow and node.exp.is_Rational and node.exp.q <= 2):
            return self._monomial(node)
        if isinstance(node, Root):
            return Root(*(self._around(part, node.args[2]) for part in node.args), evaluate=False)
        if isinstance(node, LogAddExp) and len(terms := _exponents(node)) > 2:
            return self._log_sum([self.value(term) for term in terms])
        return node.func(*map(self._signed, node.args))

    def _log_sum(self, terms: Sequence[Expr]) -> Expr:
        """m + log Σ exp(x - m) takes one logarithm. It is the same for any m, so m needs no adjoint."""
        shift = self._assign(finite(reduce(lambda a, b: Larger(a, b, evaluate=False), terms)))
        self._moving.discard(shift)
        shares = [self._assign(sympy.exp(self._assign(term - shift))) for term in terms]
        self._shares.update(shares)
        return shift + self._assign(sympy.log(self._assign(Add(*shares))))

    def _around(self, part: Expr, unknown: Symbol) -> Expr:
        if unknown not in symbols_of(part):
            return self.value(part)
        return part.func(*(self._around(argument, unknown) for argument in part.args)) if part.args else part

    def _signed(self, argument: Expr) -> Expr:
        # With x and -x as one symbol, LLVM shares exp(-|x|) between softplus(x) and softplus(-x).
        return -self.value(-argument) if argument.could_extract_minus_sign() else self.value(argument)

    def _monomial(self, term: Expr) -> Expr:
        factors = []
        for factor in Mul.make_args(term):
            base, power = factor.args if factor.is_Pow and not factor.is_number else (factor, S.One)
            if not (power.is_Rational and power.q <= 2):
                base, power = factor, S.One
            base = self.value(base)
            if power.q == 2:
                base, power = self._assign(sympy.sqrt(base)), 2 * power
            factors.append(self._assign(1 / base) ** -power if power.p < 0 else base**power)
        return Mul(*factors)

    def adjoints(self, result: Expr, seed: Expr, gated: bool) -> dict[Expr, Expr]:
        """seed × ∂result/∂read, for each read that moves. `gated`: a seed of 0 must give 0, whatever else."""
        shares: dict[Expr, list[Expr]] = {result: [seed]}
        # So must an adjoint of 0 that meets infinite data, such as the log of a zero dose in `dose^n`.
        silenced = {result} if gated or self._meets_infinity else set()
        for symbol, node in reversed(list(self.assignments.items())):
            if symbol not in shares or symbol not in self._moving:
                continue
            adjoint = self.value(Add(*shares.pop(symbol)))
            for argument, partial in self._partials(node):
                if isinstance(partial, Where) and not symbols_of(sympy.Tuple(*partial.args[1:])):
                    share = Where(partial.args[0], adjoint * partial.args[1], adjoint * partial.args[2])
                elif node.is_Pow and node.exp == -1:  # a factor at a time, since the square may underflow
                    share = Weighted(Weighted(adjoint, symbol), -symbol)
                elif symbol in silenced and not symbols_of(partial) <= self._finite:
                    share = Weighted(adjoint, partial)
                else:
                    share = adjoint * partial
                shares.setdefault(argument, []).append(share)
                if symbol in silenced or symbol in self._shares or record_of(node).gates:
                    silenced.add(argument)
        moved = [(read, shares[s]) for s, read in self.reads.items() if s in shares and s in self._moving]
        return {read: self.value(Add(*parts)) for read, parts in moved}

    def _partials(self, node: Expr) -> Iterator[tuple[Symbol, Expr]]:
        for term in Add.make_args(node):
            for argument in sorted(symbols_of(term) & self._moving, key=lambda symbol: symbol.name):
                partial = derivative(term, argument)
                if partial != 0:
                    yield argument, partial

    def needed(self, outputs: Iterable[Expr], known: Reads) -> tuple[Reads, dict[Symbol, Expr]]:
        """The reads and assignments that the outputs use. Those that are `known` are read instead."""
        live = {symbol for output in outputs for symbol in symbols_of(output)}
        assignments = {}
        for symbol, node in reversed(self.assignments.items()):
            if symbol in live and symbol not in known:
                assignments[symbol] = node
                live |= symbols_of(node)
        reads = {symbol: read for symbol, read in (self.reads | known).items() if symbol in live}
        return reads, dict(reversed(assignments.items()))
