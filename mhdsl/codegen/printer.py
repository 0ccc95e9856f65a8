"""Assignments as lines of Python, by `lambdify`. Every name is generated, and every number a float."""

from __future__ import annotations

import linecache
import math
from collections.abc import Mapping
from typing import Any

import sympy
from sympy import Expr, Symbol
from sympy.printing.lambdarepr import LambdaPrinter

from mhdsl.errors import ModelError
from mhdsl.functions.primitive import Primitive
from mhdsl.ir.indexed import symbols_of

CHOICES = {
    "Where": "where", "Weighted": "weighted", "Less": "less", "LessEqual": "less_equal", "Equal": "equals",
    "Present": "present", "Larger": "larger", "Smaller": "smaller", "Max": "larger", "Min": "smaller",
    "Floor": "floor", "floor": "floor", "sign": "sign",
}  # fmt: skip
ELEMENTARY = ("exp", "log", "tanh")
KERNELS = {name: f"elementary.{name}" for name in ELEMENTARY} | {
    k: f"choices.{v}" for k, v in CHOICES.items()
}
LIBM = (
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh",
    "erf", "erfc",
)  # fmt: skip


class Printer(LambdaPrinter):  # type: ignore[misc]
    """Remembers the kernels that its lines call."""

    def __init__(self) -> None:
        super().__init__({"order": "none"})
        self.kernels: set[str] = set()
        self.cost = 0.0  # of the lines printed so far, in nanoseconds

    def lines(self, assignments: Mapping[Symbol, Expr]) -> list[str]:
        if not assignments:
            return []
        inputs = sorted(set().union(*map(symbols_of, assignments.values())) - assignments.keys(), key=str)
        steps = list(assignments.items())
        function = sympy.lambdify(
            inputs, 0, [{}], self, False, cse=lambda result: (steps, result), docstring_limit=0
        )
        _, *body, _ = linecache.getlines(function.__code__.co_filename)
        return [line.strip() for line in body]

    def doprint(self, expression: Any, assign_to: None = None) -> str:
        return self._print(sympy.S(expression))

    def call(self, kernel: str, *arguments: str) -> str:
        self.kernels.add(kernel)
        return f"{kernel.partition('.')[2]}({', '.join(arguments)})"

    def _print(self, node: Expr, **_: Any) -> str:
        if node.is_Symbol:
            return str(node.name)
        if not node.args:
            number = float(node) if node.is_extended_real else math.nan
            return repr(number) if math.isfinite(number) else f"{'-' * (number < 0)}math.{abs(number)}"
        self.cost += 0.05 * len(node.args)
        if node.is_Add:
            return " + ".join(map(self._print, node.args)).replace("+ -", "- ")
        if node.is_Mul:
            negated = node.args[0] == -1
            return ("-" if negated else "") + " * ".join(map(self._factor, node.args[negated:]))
        if node.is_Pow:
            return self._power(*node.args)
        return self._function(node)

    def _factor(self, node: Expr) -> str:
        return f"({self._print(node)})" if node.is_Add or node.is_Mul else self._print(node)

    def _power(self, base: Expr, power: Expr) -> str:
        if power.is_Integer and 0 < power <= 4:
            return f"({' * '.join([self._factor(base)] * power)})"
        self.cost += 0.5 if power in (-1, sympy.S.Half) else 15
        if power == -1:
            return f"(1.0 / {self._factor(base)})"
        if power == sympy.S.Half:
            return self.call("choices.sqrt", self._print(base))
        return f"math.pow({self._print(base)}, {self._print(power)})"

    def _function(self, node: Expr) -> str:
        name, arguments = type(node).__name__, [self._print(argument) for argument in node.args]
        if name in KERNELS:
            self.cost += name in ELEMENTARY
            while name in ("Max", "Min") and len(arguments) > 2:
                arguments = [self.call(KERNELS[name], *arguments[:2]), *arguments[2:]]
            return self.call(KERNELS[name], *arguments)
        if isinstance(node, Primitive):
            self.cost += node.cost
            return self.call(node.kernel, *arguments)
        if name == "Abs":
            return f"abs({arguments[0]})"
        self.cost += 15
        if name == "cot":
            return f"(1.0 / math.tan({arguments[0]}))"
        if name not in LIBM:
            raise ModelError(f"`{name}` cannot be compiled")
        return f"math.{name}({', '.join(arguments)})"
