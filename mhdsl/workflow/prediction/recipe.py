"""What to simulate for some data, and what to take from the fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, Rational, Symbol

from mhdsl.errors import DataError, Error, ModelError
from mhdsl.functions.primitive import Equal, Less
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.indexed import Operand, rewrite, symbols_of
from mhdsl.ir.operations import Cholesky
from mhdsl.model.audit import audit
from mhdsl.model.checked import CheckedModel, SampleSite, Variable
from mhdsl.sampling.target import Floats
from mhdsl.simulation.ancestral import simulate
from mhdsl.simulation.pointwise import redrawn
from mhdsl.workflow.generative import ancestors, coverage, require_generative
from mhdsl.workflow.prediction.layout import padded
from mhdsl.workflow.prediction.summaries import Summaries
from mhdsl.workflow.prediction.terms import Term, rewritten

JITTER = Rational(1, 10**9)  # as a share of each new variance


class Recipe:
    """`priors` and `responses` are the statements to simulate. `given` holds the draws that carry over."""

    def __init__(self, summaries: Summaries) -> None:
        self.summaries, self.layout = summaries, summaries.layout
        self.model = model = _with_jitter(summaries)
        self.given = self._carried_over(summaries.posterior or {})
        for site in model.priors:
            _require_known_rows(model, site)
        self.priors = [site for site in model.priors if self._has_gaps(site)]
        require_generative(model, self.priors, "prediction")
        self.refused = _refused_responses(model)
        self.responses = [site for site in model.likelihoods if site not in self.refused]
        self.unknown = [symbol.name for symbol in _unknown_responses(model, self.responses)]
        self.inputs = {} if summaries.posterior is None else self._inputs()

    def simulate(self, draws: NDArray[np.intp], generator: np.random.Generator) -> Evaluator:
        """Everything, at the fit's draws with these numbers."""
        given = {symbol: values[draws] for symbol, values in self.given.items()}
        given = self.inputs | given | self.summaries.copies(draws)
        return simulate(self.model, [*self.priors, *self.responses], len(draws), generator, given)

    def replicates(self, evaluator: Evaluator, generator: np.random.Generator) -> dict[Variable, Floats]:
        """The responses that were inputs, each value predicted from the known ones that it reads."""
        known = {symbol: ~np.isnan(values) for symbol, values in self.inputs.items()}
        sites = [site for site in self.responses if np.any(known.get(site.variable.symbol, False))]
        return {
            self.layout.variables[symbol]: np.where(known[symbol], values, evaluator.array(symbol))
            for symbol, values in redrawn(evaluator, sites, generator).items()
        }

    def covered(self, site: SampleSite) -> NDArray[np.bool_]:
        """Which elements of its variable a statement gives."""
        evaluator, symbol = self.model.evaluator, site.variable.symbol
        grid, covered = evaluator.grid(site.element_rows), np.zeros(evaluator.shape(symbol), bool)
        covered.flat[grid.flat(evaluator.positions(symbol, site.indices, grid))] = True
        return covered

    def notes(self) -> Iterator[str]:
        for site, error in self.refused.items():
            yield f"`{site.variable.name}` is left out: {error.message}."
        computed = dict.fromkeys(s.variable.name for s in self.responses if s.variable.role == "expression")
        for name in filter(str.isidentifier, computed):  # the others are written out, as in `winner == home`
            yield (
                f"`{name}` is computed from the data, and is predicted as it stands. To predict the data "
                "itself, put the expression on the left of `~`, as in `log(y) ~ ...`."
            )
        if any(site.censored for site in self.responses):
            yield "These are the values before any censoring."

    def _carried_over(self, posterior: Mapping[Symbol, Floats]) -> dict[Symbol, Floats]:
        """The fit's draws of the elements that mean the same in the new data, and NaN for the others."""
        layout, given = self.layout, {}
        for symbol, values in posterior.items():
            variable = self.model.variables[symbol.name]
            replaced = layout.sizes(*variable.shape) & layout.replaced
            if layout.is_new(variable) or (replaced and variable.role == "data"):
                continue  # it belongs to other rows, as do the gaps that were imputed
            for size in sorted(replaced & layout.resized):
                old, new = layout.old.sizes[size], layout.new.sizes[size]
                message = f"`{variable.name}` was fitted with `{size}` = {old}, but now it is {new}"
                raise DataError(message, variable.span)
            shape = self.model.evaluator.shape(variable.symbol)
            given[variable.symbol] = padded(values, (len(values), *shape))
        return given

    def _has_gaps(self, site: SampleSite) -> bool:
        values = self.given.get(site.variable.symbol)
        return values is None or bool(np.any(np.isnan(values[0]) & self.covered(site)))

    def _inputs(self) -> dict[Symbol, Floats]:
        """Known values of the responses that the model also reads: a series goes on from these."""
        layout, model, inputs = self.layout, self.model, {}
        bodies = [*(s.distribution.dependencies for s in model.sites), *(s.body for s in model.definitions)]
        read = set().union(*map(symbols_of, bodies))
        read |= {site.variable.symbol for site in model.likelihoods if site.event}
        for variable in {site.variable for site in self.responses if site.variable.symbol in read}:
            values = model.evaluator.array(variable.symbol)
            if layout.sizes(*variable.shape).isdisjoint(layout.replaced) and (
                np.isnan(values).all() or variable in layout.joint
            ):
                values = padded(self._fitted_values(variable), values.shape)
            inputs[variable.symbol] = values
            if variable.symbol in self.given:  # with its gaps imputed
                self.given[variable.symbol] = np.where(np.isnan(values), self.given[variable.symbol], values)
        return inputs

    def _fitted_values(self, variable: Variable) -> Floats:
        fitted, name = self.layout.fitted, variable.name
        data = self.layout.old.values
        return data[name] if name in data else fitted.evaluator.array(fitted.variables[name].symbol)


