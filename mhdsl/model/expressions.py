"""From the tree of an expression to an Array of SymPy scalars."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import mul, truediv

import sympy
from sympy import Expr, S

from mhdsl.data.dates import days_of
from mhdsl.errors import ModelError, Span
from mhdsl.functions.logic import is_condition
from mhdsl.functions.primitive import Equal, Less, LessEqual
from mhdsl.ir.array import Array, Diagonal, product, scalar, tabulated
from mhdsl.ir.indexed import Choose, array_and_indices, depth_of, new_index, parts_of, size_of
from mhdsl.ir.steps import Loop, Rows
from mhdsl.model.scope import Locals, Scope
from mhdsl.model.subscripts import subscripts
from mhdsl.syntax import tree

Written = tuple[Array, Span]  # a value, and where it stands

MOST_NODES = 300_000  # in all, with every function expanded
LARGEST_EXPRESSION = 20_000
DEEPEST = 80
MOST_FACTORS = 100  # the derivatives of a product grow with the square of its length
MOST_BITS = 4096  # in an exact number
TOO_LARGE = f"this number is too large: numbers have at most {MOST_BITS} bits"
RESCALE, NAME_PIECES = "rescale the model, or work with logs", "name its pieces with `=`"
NOT_REAL = (S.NaN, S.ComplexInfinity, S.ImaginaryUnit, sympy.AccumBounds)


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
        factor = base.as_independent(*base.free_symbols, as_Add=False)[0]
        growth = max(_bits(factor), int(base.is_number and base not in (0, 1)))
        if abs(exponent.evalf(3)) * max(growth, MOST_BITS / 10**6) > MOST_BITS:
            raise ModelError(TOO_LARGE, span, RESCALE)
    return base**exponent


def _too_deep(span: Span) -> ModelError:
    message = f"this is nested more than {DEEPEST} deep once functions are expanded"
    return ModelError(message, span, NAME_PIECES)


def checked(value: Expr, span: Span) -> Expr:
    if size_of(value) > LARGEST_EXPRESSION:
        message = f"this expression has more than {LARGEST_EXPRESSION:,} parts once functions are expanded"
        raise ModelError(message, span, NAME_PIECES)
    if value.is_Mul and len(value.args) > MOST_FACTORS:
        raise ModelError(f"this product has more than {MOST_FACTORS} factors", span, "write it with `prod`")
    if depth_of(value) > DEEPEST:
        raise _too_deep(span)
    if any(_bits(term.as_coeff_Mul()[0]) > MOST_BITS for term in sympy.Add.make_args(value)):
        raise ModelError(TOO_LARGE, span, RESCALE)
    if value.has(*NOT_REAL) or value.is_extended_real is False:
        hint = "look for a division by 0, or for the log or root of a negative number"
        raise ModelError(f"`{span.text}` is not a real number", span, hint)
    if value.is_number and not value.is_Rational and value.is_finite and abs(value.evalf(3)) > 2**MOST_BITS:
        raise ModelError(TOO_LARGE, span, RESCALE)
    return value


class Elaborator:
    def __init__(self, scope: Scope, call: Callable[[Elaborator, tree.Call, Locals], Array]) -> None:
        self.scope, self._call = scope, call
        self._axis: str | None = None  # within an index: the labelled size that it runs over, or ""
        self._nodes = self._depth = 0

    @contextmanager
    def indexing(self, axis: str | None) -> Iterator[None]:
        outside, self._axis = self._axis, axis
        try:
            yield
        finally:
            self._axis = outside

    def value(self, node: tree.Node, local: Locals) -> Array:
        """A number or an array of numbers."""
        return self.numbers(self.raw(node, local), node.span)

    def numbers(self, found: Array, span: Span) -> Array:
        """In `a[g - 1]`, a label of a's own size stands for its position."""
        labels, size = self.scope.labels, found.labelled
        is_in_index = self._axis is not None and bool(labels.of(size))
        if is_in_index and (labels.of(size) == labels.of(self._axis) or labels.are_text(size)):
            return found
        return labels.as_numbers(found, span)

    def single(self, node: tree.Node, local: Locals, what: str) -> Expr:
        found = self.value(node, local)
        if found.shape:
            message = f"{what} is a single value, but `{node.span.text}` {self.scope.describe(found.shape)}"
            raise ModelError(message, node.span, "index it, as in `x[i]`")
        return found.at()

    def raw(self, node: tree.Node, local: Locals) -> Array:
        """As `value`, but labels stay labels."""
        self._nodes, self._depth = self._nodes + 1, self._depth + 1
        if self._nodes > MOST_NODES:
            message = f"the model has more than {MOST_NODES:,} parts once functions are expanded"
            raise ModelError(message, node.span, NAME_PIECES)
        if self._depth > DEEPEST:
            raise _too_deep(node.span)
        found = self._array(node, local)
        self._depth -= 1
        self.scope.model.phrases.append((node.span, found))
        return found

    def _array(self, node: tree.Node, local: Locals) -> Array:
        match node:
            case tree.Number():
                return scalar(sympy.Rational(node.value.numerator, node.value.denominator))
            case tree.Constant():
                return scalar(sympy.pi if node.name == "pi" else sympy.oo)
            case tree.Name(proposed=True) if f"{node.name}'" not in local:
                message = "a proposed value belongs only on the left of `propose ... ~`"
                raise ModelError(message, node.span, f"the current value is `{node.name}`")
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
                with self.indexing(None):
                    return self._compare(node, local)
            case tree.Index():
                base = self.raw(node.base, local)
                shape, at = subscripts(self, node, base.shape, local)
                return Array(shape, lambda *indices: base.at(*at(*indices)), base.labelled)
            case tree.List():
                return self._list(node, local)
            case tree.Call():
                return self._call(self, node, local)
            case tree.Text() if days := days_of([node.value]):
                return scalar(sympy.Rational(days[0]))
            case tree.Text():
                hint = "compare it with a grouping column, or use it as an index"
                raise ModelError("text is not a number", node.span, hint)
        raise ModelError("this cannot be used as a value", node.span, "write a list as `[a, b]`")

    def apply(
        self, function: Callable[..., Expr], node: tree.Node, operands: Sequence[tree.Node], local: Locals
    ) -> Array:
        return self.elementwise(function, node.span, [(self.value(o, local), o.span) for o in operands])

    def elementwise(self, function: Callable[..., Expr], span: Span, operands: Sequence[Written]) -> Array:
        shape = self.scope.common_shape([(array.shape, where) for array, where in operands])
        # Evaluated once, here, so that a long expression is neither a deep closure nor checked twice.
        indices = [new_index("i") for _ in shape]
        body = checked(function(*(array.broadcast(indices) for array, _ in operands)), span)
        return Array(shape, lambda *at: body.xreplace(dict(zip(indices, at, strict=True))))

    def _chain(self, node: tree.Chain, local: Locals) -> Array:
        operators = [operator for operator, _ in node.rest]
        nodes = [node.first, *(operand for _, operand in node.rest)]
        if operators[0] in "+-":
            signs = [1] + [1 if operator == "+" else -1 for operator in operators]
            return self.apply(lambda *xs: sympy.Add(*map(mul, signs, xs)), node, nodes, local)
        if operators[0] == "and":
            return self.apply(lambda *xs: sympy.Mul(*dict.fromkeys(map(truth, xs))), node, nodes, local)
        if operators[0] == "or":
            return self.apply(lambda *xs: Less(0, sympy.Add(*map(truth, xs))), node, nodes, local)
        result = self.value(node.first, local)
        left = node.first.span
        for operator, operand in node.rest:
            both = Span(left.source, left.start, operand.span.end)
            right = self.value(operand, local), operand.span
            result = self._multiply(operator, (result, left), right, both)
            left = both
        return result

    def _multiply(self, operator: str, left: Written, right: Written, span: Span) -> Array:
        first, second = left[0], right[0]
        if operator == "@":
            if not (0 < first.rank < 3 and 0 < second.rank < 3):
                raise ModelError("`@` multiplies vectors and matrices", span, "use `*` with a scalar")
            if not self.scope.same_length(first.shape[-1], second.shape[0]):
                shapes = (f"`{at.text}` {self.scope.describe(side.shape)}" for side, at in (left, right))
                hint = (
                    "the last size on the left must be the first on the right; `transpose(X)` turns a matrix"
                )
                raise ModelError(f"cannot multiply: {' and '.join(shapes)}", span, hint)
            return product(first, second)
        for diagonal, factor in ((first, second), (second, first)):
            if isinstance(diagonal, Diagonal) and not factor.shape and operator == "*":
                return Diagonal(self.elementwise(sympy.Mul, span, [(diagonal.entries, span), (factor, span)]))
        if first.shape and second.shape and any(isinstance(side, Diagonal) for side in (first, second)):
            message = f"`{operator}` with a diagonal matrix would wipe out the other elements"
            raise ModelError(message, span, "`*` works element by element; write `@` for the matrix product")
        if {first.rank, second.rank} == {1, 2} and operator == "*":
            hint = "write `@` for the matrix product"
            raise ModelError("`*` cannot multiply a matrix and a vector", span, hint)
        return self.elementwise(mul if operator == "*" else truediv, span, [left, right])

    def _compare(self, node: tree.Binary, local: Locals) -> Array:
        """Labels are compared with text, with each other and with their own counter by position."""
        labels, nodes = self.scope.labels, [node.left, node.right]
        sides = [None if isinstance(side, tree.Text) else self.raw(side, local) for side in nodes]
        counted = [self._counted(side.any_element()) if side else None for side in sides]
        size = next((side.labelled for side in sides if side and side.labelled), None)
        size = size or (next(filter(None, counted), None) if None in sides else None)
        ranks, worded = node.operator not in ("==", "!="), labels.are_text(size)

        def position(side: Array | None, written: tree.Node, counts: str | None) -> Array | None:
            if side is None:
                assert isinstance(written, tree.Text)
                # Dates are ranked as numbers, so the one that is written need not be a label.
                if days_of([written.value]) and (size is None or (ranks and not worded and not any(counted))):
                    return None
                return scalar(labels.position(size, written.value, written.span))
            sample = side.any_element()
            if labels.of(size) and sample.is_Rational and not ranks:
                return scalar(labels.position(size, float(sample), written.span))
            if side.labelled or counts:
                return side if labels.of(side.labelled or counts) == labels.of(size) else None
            return side if worded and sample.is_integer and not sample.is_number else None

        positions = list(map(position, sides, nodes, counted))
        if ranks and (worded or None not in positions):
            labels.require_order(size, node.span)
        if None in positions:
            pairs = zip(sides, nodes, strict=True)
            positions = [
                self.numbers(side or self.raw(written, local), written.span) for side, written in pairs
            ]
        operands = [(side, at.span) for side, at in zip(positions, nodes, strict=True) if side]
        return self.elementwise(COMPARISONS[node.operator], node.span, operands)

    def _list(self, node: tree.List, local: Locals) -> Array:
        if not node.items:
            raise ModelError("a list needs at least one item", node.span, "write `[a, b]`")
        if isinstance(node.items[0], tree.Comprehension):
            rows, inner = self.rows(node.items[0].over, local)
            if not rows.rectangular:
                raise ModelError("a list cannot skip elements", node.span, "use `where(condition, a, b)`")
            body, count = self.value(node.items[0].body, inner), len(rows.loops)
            shape = tuple(loop.length for loop in rows.loops) + body.shape
            return Array(shape, lambda *at: tabulated(body.at(*at[count:]), rows.loops).at(*at[:count]))
        items = [(self.value(item, local), item.span) for item in node.items]
        shape = (S(len(items)), *self.scope.common_shape([(item.shape, span) for item, span in items]))
        return Array(shape, lambda k, *at: Choose(k, *(item.broadcast(at) for item, _ in items)))

    def rows(self, over: tree.For | None, local: Locals) -> tuple[Rows, Locals]:
        loops, inner = [], dict(local)
        for name, low, high in over.ranges if over else ():
            if name.name in self.scope.names or name.name in inner:
                hint = "give the index another name"
                raise ModelError(f"`{name.name}` already has a meaning", name.span, hint)
            loops.append(Loop(new_index(name.name), self.end(low, inner), self.end(high, inner)))
            inner[name.name] = scalar(loops[-1].symbol)
            size = self.scope.labels.size_in(loops[-1].high) or self._counted(loops[-1].high)
            if size and not loops[-1].low.is_nonpositive:  # `0:J - 1` cannot be positions
                self.scope.labels.counters[loops[-1].symbol] = size
        if over is None or over.condition is None:
            return Rows(tuple(loops)), inner
        return Rows(tuple(loops), truth(self.single(over.condition, inner, "a condition"))), inner

    def rows_of(
        self, statement: tree.Sampling | tree.Define | tree.Equation | tree.Factor
    ) -> tuple[Rows, Locals]:
        rows, local = self.rows(statement.over, {})
        self.scope.require_fixed(rows.condition, "the condition of a `for`", statement.span)
        return rows, local

    def _counted(self, value: Expr) -> str | None:
        return self.scope.labels.counters.get(array_and_indices(value.as_coeff_Add()[1])[0])

    def end(self, node: tree.Node, local: Locals) -> Expr:
        end = self.single(node, local, "the end of a range")
        if lengths := self.scope.lengths:
            end = end.xreplace({p: S(lengths[str(p)]) for p in parts_of(end) if str(p) in lengths})
        hint = "range up to a fixed bound, and switch terms off with `where(k <= n, ..., 0)`"
        self.scope.require_fixed(end, "a range", node.span, hint)
        if end.is_number and not end.is_Integer:
            raise ModelError("the end of a range must be a whole number", node.span, "round it with `floor`")
        return end
