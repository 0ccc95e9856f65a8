"""From statements and data to a checked model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import numpy as np
from sympy import Expr, Symbol

from mhdsl.data.dataset import Dataset
from mhdsl.errors import DataError, ModelError, Source, Span
from mhdsl.ir.array import Diagonal, Shape
from mhdsl.ir.graphs import components
from mhdsl.ir.steps import Step
from mhdsl.model import functions, missing
from mhdsl.model.audit import audit
from mhdsl.model.checked import CheckedModel, Factor, Variable
from mhdsl.model.distribution_calls import is_discrete, process_in
from mhdsl.model.expressions import Elaborator
from mhdsl.model.implied import with_implied_bounds
from mhdsl.model.left_sides import Covered, cover, cover_reference, shape_covering
from mhdsl.model.names import USE_FACTOR, Giving, Names, Reference
from mhdsl.model.scope import Scope, located
from mhdsl.model.sites import SiteReader, parameter_symbol
from mhdsl.model.weights import refuse_weight, weighted, without_silenced
from mhdsl.syntax import tree
from mhdsl.syntax.walk import name_of, nodes_in

INHERITED = ("integer", "positive", "nonnegative")  # what a name is known to be if its value is


def check_model(
    source: Source,
    statements: Sequence[tree.Statement],
    dataset: Dataset | None,
    predicting: bool = False,
    fitted: CheckedModel | None = None,
) -> CheckedModel:
    """When `predicting`, missing responses stay observations. Functions keep their `fitted` points."""
    model = elaborate(source, statements, dataset, predicting, {})
    responses = {site.variable.symbol for site in model.likelihoods}
    model = resolved(model, fitted, responses if predicting and dataset is not None else set())
    audit(model.without_responses() if predicting else model, predicting)
    return model if predicting else with_implied_bounds(model)


def resolved(
    model: CheckedModel, fitted: CheckedModel | None = None, simulated: Set[Symbol] = frozenset()
) -> CheckedModel:
    """With ordinary arrays in place of the names that stand for functions.

    `fitted` gives their knots and first points. The `simulated` responses are about to be drawn afresh.
    """
    for name, borders in model.borders.items() if fitted else ():
        if fitted and not np.array_equal(borders, fitted.borders[name]):
            hint = "fit the model to the whole map; an area needs no rows of data to be on it"
            raise DataError(
                f"the borders of `{name}` are not those of the fit", model.variables[name].span, hint
            )
    if not model.functions:
        return model
    from mhdsl.model.readings import resolve

    return resolve(model, fitted, simulated)


def elaborate(
    source: Source,
    statements: Sequence[tree.Statement],
    dataset: Dataset | None,
    predicting: bool,
    lengths: Mapping[str, int],
) -> CheckedModel:
    """Names, shapes and supports are settled, but the values of the data are not yet audited."""
    if not any(isinstance(statement, tree.Sampling) for statement in statements):
        span = statements[-1].span if statements else Span(source, 0, 0)
        hint = "a model is as short as `theta ~ Gamma(3, 2)`"
        raise ModelError("the model has no `~` statement", span, hint)
    builder = _Builder(source, statements, dataset, lengths)
    imputed = {} if predicting else missing.to_impute(statements, builder.names, builder.scope)
    model = builder.build(imputed, predicting)
    # Data stays data if its statements pass over every gap. Only their rows can show that.
    owners = {site: site.variable.part_of or site.variable.name for site in model.priors}
    gaps = (site for site, name in owners.items() if name in imputed)
    covered = {owners[site] for site in gaps if model.evaluator.grid(site.element_rows).size}
    if len(covered) < len(imputed):
        imputed = {name: sites for name, sites in imputed.items() if name in covered}
        return _Builder(source, statements, dataset, lengths).build(imputed, predicting)
    return model


class _Builder:
    def __init__(
        self,
        source: Source,
        statements: Sequence[tree.Statement],
        dataset: Dataset | None,
        lengths: Mapping[str, int],
    ) -> None:
        self.statements, self.scope = statements, Scope(source, dataset)
        self.model, self.elaborator = self.scope.model, Elaborator(self.scope, functions.call)
        self._declare_data([statement for statement in statements if isinstance(statement, tree.Data)])
        self.names = Names(statements, self.scope.variables)
        self.scope.functions = self.names.functions
        self.scope.names = self.names.data | self.names.givers.keys()
        self.scope.lengths = lengths
        self.done: set[int] = set()

    def _declare_data(self, items: list[tree.Data]) -> None:
        scope, dataset = self.scope, self.scope.dataset
        for size in nodes_in(tuple((item.shape, item.group) for item in items)):
            if isinstance(size, tree.Name) and size.name not in scope.variables:
                sign = "nonnegative" if dataset and dataset.sizes[size.name] == 0 else "positive"
                symbol = Symbol(size.name, integer=True, **{sign: True})
                variable = scope.declare(Variable(symbol, (), "size", size.span))
                if dataset is not None:
                    scope.evaluator.values[variable.symbol] = np.array(float(dataset.sizes[size.name]))
        for item in items:
            name, earlier = item.name.name, scope.variables.get(item.name.name)
            if earlier is not None and (earlier.role == "data" or item.shape):
                role = "declared twice" if earlier.role == "data" else "both an array and a size"
                raise ModelError(f"`{name}` is {role}", item.name.span, "rename one")
            if earlier is None:
                symbol = Symbol(name, integer=True) if item.group else Symbol(name, real=True)
                shape = tuple(self.elaborator.end(length, {}) for length in item.shape)
                group = item.group.span.text if item.group else None
                scope.declare(Variable(symbol, shape, "data", item.name.span, group))
                if dataset is not None:
                    scope.evaluator.values[symbol] = dataset.values[name]
                if group and group not in scope.labels.sizes:
                    scope.labels.sizes.append(group)
                if group and item.labels:
                    labels = (n.value if isinstance(n, tree.Text) else float(n.value) for n in item.labels)
                    scope.labels.stated[group] = tuple(labels)

    def build(self, imputed: missing.Imputed, predicting: bool) -> CheckedModel:
        self._refuse_undeclared_columns()
        for name, sites in imputed.items():
            missing.complete(self.scope, name, is_discrete(sites[0][0].right))
            for sampling, target in sites:
                self.names.introduce(sampling, [target])
        for group in components(list(self.names.givers), self.names.needs):
            self._settle(group)
        for statement in self.statements:
            with located(statement.span):
                if isinstance(statement, tree.Sampling) and id(statement) not in self.done:
                    site = SiteReader(self.elaborator, statement).observation()
                    if not predicting:
                        site = missing.without_missing(without_silenced(site, self.scope), self.scope)
                    self.model.sites.append(site)
                elif isinstance(statement, tree.Factor):
                    self._factor(statement)
                elif isinstance(statement, tree.Propose):
                    self.model.proposals.append(SiteReader(self.elaborator, statement.site).proposal())
        if any(site.has_point_mass for site in self.model.priors):
            from mhdsl.model.point_masses import rewrite_point_masses

            rewrite_point_masses(self.scope)
        self.model.sites.sort(key=lambda site: site.span.start)
        self.model.definitions.sort(key=lambda step: step.span.start if step.span else 0)
        return self.model

    def _refuse_undeclared_columns(self) -> None:
        for name, givers in self.names.givers.items():
            site = next((giver for giver in givers if isinstance(giver, tree.Sampling)), None)
            if site is not None and self.scope.dataset and name in self.scope.dataset.supplied:
                message = f"`{name}` is a parameter here, but the data has it too"
                observe = f"to observe it, declare it: `data {name}[N]`"
                raise DataError(
                    message, site.left.span, f"{observe}; otherwise give the parameter another name"
                )

    def _settle(self, group: list[str]) -> None:
        """Elaborate the statements of names that need each other, or of one that needs only earlier ones."""
        names, scope = self.names, self.scope
        if not names.equations.keys().isdisjoint(group):
            self._settle_system(group)
            return
        givers = {id(giver): giver for name in group for giver in names.givers[name]}.values()
        needed = {other for name in group for other in names.needs(name) if other in scope.variables}
        varies = any(isinstance(giver, tree.Sampling) for giver in givers)
        varies |= any(scope.variables[name].symbol in scope.evaluator.varying for name in needed)
        for name in group:
            if name not in scope.variables:
                self._declare_if_indexed(name, varies)
        whole = [name for name in group if name not in scope.variables]

        def waits_for(name: str) -> list[str]:
            together = set(map(name_of, names.targets[id(names.givers[name][0])])) - {name}
            return [other for other in names.needs(name) if other in whole and other not in together]

        for name, *others in components(whole, waits_for):
            if others or name in waits_for(name):
                cycle = " → ".join(f"`{member}`" for member in [name, *others, name])
                span = names.givers[name][0].span
                raise ModelError(f"there is a cycle: {cycle}", span, "nothing may depend on itself")
            self._give(names.givers[name][0], len(group) == 1)
        for giver in givers:
            self._give(giver, len(givers) == 1 and not set(group) & set(names.needs(group[0])))

    def _settle_system(self, group: list[str]) -> None:
        from mhdsl.model.equations.statements import Equations

        states = [name for name in group if name in self.names.equations]
        for name in (name for name in group if name not in states):
            message = f"there is a cycle: `{name}` reads the system of `{states[0]}`, which reads `{name}`"
            hint = f"to name a part of a rate, write `def {name}(t) = ...`"
            raise ModelError(message, self.names.givers[name][0].span, hint)
        Equations(
            self.elaborator, [each for name in states for each in self.names.equations[name]], self._shape
        )

    def _declare_if_indexed(self, name: str, varies: bool) -> None:
        givers = self.names.givers[name]
        targets = [next(t for t in self.names.targets[id(giver)] if name_of(t) == name) for giver in givers]
        if len(givers) > 1 and any(isinstance(target, tree.Name) for target in targets):
            first, second = sorted((giver.span for giver in givers), key=lambda span: span.start)[:2]
            raise ModelError(f"`{name}` is already given on line {first.line}", second, USE_FACTOR)
        if isinstance(targets[0], tree.Name):
            return
        sites = [giver for giver in givers if isinstance(giver, tree.Sampling)]
        symbol = parameter_symbol(name, bool(sites) and all(is_discrete(site.right) for site in sites))
        with located(targets[0].span):
            shape = self._shape(list(zip(givers, targets, strict=True)))
            variable = Variable(symbol, shape, "parameter" if sites else "expression", targets[0].span)
            self.scope.declare(variable, varies)

    def _shape(self, parts: Sequence[tuple[Giving | tree.Equation, Reference]]) -> Shape:
        """`b[1, :]` and `b["low"]` take their meaning from the statements that write their ranges out."""
        indices = [target.indices if isinstance(target, tree.Index) else () for _, target in parts]
        for own, (_, target) in zip(indices, parts, strict=True):
            if len(own) != len(indices[0]):
                both = f"`{target.span.text}` and `{parts[0][1].span.text}`"
                message = f"{both} differ in their number of indices"
                raise ModelError(message, target.span, "write `:` for a whole axis")

        def covered(
            giver: Giving | tree.Equation, target: Reference, lengths: Sequence[Expr | None]
        ) -> Covered:
            with located(giver.span):
                rows, local = self.elaborator.rows(giver.over, {})
                return cover_reference(self.elaborator, target, rows, local, lengths)

        unknown, later = [None] * len(indices[0]), [any(map(_needs_length, own)) for own in indices]
        covers = [covered(*part, unknown) for part, waits in zip(parts, later, strict=True) if not waits]
        known = shape_covering(self.scope, covers) or unknown
        for part, own, waits in zip(parts, indices, later, strict=True):
            if waits:
                lengths = [n if _needs_length(index) else None for index, n in zip(own, known, strict=True)]
                covers.append(covered(*part, lengths))
        return tuple(map(self._length, shape_covering(self.scope, covers), zip(*indices, strict=True)))

    def _length(self, covered: Expr, indices: Sequence[tree.Node]) -> Expr:
        """An axis that is given by label runs over that label's size, unless a range has named one."""
        labels = self.scope.labels
        owner = next((labels.owner(index.value) for index in indices if isinstance(index, tree.Text)), None)
        if owner not in self.scope.variables or str(covered) in labels.sizes:
            return covered
        return self.scope.variables[owner].symbol

    def _give(self, statement: Giving, alone: bool) -> None:
        if id(statement) in self.done:
            return
        self.done.add(id(statement))
        targets = self.names.targets[id(statement)]
        with located(statement.span):
            if isinstance(statement, tree.Define):
                self._define(statement, alone)
                return
            if process_in(statement):
                from mhdsl.model.processes.statements import ProcessReader

                ProcessReader(self.elaborator, statement, targets[0], self.names).add(self.statements)
                return
            reader = SiteReader(self.elaborator, statement)
            reader.declare_whole(targets)
            name = name_of(targets[0])
            refuse_weight(statement, name, is_imputed=name in self.scope.recorded)
            if isinstance(statement.left, tree.Tuple):
                self.model.sites += reader.joint(targets)
            elif name in self.scope.recorded:
                site = reader.parameter(targets[0], alone=False)
                self.model.sites += missing.split(site, self.scope.recorded[name], self.scope)
            else:
                self.model.sites.append(reader.parameter(targets[0], alone))

    def _define(self, statement: tree.Define, alone: bool) -> None:
        scope, left = self.scope, statement.left
        rows, local = self.elaborator.rows_of(statement)
        value = self.elaborator.raw(statement.right, local)
        if isinstance(left, tree.Name):
            body = value.any_element()
            facts = {fact: True for fact in INHERITED if getattr(body, f"is_{fact}")}
            symbol = Symbol(left.name, real=True, **facts)
            variable = Variable(symbol, value.shape, "expression", left.span, value.labelled)
            scope.declare(variable, not scope.evaluator.is_fixed(body))
            scope.written[left.name] = statement.right
            if isinstance(value, Diagonal):
                scope.diagonal.add(left.name)
        elif alone and value.labelled:
            variable = scope.declare(replace(scope.variables[name_of(left)], labelled=value.labelled))
        else:
            variable = scope.variables[name_of(left)]
            value = self.elaborator.numbers(value, statement.right.span)
        covered = cover_reference(self.elaborator, left, rows, local, variable.shape)
        body = covered.element(value, statement.right.span, left.span)
        scope.define(Step(variable.symbol, covered.indices, covered.rows, body, statement.span))

    def _factor(self, statement: tree.Factor) -> None:
        rows, local = self.elaborator.rows_of(statement)
        terms = self.elaborator.value(statement.body, local)
        covered = cover(self.scope, rows, terms.shape)
        rows, body = weighted(terms.at(*covered.positions), covered.rows, self.model.evaluator)
        self.model.factors.append(Factor(statement.span, rows, body))


def _needs_length(index: tree.Node) -> bool:
    return isinstance(index, tree.Text) or (isinstance(index, tree.Range) and index.high is None)
