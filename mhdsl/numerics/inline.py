"""Branch-free formulas that enter compiled code as LLVM instructions.

Numba needs tens of milliseconds to compile each small function, and LLVM will not vectorise a loop that calls
libm. A `@vectorisable` formula is instead run once on `Traced` values, which record its instructions. Called
from Python, the same formula runs on NumPy values.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global, signature

Value = Any  # a Traced value, a NumPy value or a Python number

_DOUBLE = ir.DoubleType()
_WORD = ir.IntType(64)
# Numba gives the caller's fastmath flags to every instruction that has none, and `reassoc` would undo a range
# reduction. This flag keeps them off, and allows fused multiply-add.
_FLAGS = ("contract",)


class Traced:
    """A double, an unsigned 64-bit word or a truth value in a function being emitted."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def lift(self, other: Value) -> Any:
        return other.value if isinstance(other, Traced) else self.value.type(other)

    def emit(self, instruction: str, *operands: Any, **options: Any) -> Traced:
        return Traced(self.builder, getattr(self.builder, instruction)(*operands, **options))

    def _arithmetic(self, name: str, left: Value, right: Value) -> Traced:
        if self.value.type == _DOUBLE:
            return self.emit("f" + name, self.lift(left), self.lift(right), flags=_FLAGS)
        return self.emit(name, self.lift(left), self.lift(right))

    def compare(self, sign: str, other: Value) -> Traced:
        return self.emit("fcmp_ordered", sign, self.value, self.lift(other), flags=_FLAGS)

    def __add__(self, other: Value) -> Traced:
        return self._arithmetic("add", self, other)

    def __sub__(self, other: Value) -> Traced:
        return self._arithmetic("sub", self, other)

    def __rsub__(self, other: Value) -> Traced:
        return self._arithmetic("sub", other, self)

    def __mul__(self, other: Value) -> Traced:
        return self._arithmetic("mul", self, other)

    def __truediv__(self, other: Value) -> Traced:
        return self._arithmetic("div", self, other)

    def __rtruediv__(self, other: Value) -> Traced:
        return self._arithmetic("div", other, self)

    def __and__(self, other: Value) -> Traced:
        return self._arithmetic("and_", self, other)

    def __lshift__(self, other: Value) -> Traced:
        return self._arithmetic("shl", self, other)

    def __rshift__(self, other: Value) -> Traced:
        return self._arithmetic("lshr", self, other)

    def __lt__(self, other: Value) -> Traced:
        return self.compare("<", other)

    def __gt__(self, other: Value) -> Traced:
        return self.compare(">", other)

    def __neg__(self) -> Traced:
        return self.emit("fneg", self.value, flags=_FLAGS)

    def __abs__(self) -> Traced:
        return self.intrinsic("llvm.fabs")

    def intrinsic(self, name: str) -> Traced:
        return self.emit("call", self.builder.module.declare_intrinsic(name, [_DOUBLE]), [self.value])

    __radd__ = __add__
    __rmul__ = __mul__


def _double(value: Value) -> Any:
    return value.value if isinstance(value, Traced) else _DOUBLE(float(value))


def select(condition: Value, chosen: Value, otherwise: Value) -> Value:
    if isinstance(condition, Traced):
        return condition.emit("select", condition.value, _double(chosen), _double(otherwise))
    return np.where(condition, chosen, otherwise)


def equal(left: Value, right: Value) -> Value:
    return left.compare("==", right) if isinstance(left, Traced) else left == right


def square_root(x: Value) -> Value:
    return x.intrinsic("llvm.sqrt") if isinstance(x, Traced) else np.sqrt(x)


def to_bits(x: Value) -> Value:
    return x.emit("bitcast", x.value, _WORD) if isinstance(x, Traced) else np.asarray(x).view(np.uint64)


def from_bits(word: Value) -> Value:
    if isinstance(word, Traced):
        return word.emit("bitcast", word.value, _DOUBLE)
    return np.asarray(word).view(np.float64)


def polynomial(x: Value, coefficients: Sequence[Value]) -> Value:
    """Lowest degree first, by Estrin's scheme, whose steps do not wait for one another."""
    terms = list(coefficients)
    while True:
        unpaired = terms[-1:] if len(terms) % 2 else []
        terms = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)] + unpaired
        if len(terms) == 1:
            return terms[0]
        x = x * x


def _emit_call(builder: Any, formula: Callable[..., Value], arguments: Sequence[Any]) -> Any:
    """Call the formula, which each module defines once and LLVM then inlines."""
    name = f"{formula.__module__}.{formula.__name__}"
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(_DOUBLE, [_DOUBLE] * len(arguments)), name)
        function.linkage = "internal"
        function.attributes.add("alwaysinline")
        body = ir.IRBuilder(function.append_basic_block())
        body.ret(formula(*(Traced(body, argument) for argument in function.args)).value)
    return builder.call(function, arguments)


def vectorisable(formula: Callable[..., Value]) -> Callable[..., Value]:
    """Make a formula of doubles callable from Numba, from other formulas and from Python."""
    doubles = [types.float64] * len(inspect.signature(formula).parameters)

    @functools.wraps(formula)
    def call(*arguments: Value) -> Value:
        for argument in arguments:
            if isinstance(argument, Traced):
                builder = argument.builder
                return Traced(builder, _emit_call(builder, formula, [_double(a) for a in arguments]))
        with np.errstate(all="ignore"):
            return np.asarray(formula(*(np.asarray(a, dtype=np.float64) for a in arguments)))[()]

    class Typing(AbstractTemplate):
        key = call

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return signature(types.float64, *doubles) if len(arguments) == len(doubles) else None

    infer_global(call, types.Function(Typing))
    lower_builtin(call, *doubles)(lambda _, builder, __, arguments: _emit_call(builder, formula, arguments))
    vars(call)["is_vectorisable"] = True
    return call
