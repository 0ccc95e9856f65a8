"""SymPy's code printer, set to write the Python that `machine.translation` reads. Every number is a float."""

from __future__ import annotations

import math
from collections.abc import Set

import sympy
from sympy import Expr, Symbol
from sympy.printing.codeprinter import CodePrinter

from mhdsl.errors import ModelError
from mhdsl.functions.record import record_of
from mhdsl.machine.instructions import Kernel


class Generated:
    """A kernel that is written for one model. Its source goes into that model's module."""

    def __init__(self, name: str, source: str, kernels: Set[Kernel]) -> None:
        self.__name__, self.source, self.kernels = name, source, kernels  # those that it calls


class Printer(CodePrinter):  # type: ignore[misc]
    """Remembers the kernels that its lines call."""

    def __init__(self) -> None:
        super().__init__({"order": "none"})
        self.kernels: set[Kernel] = set()
        self.cost = 0.0  # of the lines printed so far, in nanoseconds

    def doprint(self, expression: Expr, assign_to: None = None) -> str:
        return str(self._print(sympy.S(expression)))

    def call(self, kernel: Kernel, *arguments: str) -> str:
        if kernel.__module__ == "math":
            return f"math.{kernel.__name__}({', '.join(arguments)})"
        self.kernels.add(kernel)
        return f"{kernel.__name__}({', '.join(arguments)})"

    def _print_Symbol(self, node: Symbol) -> str:
        return str(node.name)

    def _print_Number(self, node: Expr) -> str:
        number = float(node) if node.is_extended_real else math.nan
        if math.isfinite(number):
            return repr(number)
        return "-math.inf" if number < 0 else f"math.{number}"

    def _print_Add(self, node: Expr) -> str:
        self.cost += 0.05 * len(node.args)
        return " + ".join(map(self._print, node.args)).replace("+ -", "- ")

    def _print_Mul(self, node: Expr) -> str:
        self.cost += 0.05 * len(node.args)
        if node.args[0] is sympy.S.NegativeOne:
            return "-" + " * ".join(map(self._factor, node.args[1:]))
        return " * ".join(map(self._factor, node.args))

    def _factor(self, node: Expr) -> str:
        return f"({self._print(node)})" if node.is_Add or node.is_Mul else str(self._print(node))

    def _print_Pow(self, node: Expr) -> str:
        base, power = node.args
        self.cost += 0.1
        if power.is_Integer and 0 < power <= 4:
            return f"({' * '.join([self._factor(base)] * power)})"
        self.cost += 0.5 if power in (-1, sympy.S.Half) else 15
        if power == -1:
            return f"(1.0 / {self._factor(base)})"
        if power == sympy.S.Half:
            return f"math.sqrt({self._print(base)})"
        return f"math.pow({self._print(base)}, {self._print(power)})"

    def _print_Function(self, node: Expr) -> str:
        record, arguments = record_of(node), [self._print(argument) for argument in node.args]
        if record.kernel is None:
            raise ModelError(f"`{node.func.__name__}` cannot be compiled")
        self.cost += record.cost + 0.05 * len(arguments)
        while record.pairwise and len(arguments) > 2:
            arguments[:2] = [self.call(record.kernel, *arguments[:2])]
        return self.call(record.kernel, *arguments)

    # SymPy has its own way to print each of these, which would take precedence.
    _print_Dummy = _print_Symbol
    _print_Integer = _print_Zero = _print_Rational = _print_Float = _print_Number
    _print_Infinity = _print_NegativeInfinity = _print_ComplexInfinity = _print_NaN = _print_Number
    _print_NumberSymbol = _print_Pi = _print_Exp1 = _print_EulerGamma = _print_ImaginaryUnit = _print_Number
    _print_Expr = _print_LatticeOp = _print_Heaviside = _print_Derivative = _print_Function
