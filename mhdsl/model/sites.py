"""From a `~` statement to checked sample sites."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import sympy
from sympy import Expr, S, Symbol, oo

from mhdsl.errors import ModelError, Span, did_you_mean
from mhdsl.ir.array import Array, Shape, scalar
from mhdsl.ir.indexed import Element, array_and_indices, symbols_of
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.model import constraints
from mhdsl.model.changes import changed, data_in, latest
from mhdsl.model.checked import Censored, Proposal, SampleSite, Variable
from mhdsl.model.distribution_calls import distributions_of, end_of, is_discrete
from mhdsl.model.distributions import REAL_LINE, Distribution, Interval, JointPart, Named
from mhdsl.model.expressions import Elaborator, truth
from mhdsl.model.left_sides import Covered, cover, cover_reference, shape_covering
from mhdsl.model.names import USE_FACTOR, Reference, has_density, is_reference, references
from mhdsl.syntax import tree
from mhdsl.syntax.walk import name_of
from mhdsl.transforms.scalar import Transform, from_expression, may_be_infinite, named_transform


def parameter_symbol(name: str, discrete: bool, support: Interval = REAL_LINE) -> Symbol:
    if discrete:
        return Symbol(name, integer=True)
    return Symbol(name, positive=True) if support[0].is_nonnegative else Symbol(name, real=True)


class SiteReader:
    def __init__(self, elaborator: Elaborator, statement: tree.Sampling) -> None:
        self.elaborator, self.scope, self.statement = elaborator, elaborator.scope, statement
        constraints.require_known(statement)
        self.rows, self.local = elaborator.rows_of(statement)
        self._plain = is_reference(statement.left)
        self.restricted = constraints.is_restricted(statement)

    def _cover(self, target: Reference) -> tuple[Variable, Covered]:
        variable = self.scope.variables[name_of(target)]
        return variable, cover_reference(self.elaborator, target, self.rows, self.local, variable.shape)

    def _element(self, node: tree.Node, covered: Covered) -> Expr:
        return covered.element(self.elaborator.value(node, self.local), node.span, self.statement.left.span)

    def _interval(self, ends: tree.Ends, covered: Covered, beside: Span) -> Interval:
        low, high = (
            covered.element(end_of(self.elaborator, end, self.local, side), end.span, beside)
            for side, end in enumerate(ends)
        )
        return low, high

    def _bounds(self, covered: Covered, discrete: bool) -> Interval:
        stated = partial(self._interval, covered=covered, beside=self.statement.left.span)
        return constraints.bounds_of(self.statement, stated, discrete)

    def _distribution(
        self, written: tree.Node, covered: Covered, shape: Shape | None, subject: Array | None = None
    ) -> Distribution:
        distributions = distributions_of(self.elaborator, written, self.local, shape, subject)
        split, left = len(covered.shape) - len(distributions.event), self.statement.left.span
        if split < len(distributions.shape):
            gives = self.scope.describe(distributions.shape + distributions.event)
            message = f"`{left.text}` {self.scope.describe(covered.shape)}, but its distribution {gives}"
            hint = "on the left, brackets hold indices: a vector of J elements is `a[1:J]`"
            if self.rows.loops and distributions.shape:
                hint = "index its arguments as the left side is indexed"
            raise ModelError(message, written.span, hint)
        self.scope.common_shape([(covered.shape[split:], left), (distributions.event, written.span)])
        self.scope.common_shape([(covered.shape[:split], left), (distributions.shape, written.span)])
        return distributions.broadcast(covered.positions)

    def declare_whole(self, targets: list[Reference]) -> None:
        """Declare the new variables that have no indices: they take the shape of their distribution."""
        statement, right = self.statement, self.statement.right
        new = [t for t in targets if isinstance(t, tree.Name) and t.name not in self.scope.variables]
        if not new:
            return
        shapes = []
        parts = right.items if isinstance(right, tree.Tuple) else (right,)
        for written in () if has_density(statement) else parts:
            distributions = distributions_of(self.elaborator, written, self.local, None)
            shapes.append((distributions.shape + distributions.event, written.span))
        shape = self.scope.common_shape(shapes)
        for target in new:
            symbol = parameter_symbol(target.name, is_discrete(right))
            self.scope.declare(Variable(symbol, shape, "parameter", target.span), varies=True)

    def parameter(self, target: Reference, alone: bool) -> SampleSite:
        """`alone`: no other statement has seen the variable, so its symbol may still take a sign."""
        variable, covered = self._cover(target)
        site = self._finish(variable, covered, observed=False)
        # Under `via`, a coordinate may leave the support, and a signed symbol would hide that.
        unsigned = has_density(self.statement) or site.distribution.discrete or self.statement.via is not None
        if alone and self._plain and not (unsigned or site.has_point_mass):
            signed = replace(variable, symbol=parameter_symbol(variable.name, False, site.support))
            site = replace(site, variable=self.scope.declare(signed, varies=True))
        size = self.scope.labels.size_in(site.support[1])
        if size and site.distribution.discrete and site.support[0] == 1:
            self.scope.labels.counters[variable.symbol] = size
        kinds = {part.discrete for part in site.distribution.nested() if isinstance(part, Named)}
        if len(kinds) > 1:
            hint = "choose between a count and a continuous parameter with a Bernoulli indicator and `where`"
            message = "a parameter cannot mix discrete and continuous distributions"
            raise ModelError(message, self.statement.right.span, hint)
        if self.statement.censoring and variable.name not in self.scope.model.data:
            hint = "bound a parameter with `in (low, high)`"
            raise ModelError("only observations can be censored", self.statement.censoring[0].span, hint)
        return replace(site, via=self._via(site, covered))

    def observation(self) -> SampleSite:
        left = self.statement.left
        if self.statement.via is not None:
            hint = "to model data on another scale, write `log(y) ~ ...`"
            raise ModelError("`via` is for parameters, not for observations", self.statement.via.span, hint)
        if isinstance(left, tree.Tuple):
            raise ModelError("a joint statement needs new variables", left.span, USE_FACTOR)
        if is_reference(left):
            variable, covered = self._cover(left)
            if variable.symbol in self.scope.evaluator.varying:
                raise ModelError(f"`{variable.name}` is already defined with `=`", left.span, USE_FACTOR)
            return self._finish(variable, covered, observed=True)
        return self._observed_expression(left)

    def _observed_expression(self, left: tree.Node) -> SampleSite:
        """A transform of one column has a Jacobian. Any other expression of data is observed as it is."""
        values = self.elaborator.value(left, self.local)
        covered = cover(self.scope, self.rows, values.shape)
        expression = values.at(*covered.positions)
        data = data_in(expression, covered.rows, self.scope.evaluator)
        fixed, discrete = self.scope.evaluator.is_fixed(expression), is_discrete(self.statement.right)
        last = latest(data) if len(data) > 1 and not fixed else None
        if (len(data) == 1 or last is not None) and not discrete:
            array, indices = array_and_indices(data[last or 0])
            if array.name in self.scope.variables:
                variable = self.scope.variables[array.name]
                return self._finish(variable, replace(covered, indices=indices), observed=True)
        if not fixed and len(data) > 1:
            hint = "keep the response on the left, as in `y ~ Normal(b * x, s)`"
            message = "the left side has several columns of data, so it has no Jacobian"
            raise ModelError(message, left.span, hint)
        if not fixed:
            message = "the left side has no new variable, so it has no Jacobian"
            raise ModelError(message, left.span, USE_FACTOR)
        if len(data) > 1 and not discrete:
            note = f"`{left.span.text}` is taken as the observation, with no Jacobian."
            self.scope.model.notes.append(note)
        return self._finish(*self._computed(expression, covered), observed=True, direct=True)

    def _computed(self, expression: Expr, covered: Covered) -> tuple[Variable, Covered]:
        """A variable for a left side that is computed from data."""
        span, loops = self.statement.left.span, covered.rows.loops
        indices = tuple(loop.symbol - loop.low + 1 for loop in loops)
        shape = shape_covering(self.scope, [replace(covered, indices=indices)])
        variable = self.scope.declare(Variable(sympy.Dummy(span.text, real=True), shape, "expression", span))
        self.scope.define(Step(variable.symbol, indices, covered.rows, expression, span))
        return variable, replace(covered, indices=indices)

    def _finish(
        self, variable: Variable, covered: Covered, observed: bool, direct: bool = False
    ) -> SampleSite:
        statement, element = self.statement, Element(variable.symbol, *covered.indices)
        plain = self._plain or direct
        subject = covered.array_of(element) if plain else None
        distribution = self._distribution(statement.right, covered, covered.shape, subject)
        bounds = self._bounds(covered, distribution.discrete)
        structure = constraints.structure_of(statement, distribution)
        if observed and bounds == REAL_LINE and not statement.censoring:
            distribution = distribution.at_any_angle()
        if plain:
            # Bounds around a bounded structure cut nothing off it.
            is_idle = structure is not None and structure.is_bounded and not distribution.shape
            distribution = constraints.bounded(distribution, bounds, self.restricted or is_idle)
        else:
            distribution = self._changed(distribution, covered, element, bounds)
        axes = len(distribution.shape) or int(structure is not None)
        loops, name = covered.rows.loops, structure.name if structure else distribution.name
        if len(loops) < axes or (axes and not Rows(loops[-axes:]).rectangular):
            hint = "write its range on the left, as in `x[1:K]`"
            raise ModelError(f"`{name}` is for a whole vector", statement.left.span, hint)
        event = loops[len(loops) - axes :]
        if any(loop.symbol in symbols_of(covered.rows.condition) for loop in event):
            raise ModelError(f"`{name}` needs a whole range, with no `if`", statement.span)
        rows = Rows(loops[: len(loops) - axes], covered.rows.condition)
        site = SampleSite(
            statement.span, variable, covered.indices, rows,
            event, distribution, observed, distribution.support, structure,
            censored=self._censored(covered, element, distribution), weight=self._weight(covered, event),
        )  # fmt: skip
        if structure:
            constraints.require_room(site, structure, self.scope)
        if distribution.structure == "counts" and not observed:
            hint = "write unknown counts as Binomials in turn"
            raise ModelError(f"{distribution.name} is for observations only", hint=hint)
        return constraints.normalised(site, self.scope, self.restricted)

    def _changed(
        self, distribution: Distribution, covered: Covered, element: Expr, bounds: Interval
    ) -> Distribution:
        left, evaluator = self._element(self.statement.left, covered), self.scope.evaluator
        return changed(distribution, left, element, bounds, covered.rows, evaluator, self.restricted)

    def _censored(self, covered: Covered, element: Expr, distribution: Distribution) -> tuple[Censored, ...]:
        found = []
        for clause in self.statement.censoring:
            if distribution.shape or not distribution.normalised:
                message = f"{distribution.name} has no distribution function, which censoring needs"
                raise ModelError(message, clause.span)
            condition = truth(self._element(clause.condition, covered))
            if clause.bounds:
                interval = self._interval(clause.bounds, covered, clause.span)
            else:
                interval = (-oo, element) if clause.kind == "left" else (element, oo)
            self.scope.require_fixed(condition, "whether a row is censored", clause.span)
            found.append(Censored(clause.kind, condition, interval))
        return tuple(found)

    def _weight(self, covered: Covered, event: tuple[Loop, ...]) -> Expr:
        if self.statement.weight is None:
            return S.One
        weight = self._element(self.statement.weight, covered)
        if any(loop.symbol in symbols_of(weight) for loop in event):
            message = "a whole vector is one observation, so it takes one weight"
            raise ModelError(message, self.statement.weight.span, "index the weight by the row alone")
        return weight

    def _via(self, site: SampleSite, covered: Covered) -> Transform | None:
        via, name = self.statement.via, site.variable.name
        if via is None:
            return None
        if site.structure or site.distribution.discrete:
            kind = site.structure.name if site.structure else "discrete"
            message = f"`via` cannot change the coordinates of {kind} values"
            raise ModelError(message, via.span, "leave it out")
        ends = zip(site.support, REAL_LINE, strict=True)
        if any(end != infinity and may_be_infinite(end, infinity) for end, infinity in ends):
            hint = "leave it out, or split the rows with `for ... if`"
            raise ModelError("`via` needs bounds that are finite in every row or in none", via.span, hint)
        own = [reference for reference in references(via) if name_of(reference) == name]
        if not own:
            if not isinstance(via, tree.Name):
                raise ModelError(f"this is not one-to-one in `{name}`, which it does not mention", via.span)
            return named_transform(via.name, *site.support)
        point = sympy.Dummy(name, real=True)
        local = {**self.local, name: scalar(point)} if isinstance(own[0], tree.Name) else self.local
        expression = covered.element(self.elaborator.value(via, local), via.span, self.statement.left.span)
        return from_expression(expression.xreplace({site.element: point}), point, *site.support)

    def joint(self, targets: list[Reference]) -> list[SampleSite]:
        from mhdsl.transforms.joint import joint_change

        statement, left, right = self.statement, self.statement.left, self.statement.right
        assert isinstance(left, tree.Tuple)
        if not isinstance(right, tree.Tuple) or len(left.items) != len(right.items):
            hint = "write `(a + b, a - b) ~ (F, G)`; for a vector, `x[1:2] ~ MvNormal(...)`"
            raise ModelError("a joint statement has one distribution for each expression", right.span, hint)
        if statement.via or statement.censoring or constraints.structure_words(statement):
            raise ModelError("a joint statement takes bounds only", statement.span)
        variables, covers = zip(*map(self._cover, targets), strict=True)
        covered = covers[0]
        self.scope.common_shape([(c.shape, target.span) for c, target in zip(covers, targets, strict=True)])
        indices = [tuple(c.array_of(index).at(*covered.positions) for index in c.indices) for c in covers]
        elements = tuple(Element(v.symbol, *at) for v, at in zip(variables, indices, strict=True))
        points = tuple(sympy.Dummy(variable.name, real=True) for variable in variables)
        standing_in = dict(zip(elements, points, strict=True))
        expressions = tuple(self._element(item, covered).xreplace(standing_in) for item in left.items)
        distributions = tuple(self._distribution(item, covered, None) for item in right.items)
        if any(distribution.discrete or distribution.shape for distribution in distributions):
            raise ModelError("a joint statement takes continuous distributions of single values", right.span)
        supports = [distribution.support for distribution in distributions]
        change = joint_change(
            expressions, points, [self._bounds(covered, discrete=False)] * len(points), supports
        )
        sites = []
        for position, (variable, at) in enumerate(zip(variables, indices, strict=True)):
            part = JointPart(position, points, elements, expressions, distributions, change)
            site = SampleSite(statement.span, variable, at, covered.rows, (), part, False, part.support)
            sites.append(site if position else constraints.normalised(site, self.scope, self.restricted))
        return sites

    def proposal(self) -> Proposal:
        statement = self.statement
        variable, covered = self._cover(self._proposed())
        distribution = self._distribution(statement.right, covered, covered.shape)
        name, discrete = variable.name, bool(variable.symbol.is_integer)
        if distribution.shape or not distribution.normalised or distribution.discrete != discrete:
            kind = "discrete" if discrete else "continuous"
            message = f"a proposal for `{name}` needs a named {kind} distribution of single values"
            raise ModelError(message, statement.right.span, "a vector is proposed element by element")
        bounds = self._bounds(covered, discrete)
        if self._plain:
            distribution = constraints.bounded(distribution, bounds, restricted=False)
        else:
            proposed = replace(variable, symbol=sympy.Dummy(name, real=True))
            self.local = {**self.local, f"{name}'": proposed.array()}
            element = Element(proposed.symbol, *covered.indices)
            if variable.symbol.is_positive and bounds == REAL_LINE:
                bounds = (S.Zero, oo)
            self.scope.evaluator.varying.add(proposed.symbol)
            distribution = self._changed(distribution, covered, element, bounds)
            self.scope.evaluator.varying.remove(proposed.symbol)
        return Proposal(statement.span, variable, covered.indices, covered.rows, distribution)

    def _proposed(self) -> Reference:
        statement = self.statement
        primed = [r for r in references(statement.left) if getattr(getattr(r, "base", r), "proposed", False)]
        if len(set(map(name_of, primed))) != 1:
            message = "a proposal gives the proposed value of one parameter"
            hint = "mark it with a prime: `propose theta' ~ Normal(theta, 1)`"
            raise ModelError(message, statement.left.span, hint)
        parameters = [name for name, variable in self.scope.variables.items() if variable.role == "parameter"]
        if (name := name_of(primed[0])) not in parameters:
            hint = did_you_mean(name, parameters) or "only a name with a prior can be proposed"
            raise ModelError(f"`{name}` is not a parameter", primed[0].span, hint)
        if statement.via or statement.censoring or statement.weight or constraints.structure_words(statement):
            raise ModelError("a proposal takes bounds only", statement.span)
        return primed[0]
