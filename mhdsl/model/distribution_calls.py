"""From a written distribution to its distribution at each row."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from sympy import Abs, Expr, S, log, oo

from mhdsl.distributions import REGISTRY
from mhdsl.distributions.base import Argument, Family
from mhdsl.errors import ModelError, counted
from mhdsl.functions.primitive import LessEqual, Where
from mhdsl.ir.array import Array, Shape, part, scalar
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.indexed import symbols_of
from mhdsl.model import hints
from mhdsl.model.distributions import Custom, Distribution, Mixture, Named, PointMass, Truncated
from mhdsl.model.expressions import Elaborator
from mhdsl.model.scope import Locals
from mhdsl.syntax import tree
from mhdsl.transforms.scalar import may_be_infinite

BUILT = {
    "Mixture": (), "Truncated": ("distribution", "low", "high"), "PointMass": ("value",),
    "Flat": (), "Density": ("expression",), "LogDensity": ("expression",),
}  # fmt: skip
# Priors on whole functions and maps: the arguments that each needs, and those that it may have.
PROCESSES = {
    "GaussianProcess": (("amplitude", "reach"), ("smoothness", "period", "basis", "boundary")),
    "Spline": (("sd",), ("knots", "period")),
    "ICAR": (("left", "right", "scale"), ()),
}


@dataclass(frozen=True)
class Distributions:
    shape: Shape  # of the rows
    event: Shape  # of one value
    at: Callable[..., Distribution]

    def broadcast(self, indices: tuple[Expr, ...]) -> Distribution:
        return self.at(*indices[: len(self.shape)])


def is_distribution(name: str) -> bool:
    return name in REGISTRY or name in BUILT or name in PROCESSES


def process_in(statement: tree.Statement) -> str | None:
    """The name of the prior, if it is one of `PROCESSES`. A plug-in's distribution of that name wins."""
    right = statement.right if isinstance(statement, tree.Sampling) else None
    name = right.function.name if isinstance(right, tree.Call) else None
    return name if name in PROCESSES and name not in REGISTRY else None


def is_discrete(node: tree.Node) -> bool:
    """Known before any name is, since a series may be indexed by its own past."""
    if not isinstance(node, tree.Call):
        return False
    name = node.function.name
    if name in ("Mixture", "Truncated"):
        return all(map(is_discrete, node.arguments[1:] if name == "Mixture" else node.arguments[:1]))
    if name == "PointMass":
        return any(isinstance(value, tree.Number) and value.value % 1 == 0 for value in node.arguments)
    return name in REGISTRY and REGISTRY[name].discrete


def distributions_of(
    elaborator: Elaborator, node: tree.Node, local: Locals, left: Shape | None, subject: Array | None = None
) -> Distributions:
    """`left` is the shape of the values, if it is known, and `subject` what a `Density` is written in."""
    if not isinstance(node, tree.Call) or node.indices:
        hint = "name a value with `=`; to shift or scale a variable, write `(x - m) / s ~ Normal(0, 1)`"
        hint = f"call it: `{node.span.text}(...)`" if is_distribution(node.span.text) else hint
        raise ModelError("a distribution is needed here", node.span, hint)
    name = node.function.name
    if name in REGISTRY:
        return _family(elaborator, REGISTRY[name], node, local, left)
    if name in PROCESSES:
        hint = f"give it a statement of its own, as in `f ~ {name}(...)`, and use `f` here"
        raise ModelError(f"{name} can only be the whole prior of a new name", node.span, hint)
    if name not in BUILT:
        hint = hints.distribution_hint(name, [*REGISTRY, *BUILT, *PROCESSES])
        if name in elaborator.scope.functions:
            hint = f"`{name}` gives a value; if that is a log density, write `LogDensity({name}(...))`"
        raise ModelError(f"there is no distribution called `{name}`", node.function.span, hint)
    if name == "Mixture":
        return _mixture(elaborator, node, local, left, subject)
    written = [value for _, value in _match(node, tuple(map(Argument, BUILT[name])))]
    if name == "Flat":
        return Distributions((), (), lambda: Custom(name, S.Zero))
    if name == "Truncated":
        inner = distributions_of(elaborator, written[0], local, left, subject)
        return _truncated(elaborator, inner, written, local)
    value = elaborator.value(written[0], local)
    if name == "PointMass":
        return Distributions(value.shape, (), lambda *at: PointMass(value.at(*at)))
    if name == "Density" and value.any_element().is_extended_nonpositive:
        raise ModelError("this density is never positive", written[0].span, "for its log, write `LogDensity`")
    return _custom(name, value.map(log) if name == "Density" else value, subject)


