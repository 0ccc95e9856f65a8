"""The typed tree of a model file. Every node knows where it was written."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from mhdsl.errors import Span

# The reserved words.
KEYWORDS = ("data", "def", "factor", "propose", "for", "in", "if", "via")
OPERATOR_WORDS = ("and", "or", "not")
CONSTANTS = ("pi", "inf")


@dataclass(frozen=True)
class Node:
    span: Span


Ends = tuple[Node, Node]  # of an interval


@dataclass(frozen=True)
class Number(Node):
    value: Fraction


@dataclass(frozen=True)
class Text(Node):
    value: str


@dataclass(frozen=True)
class Constant(Node):
    name: str  # one of CONSTANTS


@dataclass(frozen=True)
class Name(Node):
    name: str
    proposed: bool = False  # written with a prime


@dataclass(frozen=True)
class Unary(Node):
    operator: str  # "-" or "not"
    operand: Node


@dataclass(frozen=True)
class Chain(Node):
    """`first + a - b ...`, grouped to the left. Flat, so that a long sum is not deep."""

    first: Node
    rest: tuple[tuple[str, Node], ...]  # operators of one precedence: + -, * / @, and, or


@dataclass(frozen=True)
class Binary(Node):
    operator: str  # ^ == != < <= > >=
    left: Node
    right: Node


@dataclass(frozen=True)
class Range(Node):
    """`low:high` with both ends included. A missing end is the end of the array."""

    low: Node | None
    high: Node | None


@dataclass(frozen=True)
class Index(Node):
    base: Node
    indices: tuple[Node, ...]


@dataclass(frozen=True)
class List(Node):
    items: tuple[Node, ...]


@dataclass(frozen=True)
class Tuple(Node):
    """`(a, b)`, on either side of a joint `~`."""

    items: tuple[Node, ...]


@dataclass(frozen=True)
class For(Node):
    """`for i in 1:I, j in 1:J if condition`."""

    ranges: tuple[tuple[Name, Node, Node], ...]
    condition: Node | None


@dataclass(frozen=True)
class Comprehension(Node):
    """`body for k in 1:K`, as the one argument of a call or the content of a list."""

    body: Node
    over: For


@dataclass(frozen=True)
class Call(Node):
    """A function or a distribution. `f[group](x)` has indices."""

    function: Name
    arguments: tuple[Node, ...]
    named: tuple[tuple[Name, Node], ...] = ()
    indices: tuple[Node, ...] = ()


@dataclass(frozen=True)
class Constraint(Node):
    kind: str  # `in`, or a word such as `positive`; the model checks which words there are
    bounds: Ends | None = None


@dataclass(frozen=True)
class Censoring(Node):
    kind: str  # left, right or interval
    condition: Node
    bounds: Ends | None = None


@dataclass(frozen=True)
class Data(Node):
    """One item of a `data` line."""

    name: Name
    shape: tuple[Node, ...] = ()
    group: Node | None = None  # `in J`: a Name, or a Number
    labels: tuple[Text | Number, ...] | None = None  # `= ["low", "high"]`
    by: Name | None = None
    columns: Text | List | None = None  # `from "Body mass (g)"`, or `from ["age", "height"]`


@dataclass(frozen=True)
class Sampling(Node):
    left: Node
    right: Node
    constraints: tuple[Constraint, ...] = ()
    censoring: tuple[Censoring, ...] = ()
    via: Node | None = None
    over: For | None = None
    weight: Node | None = None


@dataclass(frozen=True)
class Define(Node):
    left: Name | Index
    right: Node
    over: For | None = None


@dataclass(frozen=True)
class Equation(Node):
    """A statement about a state, which is a function of time."""

    left: Call  # without the prime
    right: Node
    over: For | None = None

    @property
    def name(self) -> str:
        return self.left.function.name

    @property
    def time(self) -> Node:
        return self.left.arguments[0]

    @property
    def state(self) -> Name | Index:
        left = self.left
        return Index(left.span, left.function, left.indices) if left.indices else left.function


class Rate(Equation):
    """`x'(t) = ...`. The time is a Name."""


class Initial(Equation):
    """`x(0) = ...`"""


class Jump(Equation):
    """`x(when) += ...`"""


@dataclass(frozen=True)
class Factor(Node):
    body: Node
    over: For | None = None


@dataclass(frozen=True)
class Function(Node):
    name: Name
    parameters: tuple[Name, ...]
    body: Node


@dataclass(frozen=True)
class Propose(Node):
    site: Sampling


Statement = Data | Sampling | Define | Equation | Factor | Function | Propose
