"""A statement as mathematics, in the user's own order and numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from sympy import Symbol

from mhdsl.derivation.breaking import CLAUSE, TERM, unbroken
from mhdsl.derivation.printer import Level, Printer
from mhdsl.distributions import REGISTRY
from mhdsl.functions.record import RECORDS
from mhdsl.syntax import tree

WIDEST_FRACTION = 14  # ems; a longer one is written with a stroke, so that it can be broken
_RELATIONS = {"==": "=", "!=": "≠", "<=": "≤", ">=": "≥"}
_NOTATION = {record.called: record.notation for record in RECORDS if record.called and record.notation}
_BIG_OPERATORS = {"sum": "∑", "prod": "∏"}
# How tightly each operator binds. `Level` has the tighter ones.
_LEVELS = {"or": -4, "and": -3, "not": -2, "+": Level.SUM, "-": Level.SUM, "^": Level.POWER}
_LEVELS |= dict.fromkeys(("<", ">", *_RELATIONS), -1) | dict.fromkeys("*/@", Level.PRODUCT)
_LOOSEST = min(_LEVELS.values())


def as_mathematics(node: tree.Node, printer: Printer) -> str:
    return _Writer(printer)(node)


def _level(node: tree.Node) -> int:
    if isinstance(node, tree.Chain):
        return _LEVELS[node.rest[0][0]]
    if isinstance(node, tree.Unary | tree.Binary):
        return _LEVELS[node.operator]
    return Level.OPEN if _big_operator(node) else Level.ATOM


def _big_operator(node: tree.Node) -> tree.Comprehension | None:
    if isinstance(node, tree.Call) and node.function.name in _BIG_OPERATORS and len(node.arguments) == 1:
        return node.arguments[0] if isinstance(node.arguments[0], tree.Comprehension) else None
    return None


class _Writer:
    """Brackets do not stretch, so a line may break within them."""

    def __init__(self, printer: Printer) -> None:
        self.printer, self.write = printer, printer.notation

    def __call__(self, node: tree.Node, level: int = _LOOSEST) -> str:
        method: Callable[[tree.Node], str] = getattr(self, f"_{type(node).__name__.lower()}")
        return method(node) if _level(node) >= level else f"({method(node)})"

    def _each(self, nodes: Iterable[tree.Node]) -> str:
        return f",{TERM} ".join(map(self, nodes))

    def _clause(self, words: str, *nodes: tree.Node) -> str:
        return f"{CLAUSE}{self.write.signs('  ')}{self.write.words(words)}{self._each(nodes)}"

    def _equation(self, left: str, sign: str, right: tree.Node, over: tree.For | None = None) -> str:
        return f"{left}{TERM} {self.write.signs(sign)} {self(right)}{self._for(over)}"

    def _number(self, node: tree.Number) -> str:
        digits, _, exponent = node.span.text.strip("() ").replace("_", "").lower().partition("e")
        return self.write.scientific(digits, int(exponent)) if exponent else digits

    def _text(self, node: tree.Text) -> str:
        return self.write.words(f'"{node.value}"')

    def _constant(self, node: tree.Constant) -> str:
        return self.write.signs("π" if node.name == "pi" else "∞")

    def _name(self, node: tree.Name) -> str:
        return self.printer(Symbol(node.name)) + (self.write.signs("′") if node.proposed else "")

    def _unary(self, node: tree.Unary) -> str:
        if node.operator == "-":
            return f"-{self(node.operand, Level.OPEN)}"
        return self.write.words("not ") + self(node.operand, _LEVELS["not"])

    def _binary(self, node: tree.Binary) -> str:
        if node.operator == "^":
            is_simple = _level(node.right) == Level.ATOM
            return self.write.power(unbroken(self(node.left, Level.ATOM)), self(node.right), is_simple)
        sign = self.write.signs(_RELATIONS.get(node.operator, node.operator))
        return f"{self(node.left, Level.SUM)}{TERM} {sign} {self(node.right, Level.SUM)}"

    def _chain(self, node: tree.Chain) -> str:
        level, write = _level(node), self.write
        is_signed = isinstance(node.first, tree.Unary) and node.first.operator == "-"
        text = self(node.first) if is_signed else self(node.first, level)
        if level == Level.PRODUCT and len(node.rest) == 1 and node.rest[0][0] == "/" and write.is_typeset:
            fraction = write.fraction(self(node.first), self(node.rest[0][1]))
            if write.width(fraction) <= WIDEST_FRACTION:
                return fraction
        previous = ""
        for operator, operand in node.rest:
            written = self(operand, level + 1)
            if operator in ("*", "@"):
                text = write.product([f"({text})" if previous == "/" else text, written])
            else:
                sign = write.words(f" {operator} ") if operator.isalpha() else f" {operator} "
                text += TERM + sign + written
            previous = operator
        return text

    def _range(self, node: tree.Range) -> str:
        ends = ("" if end is None else self(end, Level.PRODUCT) for end in (node.low, node.high))
        return unbroken(self.write.signs(":").rstrip().join(ends))

    def _index(self, node: tree.Index) -> str:
        base = self(node.base, Level.ATOM)
        return self.write.element(
            f"({base})" if isinstance(node.base, tree.Index) else base, [*map(self, node.indices)]
        )

    def _list(self, node: tree.List) -> str:
        return f"[{self._each(node.items)}]"

    def _tuple(self, node: tree.Tuple) -> str:
        return f"({self._each(node.items)})"

    def _comprehension(self, node: tree.Comprehension) -> str:
        return self(node.body) + self._for(node.over)

    def _for(self, over: tree.For | None) -> str:
        if over is None:
            return ""
        within = self.write.signs(" in ")
        ranges = (
            self(name) + within + self._range(tree.Range(over.span, *ends)) for name, *ends in over.ranges
        )
        condition = "" if over.condition is None else self._clause("if ", over.condition)
        return self._clause("for ") + f",{TERM} ".join(ranges) + condition

    def _call(self, node: tree.Call) -> str:
        name, write = node.function.name, self.write
        if name in self.printer.taken or name in self.printer.functions:
            return self._applied(self(node.function), node)
        if terms := _big_operator(node):
            *outer, last = terms.over.ranges
            only = "" if terms.over.condition is None else self(terms.over.condition)
            signs = [write.over(_BIG_OPERATORS[name], *map(self, loop), "") for loop in outer]  # type: ignore[call-arg]
            signs.append(write.over(_BIG_OPERATORS[name], *map(self, last), only))  # type: ignore[call-arg]
            return " ".join([*signs, self(terms.body, Level.OPEN)])
        if name == "sqrt" and write.width(inside := self._each(node.arguments)) <= WIDEST_FRACTION:
            return write.root(inside, isinstance(node.arguments[0], tree.Name | tree.Number))
        return self._applied(
            self.printer.function(_NOTATION[name]) if name in _NOTATION else write.literal(name), node
        )

    def _applied(self, function: str, node: tree.Call) -> str:
        """An argument that has other conventions is named, since Normal(0, 4) could be read two ways."""
        family = REGISTRY.get(node.function.name)
        names = [
            argument.name if argument.alternatives else ""
            for argument in (family.arguments if family else ())
        ]
        pairs = [(names[k] if k < len(names) else "", value) for k, value in enumerate(node.arguments)]
        pairs += ((name.name, value) for name, value in node.named)
        arguments = (
            f"{self.write.words(name)}={self(value)}" if name else self(value) for name, value in pairs
        )
        function = self.write.element(function, [*map(self, node.indices)]) if node.indices else function
        return f"{function}({f',{TERM} '.join(arguments)})"

    def _sampling(self, node: tree.Sampling) -> str:
        text = self._equation(self(node.left), "~", node.right)
        for constraint in node.constraints:
            text += self._clause(constraint.kind.replace("_", " ")) + self._ends(constraint.bounds)
        for part in node.censoring:
            text += self._clause(f"{part.kind}-censored") + self._ends(part.bounds)
            text += self.write.words(" if ") + self(part.condition)
        for words, detail in (("with weight ", node.weight), ("via ", node.via)):
            text += "" if detail is None else self._clause(words, detail)
        return text + self._for(node.over)

    def _ends(self, bounds: tree.Ends | None) -> str:
        return "" if bounds is None else f"{self.write.words(' ')}({self._each(bounds)})"

    def _define(self, node: tree.Define) -> str:
        return self._equation(self(node.left), "=", node.right, node.over)

    def _initial(self, node: tree.Equation, prime: str = "", sign: str = "=") -> str:
        state = self(node.state) + self.write.signs(prime)
        return self._equation(f"{state}({self(node.time)})", sign, node.right, node.over)

    def _rate(self, node: tree.Rate) -> str:
        return self._initial(node, prime="′")

    def _jump(self, node: tree.Jump) -> str:
        return self._initial(node, sign=" jumps by ")

    def _factor(self, node: tree.Factor) -> str:
        return self.write.signs("ℓ gains ") + self(node.body) + self._for(node.over)

    def _function(self, node: tree.Function) -> str:
        return self._equation(f"{self(node.name)}({self._each(node.parameters)})", "=", node.body)

    def _propose(self, node: tree.Propose) -> str:
        return self.write.words("propose ") + self(node.site)
