"""From a `~` statement to checked draws."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import sympy
from sympy import Expr, S, Symbol, oo

from mhdsl.errors import ModelError, did_you_mean
from mhdsl.ir.array import Array, scalar
from mhdsl.ir.indexed import Element, array_and_indices, symbols_of
from mhdsl.ir.steps import Rows, Step
from mhdsl.model import constraints
from mhdsl.model.changes import changed, data_in, latest
from mhdsl.model.checked import Censored, Proposal, SampleSite, Variable
from mhdsl.model.distribution_calls import Distributions, distributions_of, end_of, is_discrete
from mhdsl.model.distributions import REAL_LINE, Distribution, Interval, JointPart, PointMass
from mhdsl.model.expressions import Elaborator, truth
from mhdsl.model.left_sides import Covered, cover, cover_reference, shape_covering
from mhdsl.model.names import USE_FACTOR, Reference, has_density, name_of, references
from mhdsl.syntax import tree
from mhdsl.transforms.scalar import Transform, from_expression, may_be_infinite, named_transform


def parameter_symbol(name: str, discrete: bool, support: Interval = REAL_LINE) -> Symbol:
    if discrete:
        return Symbol(name, integer=True)
    return Symbol(name, positive=True) if support[0].is_nonnegative else Symbol(name, real=True)


class SiteReader:
    def __init__(self, elaborator: Elaborator, statement: tree.Sampling) -> None:
        self.elaborator, self.scope, self.statement = elaborator, elaborator.scope, statement
        constraints.require_known(statement)
        self.rows, self.local = elaborator.rows(statement.over, {})
        self.scope.require_fixed(self.rows.condition, "the condition of a `for`", statement.span)
        self.restricted = constraints.is_restricted(statement)

    def _cover(self, target: Reference) -> tuple[Variable, Covered]:
        variable = self.scope.variables[name_of(target) or ""]
        return variable, cover_reference(self.elaborator, target, self.rows, self.local, variable.shape)

    def _element(self, node: tree.Node, covered: Covered) -> Expr:
        return covered.element(
            self.elaborator.value(node, self.local), self.scope, node.span, self.statement.left.span
        )

    def _distribution(
        self, distributions: Distributions, covered: Covered, written: tree.Node
    ) -> Distribution:
        split, left = len(covered.shape) - len(distributions.event), self.statement.left.span
        if split < len(distributions.shape):
            gives = self.scope.describe(distributions.shape + distributions.event)
            message = f"`{left.text}` {self.scope.describe(covered.shape)}, but its distribution {gives}"
            hint = "on the left, brackets hold indices: a vector of J elements is `a[1:J]`"
            hint = (
                "index its arguments as the left side is indexed"
                if self.rows.loops and distributions.shape
                else hint
            )
            raise ModelError(message, written.span, hint)
        self.scope.common_shape([(covered.shape[split:], left), (distributions.event, written.span)])
        self.scope.common_shape([(covered.shape[:split], left), (distributions.shape, written.span)])
        return distributions.at(*covered.positions[: len(distributions.shape)])

    def _distributions(self, covered: Covered, subject: Array | None = None) -> Distributions:
        return distributions_of(self.elaborator, self.statement.right, self.local, covered.shape, subject)

    @cached_property
    def _plain(self) -> bool:
        return name_of(self.statement.left) is not None

    def declare_whole(self, targets: list[Reference]) -> None:
        """Declare the new variables that have no indices: they take the shape of their distribution."""
        statement, right = self.statement, self.statement.right
        new = [t for t in targets if isinstance(t, tree.Name) and t.name not in self.scope.variables]
        if not new:
            return
        shapes = []
        for written in (
            () if has_density(statement) else right.items if isinstance(right, tree.Tuple) else (right,)
        ):
            distributions = distributions_of(self.elaborator, written, self.local, None)
            shapes.append((distributions.shape + distributions.event, written.span))
        for target in new:
            symbol = parameter_symbol(target.name, is_discrete(right))
            self.scope.declare(
                Variable(symbol, self.scope.common_shape(shapes), "parameter", target.span), True
            )

    def parameter(self, target: Reference, alone: bool) -> SampleSite:
        """`alone`: no other statement has seen the variable, so its symbol may still take a sign."""
        variable, covered = self._cover(target)
        site = self._finish(variable, covered, observed=False)
        # Under `via`, a coordinate may leave the support, and a signed symbol would hide that.
        unsigned = has_density(self.statement) or site.distribution.discrete or self.statement.via is not None
        if alone and self._plain and not unsigned:
            signed = replace(variable, symbol=parameter_symbol(variable.name, False, site.support))
            site = replace(site, variable=self.scope.declare(signed, True))
        size = self.scope.labels.size_in(site.support[1])
        if size and site.distribution.discrete and site.support[0] == 1:
            self.scope.labels.counters[variable.symbol] = size
        atoms = [distribution for distribution in site.distribution.nested() if distribution.discrete]
        if any(isinstance(distribution, PointMass) for distribution in atoms) or (
            atoms and not site.distribution.discrete
        ):
            hint = "for a spike and slab, multiply a Bernoulli indicator by a continuous effect"
            raise ModelError("a point mass is for observations only", self.statement.right.span, hint)
        if self.statement.censoring and not self.scope.is_data(variable.name):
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
        if isinstance(left, tree.Name | tree.Index) and self._plain:
            variable, covered = self._cover(left)
            if variable.symbol in self.scope.evaluator.varying:
                raise ModelError(f"`{variable.name}` is already defined with `=`", left.span, USE_FACTOR)
            return self._finish(variable, covered, observed=True)
        values = self.elaborator.value(left, self.local)
        covered = cover(self.scope, self.rows, values.shape, lambda *at: at)
        expression = values.at(*covered.positions)
        data = data_in(expression, covered.rows, self.scope.evaluator)
        fixed, discrete = self.scope.evaluator.is_fixed(expression), is_discrete(self.statement.right)
        last = latest(data) if len(data) > 1 and not fixed else None
        if (len(data) == 1 or last is not None) and not discrete:
            array, indices = array_and_indices(data[last or 0])
            if array.name in self.scope.variables:
                return self._finish(self.scope.variables[array.name], replace(covered, indices=indices), True)
        if not fixed and len(data) > 1:
            hint = "keep the response on the left, as in `y ~ Normal(b * x, s)`"
            raise ModelError(
                "the left side has several columns of data, so it has no Jacobian", left.span, hint
            )
        if not fixed:
            raise ModelError(
                "the left side has no new variable, so it has no Jacobian", left.span, USE_FACTOR
            )
        if len(data) > 1 and not discrete:
            self.scope.model.notes.append(
                f"`{left.span.text}` is taken as the observation, with no Jacobian."
            )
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
        subject = Array(covered.shape, lambda *at: _moved(element, covered, at))
        plain = self._plain or direct
        distribution = self._distribution(
            self._distributions(covered, subject if plain else None), covered, statement.right
        )
        bounds = constraints.bounds_of(self.elaborator, statement, self.local, covered, distribution.discrete)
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
            censored=self._censored(covered, element, distribution),
        )  # fmt: skip
        if structure:
            constraints.require_room(site, structure, self.scope)
        if distribution.structure == "counts" and not observed:
            hint = "write unknown counts as Binomials in turn"
            raise ModelError("Multinomial is for observations only", hint=hint)
        return constraints.normalised(site, self.scope, self.restricted)

    def _changed(
        self, distribution: Distribution, covered: Covered, element: Expr, bounds: Interval
    ) -> Distribution:
        left = self._element(self.statement.left, covered)
        return changed(
            distribution, left, element, bounds, covered.rows, self.scope.evaluator, self.restricted
        )

    def _censored(self, covered: Covered, element: Expr, distribution: Distribution) -> tuple[Censored, ...]:
        found = []
        for clause in self.statement.censoring:
            if distribution.shape or not distribution.normalised:
                raise ModelError(
                    f"{distribution.name} has no distribution function, which censoring needs", clause.span
                )
            condition = truth(self._element(clause.condition, covered))
            ends = [
                covered.element(
                    end_of(self.elaborator, end, self.local, side), self.scope, end.span, clause.span
                )
                for side, end in enumerate(clause.bounds or ())
            ]
            low, high = ends or {"left": (-oo, element), "right": (element, oo)}[clause.kind]
            self.scope.require_fixed(condition, "whether a row is censored", clause.span)
            found.append(Censored(clause.kind, condition, (low, high)))
        return tuple(found)

    def _via(self, site: SampleSite, covered: Covered) -> Transform | None:
        via, name = self.statement.via, site.variable.name
        if via is None:
            return None
        if site.structure or site.distribution.discrete:
            kind = site.structure.name if site.structure else "discrete"
            raise ModelError(
                f"`via` cannot change the coordinates of {kind} values", via.span, "leave it out"
            )
        if any(
            e != edge and may_be_infinite(e, edge) for e, edge in zip(site.support, REAL_LINE, strict=True)
        ):
            hint = "leave it out, or split the rows with `for ... if`"
            raise ModelError("`via` needs bounds that are finite in every row or in none", via.span, hint)
        own = [reference for reference in references(via) if name_of(reference) == name]
        if not own:
            if not isinstance(via, tree.Name):
                raise ModelError(f"this is not one-to-one in `{name}`, which it does not mention", via.span)
            return named_transform(via.name, *site.support)
        point = sympy.Dummy(name, real=True)
        local = {**self.local, name: scalar(point)} if isinstance(own[0], tree.Name) else self.local
        expression = covered.element(
            self.elaborator.value(via, local), self.scope, via.span, self.statement.left.span
        )
        return from_expression(expression.xreplace({site.element: point}), point, *site.support)

    def joint(self, targets: list[Reference]) -> list[SampleSite]:
        from mhdsl.transforms.joint import joint_change

        statement, left, right = self.statement, self.statement.left, self.statement.right
        if not (
            isinstance(left, tree.Tuple)
            and isinstance(right, tree.Tuple)
            and len(left.items) == len(right.items)
        ):
            hint = "write `(a + b, a - b) ~ (F, G)`; for a vector, `x[1:2] ~ MvNormal(...)`"
            raise ModelError("a joint statement has one distribution for each expression", right.span, hint)
        if statement.via or statement.censoring or constraints.structure_words(statement):
            raise ModelError("a joint statement takes bounds only", statement.span)
        variables, covers = zip(*map(self._cover, targets), strict=True)
        covered = covers[0]
        self.scope.common_shape([(c.shape, target.span) for c, target in zip(covers, targets, strict=True)])
        indices = [tuple(_moved(index, c, covered.positions) for index in c.indices) for c in covers]
        elements = tuple(Element(v.symbol, *at) for v, at in zip(variables, indices, strict=True))
        points = tuple(sympy.Dummy(variable.name, real=True) for variable in variables)
        standing_in = dict(zip(elements, points, strict=True))
        expressions = tuple(self._element(item, covered).xreplace(standing_in) for item in left.items)
        distributions = tuple(
            self._distribution(distributions_of(self.elaborator, r, self.local, None), covered, r)
            for r in right.items
        )
        if any(distribution.discrete or distribution.shape for distribution in distributions):
            raise ModelError("a joint statement takes continuous distributions of single values", right.span)
        bounds = constraints.bounds_of(self.elaborator, statement, self.local, covered, False)
        change = joint_change(
            expressions,
            points,
            [bounds] * len(points),
            [distribution.support for distribution in distributions],
        )
        sites = []
        for position, (variable, at) in enumerate(zip(variables, indices, strict=True)):
            distribution = JointPart(position, points, elements, expressions, distributions, change)
            site = SampleSite(
                statement.span, variable, at, covered.rows, (), distribution, False, distribution.support
            )
            sites.append(site if position else constraints.normalised(site, self.scope, self.restricted))
        return sites

    def proposal(self) -> Proposal:
        statement = self.statement
        primed = [r for r in references(statement.left) if getattr(getattr(r, "base", r), "proposed", False)]
        names = {name_of(reference) or "" for reference in primed}
        if len(names) != 1:
            hint = "mark it with a prime: `propose theta' ~ Normal(theta, 1)`"
            raise ModelError(
                "a proposal gives the proposed value of one parameter", statement.left.span, hint
            )
        (name,) = names
        parameters = [
            variable.name for variable in self.scope.variables.values() if variable.role == "parameter"
        ]
        if name not in parameters:
            hint = did_you_mean(name, parameters) or "only a name with a prior can be proposed"
            raise ModelError(f"`{name}` is not a parameter", primed[0].span, hint)
        if statement.via or statement.censoring or constraints.structure_words(statement):
            raise ModelError("a proposal takes bounds only", statement.span)
        variable, covered = self._cover(primed[0])
        distribution = self._distribution(self._distributions(covered), covered, statement.right)
        if (
            distribution.shape
            or not distribution.normalised
            or distribution.discrete != bool(variable.symbol.is_integer)
        ):
            kind = "discrete" if variable.symbol.is_integer else "continuous"
            message = f"a proposal for `{name}` needs a named {kind} distribution of single values"
            raise ModelError(message, statement.right.span, "a vector is proposed element by element")
        bounds = constraints.bounds_of(self.elaborator, statement, self.local, covered, distribution.discrete)
        if self._plain:
            return Proposal(
                statement.span,
                variable,
                covered.indices,
                covered.rows,
                constraints.bounded(distribution, bounds, False),
            )
        proposed = replace(variable, symbol=sympy.Dummy(name, real=True))
        self.local = {**self.local, f"{name}'": proposed.array()}
        element = Element(proposed.symbol, *covered.indices)
        if variable.symbol.is_positive and bounds == REAL_LINE:
            bounds = (S.Zero, oo)
        self.scope.evaluator.varying.add(proposed.symbol)
        distribution = self._changed(distribution, covered, element, bounds)
        self.scope.evaluator.varying.remove(proposed.symbol)
        return Proposal(statement.span, variable, covered.indices, covered.rows, distribution)


def _moved(expression: Expr, covered: Covered, positions: tuple[Expr, ...]) -> Expr:
    """An expression in a left side's loops, at other positions along its axes."""
    loops = covered.rows.loops[len(covered.rows.loops) - len(covered.shape) :]
    return expression.xreplace(
        {loop.symbol: at + loop.low - 1 for loop, at in zip(loops, positions, strict=True)}
    )
