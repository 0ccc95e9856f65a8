"""Parameters with mass at a point.

`b ~ Mixture([1 - p, p], PointMass(0), D)` has no density, so it is written in variables that have one:

    b_in_slab ~ Bernoulli(p)
    b_slab ~ D
    b = where(b_in_slab, b_slab, 0)

An effect whose scale can then be 0 has no density either, and becomes location + scale × a standard one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sympy import Add, Expr, Mul, S, Symbol, exp

from mhdsl.distributions import REGISTRY
from mhdsl.distributions.categorical import SIMPLEX
from mhdsl.errors import ModelError
from mhdsl.functions.primitive import Equal, Where
from mhdsl.ir.array import Array
from mhdsl.ir.indexed import Choose, array_and_indices, rewrite
from mhdsl.ir.requirement import Requirement
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Step
from mhdsl.model.checked import SampleSite, Variable
from mhdsl.model.coverage import as_step
from mhdsl.model.distributions import REAL_LINE, Distribution, Mixture, Named, PointMass, Truncated
from mhdsl.model.requirements import requirements_of
from mhdsl.model.scope import Scope, located
from mhdsl.model.sites import parameter_symbol


class Component(NamedTuple):
    weight: Expr
    distribution: Distribution


@dataclass(frozen=True, eq=False)
class Choice(Named):
    """Among the components of a mixture, whose weights must still be valid."""

    weights: tuple[Array, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "name", Mixture.name)  # in messages

    def requirements(self) -> list[Requirement]:
        return [each for w in self.weights for each in requirements_of(w, SIMPLEX, "the weights of Mixture")]


def rewrite_point_masses(scope: Scope) -> None:
    writer = _Writer(scope)
    for site in scope.model.priors:
        if site.has_point_mass:
            with located(site.span):
                writer.split(site)
    for site in scope.model.priors:
        with located(site.span):
            writer.standardise_if_degenerate(site)
    writer.finish()


def _components(distribution: Distribution) -> list[Component]:
    """Point masses, and distributions that have none."""
    if isinstance(distribution, PointMass) or not distribution.find(PointMass):
        return [Component(S.One, distribution)]
    if isinstance(distribution, Mixture):
        parts = zip(distribution.inputs, map(_components, distribution.components), strict=True)
        return [Component(weight * share, inner) for weight, part in parts for share, inner in part]
    if not isinstance(distribution, Truncated) or distribution.restricted:
        hint = "give it to a plain variable, without `restricted`, and compute the rest with `=`"
        raise ModelError("a point mass cannot be used in this statement", hint=hint)
    found, bounds = [], distribution.bounds
    for weight, inner in _components(distribution.inner):
        part = Truncated(inner, bounds)
        if isinstance(inner, PointMass):
            found.append(Component(stabilise(weight * exp(inner.log_mass(*bounds))), inner))
        elif part.support == inner.support:
            found.append(Component(weight, inner))
        else:
            found.append(Component(stabilise(weight * exp(inner.log_mass(*part.support))), part))
    total = _total(found)
    return [Component(weight / total, inner) for weight, inner in found]


def _total(components: Sequence[Component]) -> Expr:
    return Add(*(component.weight for component in components))


def _shares(components: Sequence[Component]) -> Array:
    shares = [component.weight / _total(components) for component in components]
    return Array((S(len(shares)),), lambda k: Choose(k, *shares))


def _slab(components: Sequence[Component]) -> Distribution:
    parts = tuple(component.distribution for component in components)
    slab = parts[0] if len(parts) == 1 else Mixture(_shares(components), parts)
    if not slab.normalised:
        hint = "the probability of the point depends on its normaliser, so use a named distribution"
        raise ModelError("beside a point mass, a distribution must be proper", hint=hint)
    return slab


class _Writer:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.model = scope, scope.model
        self.helpers: dict[tuple[str, str], Variable] = {}
        self.atoms: list[tuple[Symbol, Expr]] = []  # a variable, and a value at which it has mass

    def _helper(self, site: SampleSite, suffix: str, distribution: Distribution) -> Expr:
        """Add a prior for the same elements of a new variable."""
        own, key = site.variable, (site.variable.name, suffix)
        if key not in self.helpers:
            name = "_".join(key)
            while name in self.model.variables:
                name += "_"
            symbol = parameter_symbol(name, distribution.discrete)
            variable = Variable(symbol, own.shape, "parameter", own.span, part_of=own.name)
            self.helpers[key] = self.scope.declare(variable, varies=True)
        new = replace(
            site, variable=self.helpers[key], distribution=distribution, support=distribution.support
        )
        self.model.sites.append(new)
        return new.element

    def _define(self, site: SampleSite, value: Expr) -> None:
        """In place of its prior."""
        if site.structure or site.via or site.distribution.shape:
            hint = "leave out `via`, and constraints that tie the elements together"
            raise ModelError(f"`{site.variable.name}` has mass at a point, so it has no transform", hint=hint)
        for proposal in self.model.proposals:
            if proposal.variable.name == site.variable.name:
                message = f"`{site.variable.name}` has mass at a point, so it takes no proposal"
                raise ModelError(message, proposal.span, "leave this out")
        self.model.sites.remove(site)
        self.scope.define(Step(site.variable.symbol, site.indices, site.element_rows, value, site.span))

    def split(self, site: SampleSite) -> None:
        components = _components(site.distribution)
        weights = tuple(mixture.weights for mixture in site.distribution.find(Mixture))
        points = [part for part in components if isinstance(part.distribution, PointMass)]
        spread = [part for part in components if part not in points]
        if len(components) == 1:
            raise ModelError("a point mass alone leaves nothing unknown", hint="give the value with `=`")

        def choice(family: str, p: Expr | Array) -> Choice:
            return Choice(REGISTRY[family], (p,), (("p", p),), weights=weights)

        atoms = [point.distribution.support[0] for point in points]
        value = atoms[0]
        if len(atoms) > 1:
            point = self._helper(site, "point", choice("Categorical", _shares(points)))
            for number, atom in enumerate(atoms[1:], 2):
                value = Where(Equal(point, number), atom, value)
        if spread:
            is_in_slab = self._helper(site, "in_slab", choice("Bernoulli", _total(spread)))
            value = is_in_slab * self._helper(site, "slab", _slab(spread)) + (1 - is_in_slab) * value
        self._define(site, value)
        self.atoms += [(site.variable.symbol, atom) for atom in atoms]

    def _at(self, expression: Expr, variable: Symbol, value: Expr) -> Expr:
        """With a value for each element of a variable, also within named expressions."""
        evaluator = self.model.evaluator

        def rule(node: Expr) -> Expr:
            array, indices = array_and_indices(node)
            if array not in evaluator.varying or len(indices) != len(evaluator.shapes[array]):
                return node
            if array == variable:
                return value
            steps = evaluator.steps.get(array, [])
            if len(steps) == 1 and steps[0].whole and variable in evaluator.ancestors(steps[0].body):
                return self._at(steps[0].body, variable, value)
            return node

        return rewrite(expression, rule)

    def _degenerate_at(self, distribution: Named) -> Symbol | None:
        """A variable at whose point mass an argument that must be positive is 0."""
        for argument, (_, given) in zip(distribution.family.arguments, distribution.written, strict=True):
            domain, value = argument.domain, given.any_element() if isinstance(given, Array) else given
            if domain.structure == "covariance" or (domain.low == 0 and not domain.closed):
                for variable, atom in self.atoms:
                    if value != 0 and self._at(value, variable, atom) == 0:
                        return variable
        return None

    def standardise_if_degenerate(self, site: SampleSite) -> None:
        distribution = site.distribution
        cause = next(filter(None, map(self._degenerate_at, distribution.find(Named))), None)
        if cause is None:
            return
        if isinstance(distribution, Named) and site.support == REAL_LINE and not site.structure:
            family, names = distribution.family, [Symbol(name) for name, _ in distribution.written]
            if family.location_scale:
                location, scale = family.location_scale(*distribution.arguments)
                fixed = dict(zip(family.location_scale(*names), (S.Zero, S.One), strict=True))
                arguments = tuple(map(fixed.get, names, distribution.arguments))
                written = tuple(zip((argument.name for argument in family.arguments), arguments, strict=True))
                if any(self._at(scale, *atom) == 0 for atom in self.atoms):
                    standard = self._helper(site, "standard", Named(family, arguments, written))
                    self._define(site, location + scale * standard)
                    return
        message = f"`{cause.name}` can be exactly 0, and this prior then has no density"
        hint = f"give a fixed prior to a standard variable, and scale that by `{cause.name}` with `=`"
        raise ModelError(message, hint=hint)

    def finish(self) -> None:
        """Other statements may give some elements of a variable. Its helpers are constant there."""
        evaluator = self.model.evaluator
        for (name, suffix), helper in self.helpers.items():
            own = self.model.variables[name]
            priors = [site for site in self.model.priors if site.variable.symbol == own.symbol]
            covered = {site.span for site in self.model.priors if site.variable == helper}
            others = [step for step in evaluator.steps[own.symbol] if step.span not in covered]
            for step in [*others, *map(as_step, priors)]:
                value = S.One
                if suffix == "in_slab" and step in others and evaluator.is_fixed(step.body):
                    atoms = (atom for symbol, atom in self.atoms if symbol == own.symbol and atom.is_number)
                    value = Mul(*(1 - Equal(step.body, atom) for atom in atoms))
                self.scope.define(Step(helper.symbol, step.indices, step.rows, value))
            if not priors and name not in self.model.data:
                self.model.variables[name] = replace(own, role="expression")
