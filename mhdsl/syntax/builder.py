"""Lark's parse tree to the typed tree, with the rules that the grammar leaves open."""

from __future__ import annotations

import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from mhdsl.errors import ModelError, Source, Span, did_you_mean
from mhdsl.syntax import tree
from mhdsl.syntax.mistakes import span_of

Parsed = Any  # a lark tree: the grammar, not the type, says what its children are

MAX_LITERAL_LENGTH = 100
MAX_LITERAL_EXPONENT = 308
CENSORINGS = {"left_censored": "left", "right_censored": "right", "interval_censored": "interval"}
NOT_A_NAME = "the left of `=` must be a name, with or without indices"
DEF_OR_LINK = "a function starts with `def`; for a link, invert it on the right: `p = inv_logit(...)`"


class Builder:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.in_proposal = False

    def span(self, node: Parsed) -> Span:
        return Span(self.source, node.meta.start_pos, node.meta.end_pos)

    def statement(self, node: Parsed) -> tree.Statement:
        self.in_proposal = node.data == "propose"
        span, parts = self.span(node), node.children
        match node.data:
            case "data":
                return self.data(node)
            case "sampling":
                return self.sampling(node)
            case "propose":
                return tree.Propose(span, self.sampling(parts[0]))
            case "factor":
                return tree.Factor(span, self.expression(parts[0]), self.trailing_loop(node))
            case "function":
                return self.function(node)
            case "jump":
                return self.jump(node)
            case "define" if parts[0].data == "call":
                return self.rate_or_initial(node)
        return self.define(node)

    def data(self, node: Parsed) -> tree.Data:
        token, *clauses = node.children
        fields: dict[str, Any] = {}
        for clause in clauses:
            field, value = self.data_clause(clause)
            if field in fields:
                message = f"`{token}` already has a clause of this kind"
                raise ModelError(message, self.span(clause), "remove one")
            fields[field] = value
        if "labels" in fields and "group" not in fields:
            hint = f"for a constant write `{token} = [...]`; for labels, `data {token}[N] in K = [...]`"
            raise ModelError(
                "a `data` line declares inputs, and cannot give their values", self.span(node), hint
            )
        return tree.Data(self.span(node), self.identifier(token), **fields)

    def data_clause(self, clause: Parsed) -> tuple[str, object]:
        """A field of `tree.Data`, and its value."""
        if clause.data == "shape":
            return "shape", self.shape(clause)
        value = self.expression(clause.children[-1])
        if clause.data == "group":
            return "group", value
        if clause.data == "labels":
            assert isinstance(value, tree.List)
            return "labels", tuple(_label(item) for item in value.items)
        word = clause.children[0]
        if word == "by" and isinstance(value, tree.Name):
            return "by", value
        if word == "by":
            raise ModelError("`by` takes the name of a grouping column", value.span, "write `by county`")
        if word != "from":
            hint = "separate the items of a `data` line with commas"
            raise ModelError(f"unexpected `{word}` on a `data` line", span_of(self.source, word), hint)
        headers = value.items if isinstance(value, tree.List) else (value,)
        if not headers or not all(isinstance(header, tree.Text) for header in headers):
            hint = 'write `from "Body mass (g)"` or `from ["age", "height"]`'
            raise ModelError("`from` takes column headers in quotes", value.span, hint)
        return "columns", value

    def shape(self, clause: Parsed) -> tuple[tree.Node, ...]:
        sizes = tuple(self.expression(size) for size in clause.children)
        for size in sizes:
            if isinstance(size, tree.Range):
                hint = "write `data y[N]`"
                raise ModelError("on a `data` line, brackets hold sizes, not ranges", size.span, hint)
        return sizes

    def sampling(self, node: Parsed) -> tree.Sampling:
        left, right = self.left_side(node), self.expression(node.children[1])
        constraints, censoring, via, weight = [], [], None, None
        for clause in node.children[2:]:
            match clause.data:
                case "word":
                    constraints.append(self.constraint(clause))
                case "bounds":
                    ends = self.bounds(clause.children[0])
                    constraints.append(tree.Constraint(self.span(clause), "in", ends))
                case "censoring":
                    censoring.append(self.censoring(clause))
                case "weight":
                    weight = self.weight(clause, weight)
                case "via":
                    via = self.expression(clause.children[0])
        span, over = self.span(node), self.trailing_loop(node)
        return tree.Sampling(span, left, right, tuple(constraints), tuple(censoring), via, over, weight)

    def left_side(self, statement: Parsed) -> tree.Node:
        left = self.expression(statement.children[0])
        base = left.base if isinstance(left, tree.Index) else left
        if isinstance(base, tree.Constant):
            raise ModelError(f"`{base.name}` is reserved for the constant", base.span, "choose another name")
        return left

    def constraint(self, clause: Parsed) -> tree.Constraint:
        word, span = str(clause.children[0]), self.span(clause)
        if word in CENSORINGS:
            raise ModelError(f"`{word}` needs a condition", span, f"write `{word} if event == 0`")
        if word == "weighted":
            raise ModelError("`weighted` needs the weights, in brackets", span, "write `weighted (w)`")
        return tree.Constraint(span, word)

    def weight(self, clause: Parsed, earlier: tree.Node | None) -> tree.Node:
        word, span = clause.children[0], self.span(clause)
        if word != "weighted":
            hint = did_you_mean(word, ["weighted"]) or "for bounds, write `in (low, high)`"
            raise ModelError(f"`{word}` takes nothing in brackets", span, hint)
        if earlier is not None:
            raise ModelError("this statement is already weighted", span, "multiply the weights")
        return self.expression(clause.children[1])

    def censoring(self, clause: Parsed) -> tree.Censoring:
        word, *interval, condition = clause.children
        span = self.span(clause)
        if word not in CENSORINGS:
            hint = did_you_mean(word, CENSORINGS) or "to choose rows, write `for i in 1:N if CONDITION`"
            raise ModelError(f"`if` cannot follow `{word}`, which is not a kind of censoring", span, hint)
        if bool(interval) != (word == "interval_censored"):
            form = f"{word} if CONDITION" if interval else f"{word} (low, high) if CONDITION"
            raise ModelError(f"`{word}` takes {'no' if interval else 'two'} bounds", span, f"write `{form}`")
        bounds = self.bounds(interval[0]) if interval else None
        return tree.Censoring(span, CENSORINGS[word], self.expression(condition), bounds)

    def bounds(self, pair: Parsed) -> tree.Ends:
        if len(pair.children) != 2:
            raise ModelError("an interval has two ends", self.span(pair), "write `(low, high)`")
        return self.expression(pair.children[0]), self.expression(pair.children[1])

    def define(self, node: Parsed) -> tree.Define:
        left = self.left_side(node)
        named = left.base if isinstance(left, tree.Index) else left
        if isinstance(left, tree.Name | tree.Index) and isinstance(named, tree.Name):
            right = self.expression(node.children[1])
            return tree.Define(self.span(node), left, right, self.trailing_loop(node))
        hint = "write `name = ...` or `name[i] = ... for i in 1:N`"
        if derivative := re.fullmatch(r"d ?(\w+) */ *d(\w+)", left.span.text):
            hint = "a differential equation is written `{}'({}) = ...`".format(*derivative.groups())
        raise ModelError(NOT_A_NAME, left.span, hint)

    def rate_or_initial(self, node: Parsed) -> tree.Equation:
        callee, *times = node.children[0].children
        if callee.data != "primed":
            return self.equation(tree.Initial, node, callee, times)
        if callee.children[0].data == "primed":
            hint = "name the first derivative: `x'(t) = v(t)` and `v'(t) = ...`"
            raise ModelError("a differential equation has one prime", self.span(callee), hint)
        rate = self.equation(tree.Rate, node, callee.children[0], times)
        if not isinstance(rate.time, tree.Name):
            hint = "write `x'(t) = ...`; the value at the start is `x(0) = ...`"
            raise ModelError("a rate is given for every time, which is a plain name", rate.time.span, hint)
        return rate

    def jump(self, node: Parsed) -> tree.Equation:
        left, right = node.children[:2]
        if left.data == "call":
            return self.equation(tree.Jump, node, left.children[0], left.children[1:])
        span = Span(self.source, left.meta.start_pos, right.meta.start_pos)
        if self.span(left).text == "target":
            raise ModelError("there is no `target +=`", span, "write `factor EXPRESSION`")
        hint = "write `sum(x[k] for k in 1:K)`; a state jumps at a time, as in `gut(when) += dose`"
        raise ModelError("a name is defined once, and cannot be updated", span, hint)

    def equation(
        self, kind: type[tree.Equation], node: Parsed, callee: Parsed, times: list[Parsed]
    ) -> tree.Equation:
        (name, indices), left = self.callee(callee), self.span(node.children[0])
        if len(times) != 1 and kind is tree.Initial:
            raise ModelError(NOT_A_NAME, left, DEF_OR_LINK)
        if len(times) != 1:
            raise ModelError("a state is a function of time alone", left, "put one time in the brackets")
        call = tree.Call(left, name, (self.expression(times[0]),), (), indices)
        return kind(self.span(node), call, self.expression(node.children[1]), self.trailing_loop(node))

    def function(self, node: Parsed) -> tree.Function:
        name, *written = map(self.expression, node.children[0].children)
        if not isinstance(name, tree.Name):
            raise ModelError("a function has a plain name", name.span, "write `def f(x, k) = ...`")
        parameters: dict[str, tree.Name] = {}
        for parameter in written:
            if not isinstance(parameter, tree.Name):
                hint = "write `def f(x, k) = ...`"
                raise ModelError("a function's parameters are plain names", parameter.span, hint)
            if parameter.name in parameters:
                message = f"the parameter `{parameter.name}` is repeated"
                raise ModelError(message, parameter.span, "rename one")
            parameters[parameter.name] = parameter
        body = self.expression(node.children[1])
        return tree.Function(self.span(node), name, tuple(parameters.values()), body)

    def trailing_loop(self, node: Parsed) -> tree.For | None:
        return self.loop(node.children[-1]) if node.children[-1].data == "loop" else None

    def loop(self, node: Parsed) -> tree.For:
        ranges, condition = [], None
        for part in node.children:
            if part.data == "counter":
                name, low, high = map(self.expression, part.children)
                assert isinstance(name, tree.Name)
                ranges.append((name, low, high))
            else:
                condition = self.expression(part)
        return tree.For(self.span(node), tuple(ranges), condition)

    def identifier(self, token: Parsed) -> tree.Name:
        return tree.Name(span_of(self.source, token), unicodedata.normalize("NFC", str(token)))

    def expression(self, node: Parsed) -> tree.Node:
        span, parts, build = self.span(node), node.children, self.expression
        match node.data:
            case "number":
                return tree.Number(span, _exact(span))
            case "text":
                return tree.Text(span, unicodedata.normalize("NFC", parts[0][1:-1]))
            case "name":
                return self.identifier(parts[0])
            case "constant":
                return tree.Constant(span, str(parts[0]))
            case "parenthesised":
                return build(parts[0])
            case "unary" if parts[0] == "+":
                return build(parts[1])
            case "unary":
                return tree.Unary(span, str(parts[0]), build(parts[1]))
            case "binary":
                return tree.Binary(span, str(parts[1]).replace("**", "^"), build(parts[0]), build(parts[2]))
            case "chain":
                rest = zip(map(str, parts[1::2]), map(build, parts[2::2]), strict=True)
                return tree.Chain(span, build(parts[0]), tuple(rest))
            case "range":
                low, high = (None if end == ":" else build(end) for end in (parts[0], parts[-1]))
                return tree.Range(span, low, high)
            case "index":
                return tree.Index(span, build(parts[0]), tuple(map(build, parts[1:])))
            case "list":
                return tree.List(span, tuple(map(build, parts)))
            case "tuple":
                return tree.Tuple(span, tuple(map(build, parts)))
            case "comprehension":
                return tree.Comprehension(span, build(parts[0]), self.loop(parts[1]))
            case "call":
                return self.call(node)
            case "primed":
                return self.primed(build(parts[0]), span)
        raise ModelError("only the arguments of a call can be named with `=`", span, "to compare, write `==`")

    def call(self, node: Parsed) -> tree.Call:
        function, *items = node.children
        arguments: list[tree.Node] = []
        named: dict[str, tuple[tree.Name, tree.Node]] = {}
        for item in items:
            if item.data == "named":
                name = self.identifier(item.children[0].children[0])
                if name.name in named:
                    raise ModelError(f"the argument `{name.name}` is given twice", name.span, "remove one")
                named[name.name] = name, self.expression(item.children[1])
            elif named:
                hint = "name this one too, or move it forward"
                raise ModelError("an argument with no name follows a named one", self.span(item), hint)
            else:
                arguments.append(self.expression(item))
        if function.data == "primed":
            hint = "to use a rate elsewhere, write out its right side, or name that with `def`"
            raise ModelError("a rate stands only on the left of `=`", self.span(node), hint)
        callee, indices = self.callee(function)
        return tree.Call(self.span(node), callee, tuple(arguments), tuple(named.values()), indices)

    def callee(self, node: Parsed) -> tuple[tree.Name, tuple[tree.Node, ...]]:
        """The name and the indices before the round brackets of a call."""
        base, *indices = node.children if node.data == "index" else [node]
        if base.data != "name":
            hint = "put an operator such as `*` before the `(`"
            raise ModelError(f"`{self.span(node).text}` is not a function", self.span(node), hint)
        return self.identifier(base.children[0]), tuple(map(self.expression, indices))

    def primed(self, operand: tree.Node, span: Span) -> tree.Node:
        """`x'`, and `x[i]'`, which means `x'[i]`."""
        if self.in_proposal and isinstance(operand, tree.Name) and not operand.proposed:
            return dataclasses.replace(operand, span=span, proposed=True)
        if self.in_proposal and isinstance(operand, tree.Index):
            return tree.Index(span, self.primed(operand.base, operand.base.span), operand.indices)
        message = "`'` marks a parameter's proposed value, on a `propose` line"
        hint = "for a transpose, write `transpose(X)`; for a rate of change, `x'(t) = ...`"
        raise ModelError(message, span, hint)


