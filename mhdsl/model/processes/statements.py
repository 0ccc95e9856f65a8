"""From a `~` statement with `GaussianProcess`, `Spline` or `ICAR` on its right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import sympy
from sympy import Expr, S, oo

from mhdsl.errors import ModelError, Span
from mhdsl.ir.array import Array, scalar
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.grid import Grid
from mhdsl.ir.steps import Step
from mhdsl.model.checked import Variable
from mhdsl.model.distribution_calls import process_arguments
from mhdsl.model.expressions import Elaborator
from mhdsl.model.left_sides import cover_reference
from mhdsl.model.names import USE_FACTOR, Names, Reference
from mhdsl.model.processes.base import Process
from mhdsl.model.processes.dense import Dense
from mhdsl.model.processes.hilbert import BoxWaves, PeriodicWaves
from mhdsl.model.processes.icar import add_field
from mhdsl.model.processes.kernels import SMOOTHNESSES
from mhdsl.model.processes.markov import Markov
from mhdsl.model.processes.spline import Spline
from mhdsl.model.readings import Unresolved
from mhdsl.model.subscripts import subscripts
from mhdsl.syntax import tree
from mhdsl.syntax.walk import name_of, nodes_in

DEFAULT_KNOTS = 20


class ProcessReader:
    def __init__(
        self, elaborator: Elaborator, statement: tree.Sampling, target: Reference, names: Names
    ) -> None:
        assert isinstance(statement.right, tree.Call)
        self.elaborator, self.scope, self.statement = elaborator, elaborator.scope, statement
        self.prior, self.name = statement.right.function.name, name_of(target)
        self._require_plain(target, names)
        self.given = process_arguments(statement.right)
        if self.name not in self.scope.variables:
            self.scope.declare(
                Variable(sympy.Symbol(self.name, real=True), (), "parameter", target.span), True
            )
        self.variable = self.scope.declare(replace(self.scope.variables[self.name], role="expression"))
        self.scope.continuous.add(self.variable.symbol)
        rows, self.local = elaborator.rows_of(statement)
        self.covered = cover_reference(elaborator, target, rows, self.local, self.variable.shape)
        if not Step(self.variable.symbol, self.covered.indices, self.covered.rows, S.Zero).whole:
            hint = f"write its whole range, as in `{self.name}[1:J]`"
            raise ModelError(f"{self.prior} must give every element of `{self.name}`", target.span, hint)

    def _require_plain(self, target: Reference, names: Names) -> None:
        statement = self.statement
        if statement.left is not target or self.name in self.scope.recorded:
            hint = f"write `f ~ {self.prior}(...)`, and use `f` in the distribution of the data"
            raise ModelError(f"the left side of {self.prior} must be a new name", statement.left.span, hint)
        if self.name in names.functions:
            raise ModelError(f"`{self.name}` is also defined with `def`", target.span, "rename one")
        if self.name in names.needs(self.name):
            raise ModelError(
                f"`{self.name}` depends on itself", statement.right.span, "a cycle cannot be sampled"
            )
        for other in names.givers[self.name]:
            if other is not statement:
                message = f"`{self.name}` is already given, whole, on line {statement.span.line}"
                raise ModelError(message, other.span, "to vary its arguments by group, index them")
        for clause in filter(
            None, (*statement.constraints, *statement.censoring, statement.via, statement.weight)
        ):
            hint = "to bound its values, transform them, as `exp` does"
            raise ModelError(f"{self.prior} takes nothing after it but `for`", clause.span, hint)

    def add(self, statements: Sequence[tree.Statement]) -> None:
        if self.prior == "ICAR":
            self._field()
            return
        if len(self.variable.shape) > 1:
            hint = "number the combinations in one grouping column"
            raise ModelError("a function has at most one index", self.statement.left.span, hint)
        calls = [
            n
            for n in nodes_in(tuple(statements))
            if isinstance(n, tree.Call) and n.function.name == self.name
        ]
        if not calls or not calls[0].arguments:
            hint = f"call it at some inputs, as in `{self.name}(x)`"
            raise ModelError(
                f"`{self.name}` is a function, but it is never called",
                calls[0].span if calls else self.statement.left.span,
                hint,
            )
        for site in (s for s in statements if isinstance(s, tree.Sampling) and s.left in calls):
            raise ModelError(f"the values of `{self.name}` have a prior already", site.left.span, USE_FACTOR)
        function, arguments = (self._spline if self.prior == "Spline" else self._process)(calls[0])
        self.scope.model.functions[self.name] = function
        step = Step(self.variable.symbol, self.covered.indices, self.covered.rows, Unresolved(*arguments))
        self.scope.define(replace(step, span=self.statement.span))

    def _value(self, name: str) -> tuple[Array, Span]:
        return self.elaborator.value(self.given[name], self.local), self.given[name].span

    def _of_group(self, name: str) -> Expr:
        return self.covered.element(*self._value(name), self.statement.left.span)

    def _setting(self, name: str, default: Expr | None = None) -> Expr | None:
        """What must be known before sampling, and be the same for every group."""
        if name not in self.given:
            return default
        what, node = f"the {name} of {self.prior}", self.given[name]
        value = self.elaborator.single(node, {}, what)
        self.scope.require_fixed(value, what, node.span, "give it a number")
        return value

    def _of_each_input(self, name: str, width: int) -> list[Expr]:
        """One value for all, or a last axis with one for each input."""
        if name not in self.given:
            return [oo] * width
        (value, span), left = self._value(name), self.statement.left.span
        if (
            value.rank
            and value.shape != self.covered.shape
            and self.scope.same_length(value.shape[-1], S(width))
        ):
            each = (
                Array(value.shape[:-1], lambda *at, d=d: value.at(*at, S(d))) for d in range(1, width + 1)
            )
            return [self.covered.element(array, span, left) for array in each]
        if value.rank > len(self.covered.shape):
            hint = f"`{self.name}` has {width} input{'s' * (width > 1)}: give one {name}, or one for each"
            raise ModelError(f"the {name} `{span.text}` {self.scope.describe(value.shape)}", span, hint)
        return [self.covered.element(value, span, left)] * width

    def _spline(self, call: tree.Call) -> tuple[Process, list[Expr]]:
        if len(call.arguments) > 1:
            hint = "add a Spline for each input, or use a GaussianProcess"
            raise ModelError("a Spline has one input", call.span, hint)
        knots, period = scalar(S(DEFAULT_KNOTS)), self._setting("period", oo)
        if "knots" in self.given:
            knots, span = self.elaborator.value(self.given["knots"], {}), self.given["knots"].span
            self.scope.require_fixed(knots.any_element(), "the knots of Spline", span, "give their number")
            if knots.rank > (1 if period == oo else 0):
                raise ModelError("give the number of knots", span, "without a period, a list will also do")
        return Spline(self.variable, self.statement.span, knots, period), [self._of_group("sd")]

    def _process(self, call: tree.Call) -> tuple[Process, list[Expr]]:
        width, basis, boundary = len(call.arguments), self._setting("basis"), self._setting("boundary")
        reaches, periods = (self._of_each_input(name, width) for name in ("reach", "period"))
        parts, is_periodic = (
            (self.variable, self.statement.span, width, self._smoothness()),
            set(periods) != {oo},
        )
        function: Process
        if boundary is not None and (basis is None or is_periodic):
            raise ModelError(
                "only `basis=` without a period has a boundary", self.given["boundary"].span, "leave it out"
            )
        if basis is None:
            function = Dense(*parts)
            function.is_periodic = is_periodic
            if width == 1 and not is_periodic and parts[-1] != oo:
                function = Markov(*parts)
        elif not is_periodic:
            function = BoxWaves(*parts, basis)
            function.boundary = boundary
        elif width == 1:
            function = PeriodicWaves(*parts, basis)
        else:
            raise ModelError(
                "with a period, `basis=` is for one input", self.given["basis"].span, "leave it out"
            )
        return function, [self._of_group("amplitude"), *reaches, *periods]

    def _smoothness(self) -> Expr:
        try:
            value = self.scope.evaluator.at(self._setting("smoothness", oo), Grid())
        except NotSupplied:
            value = None
        for smoothness in SMOOTHNESSES:
            if float(smoothness) == value:
                return smoothness
        raise ModelError(
            "the smoothness must be 1/2, 3/2, 5/2 or inf",
            self.given["smoothness"].span,
            "the higher, the smoother",
        )

    def _field(self) -> None:
        covered, left = self.covered, self.statement.left
        if not covered.shape or covered.indices[-1] != covered.rows.indices[-1]:
            hint = f"write the range of the areas last, as in `{self.name}[1:N]`"
            raise ModelError("ICAR is for a whole vector", left.span, hint)
        ends = []
        for side in ("left", "right"):
            node = tree.Index(self.given[side].span, getattr(left, "base", left), (self.given[side],))
            shape, at = subscripts(self.elaborator, node, covered.shape[-1:], {})
            if len(shape) != 1:
                raise ModelError(
                    f"the {side} of ICAR must be a vector, with an area for each border",
                    node.span,
                    "list the borders in two columns",
                )
            ends.append((Array(shape, lambda e, at=at: at(e)[0]), node.span))
            self.scope.require_fixed(
                ends[-1][0].any_element(), "the borders", node.span, "declare them as data"
            )
        self.scope.common_shape([(end.shape, span) for end, span in ends])
        scale, span = self._value("scale")
        if scale.rank >= len(covered.shape):
            raise ModelError("the areas of ICAR have one scale", span, "multiply the field by any others")
        self.scope.common_shape([(covered.shape[:-1], left.span), (scale.shape, span)])
        step = Step(self.variable.symbol, covered.indices, covered.rows, scale.broadcast(covered.positions))
        add_field(self.scope.model, replace(step, span=self.statement.span), ends[0][0], ends[1][0])
