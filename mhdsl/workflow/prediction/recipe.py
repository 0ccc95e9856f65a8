"""What to simulate for some data, and what to take from the fit."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from sympy import Symbol

from mhdsl.codegen.arrays import CompiledArrays
from mhdsl.errors import DataError
from mhdsl.ir.indexed import symbols_of
from mhdsl.model.checked import SampleSite, Variable
from mhdsl.results.naming import listed
from mhdsl.sampling.target import Floats
from mhdsl.simulation.ancestral import covered, uncovered_data
from mhdsl.simulation.expected import add_centre
from mhdsl.simulation.forwards import Forwards
from mhdsl.workflow.generative import require_generative
from mhdsl.workflow.prediction.jitter import with_jitter
from mhdsl.workflow.prediction.layout import padded
from mhdsl.workflow.prediction.omissions import refused_responses, require_known_rows, unknown_responses
from mhdsl.workflow.prediction.summaries import Summaries
from mhdsl.workflow.prediction.terms import on_data
from mhdsl.workflow.prediction.typical import effects_along


def fitted_copies(summaries: Summaries) -> Callable[[NDArray[np.intp]], dict[Symbol, Floats]]:
    """A function from the numbers of some of the fit's draws to the fitted arrays that the summaries read."""
    posterior = summaries.posterior or {}
    arrays = CompiledArrays(summaries.layout.fitted.evaluator, summaries.unknown, posterior.keys())

    def copies(draws: NDArray[np.intp]) -> dict[Symbol, Floats]:
        found = arrays({symbol: posterior[symbol][draws] for symbol in arrays.reads}, len(draws))
        return {copy: found[old] for old, copy in summaries.unknown.items()}

    return copies


class Recipe:
    """`priors` and `responses` are the statements to simulate. `given` holds the draws that carry over."""

    def __init__(self, summaries: Summaries, is_stacked: bool, typical: Collection[str] = ()) -> None:
        """If `is_stacked`, the fitted rows come first only to be conditioned on.

        The effects along the `typical` sizes are neither carried over nor simulated, but `centred`.
        """
        self.summaries, self.layout, self.is_stacked = summaries, summaries.layout, is_stacked
        self.model = model = with_jitter(summaries.layout, summaries.model)
        effects = {variable.name for variable in effects_along(self.layout, model, typical)}
        self.centred = [site for site in model.priors if site.variable.name in effects]
        posterior = (summaries.posterior or {}).items()
        self.given = self._carried_over({s: values for s, values in posterior if s.name not in effects})
        for site in model.priors:
            require_known_rows(model, site)
        self.priors = [site for site in model.priors if site not in self.centred and self._has_gaps(site)]
        require_generative(model, self.priors, "prediction")
        self.refused = refused_responses(model)
        self.responses = [site for site in model.likelihoods if site not in self.refused]
        self.unknown = [symbol.name for symbol in unknown_responses(model, self.responses)]
        self.inputs = {} if summaries.posterior is None else self._inputs()
        data = {site.variable.symbol for site in self.responses} - model.evaluator.varying
        self._uncovered = {symbol: uncovered_data(model.evaluator, symbol, self.responses) for symbol in data}
        self._copies = fitted_copies(summaries)

    def given_at(self, draws: NDArray[np.intp]) -> dict[Symbol, Floats]:
        """All that is known at the fit's draws with these numbers, with NaN in the elements that are not."""
        fixed = {
            s: np.broadcast_to(v, (len(draws), *v.shape)) for s, v in (self._uncovered | self.inputs).items()
        }
        return fixed | {symbol: values[draws] for symbol, values in self.given.items()} | self._copies(draws)

    def forwards(self) -> Forwards:
        """The steps that fill in whatever is not known."""
        evaluator = self.model.evaluator
        responses = {site.variable.symbol for site in self.responses} - evaluator.varying
        forwards = Forwards(evaluator, self.given_at(np.zeros(1, np.intp)), responses)
        for site in sorted([*self.priors, *self.responses], key=lambda site: site.span.start):
            forwards.draw(site)
        for site in self.centred:
            add_centre(forwards, site)
        return forwards

    def replicated(self) -> list[Variable]:
        """The responses that are also inputs. Each known value is predicted from the others that it reads."""
        known = {symbol for symbol, values in self.inputs.items() if not np.isnan(values).all()}
        variables = dict.fromkeys(site.variable for site in self.responses if site.variable.symbol in known)
        return [variable for variable in variables if not (self.is_stacked and variable in self.layout.joint)]

    def sites(self, variable: Variable) -> list[SampleSite]:
        return [site for site in self.responses if site.variable == variable]

    def covered(self, variable: Variable) -> NDArray[np.bool_]:
        """Which elements of a response its statements give."""
        return covered(self.model.evaluator, self.sites(variable))

    def notes(self) -> Iterator[str]:
        for site, error in self.refused.items():
            yield f"`{site.variable.name}` is left out: {error.message}."
        computed = dict.fromkeys(s.variable.name for s in self.responses if s.variable.role == "expression")
        for name in filter(str.isidentifier, computed):  # the others are written out, as in `winner == home`
            yield (
                f"`{name}` is computed from the data, and is predicted as it stands. To predict the data "
                "itself, put the expression on the left of `~`, as in `log(y) ~ ...`."
            )
        for variable in self.layout.joint if self.inputs and not self.is_stacked else ():
            yield f"At the fitted rows, `{variable.name}` is replicated afresh, not conditioned on itself."
        if centred := list(dict.fromkeys(self.model.known_as(site.variable.name) for site in self.centred)):
            yield f"For a typical group, the centre of the prior stands in for {listed(centred)}."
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
        return values is None or bool(np.any(np.isnan(values[0]) & covered(self.model.evaluator, [site])))

    def _inputs(self) -> dict[Symbol, Floats]:
        """Known values of the responses that the model also reads: a series goes on from these."""
        layout, model, inputs = self.layout, self.model, {}
        bodies = [*(s.distribution.dependencies for s in model.sites), *(s.body for s in model.definitions)]
        read = set().union(*map(symbols_of, bodies), (s.variable.symbol for s in self.responses if s.event))
        shapes = {name: values.shape for name, values in layout.new.values.items() if values.ndim}
        fitted = on_data(
            model, {name: padded(layout.old.values[name], shape) for name, shape in shapes.items()}
        )
        for variable in {site.variable for site in self.responses if site.variable.symbol in read}:
            values = model.evaluator.array(variable.symbol)
            has_fitted_rows = layout.sizes(*variable.shape).isdisjoint(layout.replaced)
            if has_fitted_rows and (np.isnan(values).all() or variable in layout.joint):
                values = fitted.array(variable.symbol)
            inputs[variable.symbol] = values
            if variable.symbol in self.given:  # with its gaps imputed
                self.given[variable.symbol] = np.where(np.isnan(values), self.given[variable.symbol], values)
        return inputs