def require_rates(statements: Sequence[tree.Statement]) -> None:
    """`logit(p) = ...` looks like an initial value, but only a state has one."""
    states = [statement.name for statement in statements if isinstance(statement, tree.Rate)]
    for statement in statements:
        if isinstance(statement, tree.Equation) and statement.name not in states:
            name, span = statement.name, statement.left.span
            if isinstance(statement, tree.Initial) and isinstance(statement.time, tree.Name) and not states:
                raise ModelError(NOT_A_NAME, span, DEF_OR_LINK)
            hint = did_you_mean(name, states) or f"write `{name}'(t) = ...`; {DEF_OR_LINK}"
            raise ModelError(f"`{name}` has no differential equation", span, hint)


def _exact(span: Span) -> Fraction:
    if len(span.text) > MAX_LITERAL_LENGTH:
        raise ModelError(f"this number is longer than {MAX_LITERAL_LENGTH} characters", span, "round it")
    # The exponent is looked at first, because 1e999999999 would take minutes to expand.
    exponent = int(span.text.lower().partition("e")[2] or 0)
    if abs(exponent) <= MAX_LITERAL_EXPONENT + MAX_LITERAL_LENGTH:
        value, limit = Fraction(span.text), 10**MAX_LITERAL_EXPONENT
        if value == 0 or Fraction(1, limit) <= value <= limit:
            return value
    message = f"this number is outside the limits of 1e-{MAX_LITERAL_EXPONENT} and 1e{MAX_LITERAL_EXPONENT}"
    raise ModelError(message, span, "rescale the model, or write 0 or `inf`")


def _label(item: tree.Node) -> tree.Text | tree.Number:
    match item:
        case tree.Text() | tree.Number():
            return item
        case tree.Unary(operator="-", operand=tree.Number(value=value)):
            return tree.Number(item.span, -value)
    raise ModelError("a label is a number, or text in quotes", item.span, 'write `["low", "high"]`')