def _with_jitter(summaries: Summaries) -> CheckedModel:
    """New inputs may repeat fitted ones, or crowd each other, and so make a covariance singular."""
    layout = summaries.layout

    def jittered(body: Expr, axes: Sequence[tuple[Expr, Expr]]) -> Expr:
        (row, length), (column, other) = axes
        if length != other or not layout.sizes(length) & layout.changed & layout.units:
            return body
        fitted = 0 if layout.sizes(length) & layout.replaced else int(layout.fitted_value(length))
        return body * (1 + JITTER * Equal(row, column) * Less(fitted, row))

    def factored(node: Expr) -> Expr:
        if not isinstance(node, Cholesky):
            return node
        (matrix,) = node.operands
        body = jittered(matrix.args[0], list(zip(matrix.bound, matrix.shape, strict=True)))
        return Cholesky(Operand(body, *matrix.args[1:]), *node.indices)

    def rule(term: Term) -> Expr:
        body = rewrite(term.body, factored)
        is_covariance = term.gives and len(term.places) > max(len(term.gives.shape), 1)
        return jittered(body, term.places[-2:]) if is_covariance else body

    return rewritten(summaries.model, rule)


def uncomputable(summaries: Summaries) -> dict[str, Error]:
    """Audit the model. A fault in a derived quantity, such as `x[3]` of two rows, costs only that."""
    layout, model = summaries.layout, replace(_with_jitter(summaries).without_responses(), proposals=[])
    audit(replace(model, definitions=[s for s in model.definitions if s.array in layout.density]), True)
    faults = {}
    for variable in model.variables.values():
        if variable.role == "expression" and variable.symbol not in layout.density:
            steps, evaluator = model.evaluator.steps[variable.symbol], model.evaluator.branch()
            evaluator.varying.add(variable.symbol)  # so that it may be NaN, as the mean of an absent group is
            try:
                audit(replace(model, evaluator=evaluator, definitions=steps, sites=[], factors=[]), True)
            except Error as error:
                faults[variable.name] = error
    return faults


def _refused_responses(model: CheckedModel) -> dict[SampleSite, Error]:
    """The likelihoods that cannot be simulated, and those that would need the result."""
    refused: dict[SampleSite, Error] = {}
    for site in model.likelihoods:
        try:
            require_generative(model, [site], "prediction")
            _require_known_rows(model, site)
        except Error as error:
            refused[site] = error
    unknown = _unknown_responses(model, [site for site in model.likelihoods if site not in refused])
    for site in model.likelihoods:
        for symbol in sorted(unknown & ancestors(model, [site.distribution.dependencies], True), key=str):
            refused.setdefault(site, ModelError(f"it reads `{symbol.name}`", site.span))
    return refused


def _unknown_responses(model: CheckedModel, simulated: list[SampleSite]) -> set[Symbol]:
    """Those that are neither in the data nor simulated."""
    left_out = {site.variable.symbol for site in model.likelihoods} - {s.variable.symbol for s in simulated}
    return {symbol for symbol in left_out if np.isnan(model.evaluator.array(symbol)).any()}


def _require_known_rows(model: CheckedModel, site: SampleSite) -> None:
    for symbol in sorted(_unknown_responses(model, []) & ancestors(model, [coverage(site)]), key=str):
        raise DataError(
            f"the rows of this statement depend on `{symbol.name}`, which is to be predicted",
            site.span,
            "write the cases as one `Mixture`",
        )