def end_of(elaborator: Elaborator, node: tree.Node, local: Locals, side: int) -> Array:
    """The lower (0) or upper (1) end of an interval. SymPy takes data to be finite, unless it is marked."""
    ends, evaluator, infinity = elaborator.value(node, local), elaborator.scope.evaluator, (-oo, oo)[side]
    sample = ends.any_element()
    arrays = evaluator.ancestors(sample)
    bodies = [sample, *(step.body for array in arrays for step in evaluator.steps.get(array, ()))]
    data = (evaluator.values[array] for array in arrays if array in evaluator.values)
    with suppress(NotSupplied):
        if sample.is_Symbol and sample in evaluator.shapes:
            return scalar(infinity) if evaluator.array(sample) == float(infinity) else ends
    hidden = any(body.has(infinity) for body in bodies) and not may_be_infinite(sample, infinity)
    if hidden or any(np.isinf(values).any() for values in data):
        return ends.map(lambda end: Where(LessEqual(Abs(end), sys.float_info.max), end, infinity))
    return ends


def _truncated(
    elaborator: Elaborator, inner: Distributions, written: list[tree.Node], local: Locals
) -> Distributions:
    if inner.event:
        hint = "bound each element with `in (low, high)` after the distribution"
        raise ModelError("only a distribution of single values can be truncated", written[0].span, hint)
    low, high = (end_of(elaborator, end, local, side) for side, end in enumerate(written[1:]))
    shapes = [(inner.shape, written[0].span), (low.shape, written[1].span), (high.shape, written[2].span)]

    def at(*indices: Expr) -> Distribution:
        return Truncated(inner.broadcast(indices), (low.broadcast(indices), high.broadcast(indices)))

    return Distributions(elaborator.scope.common_shape(shapes), (), at)


def _custom(name: str, logs: Array, subject: Array | None) -> Distributions:
    if subject is None:
        return Distributions(logs.shape, (), lambda *at: Custom(name, logs.at(*at)))
    if subject.shape and not logs.shape:
        element = subject.any_element()
        if element.args and element.args[0] in symbols_of(logs.at()):  # one joint density, counted once
            return Distributions((), subject.shape, lambda: Custom(name, logs.at(), None, subject.shape))
    shape = logs.shape or subject.shape
    return Distributions(shape, (), lambda *at: Custom(name, logs.broadcast(at), subject.broadcast(at)))


def process_arguments(node: tree.Call) -> dict[str, tree.Node]:
    needed, optional = PROCESSES[node.function.name]
    return dict(_match(node, tuple(map(Argument, needed)), optional))


def _match(
    node: tree.Call, needed: tuple[Argument, ...], optional: tuple[str, ...] = ()
) -> list[tuple[str, tree.Node]]:
    """Each argument's node, and the name that it was given under."""
    usages = [" | ".join([a.name, *(f"{other}=" for other in a.alternatives)]) for a in needed]
    usage = f"it is `{node.function.name}({', '.join([*usages, *(f'{name}=' for name in optional)])})`"
    arguments = (*needed, *map(Argument, optional))
    if len(node.arguments) > len(arguments):
        count = counted(len(arguments), "argument")
        raise ModelError(f"`{node.function.name}` takes {count}, not {len(node.arguments)}", node.span, usage)
    given = {a.name: (a.name, value) for a, value in zip(arguments, node.arguments, strict=False)}
    for name, value in node.named:
        owner = next((a for a in arguments if name.name in (a.name, *a.alternatives)), None)
        if owner is None:
            message = f"`{node.function.name}` has no argument called `{name.name}`"
            raise ModelError(message, name.span, hints.ARGUMENT_ADVICE.get(name.name, usage))
        if owner.name in given:
            raise ModelError(f"the {owner.name} of `{node.function.name}` is given twice", name.span, usage)
        given[owner.name] = (name.name, value)
    for argument in needed:
        if argument.name not in given:
            raise ModelError(f"`{node.function.name}` needs its {argument.name}", node.span, usage)
    return [given[argument.name] for argument in arguments if argument.name in given]


