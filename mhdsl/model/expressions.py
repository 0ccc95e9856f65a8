"""From the tree of an expression to an Array of SymPy scalars."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import sympy
from sympy import Expr, S

from mhdsl.algebra.array import Array, Diagonal, Shape, product, scalar
from mhdsl.algebra.indexed import Choose, new_index, size_of, symbols_of
from mhdsl.algebra.logic import is_condition
from mhdsl.algebra.primitive import Equal, Less, LessEqual
from mhdsl.algebra.steps import Loop, Rows
from mhdsl.errors import ModelError, Span
from mhdsl.model.scope import Locals, Scope
from mhdsl.syntax import tree

MOST_NODES = 300_000  # in all, with every function expanded
LARGEST_EXPRESSION = 20_000
MOST_BITS = 4096  # in an exact number


def _less(left: Expr, right: Expr) -> Expr:
    """SymPy takes data to be finite, so `x < inf` is decided against the largest double instead."""
    if (right == S.Infinity) == (left == S.NegativeInfinity):
        return Less(left, right)
    return LessEqual(left, sys.float_info.max) if right.is_infinite else LessEqual(-sys.float_info.max, right)


def _equal(left: Expr, right: Expr) -> Expr:
    if left.is_infinite or right.is_infinite:
        return 1 - _less(left, right) - _less(right, left)
    return Equal(left, right)


def _at_most(left: Expr, right: Expr) -> Expr:
    return 1 - _less(right, left) if left.is_infinite or right.is_infinite else LessEqual(left, right)


COMPARISONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "==": _equal, "!=": lambda a, b: 1 - _equal(a, b), "<": _less, "<=": _at_most,
    ">": lambda a, b: _less(b, a), ">=": lambda a, b: _at_most(b, a),
}  # fmt: skip


def truth(value: Expr) -> Expr:
    return value if is_condition(value) else 1 - Equal(value, 0)


def _bits(value: Expr) -> float:
    numbers = value.atoms(sympy.Rational)
    return max((math.log2(max(abs(number.p), number.q)) for number in numbers), default=0)


def _power(base: Expr, exponent: Expr, span: Span) -> Expr:
    if exponent.is_number and exponent.is_finite:
        growth = max(
            _bits(base.as_independent(*base.free_symbols, as_Add=False)[0]), base.is_number and base != 1
        )
        if abs(exponent.evalf(3)) * max(growth, MOST_BITS / 10**6) > MOST_BITS:
            raise ModelError(f"this power is too large: numbers have at most {MOST_BITS} bits", span)
    return base**exponent


def _checked(value: Expr, span: Span) -> Expr:
    if size_of(value) > LARGEST_EXPRESSION:
        message = f"this expression has more than {LARGEST_EXPRESSION:,} parts once functions are expanded"
        raise ModelError(message, span, "name its pieces with `=`")
    coefficient = value.as_coeff_Mul()[0]
    if coefficient.is_Rational and _bits(coefficient) > MOST_BITS:
        raise ModelError(f"this number is too large: numbers have at most {MOST_BITS} bits", span)
    if value.is_number and not value.is_Rational:
        if value.is_extended_real is False or value is S.NaN:
            raise ModelError(f"`{span.text}` is not a real number", span)
        if value.is_finite and abs(value.evalf(3)) > 2**MOST_BITS:
            raise ModelError(f"this number is too large: numbers have at most {MOST_BITS} bits", span)
    return value


class Elaborator:
    def __init__(self, scope: Scope, call: Callable[[Elaborator, tree.Call, Locals], Array]) -> None:
        self.scope, self._call = scope, call
        self._in_index = False  # there a label stands for its position

    def value(self, node: tree.Node, local: Locals) -> Array:
        """A number or an array of numbers."""
        found = self.raw(node, local)
        return found if self._in_index else self.scope.as_numbers(found, node.span)

    def single(self, node: tree.Node, local: Locals, what: str) -> Expr:
        found = self.value(node, local)
        if found.shape:
            raise ModelError(
                f"{what} must be a single value, not {self.scope.describe(found.shape)}", node.span
            )
        return found.at()

    def raw(self, node: tree.Node, local: Locals) -> Array:
        """As `value`, but labels stay labels."""
        self.scope.work += 1
        if self.scope.work > MOST_NODES:
            raise ModelError(
                f"the model has more than {MOST_NODES:,} parts once functions are expanded", node.span
            )
        match node:
            case tree.Number():
                return scalar(sympy.Rational(node.value.numerator, node.value.denominator))
            case tree.Constant():
                return scalar(sympy.pi if node.name == "pi" else sympy.oo)
            case tree.Name(proposed=True) if f"{node.name}'" not in local:
                raise ModelError("a proposed value belongs only on the left of `propose ... ~`", node.span)
            case tree.Name():
                return local[f"{node.name}'"] if node.proposed else self.scope.look_up(node, local)
            case tree.Unary():
                operand = self.value(node.operand, local)
                return operand.map(lambda x: -x if node.operator == "-" else 1 - truth(x))
            case tree.Chain():
                return self._chain(node, local)
            case tree.Binary(operator="^"):
                return self.apply(lambda a, b: _power(a, b, node.span), node, [node.left, node.right], local)
            case tree.Binary():
                return self._compare(node, local)
            case tree.Index():
                base = self.raw(node.base, local)
                shape, at = self.subscripts(node, base.shape, local)
                return Array(shape, lambda *indices: base.at(*at(*indices)), base.labelled)
            case tree.List():
                return self._list(node, local)
            case tree.Call():
                return self._call(self, node, local)
            case tree.Text():
                hint = "compare it with a grouping column, or use it as an index"
                raise ModelError("text is not a number", node.span, hint)
        raise ModelError("this cannot be used as a value", node.span, "write a list as `[a, b]`")

    def apply(
        self, function: Callable[..., Expr], node: tree.Node, operands: Sequence[tree.Node], local: Locals
    ) -> Array:
        return self.elementwise(function, node.span, [(self.value(o, local), o.span) for o in operands])

    def elementwise(
        self, function: Callable[..., Expr], span: Span, operands: Sequence[tuple[Array, Span]]
    ) -> Array:
        shape = self.scope.common_shape([(array.shape, where) for array, where in operands])
        # Evaluated once, here, so that a long expression is neither a deep closure nor checked twice.
        indices = [new_index("i") for _ in shape]
        body = _checked(function(*(array.at(*indices[: array.rank]) for array, _ in operands)), span)
        return Array(shape, lambda *at: body.xreplace(dict(zip(indices, at, strict=True))))

    def _chain(self, node: tree.Chain, local: Locals) -> Array:
        operators = [operator for operator, _ in node.rest]
        nodes = [node.first, *(operand for _, operand in node.rest)]
        if operators[0] in "+-":
            signs = [1] + [1 if operator == "+" else -1 for operator in operators]
            return self.apply(
                lambda *xs: sympy.Add(*(s * x for s, x in zip(signs, xs, strict=True))), node, nodes, local
            )
        if operators[0] == "and":
            return self.apply(lambda *xs: sympy.Mul(*dict.fromkeys(map(truth, xs))), node, nodes, local)
        if operators[0] == "or":
            return self.apply(lambda *xs: Less(0, sympy.Add(*map(truth, xs))), node, nodes, local)
        result = self.value(node.first, local)
        left = node.first.span
        for operator, operand in node.rest:
            both = Span(left.source, left.start, operand.span.end)
            result = self._multiply(
                operator, (result, left), (self.value(operand, local), operand.span), both
            )
            left = both
        return result

    def _multiply(
        self, operator: str, left: tuple[Array, Span], right: tuple[Array, Span], span: Span
    ) -> Array:
        first, second = left[0], right[0]
        if operator == "@":
            if not (0 < first.rank < 3 and 0 < second.rank < 3):
                raise ModelError("`@` multiplies vectors and matrices", span, "use `*` with a scalar")
            if not self.scope.same_length(first.shape[-1], second.shape[0]):
                shapes = f"{self.scope.describe(first.shape)} by {self.scope.describe(second.shape)}"
                raise ModelError(f"cannot multiply {shapes}: the inner sizes differ", span)
            return product(first, second)
        if first.shape and second.shape and any(isinstance(side, Diagonal) for side in (first, second)):
            hint = "`*` works element by element; write `@` for the matrix product"
            raise ModelError(
                f"`{operator}` with a diagonal matrix would wipe out the other elements", span, hint
            )
        if {first.rank, second.rank} == {1, 2} and operator == "*":
            raise ModelError(
                "`*` cannot multiply a matrix and a vector", span, "write `@` for the matrix product"
            )
        return self.elementwise(lambda a, b: a * b if operator == "*" else a / b, span, [left, right])

    def _compare(self, node: tree.Binary, local: Locals) -> Array:
        nodes = [node.left, node.right]
        sides = [None if isinstance(side, tree.Text) else self.raw(side, local) for side in nodes]
        size = next((side.labelled for side in sides if side is not None and side.labelled), None)
        labels, ranks = self.scope.labels(size), node.operator not in ("==", "!=")
        worded = labels is not None and any(isinstance(label, str) for label in labels)

        def position(side: Array | None, written: tree.Node) -> Array | None:
            if side is None:
                assert isinstance(written, tree.Text)
                return scalar(self.scope.label_position(size, written.value, written.span))
            if labels is not None and not side.shape and side.at().is_Rational and not ranks:
                return scalar(self.scope.label_position(size, float(side.at()), written.span))
            counts = not side.shape and any(symbol.is_Dummy for symbol in side.at().atoms(sympy.Symbol))
            return side if side.labelled == size or (counts and side.at().is_integer) else None

        positions = [position(side, written) for side, written in zip(sides, nodes, strict=True)]
        if ranks and worded:
            self.scope.require_order(size, node.span)
        by_position = all(found is not None for found in positions)
        operands: list[Any] = positions if by_position else [self.value(side, local) for side in nodes]
        spans = [side.span for side in nodes]
        return self.elementwise(
            COMPARISONS[node.operator], node.span, list(zip(operands, spans, strict=True))
        )

    def _list(self, node: tree.List, local: Locals) -> Array:
        if not node.items:
            raise ModelError("a list needs at least one item", node.span)
        if isinstance(node.items[0], tree.Comprehension):
            rows, inner = self.rows(node.items[0].over, local)
            if not rows.rectangular:
                raise ModelError("a list cannot skip elements", node.span, "use `where(condition, a, b)`")
            body, count = self.value(node.items[0].body, inner), len(rows.loops)
            return Array(
                tuple(high - low + 1 for _, low, high in rows.loops) + body.shape,
                lambda *at: body.at(*at[count:]).xreplace(
                    {loop.symbol: k + loop.low - 1 for loop, k in zip(rows.loops, at, strict=False)}
                ),
            )
        items = [self.value(item, local) for item in node.items]
        shape = self.scope.common_shape(
            [(a.shape, item.span) for a, item in zip(items, node.items, strict=True)]
        )
        return Array((S(len(items)), *shape), lambda k, *at: Choose(k, *(a.at(*at[: a.rank]) for a in items)))

    def rows(self, over: tree.For | None, local: Locals) -> tuple[Rows, Locals]:
        loops, inner = [], dict(local)
        for name, low, high in over.ranges if over else ():
            if name.name in self.scope.names or name.name in inner:
                raise ModelError(
                    f"`{name.name}` already has a meaning", name.span, "give the index another name"
                )
            loops.append(Loop(new_index(name.name), self.end(low, inner), self.end(high, inner)))
            inner[name.name] = scalar(loops[-1].symbol)
        if over is None or over.condition is None:
            return Rows(tuple(loops)), inner
        return Rows(tuple(loops), truth(self.single(over.condition, inner, "a condition"))), inner

    def end(self, node: tree.Node, local: Locals) -> Expr:
        end = self.scope.require_fixed(self.single(node, local, "the end of a range"), "a range", node.span)
        if end.is_number and not end.is_Integer:
            raise ModelError("the end of a range must be a whole number", node.span)
        return end

    def subscripts(
        self, node: tree.Index, shape: Shape | None, local: Locals
    ) -> tuple[Shape, Callable[..., Any]]:
        """The shape of `x[...]`, and the indices of x at each of its elements.

        Each range is an axis of its own; index arrays are paired, and share their axes.
        """
        name = node.base.span.text
        if shape is not None and len(node.indices) != len(shape):
            hint = (
                f"write `:` for a whole axis, as in `{name}[i, :]`"
                if len(node.indices) < len(shape)
                else None
            )
            count = f"{len(node.indices)} ind{'ex' if len(node.indices) == 1 else 'ices'}"
            raise ModelError(
                f"`{name}` has {self.scope.describe(shape)}, but is given {count}", node.span, hint
            )
        lengths = shape or (None,) * len(node.indices)
        parts = [self._subscript(i, n, name, local) for i, n in zip(node.indices, lengths, strict=True)]
        paired = [
            (a.shape, i.span)
            for a, i in zip(parts, node.indices, strict=True)
            if not isinstance(i, tree.Range)
        ]
        self.scope.common_shape(paired)
        result: list[Expr] = []
        starts, shared = [], None
        for part, index in zip(parts, node.indices, strict=True):
            if isinstance(index, tree.Range) or not part.shape or shared is None:
                starts.append(len(result))
                shared = len(result) if part.shape and not isinstance(index, tree.Range) else shared
                result += part.shape
            else:
                starts.append(shared)
        return tuple(result), lambda *at: tuple(
            a.at(*at[s : s + a.rank]) for a, s in zip(parts, starts, strict=True)
        )

    def _subscript(self, node: tree.Node, length: Expr | None, name: str, local: Locals) -> Array:
        if isinstance(node, tree.Text):
            return scalar(self.scope.label_position(str(length), node.value, node.span))
        if isinstance(node, tree.Range):
            if node.high is None and length is None:
                raise ModelError(
                    f"the size of `{name}` is not known yet", node.span, "write the range out, as in `1:J`"
                )
            low = S.One if node.low is None else self.end(node.low, local)
            high = length if node.high is None else self.end(node.high, local)
            self._require_within(low, None, name, node.span)
            if (low - high).is_nonpositive:
                self._require_within(high, length, name, node.span)
            return Array((high - low + 1,), lambda k: k + low - 1)
        outside, self._in_index = self._in_index, True
        try:
            index = self.raw(node, local)
        finally:
            self._in_index = outside
        sample = index.at(*(new_index("i") for _ in index.shape))
        if not sample.is_integer and not self.scope.continuous.isdisjoint(symbols_of(sample)):
            raise ModelError(f"the index `{node.span.text}` is not a whole number", node.span)
        own, other = self.scope.labels(index.labelled), self.scope.labels(str(length))
        if own and other and own != other:
            message = (
                f"`{node.span.text}` holds labels of `{index.labelled}`, but `{name}` runs over `{length}`"
            )
            raise ModelError(message, node.span)
        self._require_within(sample, length, name, node.span)
        return index

    def _require_within(self, index: Expr, length: Expr | None, name: str, span: Span) -> None:
        if not index.is_number:
            return
        if not index.is_Integer or index < 1:
            hint = "indices start at 1, and never wrap" if index.is_Integer else "an index is a whole number"
            raise ModelError(f"`{name}` has no element {index}", span, hint)
        if length is not None and length.is_Integer and index > length:
            raise ModelError(f"`{name}` has no element {index}: it has {length} along this axis", span)