def _argument(elaborator: Elaborator, node: tree.Node, rank: int, local: Locals, left: Shape | None) -> Array:
    """`[p, 1 - p]`, with a p for each row, is one vector for each row; a list of lists is a matrix."""
    value, written = elaborator.value(node, local), node
    if isinstance(node, tree.Name) and node.name not in local and value.shape[1:2] == (left or ())[:1]:
        written = elaborator.scope.written.get(node.name, node)
    items = written.items if isinstance(written, tree.List) else ()
    if rank == 1 and value.rank > 1 and len(items) > 1 and not all(isinstance(i, tree.List) for i in items):
        return Array(value.shape[1:] + value.shape[:1], lambda *at: value.at(at[-1], *at[:-1]))
    return value


def _family(
    elaborator: Elaborator, family: Family, node: tree.Call, local: Locals, left: Shape | None
) -> Distributions:
    scope, matched = elaborator.scope, _match(node, family.arguments)
    values, shapes, lengths = [], [], []
    for argument, (name, written) in zip(family.arguments, matched, strict=True):
        value = _argument(elaborator, written, argument.rank, local, left)
        if value.rank < argument.rank and not (family.rank and argument.rank == 1):
            wanted = "a vector" if argument.rank == 1 else "a matrix"
            hint = "write `[a, b]`" if argument.rank == 1 else "write `[[a, b], [c, d]]`, or `diag(v)`"
            raise ModelError(f"the {name} of {family.name} must be {wanted}", written.span, hint)
        if argument.domain.integer and scope.is_continuous(value.any_element()):
            hint = "give the unknown a discrete distribution, such as Poisson"
            raise ModelError(f"the {name} of {family.name} must be a whole number", written.span, hint)
        split = max(0, value.rank - argument.rank)
        values.append(value)
        shapes.append((value.shape[:split], written.span))
        lengths += [((length,), written.span) for length in value.shape[split:]]
    event: Shape = ()
    if family.rank:
        event = (scope.common_shape(lengths) or (left or ())[-1:]) * family.rank
        if not event:
            hint = "write it, as in `x[1:K] ~ ...`"
            raise ModelError(f"the size of this {family.name} is not known", node.span, hint)

    def at(*indices: Expr) -> Distribution:
        written, converted = [], []
        for argument, (name, _), value in zip(family.arguments, matched, values, strict=True):
            if value.rank < argument.rank:
                value = Array(event[:1], lambda _, repeated=value: repeated.at())
            row = part(value, indices[: value.rank - argument.rank])
            written.append((name, row if argument.rank else row.at()))
            converted.append(argument.alternatives.get(name, lambda same: same)(written[-1][1]))
        return Named(family, tuple(converted), tuple(written), event)

    return Distributions(scope.common_shape(shapes), event, at)


def _mixture(
    elaborator: Elaborator, node: tree.Call, local: Locals, left: Shape | None, subject: Array | None
) -> Distributions:
    scope, usage = elaborator.scope, "it is `Mixture([w1, w2], D1, D2)`"
    if len(node.arguments) < 3 or node.named:
        hint = f"{usage}; for K components of one kind, write `z[1:N] ~ Categorical(w)` and index by `z`"
        raise ModelError("a Mixture takes its weights and then two or more distributions", node.span, hint)
    written, *others = node.arguments
    weights = _argument(elaborator, written, 1, local, left)
    if not weights.shape or not scope.same_length(weights.shape[-1], S(len(others))):
        needed = f"{len(others)} components need {len(others)} weights"
        raise ModelError(f"{needed}, but this {scope.describe(weights.shape)}", written.span, usage)
    components = [distributions_of(elaborator, other, local, left, subject) for other in others]
    if len({len(component.event) for component in components}) > 1:
        raise ModelError("the components of a Mixture must have values of one shape", node.span)
    event = scope.common_shape([(c.event, other.span) for c, other in zip(components, others, strict=True)])
    shapes = [(c.shape, other.span) for c, other in zip(components, others, strict=True)]

    def at(*indices: Expr) -> Distribution:
        return Mixture(
            part(weights, indices[: weights.rank - 1]), tuple(c.broadcast(indices) for c in components)
        )

    return Distributions(scope.common_shape([(weights.shape[:-1], written.span), *shapes]), event, at)
